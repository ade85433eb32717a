"""Opening a store, whoever wrote it and wherever it lies."""

from collections.abc import Iterable
from pathlib import Path

from hopstream.storage.errors import InputError
from hopstream.storage.store import HopStore
from hopstream.storage.workdir_view import STATE, WorkdirView
from hopstream.training.data.matrices import OwnMatrix
from hopstream.training.data.store import Store, expecting_whole, from_members, is_url, locate


def open_store(store: str | Path, arrays: Iterable[str] = (), hop_axis: int | None = None) -> Store:
    location = locate(store)
    if not is_url(location):
        path = Path(location)
        if not path.exists():
            raise InputError(f"{path} does not exist. Check the path of the store.")
        if path.is_dir() and HopStore.is_ours(path):
            with expecting_whole(location):
                own = HopStore(path)
                return from_members(location, own.schema, lambda name: OwnMatrix(own.array(name)))
        if (path / STATE).is_file():
            raise InputError(f"{path} is a workdir. Give its store, {WorkdirView(path).store_path}.")
    from hopstream.training.data.foreign import open_foreign

    return open_foreign(location, list(arrays), hop_axis)
