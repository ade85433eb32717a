"""One named series: the recipes of its hops, and computing them."""

from collections.abc import Iterator
from functools import cached_property, partial
from typing import Any

import numpy as np

from hopstream.stages.graph.build import Graph, build_graph, graph_recipe
from hopstream.stages.node_members import Members
from hopstream.stages.propagation.chain import Chain, ChainRecipe
from hopstream.stages.propagation.engine.operator import rule_recipe
from hopstream.stages.propagation.neighbours import Neighbours, sampling_memory
from hopstream.stages.propagation.sigma import derive_sigma, derives_sigma, known_sigma, sigma_recipe
from hopstream.stages.selection import Selection
from hopstream.stages.settings import SeriesSettings
from hopstream.steps.job import Job
from hopstream.steps.origins import Mask, Origin, Slab, origin_of
from hopstream.steps.recipes import Recipes
from hopstream.storage.rows import RowArray
from hopstream.storage.runtime import Runtime
from hopstream.storage.schema import SAMPLED_NEIGHBOURS, SeriesInfo, named_series

BATCH_VALUES = 1 << 20


def stored_widths(origin: Origin, features: int, classes: int) -> list[int]:
    """The columns that each slab adds to a stored row, or to each neighbour's part of it."""
    widths, settings = origin.widths(features, classes), origin.settings
    return [min(widths[0], settings.sampled_columns)] if settings.method == "sample" else widths


def describe_series(origin: Origin, features: int, classes: int) -> SeriesInfo:
    """As far as that is known before any work."""
    parts = SAMPLED_NEIGHBOURS if origin.settings.method == "sample" else 1
    return SeriesInfo(
        origin.settings.model_dump(mode="json"), parts * sum(stored_widths(origin, features, classes))
    )


class OneSeries:
    def __init__(self, name: str, settings: SeriesSettings, recipes: Recipes) -> None:
        self.name, self.settings, self.recipes, self.origin = (
            name,
            settings,
            recipes,
            origin_of(name, settings),
        )
        self.hops, self.sampled = settings.stored_hops or (), settings.method == "sample"
        self.graph = graph_recipe(recipes.dataset.edges, recipes.dataset.nodes, settings)

    @cached_property
    def first(self) -> dict[str, Any]:
        return self.origin.recipe(self.recipes, self.graph)

    def members(self) -> dict[str, Any]:
        """Recipes by name in the store. Until σ has been derived, they name hops that never exist."""
        hops = {named_series(self.name).member(hop): self._recipe(hop, self.first) for hop in self.hops}
        return self.origin.extras(self.recipes) | hops

    def exists(self) -> bool:
        return all(self.recipes.workdir.has("hop", recipe) for recipe in self.members().values())

    def info(self, job: Job) -> SeriesInfo:
        planned = describe_series(
            self.origin, job.dataset.features.shape[1], job.targets.classes if job.targets else 0
        )
        sigma = {"sigma": self._sigma()} if derives_sigma(self.settings) else {}
        return SeriesInfo(planned.settings | sigma, planned.width, self.origin.digests(job))

    def found(self, job: Job) -> Members | None:
        """Its members, if all are finished and intact."""
        if derives_sigma(self.settings):
            job.workdir.artefact("sigma", self._sigma_recipe)  # so that the workdir keeps it
        members = {name: (each, job.workdir.artefact("hop", each)) for name, each in self.members().items()}
        if not all(artefact.finished for _, artefact in members.values()):
            return None
        return {name: (recipe, RowArray(artefact.path)) for name, (recipe, artefact) in members.items()}

    def compute(self, job: Job, hop_runtime: Runtime) -> None:
        graph = build_graph(job.dataset.edges, job.dataset.nodes, self.settings, job.workdir, job.runtime)
        job.runtime.working_memory(f"series {self.name}", self.origin.memory(*job.dataset.features.shape))
        classes = job.targets.classes if job.targets else 0
        widths = stored_widths(self.origin, job.dataset.features.shape[1], classes)
        slabs = self.origin.slabs(job, graph)[: len(widths)]
        job.workdir.pinned |= {
            job.workdir.locate("hop", recipe) for recipe in self.origin.extras(self.recipes).values()
        }
        if derives_sigma(self.settings):
            derive_sigma(self._sigma_recipe, graph, slabs[0].make, None, job.workdir)
        if len(slabs) == 1:
            self._propagate(job, hop_runtime, graph, slabs[0], self.first, list(self.hops))
            return
        missing = [
            hop
            for hop in self.hops
            if not job.workdir.artefact("hop", self._recipe(hop, self.first)).finished
        ]
        parts = [self._propagate(job, hop_runtime, graph, slab, slab.recipe, missing) for slab in slabs]
        for hop, *arrays in zip(missing, *parts, strict=True):
            shape = (len(arrays[0]), sum(widths))
            job.workdir.resumed_array(
                "hop", self._recipe(hop, self.first), shape, arrays[0].dtype, partial(_joined, arrays)
            )
            job.workdir.discard(*(array.path for array in arrays))

    @cached_property
    def _sigma_recipe(self) -> dict[str, Any]:
        """Without labels, so that changing one does not redo the hops."""
        return sigma_recipe(self.first, self.graph, None)

    def _sigma(self) -> float | None:
        given = self.settings.sigma
        return (
            known_sigma(self._sigma_recipe, self.recipes.workdir).get("sigma") if given == "auto" else given
        )

    def _chain(self, first: dict[str, Any], rows: Any) -> ChainRecipe:
        settings = self.settings
        return ChainRecipe(
            first, self.graph, settings.r, settings.self_loops, rule_recipe(settings, self._sigma()), rows
        )

    def _recipe(self, hop: int, first: dict[str, Any]) -> dict[str, Any]:
        recipe = self._chain(first, self.recipes.kept).result(hop)
        if self.sampled:
            return recipe | {"sampled_columns": self.settings.sampled_columns}
        return recipe | ({"masked": True} if self.settings.of == "labels" else {})

    def _propagate(
        self, job: Job, runtime: Runtime, graph: Graph, slab: Slab, name: dict[str, Any], hops: list[int]
    ) -> list[RowArray]:
        """The slab's columns of `hops` as they are stored, under the recipes of a hop 0 called `name`."""
        workdir, neighbours = (
            job.workdir,
            Neighbours.of(graph, job.kept, job.workdir) if self.sampled else None,
        )
        rows: Selection | None = neighbours.reached if neighbours else job.kept
        row_bytes = slab.width * np.dtype(self.settings.dtype).itemsize
        recipe, mask = self._chain(slab.recipe, rows and rows.recipe), self.origin.mask(job)
        chain = Chain(recipe, graph, slab.make, row_bytes, rows, workdir, runtime, f"series {self.name}, hop")
        if mask is None:  # other series may begin with the same matrix
            workdir.pinned.add(workdir.locate("hop", slab.recipe))
        if not (mask or neighbours):
            return list(chain.results(hops).values())
        todo = [hop for hop in hops if not workdir.artefact("hop", self._recipe(hop, name)).finished]
        # Pruning plans the hops together. Without it, one at a time takes less disk.
        for group in [todo] if rows and todo else [[hop] for hop in todo]:
            sources = chain.results([hop - self.sampled for hop in group])
            for hop, source in zip(group, sources.values(), strict=True):
                self._store(job, self._recipe(hop, name), source, neighbours, mask)
            if group[-1] == todo[-1]:
                workdir.discard(*(source.path for source in sources.values()))
        return [RowArray(workdir.locate("hop", self._recipe(hop, name))) for hop in hops]

    def _store(
        self,
        job: Job,
        recipe: dict[str, Any],
        source: RowArray,
        neighbours: Neighbours | None,
        mask: Mask | None,
    ) -> None:
        count, parts = (
            job.kept.count if job.kept else job.dataset.nodes,
            SAMPLED_NEIGHBOURS if neighbours else 1,
        )
        width = source.shape[1] // self.origin.copies(job.targets.classes if job.targets else 0)
        width = min(width, self.settings.sampled_columns) if neighbours else width

        def read(start: int) -> Iterator[np.ndarray]:
            if neighbours is None:
                return source.batches(start, max(1, BATCH_VALUES // source.shape[1]))
            least = sampling_memory(job.dataset.nodes, count)
            spare = job.runtime.working_memory("sampling neighbours", least) - least
            return neighbours.rows_of(source, start, max(spare // 2, 4 * BATCH_VALUES))

        def stored(start: int) -> Iterator[np.ndarray]:
            for batch in read(start):
                values, rows = (
                    batch.reshape(parts * len(batch), -1),
                    np.arange(start, start := start + len(batch)),
                )
                visible = mask(values, rows.repeat(parts)) if mask else values
                yield visible[:, :width].reshape(len(batch), -1)

        job.workdir.resumed_array("hop", recipe, (count, parts * width), source.dtype, stored)


def _joined(arrays: list[RowArray], start: int) -> Iterator[np.ndarray]:
    size = max(1, BATCH_VALUES // sum(array.shape[1] for array in arrays))
    return map(np.hstack, zip(*(array.batches(start, size) for array in arrays), strict=True))
