"""What the steps of a job and the ops of its series share: its recipes, its costs and its state."""
