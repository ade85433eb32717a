"""Files of edges, from their columns to pairs of node numbers."""
