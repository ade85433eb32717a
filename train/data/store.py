"""A store as the trainer sees it: hops, and the labels, splits and ids of their rows."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from hopstream.storage.artefact import fingerprint
from hopstream.storage.errors import DamageError, InputError
from hopstream.storage.schema import (
    DATES,
    FEATURE_HOPS,
    LABEL_HOPS,
    LABELS,
    NODE_IDS,
    OTHER_IDS,
    SeriesInfo,
    StoreSchema,
    named_series,
    split_member,
)
from hopstream.storage.store import SPLITS
from hopstream.training.data.matrices import Matrix, spans

# In `Store.splits`, one array that names each row's split.
SPLIT_COLUMN = "column"


class StoredSeries(NamedTuple):
    info: SeriesInfo
    hops: dict[int, Matrix]
    has_own_columns: bool = True  # as for `StoreSchema`


@dataclass(frozen=True)
class Store:
    """`schema` is None unless hopstream wrote the store."""

    location: str
    hops: list[Matrix]
    labels: Matrix | None = None
    splits: dict[str, Matrix] = field(default_factory=dict)
    node_ids: Matrix | None = None
    label_hops: dict[int, Matrix] = field(default_factory=dict)
    schema: StoreSchema | None = None
    series: dict[str, StoredSeries] = field(default_factory=dict)  # the named ones
    dates: Matrix | None = None
    other_ids: Matrix | None = None

    @property
    def rows(self) -> int:
        return self.hops[0].shape[0]

    @property
    def width(self) -> int:
        return self.hops[0].shape[1]

    @property
    def propagation(self) -> dict[str, Any] | None:
        """The settings that decide a hop's values; None for a store made elsewhere."""
        return self.schema.propagation if self.schema else None

    def ids(self, rows: np.ndarray) -> np.ndarray:
        """Text as text, and numbers in this machine's byte order."""
        ids = rows if self.node_ids is None else self.node_ids.take(rows)
        return ids.astype(ids.dtype.newbyteorder("=") if ids.dtype.kind in "iuf" else "T", copy=False)

    def id_batches(self) -> Iterator[np.ndarray]:
        return map(self.ids, spans(self.rows, 1 << 16))

    def nodes_identity(self) -> str:
        return fingerprint([self.rows, self.node_ids and self.node_ids.identity])

    def require_unchanged(self) -> None:
        """Refuse a store made elsewhere that has changed since it was opened."""
        for matrix in filter(None, (*self.hops, self.labels, *self.splits.values())):
            matrix.require_unchanged()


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


@contextmanager
def expecting_whole(location: str) -> Iterator[None]:
    """For opening a store of ours."""
    try:
        yield
    except DamageError as error:
        raise InputError(
            f"{location} is an unfinished store: {error.path} {error.problem}. Repeat the `hopstream run` "
            "that made it; if this is a copy, copy it again."
        ) from None


def from_members(location: str, schema: StoreSchema, open_member: Callable[[str], Matrix]) -> Store:
    """A store in hopstream's own layout."""
    found = {name: open_member(name) for name in schema.members}
    own = schema.has_own_columns
    series = {
        name: StoredSeries(info, {hop: found[named_series(name).member(hop)] for hop in info.hops}, own)
        for name, info in schema.series.items()
    }
    return Store(
        location,
        hops=[found[name] for name in FEATURE_HOPS.among(found).values()],
        labels=found.get(LABELS),
        splits={name: found[split_member(name)] for name in SPLITS if split_member(name) in found},
        node_ids=found.get(NODE_IDS),
        label_hops={depth: found[name] for depth, name in LABEL_HOPS.among(found).items()},
        schema=schema,
        series=series,
        dates=found.get(DATES),
        other_ids=found.get(OTHER_IDS),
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
