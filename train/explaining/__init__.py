"""What each stored column adds to a score."""
