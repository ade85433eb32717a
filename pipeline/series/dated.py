"""The series of a forecast: each example's own past as hop 0, and its neighbours' along each path."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any, NamedTuple

from hopstream.config.settings import Settings
from hopstream.jobs.extent import Extent
from hopstream.series.ops.dated import EdgesByNode, NeighboursPast, OwnPast
from hopstream.series.ops.examples import ExampleRows
from hopstream.series.ops.features import Features, TypeFeatures
from hopstream.series.ops.op import Op
from hopstream.series.stage import Series
from hopstream.stages.dataset import Description
from hopstream.stages.events.columns import HistoryColumn, history_columns
from hopstream.stages.timeline import ONLY_RELATION, ONLY_TYPE
from hopstream.storage.column_names import column_names
from hopstream.storage.encoded_columns import original_columns
from hopstream.storage.errors import InputError
from hopstream.storage.node_types import TYPE_FEATURES, safe_name
from hopstream.storage.schema import DEFAULT_SERIES, FEATURE_HOPS, NARROW_COLUMNS, SeriesInfo, named_series

USUAL_DEPTH = 2
# Of each length, so that a setting of many hops does not take for ever.
MOST_CONSIDERED = 1000

Input = dict[str, Any]  # a column's `name`, the user's `column` behind it, and its `scale`


class Link(NamedTuple):
    """A relation, as nodes of the type `near` at one of its ends look along it."""

    relation: str
    end: int
    near: str
    far: str

    @property
    def name(self) -> str:
        return f"{self.relation} {('out', 'in')[self.end]}" if self.near == self.far else self.relation


Path = tuple[Link, ...]


class DatedSeries:
    """`description` is the data set's. It only names the columns, and is empty until the source is read."""

    def __init__(
        self, examples: ExampleRows, settings: Settings, extent: Extent, description: Description
    ) -> None:
        assert extent.time is not None
        self.examples, self.settings, self.extent, self.time = examples, settings, extent, extent.time
        self.description, self.dtype = description, settings.propagate.dtype
        self.node_type = extent.types.labelled if extent.types else ONLY_TYPE

    def all(self) -> list[Series]:
        columns = tuple(history_columns(self.time, self.node_type))
        own = OwnPast(self.examples, self.node_type, self._features(self.node_type), columns, self.dtype)
        first = Series(DEFAULT_SERIES, "history", {FEATURE_HOPS.member(0): own}, None)
        return [first, *map(self._along, self._paths())]

    def own_inputs(self) -> list[Input]:
        """Empty if the nodes have neither features nor events."""
        return self._feature_inputs(self.node_type) + _inputs(history_columns(self.time, self.node_type))

    def _features(self, node_type: str) -> Op | None:
        propagate, types = self.settings.propagate, self.extent.types
        if self.settings.source.random_features == 0 or (types and not types.widths[node_type]):
            return None
        merged = Features.of(propagate.normalize, self.dtype, self.extent)
        return TypeFeatures(merged.settings, node_type) if types else merged

    def _feature_inputs(self, node_type: str) -> list[Input]:
        if (features := self._features(node_type)) is None:
            return []
        about = self.description.get(TYPE_FEATURES, {}).get(node_type, self.description)
        names = column_names(about, features.shape(self.extent).columns)
        origins = [each.name for each in original_columns(about) for _ in range(each.width)]
        origins = origins if len(origins) == len(names) else names
        return [{"name": name, "column": origin} for name, origin in zip(names, origins, strict=True)]

    def _brief_history(self, node_type: str) -> tuple[HistoryColumn, ...]:
        return tuple(each for each in history_columns(self.time, node_type) if each.is_brief)

    def _along(self, path: Path) -> Series:
        far, is_near = path[-1].far, len(path) == 1
        columns, features = self._brief_history(far), self._features(far)
        if features and not is_near and features.shape(self.extent).columns > NARROW_COLUMNS:
            features = None
        steps = tuple(EdgesByNode(link.relation, link.end) for link in path)
        weighs_recent = is_near and path[0].relation in self.time.relations
        op = NeighboursPast(
            self.examples, far, features, columns, self.dtype, steps, far == self.node_type, weighs_recent
        )
        way = ", then ".join(link.name for link in path)
        whose = f"{'neighbours' if far == ONLY_TYPE else f'{far} nodes'} along {way}"
        inputs = [{"name": f"number of {whose}", "scale": "asinh"}]
        for each in (self._feature_inputs(far) if features else []) + _inputs(columns):
            inputs.append(each | {"name": f"{each['name']}, of {whose}"})
        for each in _inputs(columns) if weighs_recent else ():
            inputs.append(each | {"name": f"{each['name']}, of the latest {whose}"})
        made = {
            "of": "features",
            "along": [link.relation for link in path],
            "ends": [link.end for link in path],
            "types": [link.far for link in path],
            "description": f"Means of the features and history of {whose}, as of each example's date",
            "dtype": self.dtype,
            "stored_hops": [len(path)],
            "inputs": inputs,
        }
        name = "past-" + safe_name([word for link in path for word in link.name.split()])
        info = SeriesInfo(made, op.shape(self.extent).columns)
        return Series(name, f"neighbours at {len(path)}", {named_series(name).member(len(path)): op}, info)

    def _links(self) -> list[Link]:
        types, direction = self.extent.types, self.settings.graph.direction
        ends = {ONLY_RELATION: (ONLY_TYPE, ONLY_TYPE)}
        if types:
            relations = types.relations.items()
            ends = {name: each[:2] for name, each in relations if direction != "both" or not each.mirrors}
        return [
            Link(name, end, pair[end], pair[1 - end])
            for name, pair in ends.items()
            for end in {"both": (0, 1), "out": (0,), "in": (1,)}[direction]
            if name not in self.time.relations or self.time.relations[name].target is not None
        ]

    def _paths(self) -> list[Path]:
        propagate = self.settings.propagate
        if propagate.paths is None:
            depth = propagate.hops if "hops" in propagate.model_fields_set else USUAL_DEPTH
            return list(islice(self._shortest_paths(depth), propagate.max_paths))
        every = self._shortest_paths(max(map(len, propagate.paths), default=0))
        found = {path: tuple(link.relation for link in path) for path in every}
        if unknown := [each for each in propagate.paths if each not in found.values()]:
            raise InputError(
                f"propagate.paths has [{', '.join(unknown[0])}], which does not lead from {self.node_type} "
                "to a type with features or events. Correct it, or unset propagate.paths."
            )
        return [path for path, relations in found.items() if relations in propagate.paths]

    def _shortest_paths(self, depth: int) -> Iterator[Path]:
        """Those that end at nodes of which something is known. The first step also counts the neighbours."""
        links = self._links()
        paths: list[Path] = [(link,) for link in links if link.near == self.node_type]
        for length in range(1, depth + 1):
            for path in paths:
                if length == 1 or self._brief_history(path[-1].far) or self._features(path[-1].far):
                    yield path
            longer = ((*path, link) for path in paths for link in links if link.near == path[-1].far)
            paths = list(islice(longer, MOST_CONSIDERED))


def _inputs(columns: Iterable[HistoryColumn]) -> list[Input]:
    return [{"name": each.name, "column": each.column, "scale": "asinh"} for each in columns]
