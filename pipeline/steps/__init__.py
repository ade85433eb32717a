"""The steps of a run. Each question lists its own."""
