"""The types and relation files that the `source` settings name, whichever form they are in."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from hopstream.stages.source_settings import EdgeFile, FeatureFile, NodeFile, NodeType, SourceSettings
from hopstream.storage.errors import InputError

# The name of the one type of a graph that names none, and of the relation that `source.edges` gives.
ONLY_TYPE, SHORT_FORM = "node", "edges"


class RelationSettings(NamedTuple):
    key: str  # of its settings, below `source`
    file: EdgeFile
    types: tuple[str, str]  # of its sources and its targets


class TypeSettings(NamedTuple):
    key: str  # of its features' settings, below `source`
    features: FeatureFile | None
    ids: NodeFile | None = None


def relation_settings(source: SourceSettings) -> dict[str, RelationSettings]:
    if source.dataset or bool(source.edges) == bool(source.relations):
        raise InputError(
            "A graph with types needs either source.relations or source.edges, and no source.dataset. "
            "Give one of the two."
        )
    given = {name: (f"relations.{name}", file) for name, file in source.relations.items()}
    given |= {SHORT_FORM: ("edges", source.edges)} if source.edges else {}
    named = {each for _, file in given.values() for each in (file.source_type, file.target_type) if each}
    named |= {*source.nodes, *filter(None, [source.labelled_type])}
    found = {}
    for name, (key, file) in sorted(given.items()):
        if len(named) > 1 and not (file.source_type and file.target_type):
            raise InputError(
                f"source.{key} does not say which types it joins. Set its source_type and its target_type "
                f"to two of: {', '.join(sorted(named))}."
            )
        if bool(file.source_type) != bool(file.target_type):
            raise InputError(f"source.{key} has only one of source_type and target_type. Set both.")
        only = next(iter(named), ONLY_TYPE)
        found[name] = RelationSettings(key, file, (file.source_type or only, file.target_type or only))
    return found


def type_settings(source: SourceSettings) -> dict[str, TypeSettings]:
    """The labelled type comes first, and the others by name."""
    joined = sorted({name for each in relation_settings(source).values() for name in each.types})
    listed = ", ".join(joined)
    for key, name in [*(("nodes", name) for name in source.nodes), ("labelled_type", source.labelled_type)]:
        if name not in (None, *joined):
            raise InputError(
                f"source.{key} names the type {name}, which no relation joins. They join: {listed}."
            )
    if not (labelled := source.labelled_type or (joined[0] if len(joined) == 1 else None)):
        raise InputError(
            f"Set source.labelled_type to the type whose nodes are labelled and predicted: one of {listed}."
        )
    given = {name: source.nodes.get(name, NodeType()) for name in (labelled, *joined)}
    found = {
        name: TypeSettings(f"nodes.{name}.features", own.features, own.ids) for name, own in given.items()
    }
    if source.features and found[labelled].features:
        raise InputError(f"source.features and source.{found[labelled].key} are both set. Leave one out.")
    if source.has_features == (source.random_features is not None):
        raise InputError(
            "Give some type features, as source.nodes.TYPE.features. If none has any, set "
            "source.random_features to a width instead, such as 64; train.model=auto needs neither."
        )
    return found | ({labelled: TypeSettings("features", source.features)} if source.features else {})


def renamed(message: str, **keys: str) -> str:
    """The readers' messages name `source.edges` and `source.features`. Give those the keys that were used."""
    for usual, key in keys.items():
        message = message.replace(f"source.{usual}", f"source.{key}")
    return message


@contextmanager
def naming(**keys: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        error.args = (renamed(str(error), **keys),)
        raise
