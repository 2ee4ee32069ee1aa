"""`review`, `review approve`, `reject`, `undo`, `push` and `pull`."""
