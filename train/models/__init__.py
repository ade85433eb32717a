"""Classifiers over precomputed hops."""
