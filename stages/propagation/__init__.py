"""Tiled propagation of a matrix over a graph."""
