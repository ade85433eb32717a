"""The hop and the CSR build beside their peers. Run `python -m benchmarks.speed`."""
