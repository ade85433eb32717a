"""Training on a hop store."""
