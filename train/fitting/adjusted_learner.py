"""What may follow any model: Correct and Smooth, then calibration and thresholds."""

import logging
import pkgutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from hopstream.storage.artefact import fingerprint
from hopstream.storage.errors import InputError
from hopstream.storage.machine.runtime import Runtime, settled_bytes
from hopstream.storage.workdir import Workdir
from hopstream.training.data.matrices import Matrix, RowFunction
from hopstream.training.data.store import Store
from hopstream.training.data.targets import Labels
from hopstream.training.fitting.learner import Fitted, Learner, Predictor, SeedBySeedLearner
from hopstream.training.fitting.problem import Problem
from hopstream.training.fitting.smoothing import BLENDS, Smoother
from hopstream.training.graph_access import GraphAccess
from hopstream.training.models.spec import Design
from hopstream.training.saved.model_folder import Arrays, SavedModel
from hopstream.training.tasks.regression import Regression
from hopstream.training.tasks.task import Calibration

log = logging.getLogger("hopstream")


def make_learner(
    design: Design, inputs: Matrix, workdir: Workdir, runtime: Runtime, graph: GraphAccess | None
) -> Learner:
    learner = AdjustedLearner if design.adjusts else pkgutil.resolve_name(design.spec.learner)
    return learner(design, inputs, workdir, runtime, graph)


class AdjustedLearner(SeedBySeedLearner):
    def fit_seed(self, problem: Problem, seed: int, checkpoints: Path | None) -> Fitted:
        (run,), arrays, notes = self._plain(seed).fit(problem, checkpoints)
        store, notes = problem.sources.store, dict(notes)
        model = SavedModel(self.design, arrays, problem.labels.class_names, [], {})
        settled_bytes()  # gives back the rows that fitting held
        with self._plain(seed).restored(model, store) as predictor:
            outputs, offsets = predictor.outputs, np.zeros(self.shape.classes)
            if self.settings.smooth and self._can_smooth(store):
                outputs = self._fit_smoothing(problem, outputs, arrays, notes)
            elif self.settings.smooth:
                log.info("Correct and Smooth needs the graph and every node, so it is skipped.")
            if self.design.calibrates:
                outputs, offsets = _fit_calibration(problem, outputs, arrays, notes)
            return Fitted([run | {"scores": problem.scores(outputs, offsets)}], arrays, notes)

    def refit(self, problem: Problem, arrays: Arrays, run: dict[str, Any]) -> Arrays:
        return self._plain(run["seed"]).refit(problem, arrays, run)

    @contextmanager
    def restored(self, model: SavedModel, store: Store) -> Iterator[Predictor]:
        with self._plain(self.settings.seed).restored(model, store) as predictor:
            if (saved := model.arrays.get("smoothing")) and saved["blend"][0] < 1:
                if not self._can_smooth(store):
                    raise InputError(
                        f"The model smooths over the graph, which needs every node of {store.location} "
                        "in its workdir. Set propagate.keep=all."
                    )
                smoother = Smoother(self, predictor.outputs, *self._seeds(saved, model, store))
                predictor = predictor._replace(outputs=smoother.blended(saved["blend"]), parts=None)
            if saved := model.arrays.get("calibration"):
                outputs = _calibrated(predictor.outputs, Calibration(saved["scale"], saved["bias"]))
                predictor = predictor._replace(outputs=outputs, offsets=saved["offsets"])
            yield predictor

    def _plain(self, seed: int) -> Learner:
        """The model's own learner, for one run."""
        design = replace(self.design, spec=self.design.spec.with_settings(seed=seed, runs=1))
        learner = pkgutil.resolve_name(design.spec.learner)
        return learner(design, self.inputs, self.workdir, self.runtime, self.graph)

    def _can_smooth(self, store: Store) -> bool:
        return self.graph is not None and store.rows == self.graph.nodes

    def _fit_smoothing(
        self, problem: Problem, outputs: RowFunction, arrays: Arrays, notes: dict[str, Any]
    ) -> RowFunction:
        rows = problem.splits["train"]
        smoother = Smoother(self, outputs, rows, labels := problem.labels.take(rows))
        scores = [problem.judged_score(smoother.blended(blend)(problem.judged.rows)) for blend in BLENDS]
        best = int(np.argmax(list(map(problem.metric.merit, scores))))
        graph = np.array(_graph_identity(problem.sources.store))
        arrays["smoothing"] = {"blend": BLENDS[best], "rows": rows, "labels": labels, "graph": graph}
        notes["smoothing"] = {"before": scores[0], "after": scores[best]}
        return smoother.blended(BLENDS[best])

    def _seeds(
        self, saved: dict[str, np.ndarray], model: SavedModel, store: Store
    ) -> tuple[np.ndarray, np.ndarray]:
        """The training labels that the model knew. On another graph: that graph's own, if it has any."""
        if saved["graph"].item() == _graph_identity(store):
            return saved["rows"], saved["labels"]
        if store.labels is None:
            return saved["rows"][:0], saved["labels"][:0]
        labels, listed = Labels(store), store.splits["train"]
        if (labels.classes, labels.class_names) != (self.shape.classes, model.class_names):
            raise InputError(
                f"{store.location} has other classes than the model, which smooths its labels. "
                "Give the same, or none."
            )
        return (rows := listed.take(np.arange(listed.shape[0]))), labels.take(rows)


def calibrated_scores(problem: Problem, outputs: RowFunction) -> dict[str, float]:
    """What a model that gives these outputs would score once it is calibrated."""
    return problem.scores(*_fit_calibration(problem, outputs, {}, {}))


def _graph_identity(store: Store) -> str:
    return fingerprint([store.nodes_identity(), store.schema and store.schema.inputs.graph])


def _calibrated(outputs: RowFunction, calibration: Calibration) -> RowFunction:
    return lambda rows: calibration(outputs(rows))


def _fit_calibration(
    problem: Problem, outputs: RowFunction, arrays: Arrays, notes: dict[str, Any]
) -> tuple[RowFunction, np.ndarray]:
    """The calibrated outputs, and the offsets for deciding."""
    rows, labels = problem.judged
    task, judged = problem.task, outputs(rows)
    calibration, offsets, notes["calibration"] = task.adjustment(judged, labels, problem.decision_merit)
    if problem.metric.wants_median and isinstance(task, Regression):
        calibration = task.towards_median(calibration, judged, labels)
        notes["calibration"] = {name: values.tolist() for name, values in calibration._asdict().items()}
    arrays["calibration"] = calibration._asdict() | {"offsets": offsets}
    return _calibrated(outputs, calibration), offsets
