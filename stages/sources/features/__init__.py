"""Files of features, from their columns to rows in the order of the nodes."""
