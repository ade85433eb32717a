"""Fitting a model, and saving it."""
