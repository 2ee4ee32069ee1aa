"""`samecase audit`. Read the files in this order:

- `mutations.py` reads from traces what can be damaged, and which cases each damage reaches.
- `judging.py` says whether the rules catch one, and else whether it changes behaviour.
- `command.py` gives them the trials.
"""
