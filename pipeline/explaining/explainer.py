"""Explains a model's scores: one row's, or all of them together."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from hopstream.explaining.node_data import NodeData
from hopstream.explaining.output import Explanation, Reason
from hopstream.explaining.surroundings import Surroundings
from hopstream.explaining.targets import Target, Targets
from hopstream.explaining.topics import Input, Topic
from hopstream.explaining.tracing import Route, Share, Tracer
from hopstream.explaining.wording import Evidence, GraphWording, own_words, subject
from hopstream.stages.projection import Projection
from hopstream.storage.artefact import spot_reads
from hopstream.storage.errors import InputError
from hopstream.storage.schema import DEFAULT_SERIES, StoreSchema
from hopstream.storage.store import HopStore
from hopstream.storage.workdir_view import WorkdirView
from hopstream.training.data.matrices import finite_rows, spans
from hopstream.training.data.store import Store, is_url
from hopstream.training.explaining.attribution import Attribution, Bias, Held, Hop, Rows, attribution_bytes
from hopstream.training.explaining.shares import adding_up
from hopstream.training.models.inputs import default_series
from hopstream.training.predicting.prediction import Scorer

# Of one row, and of the whole model.
MOST_REASONS, MOST_MODEL_REASONS = 10, 30
BATCH_ROWS, MODEL_ROWS = 8, 64
# For the surroundings of a hub, and the features of another type.
WORDING_BYTES = 64 << 20

# Shares with the same key make the same reasons.
Key = tuple[Topic, int, tuple[str, ...]]


class Explainer:
    """The average is that of the scorer's store, of which only a few rows are read."""

    @spot_reads()
    def __init__(self, scorer: Scorer, bias: Bias | None = None) -> None:
        model, store, predictor = scorer.model, scorer.store, scorer.predictor
        if predictor.parts is None:
            raise InputError(
                f"This {model.design.spec.name} model cannot be explained, because it mixes hops or stores, "
                "or propagates labels or scores itself. Train auto, lightgbm, mlp, sgc or sign, without "
                "train.smooth or train.extra_stores."
            )
        self.store, self.schema, self._held = store, store.schema or StoreSchema(), _series_of(store)
        needed = attribution_bytes(self._held, model.design.shape.classes) + WORDING_BYTES
        scorer.runtime.working_memory("explaining", needed)
        self._attribution = Attribution(model, predictor, self._held, bias)
        self._targets = Targets(model, self.schema.dataset.get("label_columns", []))
        self._references = cache(partial(_stored, self._held, self._attribution.reference_rows))
        self._tracer = Tracer(self.schema, self._held, self._references, cache(self._projection))

    @spot_reads()
    def explain(
        self, rows: np.ndarray | None, target: str | None = None, store: Store | None = None
    ) -> list[Explanation]:
        """Without `rows`, the whole model. They may be of another `store`, whose examples were made alike."""
        if rows is None:
            return self._of_model(target)
        store = store or self.store
        (distinct, back), held = np.unique(rows, return_inverse=True), _series_of(store)
        found = []
        for batch in (distinct[piece] for piece in spans(len(distinct), BATCH_ROWS)):
            read, stored = self._attribution.read(held, batch), cache(partial(_stored, held, batch))
            for place, scores in enumerate(read.scores):
                targets = self._targets.of_row(scores, target)
                found.append(
                    [self._of_row(store, int(batch[place]), read, stored, place, each) for each in targets]
                )
        return [each for place in back for each in found[place]]

    def _of_row(
        self,
        store: Store,
        row: int,
        read: Rows,
        stored: Callable[[Hop], np.ndarray],
        place: int,
        target: Target,
    ) -> Explanation:
        """`read` and `stored` have the `row` of `store` at `place`."""
        groups, effects = self._traced(read, place, target, stored)
        reasons = []
        for key, reason, effect in _largest(effects, MOST_REASONS):
            share, at = _leading(groups[key], reason, effect)
            if share.topic.is_of_examples:
                words = own_words(
                    share, at, Evidence(stored(share.hop)[[place]], self._references(share.hop))
                )
            elif self._wording:
                words = self._wording.words(row, share, at, target)
            else:
                words = own_words(share, at, Evidence())
            reasons.append(
                Reason(words.text, share.topic.inputs[at].column, share.route.distance, effect, words.nodes)
            )
        score, average = read.scores[place, target.output], self._attribution.average[target.output]
        rest = score - average - sum(each.effect for each in reasons)
        return Explanation(
            {"node_id": store.ids(np.array([row])).tolist()[0]},
            target,
            float(score),
            float(average),
            reasons,
            float(rest),
        )

    def _of_model(self, asked: str | None) -> list[Explanation]:
        """The mean size of each reason's effect on some of the references."""
        references, target = self._attribution.references, self._targets.of_model(asked)
        sizes: dict[Key, Any] = defaultdict(float)
        places = np.argsort(references.scores.max(axis=1))[:: -(-len(references.scores) // MODEL_ROWS)]
        for place in places:
            own = target if target.output >= 0 else self._targets.of_row(references.scores[place], None)[0]
            _, effects = self._traced(references, place, own, self._references)
            for key, each in effects.items():
                sizes[key] += np.abs(each) / len(places)
        reasons = []
        for key, reason, size in _largest(sizes, MOST_MODEL_REASONS):
            topic, distance, along = key
            first = topic.inputs[np.argmax(topic.reasons == reason)]
            reasons.append(_general_reason(topic, Route(distance, along=along), first, size))
        rest = sum(each.sum() for each in sizes.values()) - sum(each.effect for each in reasons)
        average = float(self._attribution.average[target.output])
        return [Explanation({}, target, np.nan, average, reasons, float(rest))]

    def _traced(
        self, read: Rows, place: int, target: Target, stored: Callable[[Hop], np.ndarray]
    ) -> tuple[dict[Key, list[Share]], dict[Key, np.ndarray]]:
        """The shares of each group of reasons, and the reasons' effects, which add up exactly."""
        groups: dict[Key, list[Share]] = defaultdict(list)
        effects = self._attribution.effects(read, place, target.output)
        for share in self._tracer.shares(effects, lambda hop: stored(hop)[place]):
            topic, route = share.topic, Route(0) if share.topic.is_one_reason else share.route
            groups[topic, route.distance, route.along].append(share)
        sums = {key: np.bincount(key[0].reasons, sum(each.effects for each in groups[key])) for key in groups}
        _cancel_returns(groups, sums)
        total = read.scores[place, target.output] - self._attribution.average[target.output]
        exact = adding_up(np.concatenate(list(sums.values())), total)
        ends = np.cumsum(list(map(len, sums.values())))
        return groups, dict(zip(sums, np.split(exact, ends[:-1]), strict=True))

    @cached_property
    def _wording(self) -> GraphWording | None:
        home = None if is_url(self.store.location) else WorkdirView.holding(self.store.location)
        if home is None or self.schema.question:
            return None
        data = NodeData(self.store, self.schema, home)
        surroundings = Surroundings(self.schema, home)
        return GraphWording(surroundings, data, self._attribution.sample) if data.knows_rows else None

    def _projection(self, member: str) -> Projection | None:
        if member not in self.schema.members:
            return None
        if is_url(self.store.location):
            raise InputError(
                f"{self.store.location} is not a folder. Copy the store to this machine to explain it."
            )
        return Projection.from_table(HopStore(Path(self.store.location)).array(member).read_rows(), False)


def _series_of(store: Store) -> Held:
    return {DEFAULT_SERIES: default_series(store)} | store.series


def _stored(held: Held, rows: np.ndarray, hop: Hop) -> np.ndarray:
    return finite_rows(held[hop[0]].hops[hop[1]], rows, np.float32)


def _cancel_returns(groups: dict[Key, list[Share]], sums: dict[Key, np.ndarray]) -> None:
    """A model may read a node's own column only to take it out of hop 2 again. That is no reason."""
    for key, shares in groups.items():
        for share in shares:
            if share.returned is not None and (own := sums.get((share.topic, 0, ()))) is not None:
                returned = np.bincount(share.topic.reasons, share.returned)
                cancelled = returned.clip(np.minimum(0, -own), np.maximum(0, -own))
                own += cancelled
                sums[key] -= cancelled


def _largest(effects: dict[Key, np.ndarray], most: int) -> Iterator[tuple[Key, int, float]]:
    """The key and number of each of the largest reasons, with its effect."""
    listed = (
        (key, int(reason), float(each[reason]))
        for key, each in effects.items()
        for reason in np.argsort(-np.abs(each))[:most]
        if each[reason]
    )
    return iter(sorted(listed, key=lambda each: -abs(each[2]))[:most])


def _leading(shares: Iterable[Share], reason: int, effect: float) -> tuple[Share, int]:
    """The share and input that give a reason most. Nearer nodes count for more, as easier to check."""
    choices = ((share, int(at)) for share in shares for at in np.flatnonzero(share.topic.reasons == reason))
    return max(
        choices, key=lambda each: effect * each[0].effects[each[1]] / (1 + each[0].route.distance) ** 2
    )


def _general_reason(topic: Topic, route: Route, first: Input, size: float) -> Reason:
    """`first` is the first of its inputs."""
    if topic.is_one_reason:
        return Reason(first.name, None, None, size, [])
    if not topic.is_of_examples:
        text = subject(topic, route, first.name)
    else:
        text = subject(topic, route, first.column) if first.column and route.distance else first.reason
    return Reason(text, first.column, route.distance, size, [])
