"""The types and relations of a typed graph, as a data set's description holds them."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

from hopstream.storage.artefact import fingerprint

# Keys of the description: the schema, and the description of each type's features.
TYPES, TYPE_FEATURES = "types", "type_features"
LONGEST_NAME = 48


class Relation(NamedTuple):
    source: str
    target: str
    edges: int
    weighted: bool = False
    mirrors: str | None = None  # an earlier relation that has the same edges, reversed


class TypeSchema(NamedTuple):
    nodes: dict[str, int]  # by type, the labelled one first
    widths: dict[str, int]  # of each type's features; 0 if it has none
    relations: dict[str, Relation]

    @property
    def labelled(self) -> str:
        return next(iter(self.nodes))

    def to_json(self) -> dict[str, Any]:
        """Uses lists, since JSON objects are saved with sorted keys."""
        return {
            "nodes": [[name, count, self.widths[name]] for name, count in self.nodes.items()],
            "relations": [[name, *relation] for name, relation in self.relations.items()],
        }

    @classmethod
    def of(cls, description: Mapping[str, Any]) -> Self | None:
        """None for a graph of one type."""
        if not (saved := description.get(TYPES)):
            return None
        nodes, widths = ({row[0]: row[field] for row in saved["nodes"]} for field in (1, 2))
        return cls(nodes, widths, {name: Relation(*rest) for name, *rest in saved["relations"]})


def safe_name(names: Sequence[str]) -> str:
    """The user's names as a part of a folder's name. Other names give another."""
    joined = "-".join(names)
    if len(joined) <= LONGEST_NAME and all(re.fullmatch(r"[a-z0-9_]+", name) for name in names):
        return joined
    return (
        f"{re.sub(r'[^a-z0-9_-]+', '_', joined.lower())[: LONGEST_NAME - 10]}--{fingerprint(list(names))[:8]}"
    )


def type_projection_member(name: str) -> str:
    return f"projections/{safe_name([name])}"
