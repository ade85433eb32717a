"""Scores on public graphs. Run `python -m benchmarks.accuracy`."""
