"""A relation file's edges by node number. One pass numbers its sources, and another its targets."""

import logging
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from hopstream.stages.dataset import EdgeBatch, Edges, Rows
from hopstream.stages.node_types import BATCH_EDGES
from hopstream.stages.sources.formats import words
from hopstream.stages.sources.formats.arrays.views import PairEdges
from hopstream.stages.sources.join.blocks import BlockRows, BlockWriter, Conversions
from hopstream.stages.sources.typed.relation_file import RelationFile, one_side
from hopstream.stages.sources.user.nodes import Nodes
from hopstream.storage.errors import InputError, UnknownIdsError
from hopstream.storage.machine import durable
from hopstream.storage.machine.runtime import Runtime
from hopstream.storage.rows import rebatch

log = logging.getLogger("hopstream")

MOST_RELATIONS = 100  # in one file
ODD = np.uint64(0x9E3779B97F4A7C15)


class _OfKind:
    """The rows that one relation has in its file."""

    def __init__(self, rows: Rows, kinds: Rows, kind: int, count: int, value: str) -> None:
        self.rows, self.kinds, self.kind, self.name, self.dtype = rows, kinds, kind, rows.name, rows.dtype
        self.shape, self.identity = (count, *rows.shape[1:]), {"relation": value, "of": rows.identity}

    def batches(self, start: int, size: int) -> Iterator[np.ndarray]:
        def chosen(skip: int) -> Iterator[np.ndarray]:
            for rows, kinds in zip(
                *(each.batches(0, BATCH_EDGES) for each in (self.rows, self.kinds)), strict=True
            ):
                found = rows[kinds == self.kind]
                yield found[skip:]
                skip = max(0, skip - len(found))

        return rebatch(chosen(start), size)


class RelationReader:
    """`defined` are the types whose nodes come from a file of their own."""

    def __init__(
        self,
        file: RelationFile,
        nodes: Mapping[str, Nodes],
        defined: set[str],
        cache: Conversions,
        runtime: Runtime,
    ) -> None:
        self.file, self.nodes, self.defined, self.cache, self.runtime = file, nodes, defined, cache, runtime
        self.missing = file.inputs.settings.missing_nodes
        self.recipe = {
            "edges": file.identity,
            "type": file.type_column,
            "nodes": [nodes[name].identity for name in file.types],
            "settings": [file.inputs.settings.ids, self.missing == "drop"],
        }

    def relations(self, expected: list[str]) -> dict[str, tuple[Edges, list[int]]]:
        """By name: the edges, and digests of them and their reverses. `expected` ones may have no edges."""
        pairs = self.cache.rows("source-relation", self.recipe, self._convert, "pairs", self.file.listed.name)
        artefact, info = pairs.artefact, pairs.artefact.info
        weights = (
            BlockRows(artefact, "weights", pairs.name, "weights") if "weights" in info["arrays"] else None
        )
        if self.file.type_column is None:
            return {self.file.name: (PairEdges(pairs, weights), info["digests"][0])}
        kinds = BlockRows(artefact, "kinds", pairs.name, None)
        found: dict[str, tuple[Edges, list[int]]] = {}
        codes = {self.file.relation_name(value): code for code, value in enumerate(info["values"])}
        for name in sorted({*codes, *expected}):
            code = codes.get(name, MOST_RELATIONS)
            chosen = kinds, code, info["counts"][code], name
            found[name] = (
                PairEdges(_OfKind(pairs, *chosen), weights and _OfKind(weights, *chosen)),
                info["digests"][code],
            )
        return found

    def _convert(self, writer: BlockWriter) -> dict[str, Any]:
        from hopstream.stages.sources.join.id_keys import ABSENT

        first = self.cache.converted("source-relation-sources", self.recipe, self._convert_sources)
        earlier, done = BlockRows(first, "sources", "", None), 0
        counts, digests = np.zeros(MOST_RELATIONS + 1, np.int64), np.zeros((MOST_RELATIONS + 1, 2), np.uint64)
        writer.add("pairs", np.empty((0, 2), np.uint32))
        writer.add("kinds", np.empty(0, np.uint8))
        for batch, targets in self._numbered(self.file.listing(weights=True), 1):
            if not len(targets):
                continue
            sources, kinds = next(earlier.batches(done, len(targets))).T
            done, kept = done + len(targets), (sources != ABSENT) & (targets != ABSENT)
            writer.add("pairs", np.column_stack([sources[kept], targets[kept]]).astype(np.uint32))
            writer.add("kinds", kinds[kept].astype(np.uint8))
            if (
                weights := None if batch.values is None else batch.values[kept].astype(np.float32)
            ) is not None:
                writer.add("weights", weights)
            counts += np.bincount(kinds[kept], minlength=len(counts))
            np.add.at(digests, kinds[kept], edge_digests(EdgeBatch(sources[kept], targets[kept], weights)))
        durable.remove_folder(first.path)
        return {"values": first.info["values"], "counts": counts.tolist(), "digests": digests.tolist()}

    def _convert_sources(self, writer: BlockWriter) -> dict[str, Any]:
        codes: dict[str, int] = {}
        writer.add("sources", np.empty((0, 2), np.int64))
        for batch, sources in self._numbered(self._listing_with_kinds(), 0):
            kinds = np.zeros_like(sources) if self.file.type_column is None else self._coded(batch, codes)
            writer.add("sources", np.column_stack([sources, kinds]))
        return {"values": list(codes)}

    def _listing_with_kinds(self) -> Any:
        from hopstream.stages.sources.formats.tables.cells import as_text
        from hopstream.stages.sources.join.listing import table_listing

        if (column := self.file.type_column) is None:
            return self.file.listing()

        def kinds(cells: Any) -> Any:
            return as_text(cells.columns[0], cells.place).fill_null("").dictionary_encode()

        return table_listing(replace(self.file.listed, values=[column]), kinds, self.file.inputs.text_ids)

    def _coded(self, batch: Any, codes: dict[str, int]) -> np.ndarray:
        values, places = batch.values.dictionary.to_pylist(), batch.values.indices.to_numpy()
        if "" in values:
            raise InputError(
                f"{batch.place(int(np.argmax(places == values.index(''))))} names no relation. "
                "Fill in that cell, or leave source.edges.type out."
            )
        own = np.array([codes.setdefault(value, len(codes)) for value in values], np.int64)
        if len(codes) > MOST_RELATIONS:
            raise InputError(
                f"{self.file.listed.name} has more than {MOST_RELATIONS} relations, such as "
                f"{words.show(values[-1])}. Merge the rare ones, or check source.edges.type."
            )
        return own[places]

    def _numbered(self, listing: Any, side: int) -> Iterator[tuple[Any, np.ndarray]]:
        from hopstream.stages.sources.typed.matching import TypeMatcher

        def numbering(name: str) -> Any:
            return self.nodes[name].numbering(self.missing, self.cache, self.runtime)

        matcher, lacks_some = TypeMatcher(self.file, self.nodes, self.defined, numbering), False
        try:
            for batch, (numbers,) in numbering(self.file.types[side]).number(one_side(listing, side)):
                lacks_some |= bool((numbers < 0).any())
                yield batch, numbers
        except UnknownIdsError as error:
            problem = error
        else:
            if lacks_some and (advice := matcher.better_type(side)):
                log.warning("%s: %s", listing.name, advice)
            return matcher.warn_if_alike(side)
        advice = matcher.better_type(side)
        raise InputError(f"{problem.problem} {advice} Otherwise: {problem.remedy}") if advice else problem


def edge_digests(batch: EdgeBatch) -> np.ndarray:
    """(edges, 2) hashes of each edge and of its reverse. Their sums do not depend on the edges' order."""
    sources, targets = batch.sources.astype(np.uint64), batch.targets.astype(np.uint64)
    mixed = np.column_stack([sources << np.uint64(32) | targets, targets << np.uint64(32) | sources]) * ODD
    if batch.weights is not None:
        mixed ^= batch.weights.view(np.uint32)[:, None]
    return (mixed ^ mixed >> np.uint64(29)) * ODD ^ mixed >> np.uint64(17)
