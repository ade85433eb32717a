"""The CSR build: an external sort of the edges whose runs and parts never depend on the budget."""
