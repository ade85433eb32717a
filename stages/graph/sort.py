"""The external sort that turns edges into the CSR's parts."""

import logging
from dataclasses import dataclass
from functools import partial
from itertools import takewhile

import numpy as np

from hopstream.stages.dataset import EdgeBatch, Edges
from hopstream.stages.graph import keys as edge_keys
from hopstream.stages.graph.layout import SortLayout
from hopstream.stages.graph.spill import Spill
from hopstream.stages.parallel import Committer, in_order
from hopstream.stages.settings import GraphSettings
from hopstream.stages.sight import sight_of
from hopstream.storage.artefact import Artefact
from hopstream.storage.errors import DamageError
from hopstream.storage.machine import durable
from hopstream.storage.machine.durable import Commit
from hopstream.storage.machine.runtime import Runtime

log = logging.getLogger("hopstream")

# Truncate the spill files rarely: each time waits for all pending commits.
SPILL_DROPS = 12
FEWEST_PARTS_PER_DROP = 8


@dataclass(frozen=True)
class ExternalSort:
    layout: SortLayout
    settings: GraphSettings
    spill: Spill
    threads: int
    runtime: Runtime
    is_square: bool

    def run(self, edges: Edges, nodes: int, parts: Artefact) -> None:
        try:
            self._write_runs(edges, nodes)
            self._merge_runs(edges, parts)
        except DamageError as error:
            # This also happens when a finished part is lost after its keys were truncated from the runs.
            log.warning("%s %s; sorting the edges again.", error.path, error.problem)
            durable.remove_folder(self.spill.artefact.path)
            self.spill.artefact.reload()
            self._write_runs(edges, nodes)
            self._merge_runs(edges, parts)

    def _write_runs(self, edges: Edges, nodes: int) -> None:
        if self.spill.artefact.finished:
            return
        size, sight = self.layout.run_edges, sight_of(edges)
        keys_of = partial(edge_keys.seen_keys, sight=sight) if sight else edge_keys.keys_of
        # The last run is always read again: an archive's CRC is checked only at the stream's end.
        first = len(list(takewhile(self.spill.has_run, range(self.layout.runs - 1))))

        def sort_run(numbered: tuple[int, EdgeBatch]) -> tuple[Commit, int]:
            run, batch = numbered
            if self.spill.has_run(run):
                return lambda: None, len(batch.sources)
            edge_keys.check_edges(batch, run * size, nodes, edges.name)
            keys, weights, loops = keys_of(batch, self.settings)
            return self.spill.begin_write_run(run, *self._merged(keys, weights), loops), len(batch.sources)

        batches = enumerate(edges.batches(first * size, size), first)
        progress = self.runtime.progress("graph: sort", edges.count - first * size, "edges")
        with progress as advance, Committer() as committer:
            for commit, count in in_order(sort_run, batches, self.threads):
                committer.add(commit)
                advance(count)
        self.spill.finish(self.layout.runs)

    def _merged(self, keys: np.ndarray, weights: np.ndarray | None) -> tuple[np.ndarray, np.ndarray | None]:
        return edge_keys.sort_and_merge(keys, weights, add=self.settings.repeats == "sum")

    def _merge_runs(self, edges: Edges, parts: Artefact) -> None:
        cuts = self.spill.split_points(self.layout.run_keys)
        kinds = ("columns", "weights", "rows") if self.layout.weighted else ("columns", "rows")
        numbers = range(len(cuts) - 1)
        missing = [[kind for kind in kinds if f"{kind}/{part}" not in parts.blocks] for part in numbers]
        # Largest keys first, because a file can be shortened at its end only.
        todo = [part for part in numbers[::-1] if missing[part]]

        def merge_part(part: int) -> list[Commit]:
            keys, weights = self._merged(*self.spill.read_range(cuts[part], cuts[part + 1]))
            columns, weights, rows = edge_keys.unpack(keys, weights, self.is_square)
            pieces = {"columns": columns, "weights": weights, "rows": rows}
            return [parts.begin_write(f"{kind}/{part}", pieces[kind]) for kind in missing[part]]

        with self.runtime.progress("graph: merge", len(todo), "parts") as advance, Committer() as committer:
            for done, commits in enumerate(in_order(merge_part, todo, self.threads), 1):
                for commit in commits:
                    committer.add(commit)
                advance(1)
                if done % max(FEWEST_PARTS_PER_DROP, len(numbers) // SPILL_DROPS) == 0:
                    committer.wait()
                    self.spill.drop_from(cuts[todo[done - 1]])
        sizes = [parts.blocks[f"columns/{part}"].size // 4 for part in numbers]
        distinct = sum(sizes) // (2 if self.settings.direction == "both" else 1)
        repeats = edges.count - self.is_square * self.spill.artefact.info["loops"] - distinct
        # Hidden entries cannot be told from repeats.
        counts = {"edges": edges.count, "repeats": None if sight_of(edges) else repeats}
        parts.seal({"weighted": self.layout.weighted, "part_entries": sizes, **counts})
