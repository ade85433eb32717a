"""What fits a model and runs it. A model's spec names its learner."""

import tempfile
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from hopstream.storage.machine import durable
from hopstream.storage.machine.runtime import Runtime
from hopstream.storage.rows import RowArray
from hopstream.storage.workdir import Workdir
from hopstream.training.candidates.part import Part
from hopstream.training.data.matrices import Matrix, RowFunction, piece_rows, spans
from hopstream.training.data.store import Store
from hopstream.training.fitting.problem import Problem
from hopstream.training.graph_access import GraphAccess
from hopstream.training.models.spec import Design
from hopstream.training.saved.model_folder import Arrays, SavedModel


class Fitted(NamedTuple):
    """Each run has its `seed`, its `scores` by split, and perhaps the curves of its rounds under `stages`."""

    runs: list[dict[str, Any]]
    arrays: Arrays  # what the run that is best on validation data has learnt
    notes: dict[str, Any] = {}  # what that run adds to metrics.json


class Predictor(NamedTuple):
    """Functions of ascending rows of a store."""

    outputs: RowFunction  # (rows, classes), as the `Task` takes them
    embeddings: RowFunction  # the hops as the model combines them
    offsets: np.ndarray | float = 0  # added to the outputs before a class is decided
    parts: Callable[[], list[Part]] | None = None  # None unless a score depends on its own row alone


class Learner(ABC):
    def __init__(
        self, design: Design, inputs: Matrix, workdir: Workdir, runtime: Runtime, graph: GraphAccess | None
    ) -> None:
        self.design, self.inputs, self.graph = design, inputs, graph
        self.workdir, self.runtime = workdir, runtime
        self.settings, self.shape = design.spec.settings, design.shape

    @abstractmethod
    def fit(self, problem: Problem, checkpoints: Path | None) -> Fitted:
        """`checkpoints` is a folder for whatever lets an interrupted fit go on; None while only scoring."""

    @abstractmethod
    def refit(self, problem: Problem, arrays: Arrays, run: dict[str, Any]) -> Arrays:
        """What replaces some of a `run`'s `arrays` if it learns from `problem`, with every choice as made."""

    @abstractmethod
    def restored(self, model: SavedModel, store: Store) -> AbstractContextManager[Predictor]: ...

    def input_rows(self, rows: np.ndarray) -> np.ndarray:
        """The embeddings of a model that learns none."""
        return self.inputs.take(rows).astype(np.float32, copy=False)

    @contextmanager
    def per_class_array(self, title: str, values: RowFunction, columns: int = 0) -> Iterator[RowArray]:
        """A sealed float32 array of `values` that lasts as long as the context. `columns`: the classes."""
        shape = (self.inputs.shape[0], columns or self.shape.classes)
        durable.make_folder(self.workdir.scratch)
        with tempfile.TemporaryDirectory(dir=self.workdir.scratch) as folder:
            array = RowArray.create(Path(folder) / "values", shape, np.float32, ("node", "class"))
            with self.runtime.progress(title, shape[0], "rows") as advance:

                def batches() -> Iterator[np.ndarray]:
                    for rows in spans(shape[0], piece_rows(4 * shape[1])):
                        yield values(rows)
                        advance(len(rows))

                array.fill(batches())
            array.seal()
            yield array


class SeedBySeedLearner(Learner):
    """Each run is a fit of its own, with its own folder of checkpoints."""

    @abstractmethod
    def fit_seed(self, problem: Problem, seed: int, checkpoints: Path | None) -> Fitted: ...

    def fit(self, problem: Problem, checkpoints: Path | None) -> Fitted:
        runs, best = [], []
        for seed in range(self.settings.seed, self.settings.seed + self.settings.runs):
            best.append(self.fit_seed(problem, seed, checkpoints and checkpoints / f"seed-{seed}"))
            runs += best[-1].runs
            best = [max(best, key=lambda fitted: problem.metric.merit(fitted.runs[0]["scores"]["valid"]))]
        return best[0]._replace(runs=runs)
