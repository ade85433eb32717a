"""Hop 0."""

import math

from hopstream.stages.feature_sample import sample_shape
from hopstream.stages.features import chunk_memory, store_features
from hopstream.stages.propagation.sigma import derives_sigma, sigma_memory
from hopstream.steps.estimates import Estimate, Forecast
from hopstream.steps.job import Job
from hopstream.steps.recipes import Recipes
from hopstream.steps.step import Output, Step
from hopstream.storage.libraries import PROPAGATING, SORTING
from hopstream.storage.rows import RowArray
from hopstream.storage.schema import FEATURE_HOPS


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
        storing = nodes * width * speeds.stored_value[self.settings.propagate.dtype]
        on_disk = forecast.writing_seconds(disk) + reads * speeds.disk_read_byte
        seconds = max(inflating, (inflating + storing) / threads, on_disk)
        memory = forecast.memory(libraries, least, wanted)
        return [Estimate("features", *memory, disk, disk, reads, seconds, published=member)]

    def run(self, job: Job) -> None:
        def features() -> RowArray:
            with job.stage_if(not job.workdir.has("hop", job.recipes.features), "features"):
                return store_features(job.dataset.features, self.settings.propagate, job.workdir, job.runtime)

        job.features = features
        if job.until == self.phase and not self.idle(job.recipes, False):
            features()
