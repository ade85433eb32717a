"""The paths of a typed graph: sequences of relations that lead away from the labelled type. Does no work."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from hopstream.storage.errors import InputError
from hopstream.storage.node_types import TypeSchema

# Of each length, so that many relations that lead nowhere do not take for ever.
MOST_CONSIDERED = 10_000


class Link(NamedTuple):
    """One relation, as nodes of the type `near` gather along it from nodes of the type `far`."""

    relation: str
    near: str
    far: str
    direction: str  # as `graph.direction`


Path = tuple[Link, ...]


def links(schema: TypeSchema, direction: str) -> list[Link]:
    found = []
    for name, (source, target, *_) in schema.relations.items():
        if source == target:
            found.append(Link(name, source, target, direction))
        else:
            ways = Link(name, target, source, "in"), Link(name, source, target, "out")
            found += [link for link in ways if direction in ("both", link.direction)]
    return found


def shortest_paths(schema: TypeSchema, direction: str, longest: int, ends: set[str]) -> Iterator[Path]:
    """Those that reach one of the types `ends`, the shorter first."""
    usable = [
        link
        for link in links(schema, direction)
        if direction != "both" or not schema.relations[link.relation].mirrors
    ]
    paths: list[Path] = [()]
    for _ in range(longest):
        longer = ((*path, link) for path in paths for link in usable if link.near == _end(schema, path))
        paths = list(islice(longer, MOST_CONSIDERED))
        yield from (path for path in paths if path[-1].far in ends)


def named_path(schema: TypeSchema, direction: str, relations: Sequence[str]) -> Path:
    path: Path = ()
    for name in relations:
        here = _end(schema, path)
        choices = {link.relation: link for link in links(schema, direction) if link.near == here}
        if name not in choices:
            raise InputError(
                f"propagate.paths has [{', '.join(relations)}], but the type {here} does not gather along a "
                f"relation {name!r}. A path begins at {schema.labelled}; from {here} it can take: "
                f"{', '.join(choices) or 'none'}."
            )
        path = (*path, choices[name])
    return path


def _end(schema: TypeSchema, path: Path) -> str:
    return path[-1].far if path else schema.labelled
