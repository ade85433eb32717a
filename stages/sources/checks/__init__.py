"""Questions about files that could be read, but perhaps not as they were meant."""
