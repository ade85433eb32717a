"""Source readers, the CSR build and propagation."""
