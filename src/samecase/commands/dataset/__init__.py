"""`dataset import`, `export`, `add`, `lint`, `log` and `diff`."""
