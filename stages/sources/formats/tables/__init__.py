"""The readers of tables."""
