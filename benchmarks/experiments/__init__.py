"""The NPA paper's studies. Run `python -m benchmarks.experiments`."""
