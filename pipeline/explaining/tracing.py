"""From the effects of a store's columns to those of the user's. Each question has its own tracer."""

from collections.abc import Callable, Iterator, Mapping
from functools import cache, partial
from itertools import chain
from pathlib import Path

import numpy as np

from hopstream.explaining.topics import DEGREES, RANDOM, Route, Share, Topic, feature_topic
from hopstream.stages.projection import Projection
from hopstream.storage.errors import InputError
from hopstream.storage.node_types import TYPE_FEATURES, TypeSchema, type_projection_member
from hopstream.storage.schema import DEFAULT_SERIES, PROJECTION, StoreSchema
from hopstream.storage.store import HopStore
from hopstream.training.data.matrices import finite_rows
from hopstream.training.data.store import Store, is_url
from hopstream.training.explaining.attribution import Held, Hop
from hopstream.training.explaining.shares import through
from hopstream.training.models.inputs import default_series

# (3, columns): each one's effect, its slope, and how far it lies from its mean.
Columns = np.ndarray
Shifts = Callable[[Hop], np.ndarray]  # how far the explained row of any hop lies from its mean


class Tracer:
    def __init__(self, store: Store, reference_rows: np.ndarray) -> None:
        self.store, self.schema, self.held = store, store.schema or StoreSchema(), series_of(store)
        self.types = TypeSchema.of(self.schema.dataset)
        self.references = cache(partial(self._stored, reference_rows))
        self.mean = cache(lambda hop: self.references(hop).mean(axis=0))
        self.projection, self.features = cache(self._projection), cache(self._features)

    def shares(self, row: int, effects: Mapping[Hop, np.ndarray]) -> list[Share]:
        """`effects` are those that `Attribution` gives for the `row`."""

        @cache
        def shifts(hop: Hop) -> np.ndarray:
            return self._stored(np.array([row]), hop)[0] - self.mean(hop)

        traced = (self._of_hop(hop, np.vstack([own, shifts(hop)]), shifts) for hop, own in effects.items())
        return list(chain.from_iterable(traced))

    def _of_hop(self, hop: Hop, columns: Columns, shifts: Shifts) -> Iterator[Share]:
        """Their effects add up to those of the `columns`."""
        raise NotImplementedError

    def _stored(self, rows: np.ndarray, hop: Hop) -> np.ndarray:
        return finite_rows(self.held[hop[0]].hops[hop[1]], rows, np.float32)

    def _projection(self, member: str) -> Projection | None:
        if member not in self.schema.members:
            return None
        if is_url(location := self.store.location):
            raise InputError(f"{location} is not a folder. Copy the store to this machine to explain it.")
        return Projection.from_table(HopStore(Path(location)).array(member).read_rows(), False)

    def _features(self, node_type: str | None, width: int) -> Topic:
        """Of one type, or of a graph without types, where they are stored as `width` columns."""
        about = self.schema.dataset[TYPE_FEATURES][node_type] if node_type else self.schema.dataset
        if "random_features" in about or self.schema.random_features:
            return RANDOM
        if "ones" in (self.schema.inputs.features or {}).get("source.features", ()):
            return DEGREES  # all that hops of a constant can show
        reduction = self.projection(type_projection_member(node_type) if node_type else PROJECTION)
        is_normalized = self.schema.propagation.get("normalize", "none") != "none"
        width = len(reduction.basis) if reduction else width
        return feature_topic(about, width, node_type, reduction, is_normalized)


def series_of(store: Store) -> Held:
    return {DEFAULT_SERIES: default_series(store)} | store.series


def share_of(topic: Topic, route: Route, hop: Hop, columns: Columns) -> Share:
    effects, _, shifts = unprojected(topic.reduction, columns)
    if len(topic.inputs) == 1:
        effects, shifts = effects.sum(keepdims=True), shifts[:1]
    return Share(topic, route, hop, effects, shifts)


def unprojected(projection: Projection | None, columns: Columns) -> Columns:
    """Those that were projected. A sampled series has only the first components or columns."""
    if projection is None:
        return columns
    effects, slopes, shifts = columns
    if projection.basis.size:
        basis = projection.basis[:, : len(effects)]
        shifts = basis @ shifts.astype(np.float32)
        effects, slopes = through(effects, slopes, shifts, basis)
    factor = projection.factor[: len(effects)]
    return np.stack([effects, slopes * factor, shifts / factor])
