"""One hop, computed tile by tile within the budget."""
