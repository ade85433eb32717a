"""The ids, features and training labels of any few nodes, as far as a store and its workdir have them."""

from contextlib import suppress
from functools import cache, cached_property

import numpy as np

from hopstream.config.loading import load_settings
from hopstream.execution.planner import source_of
from hopstream.stages.dataset import TypedGraph
from hopstream.stages.node_types import offsets
from hopstream.stages.selection import Selection
from hopstream.stages.targets import user_id
from hopstream.storage.artefact import fingerprint
from hopstream.storage.errors import InputError
from hopstream.storage.labels.coding import AMOUNTS, kind_of
from hopstream.storage.node_types import TypeSchema
from hopstream.storage.schema import StoreSchema
from hopstream.storage.workdir_view import WorkdirView
from hopstream.training.data.matrices import places_in, take_any
from hopstream.training.data.store import Store

# The store has the labelled type alone. Another's features are read from the source, whole, up to this size.
MOST_TYPE_VALUES = 1 << 23


class NodeData:
    """Nodes are numbered as in the merged graph. A `node_type` of None is the labelled one."""

    def __init__(self, store: Store, schema: StoreSchema, home: WorkdirView) -> None:
        self.store, self.schema, self.home, self.types = store, schema, home, TypeSchema.of(schema.dataset)
        self.count = self.types.nodes[self.types.labelled] if self.types else schema.nodes
        self._firsts = offsets(self.types.nodes, self.types.nodes) if self.types else {}
        self._type_features = cache(self._read_type_features)

    @cached_property
    def _kept(self) -> np.ndarray | None:
        """The node of each row, unless every node has one. Empty if `hopstream clean` removed the list."""
        if self.store.rows == self.count:
            return None
        if (selection := Selection.find(self.schema.inputs.rows, self.home)) is None:
            return np.empty(0, np.int64)
        flags = selection.flags
        pieces = (at * flags.height + np.flatnonzero(each) for at, each in enumerate(flags.batches()))
        return np.concatenate(list(pieces))

    @property
    def knows_rows(self) -> bool:
        return self._kept is None or len(self._kept) > 0

    def nodes_of(self, rows: np.ndarray) -> np.ndarray:
        return rows if self._kept is None else self._kept[rows]

    def has_row(self, nodes: np.ndarray) -> np.ndarray:
        return nodes < self.count if self._kept is None else self._kept[self._rows_of(nodes)] == nodes

    def _rows_of(self, nodes: np.ndarray) -> np.ndarray:
        if self._kept is None:
            return nodes
        return np.searchsorted(self._kept, nodes).clip(0, len(self._kept) - 1)

    def is_stored(self, node_type: str | None) -> bool:
        return not (self.types and node_type) or node_type == self.types.labelled

    def ids(self, nodes: np.ndarray, node_type: str | None) -> list[object]:
        """Empty if they are not at hand."""
        if node_type and not self.is_stored(node_type):
            source, within = self._source, nodes - self._firsts[node_type]
            return [user_id(source.ids[node_type], node) for node in within] if source else []
        rows, back = np.unique(self._rows_of(nodes), return_inverse=True)
        return self.store.ids(rows)[back].tolist()

    def features(self, nodes: np.ndarray, node_type: str | None) -> np.ndarray | None:
        """None unless all are at hand."""
        if node_type and not self.is_stored(node_type):
            every = self._type_features(node_type)
            return None if every is None else every[nodes - self._firsts[node_type]]
        if not self.has_row(nodes).all():
            return None
        width = self.types.widths[self.types.labelled] if self.types else None
        return take_any(self.store.hops[0], self._rows_of(nodes))[:, :width]

    def training_labels(self, nodes: np.ndarray, output: int) -> tuple[np.ndarray, np.ndarray]:
        """Which nodes have one for this class, task or amount; and their amounts, or whether they are it."""
        assert self.store.labels is not None
        known = self.has_row(nodes) & (places_in(self.store.splits["train"], self._rows_of(nodes)) >= 0)
        labels = take_any(self.store.labels, self._rows_of(nodes[known]))
        if labels.ndim == 1:
            has_label, values = labels >= 0, labels == output
        elif kind_of(labels) is AMOUNTS:
            has_label, values = ~np.isnan(labels[:, output]), labels[:, output]
        else:
            has_label, values = labels[:, output] >= 0, labels[:, output] == 1
        known[known] = has_label
        return known, values[has_label]

    def _read_type_features(self, node_type: str) -> np.ndarray | None:
        rows = self._source and self._source.features[node_type]
        if not rows or rows.shape[0] * rows.shape[1] > MOST_TYPE_VALUES:
            return None
        return next(rows.batches(0, rows.shape[0]))

    @cached_property
    def _source(self) -> TypedGraph | None:
        """None if the files have changed or gone since the store was made."""
        with suppress(InputError):
            _, source = source_of(load_settings(overrides=[self.home.state().get("settings", {})]))
            dataset, stored = source.peek(self.home), self.schema.inputs.graph["source.edges"]
            if dataset and fingerprint(dataset.edges.identity) == fingerprint(stored):
                return dataset.typed
        return None
