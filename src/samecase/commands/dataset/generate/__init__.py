"""`dataset generate`. Each kind gives new cases without end, and `command.py` picks among them."""
