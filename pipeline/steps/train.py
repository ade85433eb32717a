"""Training on the published store."""

import logging
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from hopstream.config.settings import Settings
from hopstream.jobs.costs import worst_hop
from hopstream.jobs.estimates import Estimate, Forecast
from hopstream.jobs.job import Goal, Job
from hopstream.jobs.recipes import Recipes
from hopstream.stages.kernels.devices import expects_gpu
from hopstream.stages.propagation.labels import SLAB_COLUMNS
from hopstream.steps.counts import sparse_values
from hopstream.steps.step import FINISHED, State, Step
from hopstream.steps.store_graph import graph_for
from hopstream.storage.errors import InputError
from hopstream.storage.machine.libraries import PROPAGATING, Libraries, torch_libraries
from hopstream.storage.machine.runtime import GPU_LIBRARY_BYTES
from hopstream.storage.machine.threads import require_openmp
from hopstream.storage.schema import DEFAULT_SERIES, LABELS, SeriesInfo, split_member
from hopstream.storage.workdir_view import WorkdirView
from hopstream.training.data.matrices import OwnMatrix
from hopstream.training.data.opening import open_store
from hopstream.training.data.store import Store, is_url, locate
from hopstream.training.fitting.learner import Predictor
from hopstream.training.fitting.problem import Problem, libraries_for, training_bytes
from hopstream.training.fitting.suitability import require_suitable
from hopstream.training.fitting.trainer import is_trained, train_store
from hopstream.training.models import spec_of
from hopstream.training.models.inputs import check_extra_stores
from hopstream.training.models.neural import PROPAGATION_BYTES
from hopstream.training.models.spec import Design, Shape

log = logging.getLogger("hopstream")


def training_libraries(settings: Settings) -> Libraries:
    return libraries_for(spec_of(settings.train), (settings.source.dataset or "").lower().startswith("ogbn"))


class TrainStep(Step):
    phase = "train"

    def __init__(self, settings: Settings, goal: Goal) -> None:
        super().__init__(settings, goal)
        self.spec = spec_of(settings.train)
        self.labelled = settings.source.labelled

    def check(self) -> None:
        """The trainer refuses these too, but only after all the hops are computed."""
        if not self.labelled:
            return
        spec, train, propagate = self.spec, self.settings.train, self.settings.propagate
        WorkdirView(self.settings.workdir).require_room_for(train.model)
        require_openmp()
        if spec.needs_all_nodes and propagate.keep != "all":
            raise InputError(f"{spec.name} needs the features of all nodes. Set propagate.keep=all.")
        if spec.needs_every_row and propagate.keep != "all":
            raise InputError("train.smooth needs every node. Set propagate.keep=all, or unset it.")
        if spec.reads_hops and not train.series and (train.hops or 0) > propagate.hops:
            raise InputError(
                f"train.hops is {train.hops}, but propagate.hops is {propagate.hops}. "
                "Lower the one or raise the other."
            )
        stored = spec.label_hops and not spec.needs_graph
        if stored and train.label_hops and propagate.label_hops not in (None, train.label_hops):
            raise InputError(
                f"train.label_hops is {train.label_hops}, but propagate.label_hops is "
                f"{propagate.label_hops}. Make them equal, or set only one."
            )
        labels = self.settings.source.labels
        require_suitable(train, bool(labels and labels.has_amounts))
        check_extra_stores(spec)
        for location in map(locate, train.extra_stores):
            if not is_url(location) and not Path(location).exists():
                raise InputError(f"{location} does not exist. Check train.extra_stores.")
            open_store(location, train.arrays, train.hop_axis)

    def states(self, recipes: Recipes, published: bool) -> dict[str, State]:
        workdir = recipes.workdir
        if not self.labelled:
            return {}
        if published and is_trained(workdir.store_path, self.settings.train, workdir):
            return {"train": State(FINISHED)}
        if workdir.state().get("running") == "train":
            return {"train": State("unfinished")}
        return {"train": State("out of date" if workdir.metrics.exists() else "not started")}

    def estimates(self, forecast: Forecast) -> list[Estimate]:
        if not self.labelled:
            return []
        spec, runtime, extra = self.spec, forecast.runtime, self._extra_stores()
        rows = min(forecast.kept, forecast.split_rows)
        design = self._design(forecast, extra)
        propagates = any(stage.name not in forecast.idle for stage in forecast.stages[1:])
        libraries = training_libraries(self.settings) | forecast.held_libraries
        least = forecast.base(libraries | (PROPAGATING if propagates else {}))
        least += training_bytes(design, forecast.sizes.width, rows, runtime.threads)
        least += max([OwnMatrix.reader_memory, *(hop.reader_memory for store in extra for hop in store.hops)])
        if expects_gpu(runtime):
            least += GPU_LIBRARY_BYTES - sum(torch_libraries().values())
        least += self._graph_bytes(forecast, design, runtime.memory - least) if spec.needs_graph else 0
        if self.settings.train.smooth and forecast.keeps_all:
            least += worst_hop(forecast, forecast.classes, 4)[1]
        cache = spec.cache_bytes(design.shape, rows, forecast.itemsize, runtime.memory - least)
        memory, reads = max(least, runtime.memory), forecast.kept * forecast.sizes.width * forecast.itemsize
        return [
            Estimate(
                "train", least, memory, cache, 0, reads, None, spec.name, memory_advice=spec.memory_advice
            )
        ]

    def _extra_stores(self) -> list[Store]:
        train = self.settings.train
        with suppress(InputError):  # `check` says what is wrong
            return [open_store(store, train.arrays, train.hop_axis) for store in train.extra_stores]
        return []

    def _design(self, forecast: Forecast, extra: list[Store]) -> Design:
        spec, sizes, last = self.spec, forecast.sizes, self.settings.train.hops if self.spec.reads_hops else 0
        default = SeriesInfo.of_default(self.settings.propagate.hops + 1, sizes.width)
        held = {DEFAULT_SERIES: default} | forecast.series
        read = [held[name] for name in spec.series_read(held)]
        read += [SeriesInfo.of_default(len(store.hops), sizes.width) for store in extra]
        counts = [sum(last is None or hop <= last for hop in each.hops) for each in read]
        shape = Shape.of(
            spec.block_widths(counts, [each.width for each in read]),
            classes=forecast.classes,
            label_width=forecast.seed_columns * bool(spec.label_hops),
            multilabel=sizes.tasks > 1,
            amounts=[{}] * forecast.classes if forecast.amounts else None,  # no warp affects memory
        )
        train_rows = min(forecast.kept, sizes.train_rows or forecast.split_rows)
        hyperparameters = spec.hyperparameters(train_rows, shape.columns)
        source = self.settings.source
        return Design(
            spec, hyperparameters, shape, spec.label_hops, source.has_dated_labels, source.predicts_links
        )

    def _graph_bytes(self, forecast: Forecast, design: Design, room: int) -> int:
        """For a model that holds the graph, or else propagates over it between fits."""
        nodes, classes = forecast.sizes.nodes, forecast.classes
        held = partial(self.spec.graph_bytes, design, nodes, forecast.layout.keys + nodes)
        if not held(0):
            hop = max(worst_hop(forecast, width, 4)[1] for width in (classes, min(classes, SLAB_COLUMNS)))
            return 2 * max(0, hop - PROPAGATION_BYTES)  # rows in memory take up to half of what is spare
        if forecast.dataset is None:  # the run plans again once it has read the source
            return held(0)
        # The features are read only where their sparsity decides whether the budget will do.
        return held(sparse_values(forecast.dataset.features) if held(0) <= room < held(None) else None)

    def run(self, job: Job) -> None:
        store, train, workdir = job.store, self.settings.train, job.workdir
        if LABELS not in store.members:
            log.info("There are no labels, so nothing is trained.")
        elif not len(store.array(split_member("train"))):
            log.info("No training node is among the kept rows, so nothing is trained.")
        else:
            graph = graph_for(train, store.path, workdir, job.runtime)
            with job.stage_if(not is_trained(store.path, train, workdir), "train"):
                review = partial(self.review, job)
                job.metrics = train_store(store.path, train, workdir, job.runtime, graph=graph, review=review)

    def review(
        self, job: Job, problem: Problem, predictor: Predictor, result: dict[str, Any]
    ) -> dict[str, Any]:
        """What a question adds to metrics.json or replaces there, with its name under `question`."""
        return {}
