"""The types of node and the files of edges that the `source` settings name, whichever form they are in."""

from typing import NamedTuple

from hopstream.stages.file_settings import EdgeFile, FeatureFile, NodeFile
from hopstream.stages.source_settings import NodeType, SourceSettings
from hopstream.stages.timeline import ONLY_RELATION, ONLY_TYPE
from hopstream.storage.errors import InputError


class NodeInput(NamedTuple):
    name: str
    features: FeatureFile | None
    ids: NodeFile | None


class EdgeInput(NamedTuple):
    name: str
    file: EdgeFile
    types: tuple[str, str]  # of its sources and its targets


def layout(source: SourceSettings) -> tuple[list[NodeInput], list[EdgeInput]]:
    """Both are ordered by name, but the labelled type comes first."""
    edges = _edge_inputs(source)
    nodes = _node_inputs(source, edges)
    if source.has_features != (source.random_features is None):
        raise InputError(
            "Give some type features, as source.nodes.TYPE.features. If none has any, set "
            "source.random_features to a width instead, such as 64; train.model=auto needs neither."
            if source.is_typed
            else "Set either source.features or, for a graph that has none, source.random_features to the "
            "width of seeded random ones, such as 64. With labels, train.model=auto needs neither."
        )
    return nodes, edges


def which_relation(names: list[str]) -> str:
    return f"Set source.labels.relation to the relation that gives the labels: one of {', '.join(names)}."


def _edge_inputs(source: SourceSettings) -> list[EdgeInput]:
    if source.dataset or bool(source.edges) == bool(source.relations):
        raise InputError(
            "A graph with types needs either source.relations or source.edges, and no source.dataset. "
            "Give one of the two."
        )
    files = {ONLY_RELATION: source.edges} if source.edges else source.relations
    named = {each for file in files.values() for each in (file.source_type, file.target_type) if each}
    named |= {*source.nodes, *filter(None, [source.labelled_type])}
    only, inputs = next(iter(named), ONLY_TYPE), []
    for name, file in sorted(files.items()):
        if not file.has_targets:
            file = file.model_copy(update={"target_type": file.source_type})
        if len(named) > 1 and not (file.source_type and file.target_type):
            raise InputError(
                f"{file.setting} does not say which types it joins. Set its source_type and its target_type "
                f"to two of: {', '.join(sorted(named))}."
            )
        if bool(file.source_type) != bool(file.target_type):
            raise InputError(f"{file.setting} has only one of source_type and target_type. Set both.")
        inputs.append(EdgeInput(name, file, (file.source_type or only, file.target_type or only)))
    return inputs


def _node_inputs(source: SourceSettings, edges: list[EdgeInput]) -> list[NodeInput]:
    joined = sorted({name for each in edges for name in each.types})
    listed = ", ".join(joined)
    for key, name in [*(("nodes", name) for name in source.nodes), ("labelled_type", source.labelled_type)]:
        if name not in (None, *joined):
            raise InputError(
                f"source.{key} names the type {name}, which no relation joins. They join: {listed}."
            )
    if not (labelled := source.labelled_type or (joined[0] if len(joined) == 1 else None)):
        if source.labels and not source.label_file:
            raise InputError(which_relation([each.name for each in edges]))
        raise InputError(
            f"Set source.labelled_type to the type whose nodes are labelled and predicted: one of {listed}."
        )
    given = {name: source.nodes.get(name, NodeType()) for name in (labelled, *joined)}
    first, *others = (NodeInput(name, own.features, own.ids) for name, own in given.items())
    if source.features and first.features:
        raise InputError(f"source.features and {first.features.setting} are both set. Leave one out.")
    return [NodeInput(labelled, source.features, None) if source.features else first, *others]
