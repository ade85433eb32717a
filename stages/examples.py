"""Rows that are not nodes, and the store's members that describe them."""

import io
from collections.abc import Iterator
from typing import Any, NamedTuple, Self

import numpy as np

from hopstream.stages.dataset import Members, Rows
from hopstream.storage.artefact import Artefact
from hopstream.storage.schema import DATES, LABELS, NODE_IDS, OTHER_IDS, PREVIOUS_LABELS, split_member
from hopstream.storage.store import SPLITS
from hopstream.storage.workdir import Workdir

ID_BATCH_ROWS = 1 << 16
BLOCK = "examples.npz"


class Examples(NamedTuple):
    """An entry for each row of the store. They are held in memory, so a question bounds their number."""

    nodes: np.ndarray  # numbered within their type
    dates: np.ndarray | None = None  # float64: seconds since 1970, or the user's own numbers
    others: np.ndarray | None = None  # numbered within their type
    labels: np.ndarray | None = None  # as their `LabelKind` codes them
    roles: np.ndarray | None = None  # int8: a position in SPLITS, or NO_SPLIT
    previous: np.ndarray | None = None  # as `labels`: the answer of the period before

    def save(self, artefact: Artefact, info: dict[str, Any] | None = None) -> None:
        packed = io.BytesIO()
        np.savez(packed, **{name: values for name, values in self._asdict().items() if values is not None})
        artefact.write(BLOCK, np.frombuffer(packed.getbuffer(), np.uint8))
        artefact.seal(info)

    @classmethod
    def load(cls, artefact: Artefact) -> Self:
        with np.load(io.BytesIO(artefact.read(BLOCK).data)) as packed:
            return cls(**packed)


class Naming(NamedTuple):
    """The user's words for the numbers in `Examples`. Without ids, nodes go by their numbers."""

    node_ids: Rows | None
    other_ids: Rows | None = None
    classes: int = 2  # or tasks, or targets
    class_names: list[str] | None = None


def id_batches(ids: Rows | None, nodes: int) -> Iterator[np.ndarray]:
    """The user's ids of all `nodes`."""
    if ids is not None:
        return ids.batches(0, ID_BATCH_ROWS)
    return (np.arange(first, min(nodes, first + ID_BATCH_ROWS)) for first in range(0, nodes, ID_BATCH_ROWS))


def ids_of(nodes: np.ndarray, ids: Rows | None) -> np.ndarray:
    """The user's ids of `nodes`, which may come in any order."""
    if ids is None:
        return nodes.astype(np.int64)
    found, order = np.empty(len(nodes), ids.dtype), np.argsort(nodes)
    firsts = np.arange(0, ids.shape[0] + ID_BATCH_ROWS, ID_BATCH_ROWS)
    bounds = np.searchsorted(nodes, firsts, sorter=order)
    for number, batch in enumerate(ids.batches(0, ID_BATCH_ROWS)):
        places = order[bounds[number] : bounds[number + 1]]
        found[places] = batch[nodes[places] - firsts[number]]
    return found


def example_members(examples: Examples, naming: Naming, recipe: Any, workdir: Workdir) -> Members:
    members: Members = {}

    def add(name: str, values: np.ndarray, source: Any = None, **metadata: Any) -> None:
        own = {name: source, "rows": recipe}
        array = workdir.array("member", own, values.shape, values.dtype, lambda: [values], **metadata)
        members[name] = own, array

    add(NODE_IDS, ids_of(examples.nodes, naming.node_ids), naming.node_ids and naming.node_ids.identity)
    if examples.others is not None:
        identity = naming.other_ids and naming.other_ids.identity
        add(OTHER_IDS, ids_of(examples.others, naming.other_ids), identity)
    if examples.dates is not None:
        add(DATES, examples.dates)
    if examples.labels is not None:
        attributes = {"classes": naming.classes, "class_names": naming.class_names}
        add(LABELS, examples.labels, attributes, dimensions=("node", "task"), attributes=attributes)
    if examples.previous is not None:
        add(PREVIOUS_LABELS, examples.previous, dimensions=("node", "task"))
    if examples.roles is not None:
        for role, name in enumerate(SPLITS):
            add(split_member(name), np.flatnonzero(examples.roles == role), dimensions=(f"{name}_row",))
    return members
