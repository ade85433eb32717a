"""The series along the paths of a typed graph: which there are, and their recipes. Does no work."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

from hopstream.config.settings import Settings
from hopstream.stages.dataset import TypedGraph
from hopstream.stages.features import features_recipe
from hopstream.stages.propagation.means import Gathering
from hopstream.stages.propagation.paths import Link, Path, named_path, shortest_paths
from hopstream.stages.settings import GraphSettings
from hopstream.steps.recipes import Recipes
from hopstream.storage.errors import InputError
from hopstream.storage.node_types import TypeSchema, safe_name
from hopstream.storage.schema import SeriesInfo, named_series
from hopstream.training.models import spec_of

PREFIXES = {"features": "path-", "labels": "labels-"}


class PathSeries(NamedTuple):
    """The mean of the features or training labels at the far end of a path. Its only hop is its length."""

    of: str
    path: Path

    @property
    def relations(self) -> list[str]:
        return [link.relation for link in self.path]

    @property
    def name(self) -> str:
        return PREFIXES[self.of] + safe_name(self.relations)

    @property
    def member(self) -> str:
        return named_series(self.name).member(len(self.path))

    @property
    def stage(self) -> str:
        """Those that begin with the same matrix share their first hops, and so are made together."""
        return "paths of labels" if self.of == "labels" else f"paths of {self.path[-1].far}"

    def info(self, width: int, dtype: str, digests: dict[str, str]) -> SeriesInfo:
        types = [link.far for link in self.path]
        made = {"of": self.of, "along": self.relations, "types": types, "dtype": dtype}
        return SeriesInfo(made | {"stored_hops": [len(self.path)]}, width, digests)


def wanted_paths(settings: Settings, schema: TypeSchema, has_labels: bool, most: int) -> list[Path]:
    propagate, direction, spec = settings.propagate, settings.graph.direction, spec_of(settings.train)
    if propagate.paths is not None:
        paths = list(dict.fromkeys(named_path(schema, direction, each) for each in propagate.paths))
        if idle := [path for path in paths if not series_along([path], schema, propagate.label_paths)]:
            raise InputError(
                f"propagate.paths has [{', '.join(link.relation for link in idle[0])}], which ends at the "
                f"type {idle[0][-1].far}. End it at a type with features, or, with propagate.label_paths, at "
                f"{schema.labelled}."
            )
        return paths
    longest = propagate.hops if "hops" in propagate.model_fields_set else spec.path_hops or propagate.hops
    ends = {name for name, width in schema.widths.items() if width}
    ends |= {schema.labelled} if has_labels and propagate.label_paths else set()
    return list(islice(shortest_paths(schema, direction, longest, ends), most * spec.reads_paths))


def series_along(paths: Iterable[Path], schema: TypeSchema, with_labels: bool) -> list[PathSeries]:
    found = []
    for path in paths:
        found += [PathSeries("features", path)] * bool(schema.widths[path[-1].far])
        found += [PathSeries("labels", path)] * (with_labels and path[-1].far == schema.labelled)
    return found


def dtype_of(series: PathSeries, settings: Settings, amounts: bool) -> str:
    return "float32" if amounts and series.of == "labels" else settings.propagate.dtype


@dataclass(frozen=True)
class PathRecipes:
    recipes: Recipes
    graph: TypedGraph

    def gathering(self, link: Link) -> Gathering:
        nodes, repeats = self.graph.schema.nodes, self.recipes.settings.graph.repeats
        settings = GraphSettings.model_validate({"direction": link.direction, "repeats": repeats})
        columns = None if link.near == link.far else nodes[link.far]
        return Gathering(self.graph.edges[link.relation], nodes[link.near], columns, settings)

    def dtype(self, series: PathSeries) -> str:
        return dtype_of(series, self.recipes.settings, self.recipes.dataset.amounts)

    def origin(self, series: PathSeries) -> dict[str, Any]:
        """The matrix at the far end."""
        if series.of == "labels":
            return {"seeds": self.recipes.targets, "of": "the labelled type", "dtype": self.dtype(series)}
        return features_recipe(self.graph.features[series.path[-1].far], self.recipes.settings.propagate)

    def hop(self, origin: dict[str, Any], path: Path) -> dict[str, Any]:
        """For all nodes at the near end of `path`."""
        return origin | {"path": [self.gathering(link).recipe for link in path]} if path else origin

    def stored(self, series: PathSeries, part: dict[str, Any] | None = None) -> dict[str, Any]:
        """`part` marks some of its columns."""
        whole = self.hop(self.origin(series) | (part or {}), series.path)
        is_whole = series.of == "features" and self.recipes.settings.propagate.keep == "all"
        return whole if is_whole else whole | {"rows": self.recipes.kept}
