"""The training labels after some mean hops, for the models that read them."""

from functools import partial

from hopstream.config.settings import Settings
from hopstream.stages.propagation.labels import (
    SLAB_COLUMNS,
    LabelPropagation,
    label_hop_recipe,
    training_seeds,
)
from hopstream.steps.estimates import Estimate, Forecast
from hopstream.steps.hop_costs import SCALE_BYTES_PER_NODE, series_costs
from hopstream.steps.job import Job
from hopstream.steps.recipes import Recipes
from hopstream.steps.step import Output, Step
from hopstream.storage.schema import LABEL_HOPS
from hopstream.training.models import spec_of
from hopstream.training.saved.model_folder import label_hops_read

STAGE = "label hops"


class LabelHopsStep(Step):
    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self.spec, asked = spec_of(settings.train), settings.propagate.label_hops
        self.depth = self.spec.label_hops if asked is None else asked

    def outputs(self, recipes: Recipes) -> dict[str, Output]:
        return {STAGE: _output(recipes, self.depth)} if recipes.dataset.labels and self.depth else {}

    def estimates(self, forecast: Forecast) -> list[Estimate]:
        if not (forecast.sizes.labelled and self.depth):
            return []
        nodes, classes = forecast.sizes.nodes, forecast.seed_columns
        width, slabs = min(classes, SLAB_COLUMNS), -(-classes // SLAB_COLUMNS)
        hops, result = series_costs(forecast, self.depth, width, 4), 4 * forecast.kept * classes
        kept = SCALE_BYTES_PER_NODE * nodes + result
        reads, seconds = slabs * sum(hop.reads for hop in hops), slabs * sum(hop.seconds or 0 for hop in hops)
        memory, peak = (hops[0].least_memory, hops[0].memory), kept + max(result, 2 * 4 * width * nodes)
        detail = f"{self.depth} hops of {slabs} × {width} columns"
        return [Estimate(STAGE, *memory, peak, kept, reads, seconds, detail, result)]

    def run(self, job: Job) -> None:
        if job.targets is None or job.targets.labels is None:
            return
        # The store keeps those that saved models read, unless this run's model replaces that one.
        others = () if self.spec.label_hops else label_hops_read(job.workdir)
        depths = {depth for depth in others if self.exists(_output(job.recipes, depth), job.recipes)}
        labels, seeds = (
            LabelPropagation(job.graph, job.kept, job.workdir, job.runtime),
            partial(training_seeds, job.targets),
        )
        with job.stage_if(self.depth > 0 and not self.idle(job.recipes, False), STAGE):
            for depth in sorted((depths | {self.depth}) - {0}):
                job.members[LABEL_HOPS.member(depth)] = labels.run(
                    job.targets.recipe, seeds, job.targets.seed_columns, depth
                )


def _output(recipes: Recipes, depth: int) -> Output:
    recipe = label_hop_recipe(recipes.targets, recipes.graph, depth, recipes.kept)
    return Output("label-hop", recipe, LABEL_HOPS.member(depth))
