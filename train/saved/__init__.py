"""A trained model on disk, and what it records of the data that it was fitted to."""
