"""`judge sample` and `judge calibrate`."""
