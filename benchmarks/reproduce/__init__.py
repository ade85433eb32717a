"""Published accuracies beside ours. Run `python -m benchmarks.reproduce`."""
