"""Results and concerns in words, for people to read. Logic never reads these words."""
