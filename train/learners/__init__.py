"""The learners that models' specs name, and the training loop of those that use torch."""
