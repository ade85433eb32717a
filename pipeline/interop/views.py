"""A store as dask arrays or as xarray."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

from hopstream.storage.column_names import series_names
from hopstream.storage.errors import InputError
from hopstream.storage.schema import DEFAULT_SERIES, FEATURE_HOPS, NODE_IDS, named_series
from hopstream.storage.workdir_view import finished_store

if TYPE_CHECKING:
    import dask.array
    import xarray


def open_hop(path: str | os.PathLike[str], hop: int, series: str = DEFAULT_SERIES) -> "dask.array.Array":
    """One hop of a store or workdir, as a lazy array of shape (kept nodes, columns)."""
    import dask.array

    store = finished_store(Path(path).expanduser())
    named = store.schema.series
    if series != DEFAULT_SERIES and series not in named:
        raise InputError(
            f"{store.path} has no series {series!r}, only {', '.join([DEFAULT_SERIES, *named])}."
        )
    member = (named_series(series) if series in named else FEATURE_HOPS).member(hop)
    if member not in store.members:
        held = f"{named[series].hops} of {series}" if series in named else f"0 to {store.schema.hops}"
        raise InputError(f"{store.path} has hops {held}, not {hop}.")
    return dask.array.from_zarr(store.path, component=member)


def open_xarray(path: str | os.PathLike[str]) -> "xarray.Dataset":
    """A store or workdir, lazily. Its coordinates are `node_id`, and the columns' names as `feature`."""
    import xarray

    store = finished_store(Path(path).expanduser())
    hops = xarray.open_zarr(store.path, consolidated=False).set_coords(NODE_IDS)
    return hops.assign_coords(feature=series_names(store.schema, DEFAULT_SERIES, hops.sizes["feature"]))
