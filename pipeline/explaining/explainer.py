"""Explains a model's scores: one row's, or all of them together."""

import pkgutil
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cache, cached_property
from typing import Any

import numpy as np

from hopstream.explaining.nodes import node_wording
from hopstream.explaining.output import Explanation, Reason
from hopstream.explaining.targets import Target, Targets
from hopstream.explaining.topics import Input, Leg, Route, Share, Topic
from hopstream.explaining.tracing import Tracer, series_of
from hopstream.explaining.wording import Wording, subject
from hopstream.questions import recorded_question
from hopstream.storage.artefact import spot_reads
from hopstream.storage.errors import InputError
from hopstream.training.explaining.attribution import (
    Attribution,
    Bias,
    Hop,
    Rows,
    attribution_bytes,
    spread_sample,
)
from hopstream.training.explaining.shares import adding_up
from hopstream.training.predicting.prediction import Scorer

# Of one row, and of the whole model.
MOST_REASONS, MOST_MODEL_REASONS = 10, 30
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
        scorer.runtime.working_memory(
            "explaining", attribution_bytes(held, model.design.shape.classes) + WORDING_BYTES
        )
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
        found = []
        for row in map(int, rows):
            read = self._attribution.read(one := np.array([row]))
            for each in self._targets.of_row(read.scores[0], target):
                shares = self._shares(read, 0, each, lambda hop, one=one: self._tracer.stored(one, hop)[0])
                found.append(self._of_row(row, each, read.scores[0], shares, wording or self._node_wording))
        return found

    def _of_row(
        self, row: int, target: Target, scores: np.ndarray, shares: list[Share], wording: Wording
    ) -> Explanation:
        """Effects of nodes that the row does not have are those of their absence."""
        score, average = float(scores[target.output]), float(self._attribution.average[target.output])
        absences: dict[str, Reason] = {}
        while True:
            groups, effects = _summed(
                shares, score - average - sum(each.effect for each in absences.values())
            )
            leading = [
                (effect, *_leading(groups[key], number, effect))
                for key, number, effect in _largest(effects, MOST_REASONS)
            ]
            absent = {
                (share.topic, share.route): each
                for _, share, _ in leading
                if (each := wording.absence(row, share))
            }
            if not absent:
                break
            for share in shares:
                if reason := absent.get((share.topic, share.route)):
                    so_far = absences.get(reason.text, reason)
                    absences[reason.text] = so_far._replace(effect=so_far.effect + float(share.effects.sum()))
            shares = [share for share in shares if (share.topic, share.route) not in absent]
        reasons = [
            wording.reason(row, share, at, target)._replace(effect=effect) for effect, share, at in leading
        ]
        largest = sorted([*reasons, *absences.values()], key=lambda each: -abs(each.effect))[:MOST_REASONS]
        return Explanation(wording.names(row), target, score, average).with_reasons(largest)

    @spot_reads()
    def of_model(self, asked: str | None = None) -> Explanation:
        """The mean size of each reason's effect on some of the references."""
        references, average = self._attribution.references, self._attribution.average
        target = self._targets.of_model(asked)
        sizes: dict[Key, Any] = defaultdict(float)
        places = np.argsort(references.scores.max(axis=1))[:: -(-len(references.scores) // MODEL_ROWS)]
        for place in places:
            own = target if target.output >= 0 else self._targets.of_row(references.scores[place], None)[0]
            shares = self._shares(
                references, place, own, lambda hop, at=place: self._tracer.references(hop)[at]
            )
            _, effects = _summed(shares, (references.scores[place] - average)[own.output])
            for key, each in effects.items():
                sizes[key] += np.abs(each) / len(places)
        reasons = [
            _general_reason(key, number, size) for key, number, size in _largest(sizes, MOST_MODEL_REASONS)
        ]
        rest = sum(each.sum() for each in sizes.values()) - sum(each.effect for each in reasons)
        return Explanation({}, target, np.nan, float(average[target.output]), reasons, float(rest))

    def _shares(
        self, read: Rows, place: int, target: Target, stored: Callable[..., np.ndarray]
    ) -> list[Share]:
        """Of the row at `place`, which `stored` gives for any hop."""

        @cache
        def shifts(hop: Hop) -> np.ndarray:
            return stored(hop) - self._tracer.mean(hop)

        return [
            share
            for hop, effects in self._attribution.effects(read, place, target.output).items()
            for share in self._tracer.shares(hop, np.vstack([effects, shifts(hop)]), shifts)
        ]

    @cached_property
    def _node_wording(self) -> Wording:
        return node_wording(self.store)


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
    choices = ((share, int(at)) for share in shares for at in np.flatnonzero(share.topic.reasons == number))
    return max(
        choices, key=lambda each: effect * each[0].effects[each[1]] / (1 + each[0].route.distance) ** 2
    )


def _general_reason(key: Key, number: int, size: float) -> Reason:
    topic, distance, along = key
    first: Input = topic.inputs[np.argmax(topic.reasons == number)]
    if topic.is_one_reason:
        return Reason(first.name, effect=size)
    text = subject(
        topic, Route(distance, along=along), first.column if first.detail and first.column else first.name
    )
    return Reason(
        f"{text}: {first.measure}" if first.measure and not first.column else text,
        first.column,
        distance,
        size,
    )
