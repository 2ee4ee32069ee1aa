"""`langfuse sync`, `push`, `pull` and `doctor`, and the sync during a run."""
