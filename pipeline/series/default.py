"""The default series. Each of its hops is a stage, and a later run can go on from the last."""

import logging
from dataclasses import dataclass, replace
from functools import partial
from itertools import count

from hopstream.config.settings import Settings
from hopstream.jobs.estimates import Estimate, Forecast
from hopstream.jobs.extent import Extent
from hopstream.jobs.recipes import Recipes
from hopstream.series.ops.features import Features
from hopstream.series.ops.hops import Hop, Hops, Sigma
from hopstream.series.ops.op import Op, Work
from hopstream.series.stage import Stage
from hopstream.stages.feature_sample import sample_shape
from hopstream.stages.propagation.chain import Chain
from hopstream.stages.settings import HopSettings, SeriesSettings
from hopstream.storage.rows import RowArray
from hopstream.storage.schema import FEATURE_HOPS

log = logging.getLogger("hopstream")


@dataclass(frozen=True)
class DefaultHop(Hop):
    """It names no input, since the stages before it make those, and their disk counts as kept."""

    inputs = ()

    def estimate(self, forecast: Forecast) -> Estimate:
        if self.number:
            return self.hops.costs(forecast)[self.number - 1]
        # A store of only some rows has a sample of all the features beside it.
        rows, columns = sample_shape((forecast.sizes.nodes, max(1, forecast.sizes.width)))
        cutting = super().estimate(forecast)
        disk = cutting.kept_disk + 4 * rows * columns
        return replace(cutting, peak_disk=disk, kept_disk=disk)


class DefaultSeries:
    def __init__(self, settings: Settings, extent: Extent, last: int) -> None:
        propagate, wanted = settings.propagate, tuple(range(last + 1))
        own = SeriesSettings(
            **propagate.model_dump(include=set(HopSettings.model_fields)), **dict(settings.graph)
        )
        self.features = Features.of(propagate.normalize, propagate.dtype, extent)
        self.hops = Hops(self.features, own, wanted, extent.is_cut(propagate.keep), sigma_reads_labels=True)
        self.sigma = Sigma(self.features, self.hops.graph, reads_labels=True)
        self.derives_sigma = bool(self.hops.sigma and last)
        first = DefaultHop(self.hops, 0) if self.hops.is_cut else self.features
        hops: list[Op] = [first, *(DefaultHop(self.hops, hop) for hop in wanted[1:])]
        self.members = {FEATURE_HOPS.member(hop): op for hop, op in enumerate(hops)}
        self.stages = [Stage("features", [first], [self.features, *[self.sigma] * self.derives_sigma, first])]
        self.stages += [Stage(f"hop {hop}", [hops[hop]], [hops[hop]]) for hop in wanted[1:]]

    def recomputed(self, recipes: Recipes) -> set[str]:
        """The stages that the missing hops must go through again, because only their kept rows are left."""
        chain, has = self.hops.recipe(recipes), partial(recipes.workdir.has, "hop")
        missing = [hop for hop in self.hops.wanted if not has(chain.result(hop))]
        if not missing:
            return set()
        last = missing[-1]
        at_hand = {hop for hop in range(last) if has(chain.full(hop)) or has(chain.pruned(hop, last))}
        start = max((hop for hop in at_hand if hop <= missing[0]), default=-1)
        return {self.stages[hop].name for hop in range(start + 1, last) if hop not in at_hand}

    def read_features(self, work: Work) -> RowArray:
        with work.job.stage_if(not self.features.exists(work.recipes), "features"):
            return work.read(self.features)

    def derive_sigma(self, work: Work) -> None:
        if not self.sigma.found(work.recipes):
            self.read_features(work)
        work.make(self.sigma)
        work.job.derived_sigma = found = self.sigma.found(work.recipes)
        homophily = found["training_homophily"]
        labels = "" if homophily is None else f" and homophily {homophily:.2f} among training nodes"
        message = "σ = %g, from a median distance of %.3g along edges%s."
        log.debug(message, found["sigma"], found["median_distance"], labels)

    def propagate(self, work: Work) -> None:
        """It deletes the rows of the features that are not kept, so it comes after all their readers."""
        walk = self.hops.walk(work, timed=work.job.stage)
        Chain(walk, partial(self.read_features, work)).results(self.hops.wanted, keep_last_full=True)
        work.release(self.features)
        for deeper in count(len(self.stages)):  # left by a run with more hops, to which the user may return
            if not work.workdir.retain("hop", walk.recipe.result(deeper)):
                break
            work.workdir.retain("hop", walk.recipe.full(deeper))
