"""Stores, labels and splits, read a few rows at a time."""
