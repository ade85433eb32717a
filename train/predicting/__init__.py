"""Scoring a store with a saved model."""
