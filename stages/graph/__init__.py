"""The CSR build: an external sort of the edges whose cuts never depend on the budget."""
