"""`init`: the starter suite, or a suite around an agent that exists."""
