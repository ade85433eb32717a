"""The decision whether a deeper series is worth its passes over the graph."""

import logging
from dataclasses import dataclass

from hopstream.jobs.extent import Extent
from hopstream.jobs.recipes import Recipe, Recipes
from hopstream.series.ops.op import Op, Work
from hopstream.stages.propagation.probe import gain_of_last, probe_memory
from hopstream.storage.artefact import fingerprint

log = logging.getLogger("hopstream")

LEAST_GAIN = 0.005  # of accuracy or R²


@dataclass(frozen=True)
class Gate(Op):
    """It is open if the hop `last` adds to the `others` on validation rows."""

    last: Op
    others: tuple[Op, ...]
    kind, is_lasting = "gate", True

    @property
    def inputs(self) -> tuple[Op, ...]:
        return *self.others, self.last

    def recipe(self, recipes: Recipes) -> Recipe:
        hops = [fingerprint(op.recipe(recipes)) for op in self.inputs]
        return {"gain of the last of": hops, "targets": recipes.targets}

    def is_closed(self, recipes: Recipes) -> bool:
        """False until it is made."""
        return recipes.workdir.info(self.kind, self.recipe(recipes)).get("gain", LEAST_GAIN) < LEAST_GAIN

    def memory(self, extent: Extent) -> int:
        columns = sum(op.shape(extent).columns for op in self.inputs)
        return probe_memory(extent.nodes, columns, extent.label_columns)

    def make(self, work: Work) -> None:
        hops, job = list(map(work.read, self.inputs)), work.job
        assert job.targets is not None
        work.spare_memory(self)
        gain = gain_of_last(hops, job.targets, job.kept)
        work.workdir.artefact(self.kind, self.recipe(work.recipes)).seal({"gain": gain})
        log.debug("Before %s, the last hop may gain %.1f points on validation data.", work.title, 100 * gain)
