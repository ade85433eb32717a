"""The sizes of a graph in the user's files: estimated from their headers, and exact once they are read."""

from dataclasses import replace
from typing import Any

import numpy as np

from hopstream.stages.dataset import Dataset, Rows, Sizes
from hopstream.stages.sources.dated.files import DatedFiles
from hopstream.stages.sources.edges.files import RelationFile
from hopstream.stages.sources.join.opened import Opened
from hopstream.stages.sources.nodes.files import NodeFiles
from hopstream.storage.machine.runtime import MIB, show_bytes
from hopstream.storage.node_types import Relation, TypeSchema

# Arrow's libraries, one reading thread and the smallest table of ids.
TABLE_READER_BYTES = 96 * MIB
# For the node count before the file is read. The estimate is low, so that it refuses no run.
EDGES_PER_NODE = 100
# On disk for a typed edge: its ends, relation and weight, and meanwhile 16 bytes of source and relation.
STAGED_EDGE_BYTES = 29
# Its node, date, label, previous label and split.
EXAMPLE_BYTES = 21


def graph_sizes(types: list[NodeFiles], relations: list[RelationFile], known: Dataset | None) -> Sizes:
    if types[0].settings.is_typed:
        sizes = _merged_sizes(types, relations, known.typed.schema if known and known.typed else None)
    else:
        sizes = _type_sizes(types[0], relations[0])
    if known is None:
        return sizes
    return replace(
        sizes,
        edges=known.edges.count,
        weighted=known.edges.weighted,
        classes=len(known.class_names or ()),
        tasks=known.labels.shape[1] if known.labels and len(known.labels.shape) == 2 else 1,
        split_rows=_listed_rows(list((known.splits or {}).values())),
        kept_rows=_listed_rows([known.kept]),
        exact=True,
    )


def dated_sizes(sizes: Sizes, files: DatedFiles, known: Dataset | None) -> Sizes:
    sizes = replace(sizes, labelled=files.settings.has_dated_labels)
    if known and known.timeline:
        examples = known.timeline.examples
        return replace(
            sizes,
            time=known.timeline.schema,
            tasks=max(examples.labels.shape[1:], default=1) if examples else 1,
        )
    schema = files.estimated_schema(sizes.types.nodes[sizes.types.labelled] if sizes.types else sizes.nodes)
    events = sum(each.events * (8 + 4 * len(each.columns)) for each in schema.relations.values())
    return replace(
        sizes, time=schema, staged_bytes=sizes.staged_bytes + events + EXAMPLE_BYTES * schema.examples
    )


def _type_sizes(own: NodeFiles, edges: RelationFile | None) -> Sizes:
    """`edges` is given only if the graph has no other type."""
    features, targets = own.features, own.targets
    count, weighted = (edges.estimated_edges, edges.seems_weighted) if edges else (0, False)
    guessed = max(1, count // EDGES_PER_NODE), own.settings.random_features or 1
    nodes, width = own.shape or (features.opened.estimated_shape if features else guessed)
    memory, advice = _reader_needs(own.opened, [edges] if edges else [])
    copied = bool(features and (features.row_ids or not features.opened.in_place))
    joined = copied or bool(edges and edges.table) or own.settings.missing_nodes != "error"
    sizes = Sizes(
        nodes,
        count,
        width,
        weighted,
        split_rows=_listed_rows([each.in_place for each in targets.splits.values()]),
        kept_rows=_listed_rows([targets.kept.in_place] if targets.kept else []),
        labelled=targets.labels is not None,
        reader_memory=memory,
        reader_advice=advice,
        exact=not (joined or features is None or (edges and edges.matrix)),
    )
    if own.shape is None:
        staged = joined * count * (8 + 4 * weighted) + copied * nodes * (8 + 4 * width)
        sizes = replace(sizes, staged_bytes=staged, reader_memory=memory + joined * TABLE_READER_BYTES)
        sizes = features.sizes(sizes) if features else sizes
    return own.reduction.sizes(sizes)


def _merged_sizes(types: list[NodeFiles], relations: list[RelationFile], known: TypeSchema | None) -> Sizes:
    parts = [_type_sizes(own, None) for own in types]
    schema = known or _estimated_schema(types, parts, relations)
    edges = sum(each.edges for each in schema.relations.values())
    memory, advice = max(_reader_needs([], relations), *((p.reader_memory, p.reader_advice) for p in parts))
    return replace(
        parts[0],
        nodes=sum(schema.nodes.values()),
        edges=edges,
        width=schema.merged_width,
        weighted=any(each.weighted for each in schema.relations.values()),
        staged_bytes=0 if known else STAGED_EDGE_BYTES * edges + sum(part.staged_bytes for part in parts),
        reader_memory=memory + (0 if known else TABLE_READER_BYTES),
        reader_advice=advice,
        reader_libraries={name: size for part in parts for name, size in part.reader_libraries.items()},
        fitting_memory=max(part.fitting_memory for part in parts),
        fitting_bytes=max(part.fitting_bytes for part in parts),
        exact=False,
        types=schema,
    )


def _estimated_schema(types: list[NodeFiles], parts: list[Sizes], files: list[RelationFile]) -> TypeSchema:
    relations: dict[str, Relation] = {}
    for file in files:
        names = [file.name]
        if file.table and file.type_column is not None:
            names = sorted(map(file.relation_name, {*file.table.table.cells(file.type_column)}))
        relation = Relation(*file.types, file.estimated_edges // len(names), file.seems_weighted)
        relations |= dict.fromkeys(names, relation)
    featured = [own for own in types if own.features] or types[:1]
    nodes, widths = {}, {}
    for own, part in zip(types, parts, strict=True):
        edges = max(each.edges for each in relations.values() if own.name in (each.source, each.target))
        nodes[own.name] = part.nodes if own.features else max(1, edges // EDGES_PER_NODE)
        widths[own.name] = part.width if own in featured else 0
    return TypeSchema(nodes, widths, relations, types[0].settings.share_columns)


def _listed_rows(lists: list[Rows | None]) -> int | None:
    """How many nodes these arrays of ids list. None if one is a mask, or no array."""
    counts = [rows.shape[0] for rows in lists if rows and rows.dtype != np.bool_]
    return sum(counts) if lists and len(counts) == len(lists) else None


def _reader_needs(opened: list[Opened], relations: list[RelationFile]) -> tuple[int, str]:
    """The memory beside the batches, and what to save instead. The files are read one after another."""
    edges = [file.table.table if file.table else file.matrix or file.pairs for file in relations]
    readers = [*edges, *(each.as_table.table if each.as_table else each.in_place for each in opened)]
    largest: Any = max(readers, key=lambda reader: getattr(reader, "reader_memory", 0), default=None)
    memory, advice = getattr(largest, "reader_memory", 0), getattr(largest, "reader_advice", "")
    if not (memory and advice):
        return memory, ""
    return memory, f"Reading {largest.name} takes {show_bytes(memory)} of that. {advice}"
