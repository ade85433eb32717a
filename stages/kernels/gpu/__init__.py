"""The Triton kernel, and its device's memory and transfers."""
