"""The readers of arrays and sparse matrices."""
