"""A store's description, kept in its group's `hopstream` attribute, and the names of its members."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, NamedTuple, Self

from hopstream.storage.artefact import require_checksum, with_checksum
from hopstream.storage.errors import DamageError
from hopstream.storage.machine import durable
from hopstream.storage.node_types import TYPE_FEATURES, TypeSchema

# Format 2 adds named series, amounts and types.
# Format 3 adds rows that are not nodes, and only those have it.
FORMAT, FORMAT_OF_NODES = 3, 2
NODE_IDS, LABELS, PROJECTION = "node_id", "labels", "projection"
DATES, OTHER_IDS, PREVIOUS_LABELS = "date", "other_id", "previous_labels"
# The entries of a data set's description that decide what its feature columns mean.
FEATURE_KEYS = ("scaling", "columns", "encoders", "random_features", PROJECTION, TYPE_FEATURES)
FEATURE_WIDTH = "feature_width"  # in the description of a store whose hop 0 is not the features
DEFAULT_SERIES = "default"
# The neighbours that lie side by side in a row of a series with `method: sample`.
SAMPLED_NEIGHBOURS = 8
# Up to this many columns are taken for a table, whose columns mean more than their principal components.
NARROW_COLUMNS = 64
# The generators of random features. Version 0.1.0 drew a node's values by its position among the nodes.
BY_POSITION, BY_ID = 1, 2


class Prefix(NamedTuple):
    """Names the hops of one series. Hop k is the member `prefix` + k."""

    prefix: str

    def member(self, hop: int) -> str:
        return f"{self.prefix}{hop}"

    def among(self, members: Mapping[str, Any]) -> dict[int, str]:
        """Its members by hop, in ascending order."""
        hops = (name.removeprefix(self.prefix) for name in members if name.startswith(self.prefix))
        return {hop: self.member(hop) for hop in sorted(map(int, hops))}


FEATURE_HOPS, LABEL_HOPS = Prefix("hop_"), Prefix("label_hop_")


def named_series(name: str) -> Prefix:
    return Prefix(f"series/{name}/hop_")


def projection_member(series: str) -> str:
    return f"series/{series}/projection"


def is_projection(member: str) -> bool:
    """Whether a member is the components of the features, of a series or of a type."""
    return member.rpartition("/")[2] == PROJECTION or member.startswith("projections/")


class SeriesInfo(NamedTuple):
    """What a series holds. Two series with equal infos were made alike."""

    settings: dict[str, Any]  # all of them, with σ derived
    width: int
    digests: dict[str, str] = {}  # of what else decides its columns: a projection, or the classes' names

    @property
    def of(self) -> str:
        return self.settings["of"]

    @property
    def hops(self) -> list[int]:
        return self.settings["stored_hops"]

    @property
    def along(self) -> list[str] | None:
        """The relations of a series along a path."""
        return self.settings.get("along")

    @property
    def is_from_settings(self) -> bool:
        """Whether `settings` are those of an entry of `propagate.series`."""
        return "method" in self.settings

    @property
    def sampled(self) -> bool:
        return self.settings.get("method") == "sample"

    @classmethod
    def of_default(cls, hop_count: int, width: int) -> Self:
        return cls({"of": "features", "stored_hops": list(range(hop_count))}, width)


def split_member(split: str) -> str:
    return f"split/{split}"


class InputRecipes(NamedTuple):
    graph: Any = None
    features: Any = None  # of hop 0
    targets: Any = None  # labels and splits
    rows: Any = None  # the kept rows; None if all are kept


@dataclass(frozen=True)
class StoreSchema:
    hops: int = 0  # the last hop
    nodes: int = 0  # of the graph, kept or not
    propagation: dict[str, Any] = field(default_factory=dict)  # the settings that decide the hops' values
    derived_sigma: dict[str, Any] | None = None  # the evidence for `sigma: auto`
    graph: dict[str, Any] = field(default_factory=dict)  # counts of nodes, edges and degrees
    inputs: InputRecipes = field(default_factory=InputRecipes)
    dataset: dict[str, Any] = field(default_factory=dict)  # as `Dataset.description`
    members: dict[str, str] = field(default_factory=dict)  # each one's fingerprint, by name
    series: dict[str, SeriesInfo] = field(default_factory=dict)  # the named ones
    question: str | None = None  # its name, if the rows are examples and not nodes

    @classmethod
    def from_attributes(cls, attributes: dict[str, Any], path: Path | str) -> Self:
        """`path` names the file in messages."""
        with durable.expecting_entries(path):
            durable.require_format(attributes["format"], FORMAT, path)
            require_checksum(attributes, path)
            names = (each.name for each in fields(cls) if each.name not in ("series", "question"))
            values = {name: attributes[name] for name in names}
            if attributes["format"] > FORMAT_OF_NODES:
                values["question"] = attributes["question"]
            listed = attributes["series"] if attributes["format"] > 1 else {}
            values["series"] = {
                name: SeriesInfo(*map(info.__getitem__, SeriesInfo._fields)) for name, info in listed.items()
            }
            values["inputs"] = InputRecipes(**values["inputs"])
            schema = cls(**values)
            if list(FEATURE_HOPS.among(schema.members)) != list(range(schema.hops + 1)):
                raise DamageError(path, "lacks an entry")
            return schema

    def to_attributes(self) -> dict[str, Any]:
        series = {name: info._asdict() for name, info in self.series.items()}
        values = vars(self) | {"inputs": self.inputs._asdict(), "series": series}
        if self.question:
            return with_checksum({"format": FORMAT, **values})
        del values["question"]
        return with_checksum({"format": FORMAT_OF_NODES, **values})

    @property
    def has_own_columns(self) -> bool:
        """False if the kept rows' hop 0 was generated, or filled in from their neighbours."""
        if self.question:
            return self.dataset.get("has_own_columns", True)
        if types := TypeSchema.of(self.dataset):
            return types.widths[types.labelled] > 0
        origin = (self.inputs.features or {}).get("source.features", ())
        return "ones" not in origin and "random" not in origin

    @property
    def random_features(self) -> dict[str, int] | None:
        return random_features_in(self.inputs.features)

    @property
    def weighted(self) -> bool:
        """Whether the edges came with weights, which their identity in the graph's recipe shows."""
        edges = (self.inputs.graph or {}).get("source.edges", {})
        return isinstance(edges, list) or edges.get("weighted", False)


def random_features_in(recipe: Any) -> dict[str, int] | None:
    """The `generator`, `seed` and `width`, if the `recipe` of hop 0 is one of random features."""
    identity = (recipe or {}).get("source.features")
    if not isinstance(identity, dict) or "random" not in identity:
        return None
    generator = identity.get("generator", BY_POSITION)
    return {"generator": generator, "seed": identity["seed"], "width": identity["random"][1]}
