"""Explains a model's scores: one row's, or all of them together."""

import pkgutil
from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np

from hopstream.explaining.nodes import node_wording
from hopstream.explaining.output import MOST_OF_MODEL, MOST_REASONS, Explanation, Reason
from hopstream.explaining.targets import Target, Targets
from hopstream.explaining.topics import Leg, Route, Share, Topic
from hopstream.explaining.tracing import Tracer, series_of
from hopstream.explaining.wording import Wording, subject
from hopstream.questions import recorded_question
from hopstream.storage.artefact import spot_reads
from hopstream.storage.errors import InputError
from hopstream.training.explaining.attribution import (
    Attribution,
    Bias,
    attribution_bytes,
    spread_sample,
)
from hopstream.training.explaining.shares import adding_up
from hopstream.training.predicting.prediction import Scorer

MODEL_ROWS = 64
# For the surroundings of a hub, and the features of another type.
WORDING_BYTES = 64 << 20

# Shares with the same key make the same reasons.
Key = tuple[Topic, int, tuple[Leg, ...]]


class Explainer:
    """The average is that of the `usual_rows` of the scorer's store, or else of a sample of all."""

    @spot_reads()
    def __init__(
        self, scorer: Scorer, usual_rows: np.ndarray | None = None, bias: Bias | None = None
    ) -> None:
        model, self.store, held = scorer.model, scorer.store, series_of(scorer.store)
        if scorer.predictor.parts is None:
            raise InputError(
                f"This {model.design.spec.name} model cannot be explained, because it mixes hops or stores, "
                "or propagates labels or scores itself. Train auto, lightgbm, mlp, sgc or sign, without "
                "train.smooth or train.extra_stores."
            )
        needed = attribution_bytes(held, model.design.shape.classes) + WORDING_BYTES
        scorer.runtime.working_memory("explaining", needed)
        sample = spread_sample(self.store.rows) if usual_rows is None else usual_rows
        self._attribution = Attribution(model, scorer.predictor, held, sample, bias)
        tracer = pkgutil.resolve_name(recorded_question(model.stores[0]).tracer)
        self._tracer: Tracer = tracer(self.store, self._attribution.reference_rows)
        self._targets = Targets(model, self._tracer.schema.dataset.get("label_columns", []))

    @spot_reads()
    def of_rows(
        self, rows: Iterable[int], target: str | None = None, wording: Wording | None = None
    ) -> list[Explanation]:
        """One for each target of each row. The `wording` is by default that of nodes."""
        found, wording = [], wording or self._node_wording
        for row in map(int, rows):
            read = self._attribution.read(np.array([row]))
            for each in self._targets.of_row(read.scores[0], target):
                score, average = read.scores[0, each.output], self._attribution.average[each.output]
                shares = self._tracer.shares(row, self._attribution.effects(read, 0, each.output))
                reasons = _reasons(row, each, shares, score - average, wording)
                explanation = Explanation(wording.names(row), each, float(score), float(average))
                found.append(explanation.with_reasons(reasons))
        return found

    @spot_reads()
    def of_model(self, asked: str | None = None) -> Explanation:
        """The mean size of each reason's effect on some of the references."""
        attribution, target = self._attribution, self._targets.of_model(asked)
        read, rows, average = attribution.references, attribution.reference_rows, attribution.average
        sizes: dict[Key, Any] = defaultdict(float)
        places = np.argsort(read.scores.max(axis=1))[:: -(-len(rows) // MODEL_ROWS)]
        for place in places:
            output = target.output if target.output >= 0 else read.scores[place].argmax()
            shares = self._tracer.shares(rows[place], attribution.effects(read, place, output))
            _, effects = _summed(shares, read.scores[place, output] - average[output])
            for key, each in effects.items():
                sizes[key] += np.abs(each) / len(places)
        reasons = [_general_reason(*each) for each in _largest(sizes, MOST_OF_MODEL)]
        rest = sum(each.sum() for each in sizes.values()) - sum(each.effect for each in reasons)
        return Explanation({}, target, np.nan, float(average[target.output]), reasons, float(rest))

    @cached_property
    def _node_wording(self) -> Wording:
        return node_wording(self.store)


def _reasons(row: int, target: Target, shares: list[Share], total: float, wording: Wording) -> list[Reason]:
    """The largest. All effects of nodes that the row does not have make one reason: their absence."""
    absences: dict[str, Reason] = {}
    while True:
        groups, effects = _summed(shares, total - sum(each.effect for each in absences.values()))
        largest = _largest(effects, MOST_REASONS)
        leading = [(*_leading(groups[key], number, effect), effect) for key, number, effect in largest]
        absent = {(share.topic, share.route): wording.absence(row, share) for share, *_ in leading}
        if not any(absent.values()):
            break
        for share in shares:
            if reason := absent.get((share.topic, share.route)):
                effect = absences.get(reason.text, reason).effect + float(share.effects.sum())
                absences[reason.text] = reason._replace(effect=effect)
        shares = [share for share in shares if not absent.get((share.topic, share.route))]
    found = [wording.reason(row, share, at, target)._replace(effect=effect) for share, at, effect in leading]
    return [*found, *absences.values()]


def _summed(shares: list[Share], total: float) -> tuple[dict[Key, list[Share]], dict[Key, np.ndarray]]:
    """The shares of each group of reasons, and the reasons' effects, which add up to `total` exactly."""
    groups: dict[Key, list[Share]] = defaultdict(list)
    for share in shares:
        route = Route(0) if share.topic.is_one_reason else share.route
        groups[share.topic, route.distance, route.along].append(share)
    sums = {key: np.bincount(key[0].reasons, sum(each.effects for each in groups[key])) for key in groups}
    _cancel_returns(groups, sums)
    exact = adding_up(np.concatenate([[], *sums.values()]), total)
    return groups, dict(zip(sums, np.split(exact, np.cumsum(list(map(len, sums.values())))), strict=False))


def _cancel_returns(groups: dict[Key, list[Share]], sums: dict[Key, np.ndarray]) -> None:
    """A model may read a node's own column only to take it out of hop 2 again. That is no reason."""
    for key, shares in groups.items():
        for share in shares:
            if share.returned is not None and (own := sums.get((share.topic, 0, ()))) is not None:
                returned = np.bincount(share.topic.reasons, share.returned)
                cancelled = returned.clip(np.minimum(0, -own), np.maximum(0, -own))
                own += cancelled
                sums[key] -= cancelled


def _largest(effects: dict[Key, np.ndarray], most: int) -> list[tuple[Key, int, float]]:
    """The key and number of each of the largest reasons, with its effect."""
    listed = (
        (key, int(number), float(each[number]))
        for key, each in effects.items()
        for number in np.argsort(-np.abs(each))[:most]
        if each[number]
    )
    return sorted(listed, key=lambda each: -abs(each[2]))[:most]


def _leading(shares: list[Share], number: int, effect: float) -> tuple[Share, int]:
    """The share and input that give a reason most. Nearer nodes count for more, as easier to check."""

    def weight(choice: tuple[Share, int]) -> float:
        share, at = choice
        return effect * share.effects[at] / (1 + share.route.distance) ** 2

    inputs = np.flatnonzero(shares[0].topic.reasons == number).tolist()
    return max(product(shares, inputs), key=weight)


def _general_reason(key: Key, number: int, size: float) -> Reason:
    topic, distance, along = key
    first, route = topic.inputs[np.argmax(topic.reasons == number)], Route(distance, along=along)
    if topic.is_one_reason:
        return Reason(first.name, effect=size)
    text = subject(topic, route, first.name)
    if first.measure:
        text += f": {first.column or first.measure}"
    return Reason(text, first.column, distance, size)
