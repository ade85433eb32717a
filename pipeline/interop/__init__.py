"""Adapters for pandas, PyTorch Geometric, dask and xarray."""
