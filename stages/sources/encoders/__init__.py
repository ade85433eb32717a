"""Encoders, which turn the columns of a table into features."""
