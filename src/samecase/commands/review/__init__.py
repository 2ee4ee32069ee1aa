"""`review`, `review approve`, `reject`, `push` and `pull`."""
