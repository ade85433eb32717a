"""Labels, splits and the nodes to keep, from their files to the order of the nodes."""
