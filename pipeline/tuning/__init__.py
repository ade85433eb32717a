"""`hopstream tune`."""
