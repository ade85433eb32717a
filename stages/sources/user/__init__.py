"""A graph, or additions to one, in the user's own files."""
