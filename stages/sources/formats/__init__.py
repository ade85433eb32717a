"""File formats: arrays and tables, each read a batch at a time."""
