"""One life cycle for a check. Read the files in this order:

- `command.py` opens the two sides, for a new check or for one that is resumed.
- `life_cycle.py` has the steps: prepare, the first pass, the reruns, and storing the verdict.
- `first_pass.py` makes the runner, and gives it the planned trials.
- `verdict.py` puts the two runs before the gate, with `context.py` and `concerns.py`.

`sweep` takes the same steps for each variant. `gate`, `review` and the viewer take only the last.
"""
