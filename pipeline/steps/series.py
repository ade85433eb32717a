"""Hops 1 to K of the features. They are one step, because pruning plans them together."""

from itertools import count

import numpy as np

from hopstream.stages.propagation.chain import Chain
from hopstream.stages.propagation.hop_files import HopFiles
from hopstream.stages.propagation.walk import Walk
from hopstream.steps.estimates import Estimate, Forecast
from hopstream.steps.hop_costs import reduction_advice, series_costs
from hopstream.steps.job import Job
from hopstream.steps.recipes import Recipes
from hopstream.steps.step import Output, Step
from hopstream.storage.schema import FEATURE_HOPS


class SeriesStep(Step):
    def outputs(self, recipes: Recipes) -> dict[str, Output]:
        chain, hops = recipes.chain(), range(1, self.settings.propagate.hops + 1)
        return {f"hop {hop}": Output("hop", chain.result(hop), FEATURE_HOPS.member(hop)) for hop in hops}

    def idle(self, recipes: Recipes, published: bool) -> set[str]:
        return super().idle(recipes, published) - {f"hop {hop}" for hop in recipes.recomputed_hops()}

    def estimates(self, forecast: Forecast) -> list[Estimate]:
        propagate, sizes = self.settings.propagate, forecast.sizes
        costs = series_costs(forecast, propagate.hops, sizes.width, forecast.itemsize, propagate)
        if self.settings.source.features or self.settings.source.dataset:
            forecast.advice += reduction_advice(forecast, costs, propagate)
        return costs

    def run(self, job: Job) -> None:
        propagate, recipe, workdir = self.settings.propagate, job.recipes.chain(), job.workdir
        files = HopFiles(workdir, job.dataset.features.shape[1], np.dtype(propagate.dtype))
        chain = Chain(Walk(recipe, job.graph, files, job.kept, job.runtime, timed=job.stage), job.features)
        for hop, array in chain.results(range(propagate.hops + 1), keep_last_full=True).items():
            job.members[FEATURE_HOPS.member(hop)] = recipe.result(hop), array
        for deeper in count(propagate.hops + 1):  # left by a run with more hops, to which the user may return
            if not workdir.retain("hop", recipe.result(deeper)):
                break
            workdir.retain("hop", recipe.full(deeper))
