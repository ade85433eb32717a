"""Readers that turn named data sets and users' files into streams of edges and rows."""
