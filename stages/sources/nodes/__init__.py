"""The nodes of each type: its files, and the ids that they give."""
