"""Delimited text and Parquet tables."""
