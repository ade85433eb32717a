"""A file's edges by node number."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from hopstream.stages.dataset import EdgeBatch, Edges, Rows
from hopstream.stages.source_settings import SourceSettings
from hopstream.stages.sources.edges.files import RelationFile
from hopstream.stages.sources.formats import words
from hopstream.stages.sources.formats.arrays.views import ChosenRows, MemoryRows, PairEdges
from hopstream.stages.sources.join.blocks import BlockRows, BlockWriter, Conversions
from hopstream.stages.sources.join.listing import IdBatch, Listing
from hopstream.stages.sources.join.nodes import Nodes
from hopstream.stages.sources.join.revisions import revised_identity
from hopstream.storage.errors import InputError
from hopstream.storage.machine import durable

MOST_RELATIONS = 100  # in one file
ODD = np.uint64(0x9E3779B97F4A7C15)


class EdgeReader:
    def __init__(
        self, file: RelationFile, nodes: Mapping[str, Nodes], settings: SourceSettings, cache: Conversions
    ) -> None:
        self.file, self.settings, self.cache = file, settings, cache
        self.nodes, self.dropping = [nodes[name] for name in file.types], settings.missing_nodes == "drop"
        self._values: list[str] = []  # of the column of types, in the order of their codes

    def edges(self) -> Edges:
        """Those of a graph that names no types. An array of node numbers is read in place."""
        file, nodes = self.file, self.nodes[0]
        has_names = file.pairs and file.pairs.pairs.dtype.kind in "US"
        if file.in_place and not (has_names or nodes.ids or self.dropping):
            return RenumberedEdges(file.in_place, nodes) if nodes.first_id else file.in_place

        def convert(writer: BlockWriter) -> None:
            for _ in self._written(writer):
                pass

        recipe = {"edges": file.opened.identity, "nodes": nodes.identity}
        recipe |= {"ids": self.settings.ids, "dropping": self.dropping} | self._dating
        pairs = self.cache.rows("source-edges", recipe, convert, "pairs", file.opened.name)
        return self._edges(pairs)

    def relations(self, expected: list[str]) -> dict[str, tuple[Edges, list[int]]]:
        """By name: the edges, and digests of them and their reverses. `expected` ones may have no edges."""
        file = self.file
        pairs = self.cache.rows("source-relation", self._recipe, self._convert, "pairs", file.opened.name)
        info = pairs.artefact.info
        if file.type_column is None:
            return {file.name: (self._edges(pairs), info["digests"][0])}
        kinds = BlockRows(pairs.artefact, "kinds", pairs.name, None)
        found: dict[str, tuple[Edges, list[int]]] = {}
        codes = {file.relation_name(value): code for code, value in enumerate(info["values"])}
        for name in sorted({*codes, *expected}):
            code = codes.get(name, MOST_RELATIONS)
            own = partial(_of_kind, kinds, code, info["counts"][code], name)
            found[name] = self._edges(pairs, own), info["digests"][code]
        return found

    def _edges(self, pairs: BlockRows, own: Callable[[Rows], Rows] = lambda rows: rows) -> Edges:
        """`own` chooses one relation's rows of the file."""
        arrays = pairs.artefact.info["arrays"]
        weights, times, values = (
            own(BlockRows(pairs.artefact, name, pairs.name, name)) if name in arrays else None
            for name in ("weights", "times", "values")
        )
        if times is None:
            return PairEdges(own(pairs), weights)
        return DatedEdges(own(pairs), weights, times, values, self.file.file.has_targets)

    @property
    def _dating(self) -> dict[str, Any]:
        return {"dating": self.file.dating.recipe} if self.file.dating else {}

    @property
    def _recipe(self) -> dict[str, Any]:
        return {
            "edges": self.file.identity,
            "type": self.file.type_column,
            "nodes": [nodes.identity for nodes in self.nodes],
            "settings": [self.settings.ids, self.dropping],
        } | self._dating

    def _convert(self, writer: BlockWriter) -> dict[str, Any]:
        counts, digests = np.zeros(MOST_RELATIONS + 1, np.int64), np.zeros((MOST_RELATIONS + 1, 2), np.uint64)
        writer.add("kinds", np.empty(0, np.uint8))
        for (sources, targets, *coded), weights in self._written(writer):
            kinds = coded[0] if coded else np.zeros_like(sources)
            writer.add("kinds", kinds.astype(np.uint8))
            counts += np.bincount(kinds, minlength=len(counts))
            np.add.at(digests, kinds, edge_digests(EdgeBatch(sources, targets, weights)))
        return {"values": self._values, "counts": counts.tolist(), "digests": digests.tolist()}

    def _written(self, writer: BlockWriter) -> Iterator[tuple[np.ndarray, np.ndarray | None]]:
        """Writes the pairs and weights, and gives each batch's kept numbers and weights."""
        in_one_pass = self.file.types[0] == self.file.types[1] and self.file.type_column is None
        listing = self.file.listing(weights=True)
        writer.add("pairs", np.empty((0, 2), np.uint32))
        for batch, numbers in self._numbered(listing, 0) if in_one_pass else self._in_two_passes(listing):
            kept = (numbers >= 0).all(axis=0) if self.dropping else slice(None)
            weights = batch.values
            if self.file.dating:
                weights, times, values = batch.values
                if np.isnan(times).any():
                    kept = (numbers >= 0).all(axis=0) & ~np.isnan(times)
                writer.add("times", times[kept])
                if values.shape[1]:
                    writer.add("values", values[kept])
            writer.add("pairs", numbers[:2, kept].T.astype(np.uint32, order="C"))
            weights = None if weights is None else weights[kept].astype(np.float32)
            if weights is not None:
                writer.add("weights", weights)
            yield numbers[:, kept], weights

    def _in_two_passes(self, listing: Listing) -> Iterator[tuple[IdBatch, np.ndarray]]:
        """(3, rows) of source, target and relation. Only one type's ids are in memory at a time."""
        first = self.cache.converted("source-relation-sources", self._recipe, self._convert_sources)
        earlier, done, self._values = BlockRows(first, "sources", "", None), 0, first.info["values"]
        for batch, (targets,) in self._numbered(listing.one_side(1), 1):
            if len(targets):
                sources, kinds = next(earlier.batches(done, len(targets))).T
                done += len(targets)
                yield batch, np.stack([sources, targets, kinds])
        durable.remove_folder(first.path)

    def _convert_sources(self, writer: BlockWriter) -> dict[str, Any]:
        codes: dict[str, int] = {}
        table, column, listing = self.file.table, self.file.type_column, self.file.listing()
        if table and column is not None:
            listing = replace(table, values=[column]).listing(_spelled_types)
        writer.add("sources", np.empty((0, 2), np.int64))
        for batch, (sources,) in self._numbered(listing.one_side(0), 0):
            kinds = np.zeros_like(sources) if column is None else self._coded(batch, codes)
            writer.add("sources", np.column_stack([sources, kinds]))
        return {"values": list(codes)}

    def _coded(self, batch: IdBatch, codes: dict[str, int]) -> np.ndarray:
        values, places = batch.values.dictionary.to_pylist(), batch.values.indices.to_numpy()
        if "" in values:
            raise InputError(
                f"{batch.place(int(np.argmax(places == values.index(''))))} names no relation. "
                f"Fill in that cell, or leave {self.file.file.setting}.type out."
            )
        own = np.array([codes.setdefault(value, len(codes)) for value in values], np.int64)
        if len(codes) > MOST_RELATIONS:
            raise InputError(
                f"{self.file.opened.name} has more than {MOST_RELATIONS} relations, such as "
                f"{words.show(values[-1])}. Merge the rare ones, or check {self.file.file.setting}.type."
            )
        return own[places]

    def _numbered(self, listing: Listing, side: int) -> Iterator[tuple[IdBatch, np.ndarray]]:
        nodes, file = self.nodes[side], self.file.file
        if file.source_type != file.target_type:
            types = f"First check that it leads from {file.source_type} to {file.target_type}"
            nodes = replace(
                nodes, advice=f"{types} ({file.setting}.source_type, target_type). {nodes.advice}"
            )
        return nodes.numbering(self.settings.missing_nodes, self.cache).number(listing)


class DatedEdges(PairEdges):
    """Events of one node join nothing, so only `dated` has them."""

    def __init__(
        self, pairs: Rows, weights: Rows | None, times: Rows, values: Rows | None, has_targets: bool
    ) -> None:
        none = MemoryRows(pairs.name, np.empty((0, 2), np.uint32))
        super().__init__(pairs if has_targets else none, weights if has_targets else None)
        self.dated = pairs, times, values


def _of_kind(kinds: Rows, kind: int, count: int, name: str, rows: Rows) -> Rows:
    return ChosenRows(rows, kinds, kind, count, {"relation": name, "of": rows.identity})


def _spelled_types(cells: Any) -> Any:
    from hopstream.stages.sources.formats.tables.cells import as_text

    return as_text(cells.columns[0], cells.place).fill_null("").dictionary_encode()


def edge_digests(batch: EdgeBatch) -> np.ndarray:
    """(edges, 2) hashes of each edge and of its reverse. Their sums do not depend on the edges' order."""
    sources, targets = batch.sources.astype(np.uint64), batch.targets.astype(np.uint64)
    mixed = np.column_stack([sources << np.uint64(32) | targets, targets << np.uint64(32) | sources]) * ODD
    if batch.weights is not None:
        mixed ^= batch.weights.view(np.uint32)[:, None]
    return (mixed ^ mixed >> np.uint64(29)) * ODD ^ mixed >> np.uint64(17)


class RenumberedEdges:
    """Edges whose ids count from `nodes.first_id`, by node number. They are still read in place."""

    def __init__(self, edges: Edges, nodes: Nodes) -> None:
        self.edges, self.nodes = edges, nodes
        self.name, self.count, self.weighted = edges.name, edges.count, edges.weighted
        self.identity = revised_identity(edges.identity, nodes=nodes.identity)

    def batches(self, start: int, size: int) -> Iterator[EdgeBatch]:
        first, count = self.nodes.first_id, self.nodes.count
        for number, batch in enumerate(self.edges.batches(start, size)):
            for ends in (batch.sources, batch.targets):
                if ends.min() < first or ends.max() >= first + count:
                    bad = int(np.argmax((ends < first) | (ends >= first + count)))
                    raise InputError(
                        f"{self.name}: edge {start + number * size + bad:,} (counting from 0) names node "
                        f"{ends[bad]}, which is not in {self.nodes.origin}. {self.nodes.advice}"
                        "Correct the edge or that setting."
                    )
            yield EdgeBatch(batch.sources - first, batch.targets - first, batch.weights)
