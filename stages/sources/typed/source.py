"""Puts the types and the relations together."""

import logging
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from hopstream.stages.dataset import Dataset, Description, Edges, Sizes, Source, TypedGraph
from hopstream.stages.node_types import merged
from hopstream.stages.source_settings import SourceSettings
from hopstream.stages.sources.columns.selection import ColumnSelection
from hopstream.stages.sources.join.blocks import NotConvertedError
from hopstream.stages.sources.typed.layout import naming, relation_settings, renamed, type_settings
from hopstream.stages.sources.typed.node_type import TypeSource
from hopstream.stages.sources.typed.relation_edges import RelationReader
from hopstream.stages.sources.typed.relation_file import RelationFile
from hopstream.stages.sources.user.files import EDGES_PER_NODE, TABLE_READER_BYTES, estimated_edges
from hopstream.stages.sources.user.nodes import Nodes
from hopstream.stages.sources.user.reader_needs import reader_needs
from hopstream.stages.sources.user.reduced import with_reduction
from hopstream.storage.errors import Faults, InputError
from hopstream.storage.machine.runtime import Runtime
from hopstream.storage.node_types import TYPE_FEATURES, Relation, TypeSchema, type_projection_member
from hopstream.storage.rows import RowArray
from hopstream.storage.workdir import Workdir
from hopstream.storage.workdir_view import WorkdirView

log = logging.getLogger("hopstream")

# On disk for each edge: its ends, relation and weight, and meanwhile its source and relation in 16 bytes.
STAGED_EDGE_BYTES = 29
NO_TARGETS = {"labels": None, "splits": None, "random_features": None, "fold": 0}


class TypedSource:
    """`like` describes the data set of `propagate.like`, and `member_of_like` finds an array of its store."""

    is_typed = True

    def __init__(
        self,
        settings: SourceSettings,
        keep: Path | None,
        like: Description,
        member_of_like: Callable[[str], RowArray | None],
    ) -> None:
        self.like, types = TypeSchema.of(like), type_settings(settings)
        self.files = [
            RelationFile(name, each, settings) for name, each in relation_settings(settings).items()
        ]
        self.labelled = next(iter(types))
        self.featured = [name for name, each in types.items() if each.features] or [self.labelled]
        self.types: dict[str, TypeSource] = {}
        self._reduced: dict[str, Source] = {}
        for name, own in types.items():
            given = (
                (settings, keep) if name == self.labelled else (settings.model_copy(update=NO_TARGETS), None)
            )
            source = TypeSource(name, own, self.files, *given, like.get(TYPE_FEATURES, {}).get(name, {}))
            if name != self.labelled:
                source.inputs.foreign_targets = self.types[self.labelled].inputs.target_tables
            theirs = member_of_like(type_projection_member(name))
            self.types[name], self._reduced[name] = source, with_reduction(source, source.settings, theirs)
        self._schema: TypeSchema | None = None

    def sizes(self) -> Sizes:
        parts = {}
        with Faults() as faults:
            for file in self.files:
                faults.attempt(getattr, file, "opened")
            for name, source in self._reduced.items():
                with faults.noting(), naming(**self.types[name].keys):
                    parts[name] = source.sizes()
        schema, every = self._schema or self._estimated_schema(parts), list(parts.values())
        edges = sum(each.edges for each in schema.relations.values())
        needs = max(
            *(reader_needs(file.inputs) for file in self.files),
            *((p.reader_memory, p.reader_advice) for p in every),
        )
        return replace(
            parts[self.labelled],
            nodes=sum(schema.nodes.values()),
            edges=edges,
            width=sum(schema.widths.values()),
            weighted=any(each.weighted for each in schema.relations.values()),
            staged_bytes=0
            if self._schema
            else STAGED_EDGE_BYTES * edges + sum(p.staged_bytes for p in every),
            reader_memory=needs[0] + (0 if self._schema else TABLE_READER_BYTES),
            reader_advice=needs[1],
            reader_libraries={name: size for part in every for name, size in part.reader_libraries.items()},
            fitting_memory=max(part.fitting_memory for part in every),
            fitting_bytes=max(part.fitting_bytes for part in every),
            exact=self._schema is not None,
            types=schema,
        )

    def open(self, workdir: Workdir, runtime: Runtime) -> Dataset:
        for file in self.files:
            file.inputs.unpack_in(workdir.scratch)
        dataset = self._dataset(workdir, runtime, lambda source: source.open(workdir, runtime))
        if self.like and self._schema and (new := self._schema.relations.keys() - self.like.relations.keys()):
            log.warning(
                "No path reads the relation(s) %s, which were absent in training.", ", ".join(sorted(new))
            )
        return dataset

    def peek(self, workdir: WorkdirView) -> Dataset | None:
        view = WorkdirView(workdir.path)
        try:
            return self._dataset(view, Runtime(0), lambda source: source.peek(view))
        except NotConvertedError:
            return None

    def opened_files(self) -> dict[str, Any]:
        """By their keys below `source`."""
        features = {each.keys["features"]: each.inputs.features for each in self.types.values()}
        return {file.key: file.opened for file in self.files} | features

    def _dataset(
        self, workdir: WorkdirView, runtime: Runtime, read: Callable[[Source], Dataset | None]
    ) -> Dataset:
        parts = {}
        with Faults() as faults:
            nodes = self._nodes(workdir, runtime, faults)
            defined = {name for name in nodes if nodes[name].origin != self.types[name].inputs.edges.name}
            relations, edges = self._relations(nodes, defined, workdir, runtime, faults)
            # After a faulty relation, a type whose nodes come from the relations may have the wrong ones.
            for name in filter(self._has_its_edges, [n for n in nodes if n in defined or not faults.found]):
                self.types[name].inputs.stop_before_long_work(faults)
                with faults.noting(), naming(**self.types[name].keys):
                    if (part := read(self._reduced[name])) is None:
                        raise NotConvertedError
                    parts[name] = part
        features = {name: parts[name].features for name in self.featured}
        widths = {name: features[name].shape[1] if name in features else 0 for name in parts}
        self._schema = TypeSchema({name: part.nodes for name, part in parts.items()}, widths, relations)
        members = {
            type_projection_member(name): each for name in parts for each in parts[name].members.values()
        }
        descriptions = {name: parts[name].description for name in self.featured}
        labelled = replace(parts[self.labelled], members=members)
        return merged(labelled, TypedGraph(self._schema, features, edges), descriptions)

    def _nodes(self, workdir: WorkdirView, runtime: Runtime, faults: Faults) -> dict[str, Nodes]:
        """Of the types whose files allow it."""
        faults.attempt(self.sizes)
        for file in self.files:
            faults.attempt(file.prepare, workdir)
        nodes = {}
        for name, source in self.types.items():
            source.inputs.stop_before_long_work(faults)
            with faults.noting(), naming(**source.keys), Faults() as own:
                source.require_own_ids([other for other in self.types if other != name])
                if self._has_its_edges(name):
                    nodes[name] = source.nodes(workdir, runtime)
                elif listed := source.check_without_edges(workdir, runtime, own):
                    nodes[name] = replace(
                        listed, advice=renamed(listed.advice, features=source.keys["features"])
                    )
        return nodes

    def _has_its_edges(self, name: str) -> bool:
        return all(file.listed for file in self.files if name in file.types)

    def _relations(
        self,
        nodes: dict[str, Nodes],
        defined: set[str],
        workdir: WorkdirView,
        runtime: Runtime,
        faults: Faults,
    ) -> tuple[dict[str, Relation], dict[str, Edges]]:
        """Before the labels and features, since types that are named wrongly would cause errors there too."""
        relations: dict[str, Relation] = {}
        edges: dict[str, Edges] = {}
        seen: dict[tuple[object, ...], str] = {}
        for file in (file for file in self.files if file.listed and nodes.keys() >= {*file.types}):
            file.inputs.stop_before_long_work(faults)
            reader, found = RelationReader(file, nodes, defined, file.cache(workdir), runtime), {}
            with faults.noting(), naming(edges=file.key):
                found = reader.relations(self._trained_relations(file))
            for name, (listed, digests) in found.items():
                if name in relations:
                    raise InputError(f"Two relations are called {name}. Rename one in source.relations.")
                mirrors = seen.get((*file.types[::-1], digests[1])) if listed.count else None
                seen.setdefault((*file.types, digests[0]), name)
                relations[name], edges[name] = (
                    Relation(*file.types, listed.count, listed.weighted, mirrors),
                    listed,
                )
        return relations, edges

    def _trained_relations(self, file: RelationFile) -> list[str]:
        prefix = file.relation_name("")
        return [name for name in (self.like.relations if self.like else ()) if name.startswith(prefix)]

    def _estimated_schema(self, parts: dict[str, Sizes]) -> TypeSchema:
        relations: dict[str, Relation] = {}
        for file in self.files:
            opened, column, names = file.opened, file.type_column, [file.name]
            if isinstance(opened, ColumnSelection) and column is not None:
                names = sorted(map(file.relation_name, {*opened.table.cells(column)}))
            count, weighted = estimated_edges(opened)
            relations |= dict.fromkeys(names, Relation(*file.types, count // len(names), weighted))

        def least_nodes(name: str) -> int:
            return max(each.edges for each in relations.values() if name in each[:2]) // EDGES_PER_NODE

        nodes = {
            name: part.nodes if self.types[name].settings.features else max(1, least_nodes(name))
            for name, part in parts.items()
        }
        return TypeSchema(
            nodes, {name: part.width * (name in self.featured) for name, part in parts.items()}, relations
        )
