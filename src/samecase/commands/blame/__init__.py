"""`samecase blame`. Read the files in this order:

- `parts.py` splits two versions of a text into the parts of their change.
- `mixtures.py` makes the agent that has only some of those parts, and the patch.
- `suspects.py` says which cases got worse, and how to see that in a trial.
- `search.py` finds the parts that explain the loss. It runs nothing itself.
- `command.py` gives it the trials, and checks the rest of the change.
"""
