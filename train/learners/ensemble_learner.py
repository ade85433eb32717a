"""Fits `auto`: every candidate of the lineup, and then a mixture of them, on validation data alone."""

import logging
import math
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache, reduce
from itertools import compress, count
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np

from hopstream.storage.errors import InputError
from hopstream.storage.schema import DEFAULT_SERIES
from hopstream.training.candidates.dated_lineup import dated_lineup
from hopstream.training.candidates.lineup import (
    LABEL_PROPAGATION,
    is_of_large_graph,
    lineup,
    pair_lineup,
    trees_without_graph,
)
from hopstream.training.candidates.member import Member
from hopstream.training.candidates.method import Candidate
from hopstream.training.candidates.part import Part
from hopstream.training.candidates.path import Race
from hopstream.training.data.matrices import RowFunction
from hopstream.training.data.store import Store, StoredSeries
from hopstream.training.fitting.adjusted_learner import calibrated_scores
from hopstream.training.fitting.baselines import NO_GRAPH
from hopstream.training.fitting.candidate_fitter import CandidateFitter
from hopstream.training.fitting.learner import Fitted, Predictor, SeedBySeedLearner
from hopstream.training.fitting.problem import Problem
from hopstream.training.models.auto import Auto
from hopstream.training.models.inputs import ModelInputs
from hopstream.training.saved.model_folder import Arrays, SavedModel
from hopstream.training.tasks.classification import LEAST_LIKELIHOOD
from hopstream.training.tasks.task import Task

log = logging.getLogger("hopstream")

# A lighter member is not worth its time in predicting.
LEAST_WEIGHT = 0.02
# In standard errors. Examples of one node or date are alike, so the true errors are larger.
CLEAR_ERRORS = 5


class Result(NamedTuple):
    """How a candidate did on the judged rows."""

    member: Member
    fits: np.ndarray
    score: float
    loss: float


class EnsembleLearner(SeedBySeedLearner):
    @property
    def held(self) -> Mapping[str, StoredSeries]:
        return cast(ModelInputs, self.inputs).series

    def fit_seed(self, problem: Problem, seed: int, checkpoints: Path | None) -> Fitted:
        spec, sizes = cast(Auto, self.design.spec), self.design.hyperparameters
        choose = pair_lineup if self.design.has_pairs else dated_lineup if self.design.is_dated else lineup
        candidates = choose(spec, self.held, sizes, len(problem.splits["train"]), self.shape)
        if not candidates:
            raise InputError(f"auto has no candidate that reads {', '.join(self.held)}. Unset train.series.")
        # With few rows the lineup has no trees, but the score without the graph still tries them.
        trees = trees_without_graph(spec, self.held, self.shape.classes)
        lacking = [each for each in trees if each not in candidates]
        fitted = self._results(problem, candidates + lacking, seed, checkpoints)
        results = fitted[: len(candidates)]
        weights = self._weights(problem, results)
        # For a graph that has no labels of its own.
        unaided = np.array([not self._reads_labels(result.member) for result in results])
        without_labels = np.zeros(len(results))
        if unaided.any():
            without_labels[unaided] = _pruned_weights(problem.task, list(compress(results, unaided)))
        kept = np.flatnonzero(weights + without_labels)
        arrays = _member_arrays(results[index].member for index in kept)
        arrays["mixture"] = {"weights": weights[kept], "without_labels": without_labels[kept]}
        # auto is always calibrated, and the splits are scored in full only after that.
        notes = self._notes(problem, results, weights)
        own = [each for each in fitted if not self._uses_graph(each.member.candidate)]
        if own and DEFAULT_SERIES in self.held:
            mixture = self._mixture([each.member for each in own], self._weights(problem, own))
            notes["baselines"][NO_GRAPH] = calibrated_scores(problem, mixture)
        return Fitted([{"seed": seed, "scores": {"valid": notes["mixture"]}}], arrays, notes)

    def refit(self, problem: Problem, arrays: Arrays, run: dict[str, Any]) -> Arrays:
        fitter = CandidateFitter(problem, self.held, self.workdir, self.runtime)
        return _member_arrays(map(fitter.refit, _saved_members(arrays), count(run["seed"])))

    def _results(
        self, problem: Problem, candidates: list[Candidate], seed: int, checkpoints: Path | None
    ) -> list[Result]:
        task, labels = problem.task, problem.judged.labels
        results: list[Result] = []
        fitter = CandidateFitter(problem, self.held, self.workdir, self.runtime)

        def loss(outputs: np.ndarray) -> float:
            return task.mean_loss(task.calibration(outputs, labels)(outputs), labels)

        with self.runtime.progress("Training auto", len(candidates), "candidates") as advance:
            for number, candidate in enumerate(candidates):
                checkpoint = checkpoints and checkpoints / f"candidate-{number}.npz"
                race = self._race(problem, candidate, results)
                own_seed = seed * len(candidates) + number
                member, outputs = fitter.fit(candidate, loss, own_seed, checkpoint, race)
                calibration = task.calibration(outputs, labels)
                member, outputs = member._replace(calibration=calibration), calibration(outputs)
                fits, score = task.fits(outputs, labels), problem.judged_score(outputs)
                results.append(Result(member, fits, score, task.mean_loss(outputs, labels)))
                advance(1)
        return results

    def _race(self, problem: Problem, candidate: Candidate, results: list[Result]) -> Race | None:
        """On a large graph, where time counts for more. A candidate without the graph races its like."""
        uses_graph = self._uses_graph(candidate)
        rivals = [each.loss for each in results if uses_graph or not self._uses_graph(each.member.candidate)]
        if not (rivals and is_of_large_graph(self.held)):
            return None
        labels = problem.judged.labels
        constant = np.tile(problem.task.outputs_of(problem.shares), (len(labels), 1))
        return Race(problem.task.mean_loss(constant, labels), min(rivals))

    def _weights(self, problem: Problem, results: list[Result]) -> np.ndarray:
        """The most likely mixture, unless one candidate beats it by the metric, and by more than chance."""
        weights = _pruned_weights(problem.task, results)
        if self.design.is_dated and not problem.metric.of_amounts:
            weights, close = np.zeros(len(results)), _close_to_best(results)
            weights[close] = _pruned_weights(problem.task, list(compress(results, close)))
        if problem.metric.of_amounts:  # these follow the loss, but for what the last calibration mends
            return weights
        merits = [problem.metric.merit(result.score) for result in results]
        mixture = self._mixture([result.member for result in results], weights)
        mixed = problem.judged_merit(mixture(problem.judged.rows))
        # The largest standard error of a share. A ranking rests on the rows of the rare class.
        share = problem.shares[problem.shares > 0].min() if problem.metric.ranks else 1
        chance = 0.5 / math.sqrt(len(problem.judged.rows) * share)
        return np.eye(len(results))[np.argmax(merits)] if max(merits) > mixed + chance else weights

    def _notes(self, problem: Problem, results: list[Result], weights: np.ndarray) -> dict[str, Any]:
        members, rows = [result.member for result in results], problem.judged.rows
        candidates, baselines = [], {}
        for (member, _, score, _), weight in zip(results, weights, strict=True):
            name, uses_graph = member.candidate.name, self._uses_graph(member.candidate)
            about = {"series": sorted(member.series), "uses_graph": uses_graph}
            candidates.append({"name": name, "valid": score, "weight": float(weight), **about})
            if name == LABEL_PROPAGATION:
                baselines["label_propagation"] = problem.scores(self._mixture([member], np.ones(1)))
        mixed = problem.judged_score(self._mixture(members, weights)(rows))
        return {"judged_rows": len(rows), "mixture": mixed, "candidates": candidates, "baselines": baselines}

    @contextmanager
    def restored(self, model: SavedModel, store: Store) -> Iterator[Predictor]:
        members, weights = _saved_members(model.arrays), model.arrays["mixture"]["weights"]
        if any(member.series - self.held.keys() for member in compress(members, weights)):
            if not (weights := model.arrays["mixture"]["without_labels"]).any():
                raise InputError(
                    f"The model reads propagated labels, which {store.location} lacks. Give it labels."
                )
            log.warning(
                "%s has no labels to propagate, so only the candidates that need none are used.",
                store.location,
            )

        def parts() -> list[Part]:
            return [
                member.part(self.held, self.shape, self.runtime.threads)._replace(weight=weight)
                for member, weight in _with_weight(members, weights)
            ]

        mixture = cache(lambda: self._mixture(members, weights))  # a loaded model keeps its first one
        yield Predictor(lambda rows: mixture()(rows), self.input_rows, parts=parts)

    def _mixture(self, members: list[Member], weights: np.ndarray) -> RowFunction:
        """The weighted mean of the members' calibrated predictions, as outputs."""
        task = self.shape.task
        parts = [
            (member.outputs(self.held, self.shape, self.runtime.threads), weight)
            for member, weight in _with_weight(members, weights)
        ]

        def outputs(rows: np.ndarray) -> np.ndarray:
            shares = (weight * task.expected(part(rows)) for part, weight in parts)
            return task.outputs_of(reduce(np.add, shares))

        return outputs

    def _reads_labels(self, member: Member) -> bool:
        return any(self.held[name].info.of == "labels" for name in member.series)

    def _uses_graph(self, candidate: Candidate) -> bool:
        """False if it reads only a node's own features."""
        read = ((block.hops, self.held[block.series]) for block in candidate.blocks)
        return any(any(hops) or each.info.of != "features" or not each.has_own_columns for hops, each in read)


def _with_weight(members: list[Member], weights: np.ndarray) -> list[tuple[Member, float]]:
    return [(member, weight) for member, weight in zip(members, weights.tolist(), strict=True) if weight]


def _member_arrays(members: Iterable[Member]) -> Arrays:
    return {f"member-{number}": member.arrays() for number, member in enumerate(members)}


def _saved_members(arrays: Arrays) -> list[Member]:
    numbers = range(len(arrays["mixture"]["weights"]))
    return [Member.from_arrays(arrays[f"member-{number}"]) for number in numbers]


def _close_to_best(results: list[Result]) -> np.ndarray:
    """Which candidates have a log loss that is not clearly worse. The others would only blur a ranking."""
    best = np.log(min(results, key=lambda result: result.loss).fits + LEAST_LIKELIHOOD)
    gaps = (best - np.log(result.fits + LEAST_LIKELIHOOD) for result in results)
    return np.array([gap.mean() <= CLEAR_ERRORS * gap.std() / math.sqrt(len(gap)) for gap in gaps])


def _pruned_weights(task: Task, results: list[Result]) -> np.ndarray:
    weights = task.mixture_weights(np.stack([result.fits for result in results]))
    weights[weights < min(LEAST_WEIGHT, weights.max())] = 0
    return weights / weights.sum()
