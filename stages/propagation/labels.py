"""Mean hops of training labels, in slabs of columns so that a wide class matrix is never whole on disk."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from hopstream.stages.graph.build import Graph
from hopstream.stages.propagation.chain import Chain
from hopstream.stages.propagation.hop_files import HopFiles
from hopstream.stages.propagation.recipe import ChainRecipe
from hopstream.stages.propagation.walk import Walk
from hopstream.stages.selection import Selection
from hopstream.stages.targets import TRAIN, NodeTargets
from hopstream.storage.labels.coding import kind_of
from hopstream.storage.machine.runtime import Runtime
from hopstream.storage.rows import RowArray, side_by_side
from hopstream.storage.workdir import Workdir

SLAB_COLUMNS = 32
BATCH_ROWS = 1 << 15

Seeds = Callable[[range], Iterator[np.ndarray]]  # hop 0 in batches: (nodes, given columns) float32


def label_hop_recipe(seeds: Any, graph: dict[str, Any], hops: int, kept: Any) -> dict[str, Any]:
    return {"seeds": seeds, "graph": graph, "propagate.label_hops": hops, "rows": kept}


def training_seeds(targets: NodeTargets, columns: range) -> Iterator[np.ndarray]:
    """The labels of training nodes, and zero elsewhere: validation and test labels never enter."""
    assert targets.labels is not None
    batches = targets.labels.batches(size=BATCH_ROWS), targets.roles.batches(size=BATCH_ROWS)
    for labels, roles in zip(*batches, strict=True):
        yield np.where((roles == TRAIN)[:, None], kind_of(labels).seeds(labels, columns), np.float32(0))


def scattered_seeds(values: RowArray, kept: Selection | None, columns: range) -> Iterator[np.ndarray]:
    """`values` on the kept rows and zero elsewhere."""
    if kept is None:
        yield from (batch[:, columns] for batch in values.batches())
        return
    start = 0
    for flags in kept.flags.batches(size=min(BATCH_ROWS, values.height)):
        rows = np.flatnonzero(flags)
        batch = np.zeros((len(flags), len(columns)), np.float32)
        batch[rows] = values.read_rows(start, start + len(rows))[:, columns]
        start += len(rows)
        yield batch


@dataclass(frozen=True)
class LabelPropagation:
    graph: Graph
    kept: Selection | None
    workdir: Workdir
    runtime: Runtime

    def run(self, name: Any, seeds: Seeds, classes: int, hops: int) -> RowArray:
        """The last hop, of shape (kept rows, classes). `name` identifies the seeds."""
        recipe = label_hop_recipe(name, self.graph.recipe, hops, self.kept and self.kept.recipe)
        slabs: list[RowArray] = []

        def joined() -> Iterator[np.ndarray]:
            for first in range(0, classes, SLAB_COLUMNS):
                slabs.append(self._slab(name, seeds, range(classes)[first : first + SLAB_COLUMNS], hops))
            yield from side_by_side(slabs)

        shape = (self.kept.count if self.kept else self.graph.csr.rows, classes)
        dimensions = ("node", "class")
        array = self.workdir.array("label-hop", recipe, shape, np.float32, joined, dimensions=dimensions)
        self.workdir.discard(*(slab.path for slab in slabs))
        return array

    def _slab(self, name: Any, seeds: Seeds, columns: range, hops: int) -> RowArray:
        matrix = {"seeds": name, "columns": [columns.start, columns.stop]}
        shape = (self.graph.csr.rows, len(columns))
        first = partial(self.workdir.array, "hop", matrix, shape, np.float32, partial(seeds, columns))
        kept = self.kept and self.kept.recipe
        recipe = ChainRecipe(matrix, self.graph.recipe, 0, "none", {"method": "plain"}, kept)
        title = f"classes {columns.start}–{columns.stop - 1}, label hop"
        files = HopFiles(self.workdir, len(columns), np.dtype(np.float32))
        walk = Walk(recipe, self.graph, files, self.kept, self.runtime, title)
        return Chain(walk, first).results([hops])[hops]
