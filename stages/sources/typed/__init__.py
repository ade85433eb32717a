"""A source made of the user's files, with several types of node or edge."""
