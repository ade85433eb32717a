"""Computes the missing hops of one named series."""

from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from hopstream.stages.graph.build import build_graph
from hopstream.stages.propagation.chain import Chain
from hopstream.stages.propagation.hop_files import HopFiles
from hopstream.stages.propagation.neighbours import Neighbours, sampling_memory
from hopstream.stages.propagation.sigma import derive_sigma, sigma_memory
from hopstream.stages.propagation.walk import Walk
from hopstream.steps.job import Job
from hopstream.steps.one_series import OneSeries, source_columns
from hopstream.steps.origins import Slab
from hopstream.storage.machine.runtime import Runtime
from hopstream.storage.rows import RowArray, side_by_side
from hopstream.storage.schema import SAMPLED_NEIGHBOURS

BATCH_VALUES = 1 << 20

HopRecipes = dict[int, dict[str, Any]]


class SeriesMaker:
    def __init__(self, series: OneSeries, job: Job) -> None:
        self.series, self.job, self.workdir = series, job, job.workdir
        origin, dataset = series.origin, job.dataset
        self.graph = build_graph(dataset.edges, dataset.nodes, series.settings, job.workdir, job.runtime)
        job.runtime.working_memory(series.stage, origin.memory(*dataset.features.shape))
        self.widths = origin.stored_widths(*source_columns(job))
        self.slabs = origin.slabs(job, self.graph)[: len(self.widths)]
        self.mask = origin.mask(job)
        self.neighbours = (
            Neighbours.of(self.graph, job.kept, job.workdir) if series.settings.sampled else None
        )
        self.rows = job.kept.count if job.kept else dataset.nodes

    def make(self) -> None:
        series, job = self.series, self.job
        # Later series may begin with the same matrix, or sample the same neighbours.
        if self.mask is None:
            self.workdir.pinned.add(self.workdir.locate("hop", series.matrix))
        if self.neighbours:
            job.pinned(self.neighbours.picks)
        if series.derives_sigma:
            derive_sigma(series.sigma_recipe, self.graph, self._hop_0_for_sigma, None, self.workdir)
        missing = self._missing(series.hop_recipes(series.matrix))
        total = job.dataset.nodes * len(self.slabs) * series.settings.depth
        with job.runtime.progress(series.stage, total, "rows") as advance:
            one_bar = replace(job.runtime, progress=lambda title, total, unit: nullcontext(advance))
            if len(self.slabs) > 1:
                self._make_joined(missing, one_bar)
            elif self.mask or self.neighbours:
                self._make_rewritten(missing, self._chain(self.slabs[0], one_bar), self.widths[0])
            else:
                self._chain(self.slabs[0], one_bar).results(series.hops)

    def _hop_0_for_sigma(self) -> RowArray:
        hop = self.slabs[0].make()
        self.job.runtime.working_memory("deriving σ", sigma_memory(*hop.shape))
        return hop

    def _missing(self, hops: HopRecipes) -> HopRecipes:
        return {hop: each for hop, each in hops.items() if not self.workdir.artefact("hop", each).finished}

    def _chain(self, slab: Slab, runtime: Runtime) -> Chain:
        rows = self.neighbours.reached if self.neighbours else self.job.kept
        recipe, title = self.series.chain(slab.recipe, rows and rows.recipe), f"{self.series.stage}, hop"
        files = HopFiles(self.workdir, slab.width, np.dtype(self.series.settings.dtype))
        return Chain(Walk(recipe, self.graph, files, rows, runtime, title), slab.make)

    def _make_joined(self, hops: HopRecipes, runtime: Runtime) -> None:
        """Makes each slab's part of the hops, and then puts the parts side by side."""
        parts = [self.series.hop_recipes(slab.recipe) for slab in self.slabs]
        for slab, width, part in zip(self.slabs, self.widths, parts, strict=True):
            missing = self._missing({hop: part[hop] for hop in hops})
            self._make_rewritten(missing, self._chain(slab, runtime), width)
        for hop, recipe in hops.items():
            arrays = [RowArray(self.workdir.locate("hop", part[hop])) for part in parts]
            shape = self.rows, sum(self.widths)
            self.workdir.resumed_array("hop", recipe, shape, arrays[0].dtype, partial(side_by_side, arrays))
            self.workdir.discard(*(array.path for array in arrays))

    def _make_rewritten(self, hops: HopRecipes, chain: Chain, width: int) -> None:
        """Makes hops that are the chain's own after masking, or after sampling neighbours, or both."""
        # Sampling neighbours is itself a hop, so it reads the chain's hop before.
        behind, nodes = (1, SAMPLED_NEIGHBOURS) if self.neighbours else (0, 1)
        # Pruning plans the hops together. Without it, one at a time takes less disk.
        for group in [list(hops)] if chain.walk.kept and hops else [[hop] for hop in hops]:
            for hop, source in chain.results([hop - behind for hop in group]).items():
                recipe, rows = hops[hop + behind], partial(self._stored_rows, source, width)
                self.workdir.resumed_array("hop", recipe, (self.rows, nodes * width), source.dtype, rows)
        sources = (chain.walk.recipe.result(hop - behind) for hop in self.series.hops)
        self.workdir.discard(*(self.workdir.locate("hop", source) for source in sources))

    def _stored_rows(self, source: RowArray, width: int, start: int) -> Iterator[np.ndarray]:
        for batch in self._gathered(source, start):
            rows, nodes, columns = batch.shape
            values = batch.reshape(rows * nodes, columns)
            if self.mask:
                values = self.mask(values, np.arange(start, start + rows).repeat(nodes))
            yield values[:, :width].astype(source.dtype, copy=False).reshape(rows, nodes * width)
            start += rows

    def _gathered(self, source: RowArray, start: int) -> Iterator[np.ndarray]:
        """(kept rows, nodes, columns) from `start` on. The nodes are a row's own, or its neighbours."""
        if self.neighbours is None:
            size = max(1, BATCH_VALUES // source.shape[1])
            return (batch[:, None] for batch in source.batches(start, size))
        least = sampling_memory(self.job.dataset.nodes, self.rows)
        spare = self.job.runtime.working_memory("sampling neighbours", least) - least
        return self.neighbours.rows_of(source, start, max(spare // 2, 4 * BATCH_VALUES))
