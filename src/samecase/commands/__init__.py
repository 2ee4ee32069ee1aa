"""What each command does, in a module or folder of its name.

They share `workspace`, `sides`, `first_pass`, `contract` and `reports`.
"""
