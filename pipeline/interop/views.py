"""A store as dask arrays or as xarray."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

from hopstream.storage.errors import InputError
from hopstream.storage.schema import FEATURE_HOPS, NODE_IDS
from hopstream.storage.store import HopStore
from hopstream.storage.workdir_view import WorkdirView

if TYPE_CHECKING:
    import dask.array
    import xarray


def open_hop(path: str | os.PathLike[str], hop: int) -> "dask.array.Array":
    """One hop of a store or workdir, as a lazy array of shape (kept nodes, features)."""
    import dask.array

    store = _checked_store(Path(path))
    if FEATURE_HOPS.member(hop) not in store.members:
        raise InputError(f"{store.path} has hops 0 to {store.schema.hops}, not {hop}.")
    return dask.array.from_zarr(store.path, component=FEATURE_HOPS.member(hop))


def open_xarray(path: str | os.PathLike[str]) -> "xarray.Dataset":
    """A store or workdir, lazily, with `node_id` as a coordinate."""
    import xarray

    return xarray.open_zarr(_checked_store(Path(path)).path, consolidated=False).set_coords(NODE_IDS)


def _checked_store(path: Path) -> HopStore:
    """Checks for missing chunks first, because Zarr would silently read them as NaN."""
    path = path if HopStore.is_ours(path) else WorkdirView(path).store_path
    if not HopStore.is_ours(path):
        raise InputError(
            f"{path.parent} is neither a hop store nor a workdir with one. Finish the run first."
        )
    store = HopStore(path)
    if damage := store.damage():
        raise damage[0]
    return store
