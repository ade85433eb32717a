"""From a stream of edges to the CSR: sort runs, merge them into parts, then index the rows."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from hopstream.stages.dataset import Edges
from hopstream.stages.graph.layout import SortLayout
from hopstream.stages.graph.spill import Spill
from hopstream.stages.settings import GraphSettings
from hopstream.storage.artefact import Artefact
from hopstream.storage.csr import Csr
from hopstream.storage.machine.libraries import SORTING
from hopstream.storage.machine.runtime import Runtime
from hopstream.storage.rows import RowArray
from hopstream.storage.workdir import Workdir
from hopstream.storage.workdir_view import WorkdirView


@dataclass(frozen=True)
class Graph:
    recipe: dict[str, Any]
    csr: Csr
    degrees: RowArray  # (nodes, 2) float32: each row's weight off the diagonal, and its self loop's

    @property
    def columns(self) -> int:
        return self.recipe.get("columns", self.csr.rows)

    @property
    def summary(self) -> dict[str, Any]:
        """Counts of nodes, edges, entries and degrees, as JSON."""
        return self.degrees.info


def graph_recipe(
    edges: Edges, nodes: int, settings: GraphSettings, columns: int | None = None
) -> dict[str, Any]:
    return {
        "source.edges": edges.identity,
        "nodes": nodes,
        "graph.direction": settings.direction,
        "graph.repeats": settings.repeats,
    } | ({} if columns is None else {"columns": columns})


def graph_pieces(recipe: dict[str, Any]) -> list[dict[str, Any]]:
    """The recipes of a graph's three artefacts."""
    return [{piece: recipe} for piece in ("parts", "offsets", "degrees")]


def build_graph(
    edges: Edges,
    nodes: int,
    settings: GraphSettings,
    workdir: Workdir,
    runtime: Runtime,
    columns: int | None = None,
) -> Graph:
    """The graph's CSR and degrees, computing only what `workdir` lacks.

    With `columns`, the nodes gather from so many nodes of another type, and no edge is a self loop.
    """
    recipe = graph_recipe(edges, nodes, settings, columns)
    parts, offsets, degrees = (workdir.artefact("graph", piece) for piece in graph_pieces(recipe))
    if not parts.finished:
        _sort_edges(edges, recipe, settings, parts, workdir, runtime)
    workdir.discard(workdir.locate("spill", recipe))
    if not (offsets.finished and degrees.finished):
        _index_rows(parts, nodes, offsets, degrees, runtime)
    return Graph(recipe, Csr(parts, RowArray(offsets.path)), RowArray(degrees.path))


def open_graph(recipe: dict[str, Any], workdir: WorkdirView) -> Graph | None:
    """The graph if it is finished. Only reads `workdir`."""
    parts, offsets, degrees = (workdir.find("graph", piece) for piece in graph_pieces(recipe))
    if not (parts and offsets and degrees):
        return None
    return Graph(recipe, Csr(parts, RowArray(offsets.path)), RowArray(degrees.path))


def _sort_edges(
    edges: Edges,
    recipe: dict[str, Any],
    settings: GraphSettings,
    parts: Artefact,
    workdir: Workdir,
    runtime: Runtime,
) -> None:
    layout = SortLayout.of(edges.count, edges.weighted, settings)
    least = layout.shared_memory + layout.thread_memory
    memory = runtime.working_memory("building the graph", least, SORTING)
    from hopstream.stages.graph.sort import ExternalSort  # after the budget check: it loads Numba

    threads = min(runtime.threads, (memory - layout.shared_memory) // max(1, layout.thread_memory))
    spill = Spill(workdir.artefact("spill", recipe), layout.page_keys, layout.weighted)
    sort = ExternalSort(layout, settings, spill, max(1, threads), runtime, is_square="columns" not in recipe)
    sort.run(edges, max(recipe["nodes"], recipe.get("columns", 0)), parts)


def _row_totals(parts: Artefact, nodes: int, height: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Each row's count of entries and its degrees, `height` rows at a time. A row may span parts."""
    from hopstream.stages.graph.keys import ROW_SUMMARY

    summaries = (parts.read(f"rows/{part}", ROW_SUMMARY) for part in range(len(parts.info["part_entries"])))
    pending = next(summaries, None)
    for first in range(0, nodes, height):
        size = min(height, nodes - first)
        counts, degrees = np.zeros(size, np.int64), np.zeros((size, 2), np.float32)
        while pending is not None:
            cut = int(np.searchsorted(pending["row"], np.uint32(first + size)))
            here, pending = pending[:cut], pending[cut:]
            rows = here["row"] - np.int64(first)
            counts[rows] += here["count"]
            degrees[rows, 0] += here["weight"]
            degrees[rows, 1] += here["loop"]
            if len(pending):
                break
            pending = next(summaries, None)
        yield counts, degrees


def _index_rows(parts: Artefact, nodes: int, offsets: Artefact, degrees: Artefact, runtime: Runtime) -> None:
    offset_array = RowArray.create(offsets.path, (nodes + 1,), np.int64)
    degree_array = RowArray.create(degrees.path, (nodes, 2), np.float32)
    missing = set(degree_array.missing_chunks())
    histogram = np.zeros(34, np.int64)
    totals = {"largest_degree": 0, "self_loops": 0}

    def running_offsets() -> Iterator[np.ndarray]:
        last = np.zeros(1, np.int64)
        yield last
        for chunk, (counts, weights) in enumerate(_row_totals(parts, nodes, degree_array.height)):
            if chunk in missing:
                degree_array.write_chunk(chunk, weights)
            histogram[:] += np.bincount(np.frexp(counts)[1], minlength=len(histogram))
            totals["largest_degree"] = max(totals["largest_degree"], int(counts.max()))
            totals["self_loops"] += int(np.count_nonzero(weights[:, 1]))
            last = last[-1] + np.cumsum(counts)
            yield last
            advance(len(counts))

    with runtime.progress("graph: index", nodes, "nodes") as advance:
        offset_array.fill(running_offsets())
    offset_array.seal()
    # Bin b of the histogram counts the nodes with 2^(b-1) to 2^b - 1 neighbours.
    listed = {name: parts.info[name] for name in ("edges", "repeats")}
    sizes = {"nodes": nodes, "entries": sum(parts.info["part_entries"]), "isolated": int(histogram[0])}
    degree_array.seal(sizes | listed | totals | {"degree_histogram": np.trim_zeros(histogram, "b").tolist()})
