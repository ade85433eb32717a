"""Traces the hops of a store of nodes to the user's columns, each at its distance."""

from collections.abc import Iterator
from functools import cache

import numpy as np

from hopstream.explaining.topics import DEGREES, FAR, LABELS, SHARED, Leg, Route, Share, Topic
from hopstream.explaining.tracing import Columns, Shifts, Tracer, share_of, unprojected
from hopstream.storage.node_types import TYPE_FEATURES
from hopstream.storage.schema import DEFAULT_SERIES, SAMPLED_NEIGHBOURS, SeriesInfo, projection_member
from hopstream.training.data.store import Store
from hopstream.training.explaining.attribution import Hop
from hopstream.training.explaining.shares import among_terms

NORM_COLUMN = 2  # of a series of degrees


class HopTracer(Tracer):
    def __init__(self, store: Store, reference_rows: np.ndarray) -> None:
        super().__init__(store, reference_rows)
        self._ladder, self._topics = cache(self._find_ladder), self._feature_topics()

    def _of_hop(self, hop: Hop, columns: Columns, shifts: Shifts) -> Iterator[Share]:
        info, direction = self.held[hop[0]].info, self._settings(hop[0]).get("direction", "both")
        route = Route(hop[1] if info.along else min(hop[1], FAR), direction, _legs(info))
        if info.sampled:  # its neighbours count as their mean
            columns = columns.reshape(3, SAMPLED_NEIGHBOURS, -1).sum(axis=1)
            columns[2] /= SAMPLED_NEIGHBOURS
        if info.of == "labels":
            yield share_of(LABELS, route, hop, columns)
        elif info.of == "degrees":
            yield share_of(DEGREES, route, hop, columns[:, :NORM_COLUMN])
            yield from self._of_norm(columns[0, NORM_COLUMN:].sum(), route, shifts)
        elif route.along:
            yield share_of(self._topics[route.along[-1].far][0], route, hop, columns)
        else:
            yield from self._by_distance(hop, route, columns, shifts)

    def _settings(self, series: str) -> dict:
        return self.schema.propagation | self.held[series].info.settings

    def _of_norm(self, effect: float, route: Route, shifts: Shifts) -> Iterator[Share]:
        """The norm of the features goes to the columns that change its square most."""
        hop = DEFAULT_SERIES, min(route.distance, max(self.held[DEFAULT_SERIES].hops))
        shift = shifts(hop).astype(np.float64)
        changes = np.abs(shift * (shift + 2 * self.mean(hop))) + 1e-300
        return self._of_features(route, hop, np.stack([effect * changes / changes.sum(), 0 * shift, shift]))

    def _by_distance(self, hop: Hop, route: Route, columns: Columns, shifts: Shifts) -> Iterator[Share]:
        """A hop with self loops holds nearer nodes too. Each distance gets what it adds to those."""
        projection, is_mean = self.projection(projection_member(hop[0])), self._is_mean(hop[0])

        def traced(distance: int, part: Columns) -> Iterator[Share]:
            return self._of_features(
                route._replace(distance=min(distance, FAR)), hop, unprojected(projection, part)
            )

        if hop[1] <= (1 if is_mean else 0) or self.held[hop[0]].info.sampled:
            yield from traced(hop[1], columns)
            return
        (effects, slopes, _), (rungs, to_terms) = columns, self._ladder(hop)
        terms = to_terms @ np.stack(list(map(shifts, rungs)))
        parts = np.stack(np.broadcast_arrays(among_terms(effects, slopes, terms), slopes, terms), axis=1)
        if is_mean:
            for share, own in zip(traced(hop[1], columns), traced(0, parts[0]), strict=True):
                yield share if rungs[0][1] else share._replace(returned=own.effects)
        else:
            for (_, distance), part in zip(rungs, parts, strict=True):
                yield from traced(distance, part)

    def _find_ladder(self, hop: Hop) -> tuple[list[Hop], np.ndarray]:
        """Hops that show each nearer distance, then `hop`; and the map from their rows to the terms of `hop`.

        The terms are those of Gram-Schmidt on the references. All columns are pooled, as they share one walk.
        """
        info, direction = self.held[hop[0]].info, self._settings(hop[0]).get("direction")
        means = [
            name
            for name, each in self.held.items()
            if (each.info.of, each.info.width, each.info.digests) == (info.of, info.width, info.digests)
            and self._is_mean(name)
            and self._settings(name).get("direction") == direction
        ]
        rungs = []
        for distance in range(min(hop[1], FAR)):
            rungs += [(name, distance) for name in (*means, hop[0]) if distance in self.held[name].hops][:1]
        rungs.append(hop)
        centred = np.stack([(self.references(each) - self.mean(each)).ravel() for each in rungs])
        gram = np.einsum("iv,jv->ij", centred, centred, dtype=np.float64)
        lower = np.linalg.cholesky(gram + np.diag(1e-5 * gram.diagonal() + 1e-30))
        return rungs, lower[-1][:, None] * np.linalg.inv(lower)

    def _is_mean(self, series: str) -> bool:
        """Whether its hop k is a sum over the walks of k steps."""
        settings = self._settings(series)
        is_plain = settings.get("method") == "plain" and not settings.get("along")
        return is_plain and settings["self_loops"] == "none"

    def _of_features(self, route: Route, hop: Hop, columns: Columns) -> Iterator[Share]:
        """The `columns` are the default series', which holds those of every type, or only its first."""
        if missing := self.held[DEFAULT_SERIES].info.width - columns.shape[1]:
            columns = np.pad(columns, [(0, 0), (0, missing)])
        topics = list(self._topics.values())
        if (types := self.types) and types.shares_columns:
            topics = [self._topics[types.labelled], (SHARED, slice(types.widths[types.labelled], None))]
        for topic, own in topics:
            yield share_of(topic, self._to_type(route, topic.node_type), hop, columns[:, own])

    def _to_type(self, route: Route, node_type: str | None) -> Route:
        """A type without features holds its neighbours', so a hop may show nodes that lie beyond it."""
        if not (self.types and node_type):
            return route
        pairs = {pair for each in self.types.relations.values() for pair in (each[:2], each[1::-1])}
        reached, distance = {self.types.labelled}, 0
        while distance < FAR and (distance < route.distance or node_type not in reached):
            reached, distance = {far for near, far in pairs if near in reached}, distance + 1
        paths = {_legs(each.info) for each in self.held.values() if each.info.along}
        paths = {path for path in paths if (len(path), path[-1].far) == (distance, node_type)}
        return route._replace(distance=distance, along=paths.pop() if len(paths) == 1 else ())

    def _feature_topics(self) -> dict[str | None, tuple[Topic, slice]]:
        """By type, with its columns in the default series."""
        if self.types is None:
            width = self.held[DEFAULT_SERIES].info.width
            return {None: (self.features(None, width), slice(width))}
        return {
            name: (self.features(name, len(columns)), slice(columns.start, columns.stop))
            for name, columns in self.types.columns.items()
            if columns or (name == self.types.labelled and name in self.schema.dataset[TYPE_FEATURES])
        }


def _legs(info: SeriesInfo) -> tuple[Leg, ...]:
    return tuple(map(Leg, info.along, info.settings["types"])) if info.along else ()
