"""The models' torch modules."""
