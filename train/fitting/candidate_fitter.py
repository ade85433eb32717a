"""Fits candidates to a problem, one at a time, each from a table of its own rows."""

from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np

from hopstream.storage.machine.runtime import Runtime, no_progress
from hopstream.storage.workdir import Workdir
from hopstream.training.candidates.blocks import Block, BlockMatrix, Terms, reader_of
from hopstream.training.candidates.member import Member
from hopstream.training.candidates.method import Candidate, FitRows, Method, method_of
from hopstream.training.candidates.path import Race, best_point
from hopstream.training.data.matrices import sample_rows
from hopstream.training.data.store import StoredSeries
from hopstream.training.data.table import Gatherer, TableOrder
from hopstream.training.fitting.problem import Problem
from hopstream.training.models import neural

# On a smaller table, threads spend more time waiting for each other than they save.
THREADED_VALUES = 1 << 22


class CandidateFitter:
    def __init__(
        self, problem: Problem, held: Mapping[str, StoredSeries], workdir: Workdir, runtime: Runtime
    ) -> None:
        self.problem, self.held, self.workdir = problem, held, workdir
        self.spare = problem.spare_memory(runtime)
        self.runtime = replace(runtime, progress=no_progress)
        self._terms: dict[Block, Terms] = {}

    def fit(
        self,
        candidate: Candidate,
        loss: Callable[[np.ndarray], float],
        seed: int = 0,
        checkpoint: Path | None = None,
        race: Race | None = None,
    ) -> tuple[Member, np.ndarray]:
        """The point with the least `loss`, and its outputs for the problem's judged rows."""
        with self._prepared(candidate, seed) as (method, terms, rows):
            found = best_point(method, rows, loss, checkpoint, race)
        points = len(found.losses) - int(np.argmin(found.losses[::-1]))
        return Member(candidate, terms, found.best, points), found.outputs

    def refit(self, member: Member, seed: int) -> Member:
        """The same point of the same candidate, for this problem's training rows."""
        candidate, problem = member.candidate, self.problem
        if problem.settings.batch_size == "full" and "batch_size" in candidate.settings:
            settings = {**candidate.settings, "batch_size": len(problem.splits["train"])}
            candidate = candidate._replace(settings=settings)
        with self._prepared(candidate, seed) as (method, terms, rows):
            [(state, _)] = deque(islice(method.path(rows(), {}, 0), member.points), maxlen=1)
        return member._replace(candidate=candidate, terms=terms, state=method.learnt(state))

    @contextmanager
    def _prepared(
        self, candidate: Candidate, seed: int
    ) -> Iterator[tuple[Method, list[Terms], Callable[[], FitRows]]]:
        problem, shape, train = self.problem, self.problem.design.shape, self.problem.splits["train"]
        readers = [reader_of(block, self.held, problem.task) for block in candidate.blocks]
        for reader in readers:
            if reader.block not in self._terms:
                self._terms[reader.block] = reader.fit(train)
        terms = [self._terms[block] for block in candidate.blocks]
        matrix, train = BlockMatrix(readers, terms), sample_rows(train, candidate.most_rows or len(train))
        matrix.identity = [matrix.identity, problem.sources.recipe()["labels or splits"]]
        row_bytes = 4 * matrix.shape[1]
        window_rows = max(1, neural.WINDOW_BYTES // row_bytes)
        order = TableOrder({"train": train, "valid": problem.judged.rows}, window_rows)
        in_memory = neural.fits_in_memory(len(order.rows) * row_bytes, self.spare)
        gatherer = Gatherer(order, self.runtime, 0, None if in_memory else self.workdir)

        def rows() -> FitRows:
            labels = problem.labels.take(train)[np.searchsorted(train, order.rows[: len(train)])]
            weights = problem.class_weights(problem.settings.class_weight)
            return FitRows(gatherer.table(matrix), order, labels, weights, seed)

        threads = self.runtime.threads if len(train) * matrix.shape[1] > THREADED_VALUES else 1
        method = method_of(candidate, matrix.widths, shape.task, shape.classes, threads)
        with gatherer.temporarily():
            yield method, terms, rows
