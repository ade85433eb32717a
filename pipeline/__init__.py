"""Out-of-core multi-hop node features and node classifiers."""
