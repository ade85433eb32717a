"""Hop 0."""

import math
from dataclasses import replace

from hopstream.stages.feature_sample import sample_shape
from hopstream.stages.features import chunk_memory
from hopstream.stages.propagation.hop_zero import filling_order, hop_zero
from hopstream.stages.propagation.sigma import derives_sigma, sigma_memory
from hopstream.steps.estimates import Estimate, Forecast
from hopstream.steps.graph import graph_cost
from hopstream.steps.hop_costs import series_costs
from hopstream.steps.job import Job
from hopstream.steps.recipes import Recipes
from hopstream.steps.step import Output, Step
from hopstream.storage.machine.libraries import PROPAGATING, SORTING
from hopstream.storage.node_types import TypeSchema
from hopstream.storage.rows import RowArray
from hopstream.storage.schema import FEATURE_HOPS

# Parsing a number takes as long as inflating this many bytes.
PARSED_VALUE_BYTES = 45


class FeaturesStep(Step):
    phase = "features"

    def outputs(self, recipes: Recipes) -> dict[str, Output]:
        return {"features": Output("hop", recipes.chain().result(0), FEATURE_HOPS.member(0))}

    def idle(self, recipes: Recipes, published: bool) -> set[str]:
        return super().idle(recipes, published) if 0 not in recipes.recomputed_hops() else set()

    def estimates(self, forecast: Forecast) -> list[Estimate]:
        nodes, width, threads = forecast.sizes.nodes, forecast.sizes.width, forecast.runtime.threads
        given = forecast.dataset.features.dtype.itemsize if forecast.dataset else 8
        each = chunk_memory(nodes, width, forecast.itemsize, given)
        sigma = (
            sigma_memory(nodes, width)
            if forecast.held_libraries or derives_sigma(self.settings.propagate)
            else 0
        )
        least, wanted = (max((count + 1) * each, sigma) for count in (1, threads))
        libraries = PROPAGATING | forecast.held_libraries if forecast.held_libraries else SORTING
        member = forecast.kept * width * forecast.itemsize
        disk = member + (0 if forecast.keeps_all else nodes * width * forecast.itemsize)
        if self.settings.source.features and not forecast.keeps_all:
            disk += 4 * math.prod(sample_shape((nodes, max(1, width))))
        speeds, reads = forecast.runtime.speeds, nodes * width * (given if forecast.dataset else 4)
        inflating = forecast.sizes.deflated * reads * speeds.inflated_byte  # on one thread
        inflating += forecast.sizes.parsed_values * PARSED_VALUE_BYTES * speeds.inflated_byte
        storing = nodes * width * speeds.stored_value[self.settings.propagate.dtype]
        on_disk = forecast.writing_seconds(disk) + reads * speeds.disk_read_byte
        seconds = max(inflating, (inflating + storing) / threads, on_disk)
        memory = forecast.memory(libraries, least, wanted)
        own = Estimate("features", *memory, disk, disk, reads, seconds, published=member)
        return [_with_types(own, forecast, forecast.sizes.types) if forecast.sizes.types else own]

    def run(self, job: Job) -> None:
        def features() -> RowArray:
            with job.stage_if(not job.workdir.has("hop", job.recipes.features), "features"):
                return hop_zero(job.dataset, self.settings.propagate, job.workdir, job.runtime)

        job.features = features
        if job.until == self.phase and not self.idle(job.recipes, False):
            features()


def _with_types(merged: Estimate, forecast: Forecast, schema: TypeSchema) -> Estimate:
    """Each type's own hop 0 is stored too. Filling in the others costs at most a graph and a hop."""
    own = sum(schema.nodes[name] * width for name, width in schema.widths.items()) * forecast.itemsize
    if len(filling_order(schema)) == 1:
        return replace(merged, peak_disk=merged.peak_disk + own, kept_disk=merged.kept_disk + own)
    whole = forecast.altered(keeps_all=True, kept=forecast.sizes.nodes)
    graph, (hop,) = graph_cost(whole), series_costs(whole, 1, forecast.sizes.width, forecast.itemsize)
    return replace(
        merged,
        least_memory=max(each.least_memory for each in (merged, graph, hop)),
        memory=max(each.memory for each in (merged, graph, hop)),
        peak_disk=merged.peak_disk + own + hop.peak_disk + graph.peak_disk // 2,
        kept_disk=merged.kept_disk + own,
        seconds=(merged.seconds or 0) + ((graph.seconds or 0) + (hop.seconds or 0)) / 2,
    )
