"""From the effects of a store's columns to those of the user's columns, each at its distance."""

from collections.abc import Callable, Iterator, Mapping
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from hopstream.explaining.topics import DEGREES, LABELS, RANDOM, SHARED, Topic, example_topic, feature_topic
from hopstream.stages.projection import Projection
from hopstream.storage.node_types import TYPE_FEATURES, TypeSchema, type_projection_member
from hopstream.storage.schema import (
    DEFAULT_SERIES,
    PROJECTION,
    SAMPLED_NEIGHBOURS,
    StoreSchema,
    projection_member,
)
from hopstream.training.explaining.attribution import Held, Hop
from hopstream.training.explaining.shares import among_terms, through

# This distance stands for all greater ones too, except along a path.
FAR = 3
NORM_COLUMN = 2  # of a series of degrees
# (3, columns): each one's effect, its slope, and how far it lies from its mean.
Columns = np.ndarray


class Route(NamedTuple):
    """The way from a node to those that a reason is about."""

    distance: int
    direction: str = "both"
    along: tuple[str, ...] = ()  # the relations of a path


class Share(NamedTuple):
    """What one stored hop gives to each input of a topic."""

    topic: Topic
    route: Route
    hop: Hop
    effects: np.ndarray
    shifts: np.ndarray  # only their signs count: whether each input is above its mean
    returned: np.ndarray | None = None  # the part of a mean's effects from walks that come back to the node


class Tracer:
    """`references` gives a hop's reference rows, and `projection` a member of the store if it has that."""

    def __init__(
        self,
        schema: StoreSchema,
        held: Held,
        references: Callable[[Hop], np.ndarray],
        projection: Callable[[str], Projection | None],
    ) -> None:
        self.schema, self.held, self.types = schema, held, TypeSchema.of(schema.dataset)
        self._references, self._projection = references, projection
        self._mean = cache(lambda hop: references(hop).mean(axis=0))
        self._ladder, self._example_topic = cache(self._find_ladder), cache(self._find_example_topic)
        self._is_normalized = schema.propagation.get("normalize", "none") != "none"
        self._topics = {} if schema.question else self._feature_topics()

    def shares(
        self, effects: Mapping[Hop, np.ndarray], stored: Callable[[Hop], np.ndarray]
    ) -> Iterator[Share]:
        """`stored` gives the explained row of any hop."""

        def shifts(hop: Hop) -> np.ndarray:
            return stored(hop) - self._mean(hop)

        for hop, pair in effects.items():
            info, settings, columns = (
                self.held[hop[0]].info,
                self._settings(hop[0]),
                np.vstack([pair, shifts(hop)]),
            )
            route = Route(hop[1], settings.get("direction", "both"), tuple(info.along or ()))
            route = route if route.along else route._replace(distance=min(route.distance, FAR))
            if info.sampled:  # its neighbours count as their mean
                columns = columns.reshape(3, SAMPLED_NEIGHBOURS, -1).sum(axis=1) / [
                    [1],
                    [1],
                    [SAMPLED_NEIGHBOURS],
                ]
            if settings.get("inputs"):
                yield _of_topic(self._example_topic(hop[0]), route, hop, columns)
            elif info.of == "labels":
                yield _of_topic(LABELS, route, hop, columns)
            elif info.of == "degrees":
                yield _of_topic(DEGREES, route, hop, columns[:, :NORM_COLUMN])
                yield from self._of_norm(columns[0, NORM_COLUMN:].sum(), route, shifts)
            elif route.along:
                yield _of_topic(self._topics[settings["types"][-1]][0], route, hop, columns)
            else:
                yield from self._by_distance(hop, route, columns, shifts)

    def _settings(self, series: str) -> dict[str, Any]:
        if series == DEFAULT_SERIES:
            return self.schema.propagation | {"inputs": self.schema.dataset.get("inputs")}
        return self.schema.propagation | self.held[series].info.settings

    def _of_norm(self, effect: float, route: Route, shifts: Callable[[Hop], np.ndarray]) -> Iterator[Share]:
        """The norm of the features goes to the columns that change its square most."""
        hop = DEFAULT_SERIES, min(route.distance, max(self.held[DEFAULT_SERIES].hops))
        shift = shifts(hop).astype(np.float64)
        changes = np.abs(shift * (shift + 2 * self._mean(hop))) + 1e-300
        return self._of_features(route, hop, np.stack([effect * changes / changes.sum(), 0 * shift, shift]))

    def _by_distance(
        self, hop: Hop, route: Route, columns: Columns, shifts: Callable[[Hop], np.ndarray]
    ) -> Iterator[Share]:
        """A hop with self loops holds nearer nodes too. Each distance gets what it adds to those."""
        projection, is_mean = self._projection(projection_member(hop[0])), self._is_mean(hop[0])

        def traced(distance: int, part: Columns) -> Iterator[Share]:
            return self._of_features(
                route._replace(distance=min(distance, FAR)), hop, _unprojected(projection, part)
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
        centred = np.stack([(self._references(each) - self._mean(each)).ravel() for each in rungs])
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
        for topic, own in self._merged():
            yield _of_topic(topic, self._to_type(route, topic.node_type), hop, columns[:, own])

    def _merged(self) -> list[tuple[Topic, slice]]:
        if self.types and self.types.shares_columns:
            return [
                self._topics[self.types.labelled],
                (SHARED, slice(self.types.widths[self.types.labelled], None)),
            ]
        return list(self._topics.values())

    def _to_type(self, route: Route, node_type: str | None) -> Route:
        """A type without features holds its neighbours', so a hop may show nodes that lie beyond it."""
        if not (self.types and node_type):
            return route
        pairs = {pair for each in self.types.relations.values() for pair in (each[:2], each[1::-1])}
        reached, distance = {self.types.labelled}, 0
        while distance < FAR and (distance < route.distance or node_type not in reached):
            reached, distance = {far for near, far in pairs if near in reached}, distance + 1
        paths = {
            tuple(info.along)
            for info in (each.info for each in self.held.values())
            if info.along and (len(info.along), info.settings["types"][-1]) == (distance, node_type)
        }
        return route._replace(distance=distance, along=paths.pop() if len(paths) == 1 else ())

    def _find_example_topic(self, series: str) -> Topic:
        """An example's own features come first in the default series, and are listed without a scale."""
        listed, about = self._settings(series)["inputs"], self.schema.dataset
        width = sum("column" in each and "scale" not in each for each in listed) * (series == DEFAULT_SERIES)
        about = about[TYPE_FEATURES].get(self.types.labelled, {}) if self.types else about
        is_plain = width and not about.get(PROJECTION) and "random_features" not in about
        return example_topic(
            listed, feature_topic(about, width, None, None, self._is_normalized).inputs if is_plain else []
        )

    def _feature_topics(self) -> dict[str | None, tuple[Topic, slice]]:
        """By type, with its columns in the default series."""
        schema, types = self.schema, self.types
        if types is None:
            width = self.held[DEFAULT_SERIES].info.width
            return {None: (self._topic(schema.dataset, width, None, PROJECTION), slice(width))}
        return {
            name: (
                self._topic(
                    schema.dataset[TYPE_FEATURES][name], len(columns), name, type_projection_member(name)
                ),
                slice(columns.start, columns.stop),
            )
            for name, columns in types.columns.items()
            if columns or (name == types.labelled and name in schema.dataset[TYPE_FEATURES])
        }

    def _topic(self, about: Mapping[str, Any], width: int, node_type: str | None, member: str) -> Topic:
        if "random_features" in about or self.schema.random_features:
            return RANDOM
        if "ones" in (self.schema.inputs.features or {}).get("source.features", ()):
            return DEGREES  # all that hops of a constant can show
        reduction = self._projection(member)
        return feature_topic(
            about, len(reduction.basis) if reduction else width, node_type, reduction, self._is_normalized
        )


def _of_topic(topic: Topic, route: Route, hop: Hop, columns: Columns) -> Share:
    effects, _, shifts = _unprojected(topic.reduction, columns)
    if len(topic.inputs) == 1:
        effects, shifts = effects.sum(keepdims=True), shifts[:1]
    return Share(topic, route, hop, effects, shifts)


def _unprojected(projection: Projection | None, columns: Columns) -> Columns:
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
