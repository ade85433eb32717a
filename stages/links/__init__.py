"""Which nodes a node may link to, and what a model reads of each such pair."""
