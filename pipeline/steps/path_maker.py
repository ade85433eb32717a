"""Computes the missing series of one stage of paths. Paths that end alike share those hops."""

from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from hopstream.stages.features import store_features
from hopstream.stages.propagation import masking
from hopstream.stages.propagation.paths import Path
from hopstream.stages.selection import filtered
from hopstream.steps.job import Job
from hopstream.steps.path_series import PathRecipes, PathSeries
from hopstream.storage.machine.runtime import Advance
from hopstream.storage.rows import RowArray, side_by_side

BATCH_VALUES = 1 << 20


class PathMaker:
    """`series` begin with the same matrix."""

    def __init__(self, series: list[PathSeries], recipes: PathRecipes, job: Job) -> None:
        assert job.kept is not None
        self.recipes, self.job, self.workdir, self.first = recipes, job, job.workdir, series[0]
        # In this order, the paths that share a hop follow each other.
        self.series = sorted(series, key=lambda each: each.path[::-1])
        self.nodes, self.rows, self.kept = job.dataset.labelled_nodes, job.kept.count, job.kept
        self.dtype = recipes.dtype(self.first)

    def make(self) -> None:
        targets, tails = self.job.targets, {s.path[at:] for s in self.series for at in range(len(s.path))}
        folds = masking.fold_count(None, targets.seed_columns) if targets and self.first.of == "labels" else 0
        slabs = masking.class_slabs(targets.seed_columns, folds) if targets and folds else []
        total = max(1, len(slabs)) * sum(self.recipes.gathering(tail[0]).rows for tail in tails)
        with self.job.runtime.progress(self.first.stage, total, "rows") as advance:
            self.runtime = replace(self.job.runtime, progress=partial(_only_hops, advance))
            if slabs:
                self._of_labels(slabs, folds)
            else:
                self._of_features()

    def _of_features(self) -> None:
        job, features = self.job, self.recipes.graph.features[self.first.path[-1].far]
        first = partial(store_features, features, job.recipes.settings.propagate, job.workdir, job.runtime)
        self._walk({}, first, features.shape[1], lambda hop: filtered(hop.batches(), self.kept.mask()))

    def _of_labels(self, slabs: list[range], folds: int) -> None:
        parts = [{"classes": [each.start, each.stop]} if len(slabs) > 1 else {} for each in slabs]
        for classes, part in zip(slabs, parts, strict=True):
            first = partial(self._seeds, self.recipes.origin(self.first) | part, folds, classes)
            self._walk(part, first, len(classes), partial(self._masked, folds))
        for series in self.series if len(slabs) > 1 else ():
            arrays = [
                RowArray(self.workdir.locate("hop", self.recipes.stored(series, part))) for part in parts
            ]
            shape, rows = (self.rows, slabs[-1].stop), partial(side_by_side, arrays)
            self.workdir.resumed_array("hop", self.recipes.stored(series), shape, self.dtype, rows)
            self.workdir.discard(*(array.path for array in arrays))

    def _seeds(self, recipe: dict[str, Any], folds: int, classes: range) -> RowArray:
        def batches() -> Iterator[np.ndarray]:
            assert self.job.targets is not None
            left = self.nodes
            for batch in masking.masked_seeds(self.job.targets, folds, classes):
                yield batch[:left]
                if (left := left - len(batch)) <= 0:
                    return

        return self.workdir.array("hop", recipe, (self.nodes, folds * len(classes)), self.dtype, batches)

    def _masked(self, folds: int, hop: RowArray) -> Iterator[np.ndarray]:
        assert self.job.targets is not None
        readers, kept = np.concatenate(list(masking.node_folds(self.job.targets, folds))), self.kept.mask()
        size = max(1, BATCH_VALUES // hop.shape[1])
        for number, batch in enumerate(hop.batches(size=size)):
            rows = slice(number * size, number * size + len(batch))
            if kept[rows].any():
                yield masking.readable_copy(batch[kept[rows]], readers[rows][kept[rows]], folds)

    def _walk(
        self,
        part: dict[str, Any],
        first: Callable[[], RowArray],
        width: int,
        stored_rows: Callable[[RowArray], Iterator[np.ndarray]],
    ) -> None:
        """Makes each series' `part`, and deletes each hop once no later series goes through it."""
        origin, locate = self.recipes.origin(self.first) | part, partial(self.workdir.locate, "hop")

        def hop(path: Path) -> RowArray:
            if not path:
                return first()
            if (found := self.workdir.artefact("hop", recipe := self.recipes.hop(origin, path))).finished:
                return RowArray(found.path)
            gathering, title = self.recipes.gathering(path[0]), f"{self.first.stage}, {path[0].relation}"
            return gathering.mean(hop(path[1:]), recipe, title, self.workdir, self.runtime)

        stored = [self.recipes.stored(series, part) for series in self.series]
        for number, (series, recipe) in enumerate(zip(self.series, stored, strict=True)):
            if not self.workdir.artefact("hop", recipe).finished:
                rows = partial(stored_rows, hop(series.path))
                self.workdir.array("hop", recipe, (self.rows, width), self.dtype, rows)
            needed = {tail for later in self.series[number + 1 :] for tail in _tails(later.path)}
            spent = (self.recipes.hop(origin, tail) for tail in _tails(series.path) - needed)
            self.workdir.discard(*(locate(each) for each in spent if each not in stored))


def _tails(path: Path) -> set[Path]:
    return {path[at:] for at in range(len(path) + 1)}


def _only_hops(advance: Advance, title: str, total: int, unit: str) -> Any:
    """Counts the rows of all hops on one bar, and the building of their graphs on none."""
    return nullcontext(advance if unit == "rows" else lambda done=0, skipped=0: None)
