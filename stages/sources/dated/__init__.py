"""What is dated in the user's files: the edges, the nodes and the labels."""
