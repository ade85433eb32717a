"""Adapters for PyTorch Geometric, dask and xarray."""
