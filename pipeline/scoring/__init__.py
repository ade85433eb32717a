"""Scoring new files with a saved model."""
