"""The CSR."""

import logging

from hopstream.stages.graph.build import build_graph, graph_pieces
from hopstream.steps.estimates import INDEX_BYTES_PER_ROW, Estimate, Forecast
from hopstream.steps.job import Job
from hopstream.steps.recipes import Recipes
from hopstream.steps.step import Output, Step
from hopstream.storage.labels.coding import kind_of
from hopstream.storage.machine.libraries import SORTING
from hopstream.storage.rows import MAX_CHUNK_ROWS

log = logging.getLogger("hopstream")

SELF_LOOPS = {"one": "replaced by one on every node", "none": "dropped", "keep": "kept"}


class GraphStep(Step):
    phase = "graph"

    def outputs(self, recipes: Recipes) -> dict[str, Output]:
        return {"graph": Output("graph", recipes.graph)}

    def exists(self, output: Output, recipes: Recipes) -> bool:
        return all(recipes.workdir.has("graph", piece) for piece in graph_pieces(output.recipe))

    def estimates(self, forecast: Forecast) -> list[Estimate]:
        return [graph_cost(forecast)]

    def run(self, job: Job) -> None:
        settings, is_new = self.settings.graph, not self.idle(job.recipes, False)
        with job.stage_if(is_new, "graph"):
            job.graph = build_graph(job.dataset.edges, job.dataset.nodes, settings, job.workdir, job.runtime)
        if is_new:
            counts, labels = job.graph.summary, job.targets and job.targets.labels
            classes = kind_of(labels).counted(labels.info["classes"]) if labels else "no labels"
            log.info(
                f"Graph: {counts['nodes']:,} nodes, {counts['edges']:,} edges listed, "
                f"{counts['repeats']:,} repeats {'dropped' if settings.repeats == 'drop' else 'summed'}, "
                f"{counts['self_loops']:,} self loops {SELF_LOOPS[settings.self_loops]}, "
                f"{counts['isolated']:,} isolated nodes, {classes}."
            )


def graph_cost(forecast: Forecast) -> Estimate:
    layout, sizes, threads = forecast.layout, forecast.sizes, forecast.runtime.threads
    index = min(sizes.nodes, MAX_CHUNK_ROWS) * INDEX_BYTES_PER_ROW + 16 * min(sizes.nodes, layout.run_keys)
    least, wanted = (max(index, layout.shared_memory + n * layout.thread_memory) for n in (1, threads))
    kept = layout.entry_bytes + 32 * sizes.nodes
    peak = max(kept, layout.spill_bytes + max(sizes.edge_scratch_bytes, layout.entry_bytes // 12))
    reads, speeds = 16 * sizes.edges + layout.spill_bytes, forecast.runtime.speeds
    disk = forecast.writing_seconds(layout.spill_bytes + kept) + layout.spill_bytes * speeds.disk_read_byte
    seconds = max(layout.keys * speeds.sorted_key / threads, disk)
    seconds += sizes.deflated * 16 * sizes.edges * speeds.inflated_byte
    return Estimate("graph", *forecast.memory(SORTING, least, wanted), peak, kept, reads, seconds)
