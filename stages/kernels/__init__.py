"""Kernels: arrays in, arrays out, no I/O."""
