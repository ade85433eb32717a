"""The CSR."""

import logging
from collections.abc import Iterator

from hopstream.jobs.costs import graph_cost
from hopstream.jobs.estimates import Estimate, Forecast
from hopstream.jobs.job import Job
from hopstream.jobs.recipes import Recipes
from hopstream.series.ops.graphs import Csr
from hopstream.series.stage import Stage
from hopstream.stages.graph.build import build_graph
from hopstream.steps.step import Step
from hopstream.storage.labels.coding import kind_of

log = logging.getLogger("hopstream")

SELF_LOOPS = {"one": "replaced by one on every node", "none": "dropped", "keep": "kept"}


class GraphStep(Step):
    phase = "graph"

    def stages(self, recipes: Recipes) -> list[Stage]:
        return [Stage("graph", [Csr.of(self.settings.graph)], [])]

    def estimates(self, forecast: Forecast) -> list[Estimate]:
        return [graph_cost(forecast)]

    def run(self, job: Job) -> None:
        settings, is_new = self.settings.graph, not self.idle(job.recipes, False)
        with job.stage_if(is_new, "graph"):
            job.graph = build_graph(job.dataset.edges, job.dataset.nodes, settings, job.workdir, job.runtime)
        job.graph_counts = job.graph.summary
        if is_new:
            log.info("Graph: %s.", ", ".join(self._facts(job)))

    def _facts(self, job: Job) -> Iterator[str]:
        counts, settings, labels = job.graph.summary, self.settings.graph, job.targets and job.targets.labels
        is_of_nodes = not self.settings.source.predicts_links  # links use no self loop and have no labels
        yield f"{counts['nodes']:,} nodes, {counts['edges']:,} edges listed"
        if counts["repeats"] is None:
            yield "later nodes hidden from earlier ones"
        else:
            yield f"{counts['repeats']:,} repeats {'dropped' if settings.repeats == 'drop' else 'summed'}"
        if is_of_nodes:
            yield f"{counts['self_loops']:,} self loops {SELF_LOOPS[settings.self_loops]}"
        yield f"{counts['isolated']:,} isolated nodes"
        if is_of_nodes:
            yield kind_of(labels).counted(labels.info["classes"]) if labels else "no labels"
