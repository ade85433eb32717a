"""The series of `propagate.series`, and those that the model asks for. Each is a stage."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from typing import Any

import numpy as np

from hopstream.config.series import series_of
from hopstream.config.settings import Settings
from hopstream.stages.graph.layout import SortLayout
from hopstream.stages.propagation.neighbours import sampling_memory
from hopstream.stages.settings import SeriesSettings
from hopstream.steps.estimates import WRITE_BYTES_PER_SECOND, Estimate, Forecast
from hopstream.steps.graph import graph_cost
from hopstream.steps.hop_costs import SCALE_BYTES_PER_NODE, series_costs
from hopstream.steps.job import Job
from hopstream.steps.one_series import OneSeries, describe_series, stored_widths
from hopstream.steps.origins import Origin, origin_of
from hopstream.steps.recipes import Recipes
from hopstream.steps.step import Output, Step
from hopstream.storage.libraries import PROPAGATING
from hopstream.storage.runtime import Runtime
from hopstream.storage.schema import SAMPLED_NEIGHBOURS, named_series
from hopstream.training.fitting.saved import series_read

log = logging.getLogger("hopstream")


class NamedSeriesStep(Step):
    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        labelled = settings.source.labels or settings.source.dataset
        self.wanted = {
            name: each for name, each in series_of(settings).items() if labelled or each.of != "labels"
        }

    def outputs(self, recipes: Recipes) -> dict[str, Output]:
        return {
            f"series {series.name}": Output(
                "hop", series.members()[last := named_series(series.name).member(series.hops[-1])], last
            )
            for series in self._series(recipes)
        }

    def members(self, recipes: Recipes) -> dict[str, Any]:
        return {name: recipe for series in self._series(recipes) for name, recipe in series.members().items()}

    def exists(self, output: Output, recipes: Recipes) -> bool:
        name = str(output.member).split("/")[1]
        return OneSeries(name, self.wanted[name], recipes).exists()

    def estimates(self, forecast: Forecast) -> list[Estimate]:
        estimates, graphs = [], {(self.settings.graph.direction, self.settings.graph.repeats)}
        for name, settings in self.wanted.items():
            origin = origin_of(name, settings)
            forecast.series[name] = describe_series(origin, forecast.sizes.width, forecast.classes)
            estimates.append(_cost(origin, forecast, (settings.direction, settings.repeats) not in graphs))
            graphs.add((settings.direction, settings.repeats))
        return estimates

    def run(self, job: Job) -> None:
        for name in self.settings.propagate.series.keys() - self.wanted.keys():
            log.info("There are no labels, so the series %s is left out.", name)
        try:
            for series in self._series(job.recipes) + self._for_saved_models(job):
                if (members := series.found(job)) is None:
                    with job.stage(f"series {series.name}"), _one_bar(job, series) as runtime:
                        series.compute(job, runtime)
                    members = series.found(job)
                assert members is not None
                job.workdir.pinned |= {array.path for _, array in members.values()}
                job.members |= members
                job.series[series.name] = series.info(job)
        finally:
            shared, job.workdir.pinned = job.workdir.pinned, set()
        results = {array.path for _, array in job.members.values()}
        default = job.recipes.chain()
        defaults = {job.workdir.locate("hop", default.full(0)), job.workdir.locate("hop", default.result(0))}
        job.workdir.discard(*shared - results - defaults)

    def _series(self, recipes: Recipes) -> list[OneSeries]:
        return [OneSeries(name, settings, recipes) for name, settings in self.wanted.items()]

    def _for_saved_models(self, job: Job) -> list[OneSeries]:
        """The store keeps the series that other saved models read, as long as they are up to date."""
        read = series_read(job.workdir, but_for=self.settings.train.model)
        others = (
            OneSeries(name, SeriesSettings(**settings), job.recipes)
            for name, settings in read.items()
            if name not in self.wanted
        )
        return [series for series in others if series.exists()]


@contextmanager
def _one_bar(job: Job, series: OneSeries) -> Iterator[Runtime]:
    """A runtime whose hops all move one progress bar."""
    slabs = stored_widths(
        series.origin, job.dataset.features.shape[1], job.targets.classes if job.targets else 0
    )
    total = job.dataset.nodes * len(slabs) * (series.hops[-1] - series.sampled)
    with job.runtime.progress(f"series {series.name}", total, "rows") as advance:
        yield replace(job.runtime, progress=lambda title, total, unit: nullcontext(advance))


def _cost(origin: Origin, forecast: Forecast, builds_graph: bool) -> Estimate:
    settings, sizes, info = origin.settings, forecast.sizes, forecast.series[origin.name]
    layout, itemsize = SortLayout.of(sizes.edges, sizes.weighted, settings), np.dtype(settings.dtype).itemsize
    slabs = len(stored_widths(origin, sizes.width, forecast.classes))
    width = max(origin.widths(sizes.width, forecast.classes)) * origin.copies(forecast.classes)
    rows = min(sizes.nodes, forecast.kept * SAMPLED_NEIGHBOURS) if info.sampled else forecast.kept
    depth = info.hops[-1] - info.sampled
    hops = series_costs(forecast.altered(layout=layout, kept=rows), depth, width, itemsize)
    parts = hops * slabs + ([graph_cost(forecast.altered(layout=layout))] if builds_graph else [])
    least = max(
        origin.memory(sizes.nodes, sizes.width), info.sampled * sampling_memory(sizes.nodes, forecast.kept)
    )
    least, _ = forecast.memory(PROPAGATING | forecast.held_libraries, least, least)
    least = max([least, *(part.least_memory for part in parts)])
    most = max([least, info.sampled * forecast.runtime.memory, *(part.memory for part in parts)])
    first, stored = sizes.nodes * width * itemsize, forecast.kept * info.width * itemsize * len(info.hops)
    kept = stored + SCALE_BYTES_PER_NODE * sizes.nodes + (parts[-1].kept_disk if builds_graph else 0)
    # Hop 0 stays for other series, beside the hop that is read and the one that is written.
    passing = (
        first + min(2, depth) * first + rows * width * itemsize * len(info.hops) * (not forecast.keeps_all)
    )
    peak = kept + max([passing + stored * (slabs > 1), *(part.peak_disk for part in parts)])
    seconds = sum(part.seconds or 0 for part in parts) + (slabs * first + stored) / WRITE_BYTES_PER_SECOND
    detail = f"{info.hops[-1]} {settings.method} hops of {slabs} × {width} columns"
    reads = sum(part.reads for part in parts) + slabs * first
    return Estimate(f"series {origin.name}", least, most, peak, kept, reads, seconds, detail, stored)
