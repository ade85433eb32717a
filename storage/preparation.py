"""What a finished workdir did to its data, so that other data can be made into the same inputs."""

from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple, Self

from hopstream.storage.errors import InputError
from hopstream.storage.node_types import TYPE_FEATURES, TypeSchema, type_projection_member
from hopstream.storage.rows import RowArray
from hopstream.storage.schema import FEATURE_HOPS, FEATURE_WIDTH, PROJECTION
from hopstream.storage.store import HopStore
from hopstream.storage.workdir_view import WorkdirView

# In the workdir for new data: how the latest files were read, as `reading_of` gives it.
LATEST_READING = ".reading.json"
# A plan opens one workdir dozens of times, and a view parses only the files that have changed.
_view_of = lru_cache(2)(WorkdirView)


def reading_of(workdir: WorkdirView) -> dict[str, Any]:
    """The `source` settings behind its store, and the `columns` read. Earlier releases kept the former."""
    latest = workdir.state().get("settings", {}).get("source", {})
    return workdir.recall("store", "reading") or {"source": latest, "columns": {}}


def features_of(reading: dict[str, Any]) -> tuple[dict[str, Any], str]:
    """The settings of the predicted nodes' features, and their column of ids. Both may be empty."""
    source = reading.get("source", {})
    own = source.get("nodes", {}).get(node_type := source.get("labelled_type")) or {}
    key, file = (
        (f"nodes.{node_type}.features", own["features"])
        if own.get("features")
        else ("features", source.get("features"))
    )
    name = reading.get("columns", {}).get(key, {}).get("id") or (file or {}).get("id")
    return file or {}, name if isinstance(name, str) and name != "row" else ""


def id_names(reading: dict[str, Any]) -> list[str]:
    """What the user's files called the ids of the nodes that are predicted."""
    source = reading.get("source", {})
    names = (source.get("labels") or {}).get("id"), features_of(reading)[1], source.get("labelled_type")
    return [name for name in names if name and isinstance(name, str)]


class FeaturePreparation(NamedTuple):
    """The steps from one file to its features, in order. None is a step that was not taken."""

    columns: list[str] | None = None  # the names of those that were read as they are
    encoders: dict[str, Any] | None = None
    scaling: dict[str, Any] | None = None  # each column's `mean` and `scale`
    projection: RowArray | None = None
    width: int = 0  # after all of these
    random_features: dict[str, int] | None = None  # instead of a file: their `generator`, `seed` and `width`


@dataclass(frozen=True)
class Preparation:
    """Every reader of `propagate.like`, or of the workdir behind a model, opens it through this."""

    workdir: WorkdirView
    store: HopStore  # whose schema has the series, and the settings of the hops
    reading: dict[str, Any]  # as `reading_of` gives it

    @classmethod
    def of(cls, path: Path) -> Self:
        workdir = _view_of(WorkdirView.existing(path).path)
        if (store := workdir.store()) is None:
            raise InputError(f"propagate.like: {path} has no finished hops. Finish that run first.")
        return cls(workdir, store, reading_of(workdir))

    @property
    def hop_0(self) -> RowArray:
        return self.store.array(FEATURE_HOPS.member(0))

    @property
    def weighted(self) -> bool:
        return self.store.schema.weighted

    @property
    def types(self) -> TypeSchema | None:
        return TypeSchema.of(self.store.schema.dataset)

    def features(self, node_type: str | None = None) -> FeaturePreparation:
        """`node_type` is None for a graph that names no types."""
        about, member = self.store.schema.dataset, PROJECTION
        if node_type is None:
            width = about.get(FEATURE_WIDTH, self.hop_0.shape[1])
        else:
            width = self.types.widths.get(node_type, 0) if self.types else 0
            about, member = about.get(TYPE_FEATURES, {}).get(node_type, {}), type_projection_member(node_type)
        return FeaturePreparation(
            columns=about.get("columns"),
            encoders=about.get("encoders"),
            scaling=about.get("scaling"),
            projection=self.projection(member),
            width=width,
            random_features=about.get("random_features") or self.store.schema.random_features,
        )

    def projection(self, member: str) -> RowArray | None:
        return self.store.array(member) if member in self.store.members else None
