"""Labels and splits, alike for the stages that store them and the trainer that reads them."""
