"""Opening a store, whoever wrote it, as hops and what goes with them."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from hopstream.storage.artefact import fingerprint
from hopstream.storage.errors import DamageError, InputError
from hopstream.storage.store import SPLITS, HopStore
from hopstream.storage.workdir_view import STATE, WorkdirView
from hopstream.training.data.matrices import Matrix, OwnMatrix, spans

if TYPE_CHECKING:
    from hopstream.training.data.foreign import ZarrMatrix

# In `Store.splits`, one array that names each row's split.
SPLIT_COLUMN = "column"


@dataclass(frozen=True)
class Store:
    """`description` is empty unless hopstream wrote the store."""

    location: str
    hops: list[Matrix]
    labels: Matrix | None
    splits: dict[str, Matrix]
    node_ids: Matrix | None
    label_hops: dict[int, Matrix]
    description: dict[str, Any]

    @property
    def rows(self) -> int:
        return self.hops[0].shape[0]

    @property
    def width(self) -> int:
        return self.hops[0].shape[1]

    def ids(self, rows: np.ndarray) -> np.ndarray:
        """Text as text, and numbers in this machine's byte order."""
        ids = rows if self.node_ids is None else self.node_ids.take(rows)
        return ids.astype(ids.dtype.newbyteorder("=") if ids.dtype.kind in "iuf" else "T", copy=False)

    def nodes_identity(self) -> str:
        return fingerprint([self.rows, self.node_ids and self.node_ids.identity])

    def require_unchanged(self) -> None:
        """Of the arrays whose identity has been taken. Ours are checked as they are read."""
        for matrix in () if self.description else (*self.hops, self.labels, *self.splits.values()):
            if matrix and "identity" in vars(matrix):
                cast("ZarrMatrix", matrix).require_unchanged()


def locate(store: str | Path) -> str:
    """A URL as it is, a ZIP archive as a URL, or an absolute path."""
    text = str(store).removeprefix("file://")
    if is_url(text):
        return text
    path = Path(text).expanduser().absolute()
    return f"zip://::{path}" if path.suffix == ".zip" and path.is_file() else str(path)


def is_url(location: str) -> bool:
    return "://" in location


def require_outside(path: Path, stores: Iterable[str | Path], remedy: str) -> None:
    for location in map(locate, stores):
        if not is_url(location) and path.resolve().is_relative_to(Path(location).resolve()):
            raise InputError(f"{path} is inside the store {location}, which is never written to. {remedy}")


def open_store(store: str | Path, arrays: Iterable[str] = (), hop_axis: int | None = None) -> Store:
    location = locate(store)
    if not is_url(location):
        path = Path(location)
        if not path.exists():
            raise InputError(f"{path} does not exist. Check the path of the store.")
        if path.is_dir() and HopStore.is_ours(path):
            return _open_own(path)
        if (path / STATE).is_file():
            raise InputError(f"{path} is a workdir. Give its store, {WorkdirView(path).store_path}.")
    from hopstream.training.data.foreign import open_foreign

    return open_foreign(location, list(arrays), hop_axis)


def _open_own(path: Path) -> Store:
    try:
        store = HopStore(path)
        return from_members(str(path), store.description, lambda name: OwnMatrix(store.array(name)))
    except DamageError as error:
        raise unfinished(str(path), f"{error.path} {error.problem}") from None


def unfinished(location: str, cause: str) -> InputError:
    return InputError(
        f"{location} is an unfinished store: {cause}. Repeat the `hopstream run` that made it; "
        "if this is a copy, copy it again."
    )


def from_members(location: str, description: dict[str, Any], member: Callable[[str], Matrix]) -> Store:
    """A store in hopstream's own layout."""
    found = {name: member(name) for name in description["members"]}
    return Store(
        location,
        hops=[found[f"hop_{hop}"] for hop in range(description["hops"] + 1)],
        labels=found.get("labels"),
        splits={name: found[f"split/{name}"] for name in SPLITS if f"split/{name}" in found},
        node_ids=found.get("node_id"),
        label_hops={int(name[10:]): found[name] for name in found if name.startswith("label_hop_")},
        description=description,
    )


def require_same_rows(first: Store, other: Store) -> None:
    remedy = "Make every store in train.extra_stores from the same nodes and features, with the same `keep`."
    if (other.rows, other.width) != (first.rows, first.width):
        raise InputError(
            f"{other.location} has {other.rows:,} rows of {other.width:,} columns, but {first.location} has "
            f"{first.rows:,} of {first.width:,}. {remedy}"
        )
    if first.node_ids is None or other.node_ids is None or first.node_ids.identity == other.node_ids.identity:
        return
    for rows in spans(first.rows, 1 << 16):
        ours, theirs = first.ids(rows), other.ids(rows)
        text = np.dtypes.StringDType()
        if len(differing := np.flatnonzero(ours.astype(text) != theirs.astype(text))):
            at = differing[0]
            raise InputError(
                f"Row {rows[at]:,} is node {theirs[at]} in {other.location}, but node {ours[at]} in "
                f"{first.location}. {remedy}"
            )
