"""The types and relations of a typed graph, as a data set's description holds them."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

from hopstream.storage.artefact import fingerprint

# Keys of the description: the schema, and the description of each type's features.
TYPES, TYPE_FEATURES = "types", "type_features"
LONGEST_NAME = 48
# The merged graph is at most this many times as wide as its widest type, unless it is narrow anyway.
MERGED_WIDTHS, NARROW_WIDTH = 4, 32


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
    may_share_columns: bool = True  # 0.2.0 gave every type its own

    @property
    def labelled(self) -> str:
        return next(iter(self.nodes))

    @property
    def columns(self) -> dict[str, range]:
        """Of each type in the merged graph. When they run out, the next starts after the labelled type."""
        most = max(NARROW_WIDTH, MERGED_WIDTHS * max(self.widths.values()))
        columns, first = {}, 0
        for name in self.nodes:
            if self.may_share_columns and first + self.widths[name] > most:
                first = self.widths[self.labelled]
            columns[name] = range(first, first + self.widths[name])
            first += self.widths[name]
        return columns

    @property
    def merged_width(self) -> int:
        return max(each.stop for each in self.columns.values())

    @property
    def shares_columns(self) -> bool:
        return self.merged_width < sum(self.widths.values())

    def to_json(self) -> dict[str, Any]:
        """Uses lists, since JSON objects are saved with sorted keys."""
        return {
            "nodes": [[name, count, self.widths[name]] for name, count in self.nodes.items()],
            "relations": [[name, *relation] for name, relation in self.relations.items()],
        } | ({"shares_columns": True} if self.shares_columns else {})

    @classmethod
    def of(cls, description: Mapping[str, Any]) -> Self | None:
        """None for a graph of one type."""
        if not (saved := description.get(TYPES)):
            return None
        nodes, widths = ({row[0]: row[field] for row in saved["nodes"]} for field in (1, 2))
        relations = {name: Relation(*rest) for name, *rest in saved["relations"]}
        return cls(nodes, widths, relations, saved.get("shares_columns", False))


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
