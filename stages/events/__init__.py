"""Dated edges in the order of node and time, and the history that they give each node at any date."""
