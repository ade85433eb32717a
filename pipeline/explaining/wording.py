"""A reason as a sentence, with the figures and the nodes that bear it out."""

from functools import cache
from typing import NamedTuple

import numpy as np

from hopstream.explaining.node_data import NodeData
from hopstream.explaining.surroundings import Reached, Surroundings
from hopstream.explaining.targets import Target
from hopstream.explaining.topics import DEGREES, LABELS, RANDOM, SHARED, Input, Topic
from hopstream.explaining.tracing import FAR, Route, Share
from hopstream.storage.labels.coding import AMOUNTS, kind_of

MOST_NAMED, MOST_MARKS = 5, 3
# The usual figure is estimated from so many random walks, or from fewer if their features are more values.
WALKS, WALK_VALUES = 512, 1 << 21
NEIGHBOURS = {"both": "neighbours", "in": "nodes that point to it", "out": "nodes that it points to"}


class Evidence(NamedTuple):
    """The rows of a topic's inputs: those of some nodes, and those that are usual for such nodes."""

    values: np.ndarray | None = None
    usual: np.ndarray | None = None


class Words(NamedTuple):
    text: str
    nodes: list[object] = []


def subject(topic: Topic, route: Route, name: str) -> str:
    """What a reason is about, such as "neighbours' age"."""
    if not route.distance:
        return f"own {name}"
    determiner, nodes = _nodes_in_words(route, topic.node_type)
    return f"neighbours' {name}" if nodes == NEIGHBOURS["both"] else f"{name} of {determiner} {nodes}"


def own_words(share: Share, at: int, evidence: Evidence) -> Words:
    """For inputs of the explained row itself, which is the only one in `evidence`."""
    topic, inputs = share.topic, share.topic.inputs
    about = inputs[at].name if topic.is_of_examples else subject(topic, share.route, inputs[at].name)
    if evidence.values is None or evidence.usual is None:
        return Words(about + _tendency(inputs[at], share.shifts[at] > 0))
    siblings = [inputs[each] for each in np.flatnonzero(topic.reasons == topic.reasons[at])]
    marked = [each for each in siblings if each.marks is not None and _mean(each, evidence.values) > 0.5]
    if marked:
        return Words(f"{about} is {', '.join(str(each.marks) for each in marked[:MOST_MARKS])}")
    shown = _figure_of(topic, at)
    if np.isnan(value := _mean(shown, evidence.values)):
        return Words(about + _tendency(inputs[at], share.shifts[at] > 0))
    if shown.marks is not None:
        return Words(f"{about} is not {shown.marks}")
    usual = _mean(shown, evidence.usual)
    # Decoding leaves an error, which must not show where the cell was 0.
    exact = _shown(shown, 0 if abs(value) < 1e-5 * abs(usual) else value, digits=5)
    return Words(f"{about} is {exact}" + ("" if np.isnan(usual) else f", against {_shown(shown, usual)}"))


class GraphWording:
    """For the reasons of a store whose rows are nodes. `sample` has rows from all over it."""

    def __init__(self, surroundings: Surroundings, data: NodeData, sample: np.ndarray) -> None:
        self.surroundings, self.data, self.sample = surroundings, data, sample
        self._usual = cache(self._read_usual)

    def words(self, row: int, share: Share, at: int, target: Target) -> Words:
        topic, route = share.topic, share.route
        node = int(self.data.nodes_of(np.array([row]))[0])
        reached = self.surroundings.at(node, route, topic.node_type)
        if reached is not None and topic is LABELS:
            return self._of_labels(reached, share, target)
        if reached is None or not len(reached.nodes) or topic in (RANDOM, SHARED):
            return own_words(share, at, Evidence())
        values = self._values(topic, route, reached.nodes)
        evidence = Evidence(values, None if values is None else self._usual(topic, route))
        return (
            self._of_others(reached, share, at, evidence)
            if route.distance
            else own_words(share, at, evidence)
        )

    def _of_others(self, reached: Reached, share: Share, at: int, evidence: Evidence) -> Words:
        topic, shown, figures = share.topic, _figure_of(share.topic, at), ""
        is_high, value, usual = (
            share.shifts[at] > 0,
            _mean(shown, evidence.values),
            _mean(shown, evidence.usual),
        )
        if not np.isnan(value + usual):
            is_high, sampled = value > usual, "" if reached.is_whole else " in a sample"
            average = "" if shown.marks is not None else " on average"
            figures = f": {_shown(shown, value)}{average}{sampled}, against {_shown(shown, usual)}"
        named = reached.only(self._have_ids(reached.nodes, topic))
        pulls = named.weights
        if (values := self._values(topic, share.route, named.nodes)) is not None and len(values):
            column = shown.decode(values) if shown.decode else None if topic.reduction else values[:, at]
            if column is not None:
                middle = usual if figures else np.nanmean(column) + (-1e-9 if is_high else 1e-9)
                pulls = pulls * (column - middle) * (1 if is_high else -1)
        nodes = self._first(named.nodes, pulls, topic)
        text = subject(topic, share.route, shown.name) + _tendency(shown, is_high) + figures
        return Words(text + _listed("; above all ", nodes), nodes)

    def _of_labels(self, reached: Reached, share: Share, target: Target) -> Words:
        determiner, others = _nodes_in_words(share.route, None, beyond="")
        known, truths = self._known(reached.nodes, target)
        reached, sampled = reached.only(known), "" if reached.is_whole else " (in a sample)"
        if not len(truths):
            return Words(f"none of {determiner} {others}{sampled} has a training label")
        if truths.dtype == np.bool_:
            nodes = self._first(reached.nodes, reached.weights * truths, LABELS)
            counted = (
                f"{truths.sum():,} of {determiner} {len(truths):,} {others} with a training label{sampled}"
            )
            verb = "is" if truths.sum() == 1 else "are"
            return Words(f"{counted} {verb} {target.name}{_listed(': ', nodes)}", nodes)
        usual = np.mean(self._known(self.data.nodes_of(self.sample), target)[1])
        is_high = truths.mean() > usual
        nodes = self._first(
            reached.nodes, reached.weights * (truths - usual) * (1 if is_high else -1), LABELS
        )
        text = f"the known {target.name} of {determiner} {others} is {'high' if is_high else 'low'}"
        figures = f"{number(truths.mean())} on average{sampled}, against {number(usual)}"
        return Words(f"{text}: {figures}{_listed('; above all ', nodes)}", nodes)

    def _known(self, nodes: np.ndarray, target: Target) -> tuple[np.ndarray, np.ndarray]:
        """Which nodes have a training label for the target, and their amounts or whether they are it."""
        known = self.data.are_training(nodes)
        labels = self.data.labels(nodes[known])
        if labels.ndim == 1:
            has_label, truths = labels >= 0, labels == target.output
        elif kind_of(labels) is AMOUNTS:
            has_label, truths = ~np.isnan(labels[:, target.output]), labels[:, target.output]
        else:
            has_label, truths = labels[:, target.output] >= 0, labels[:, target.output] == 1
        known[known] = has_label
        return known, truths[has_label]

    def _values(self, topic: Topic, route: Route, nodes: np.ndarray) -> np.ndarray | None:
        if topic is DEGREES:
            return self.surroundings.degrees(nodes, route.direction)
        return self.data.features(nodes - self._first_node(topic), topic.node_type)

    def _read_usual(self, topic: Topic, route: Route) -> np.ndarray | None:
        walks = max(16, WALK_VALUES // len(topic.inputs))
        count = min(walks, WALKS) if route.distance else min(walks, len(self.sample))
        starts = self.data.nodes_of(self.sample[np.arange(count) * len(self.sample) // count])
        return self._values(topic, route, self.surroundings.walk_ends(starts, route, topic.node_type))

    def _have_ids(self, nodes: np.ndarray, topic: Topic) -> np.ndarray:
        return self.data.has_row(nodes) | (not self.data.is_stored(topic.node_type))

    def _first(self, nodes: np.ndarray, pulls: np.ndarray, topic: Topic) -> list[object]:
        """The ids of the nodes that pull most, if at all."""
        order = np.argsort(-pulls, kind="stable")[:MOST_NAMED]
        return self.data.ids(nodes[order[pulls[order] > 0]] - self._first_node(topic), topic.node_type)

    def _first_node(self, topic: Topic) -> int:
        return self.surroundings.firsts.get(topic.node_type or "", 0)


def number(value: float, digits: int = 3) -> str:
    """With so many significant digits, and any more that stand before the point."""
    decimals = max(0, digits - 1 - int(np.floor(np.log10(abs(value) or 1))))
    text = f"{value:z,.{decimals}f}"
    return text.rstrip("0").rstrip(".") if decimals else text


def _nodes_in_words(route: Route, node_type: str | None, beyond: str = " or more") -> tuple[str, str]:
    """A determiner and what follows it, so that a count can stand between them."""
    kind = f"{node_type} " if node_type else ""
    if route.along:
        return "its", f"{kind}nodes along {', then '.join(route.along)}"
    if route.distance == 1:
        return "its" if route.direction == "both" else "the", kind + NEIGHBOURS[route.direction]
    return "the", f"{kind}nodes {route.distance}{beyond * (route.distance == FAR)} steps away"


def _figure_of(topic: Topic, at: int) -> Input:
    """The input itself if it can be decoded, and else the first of its reason, such as a date's."""
    first = topic.inputs[int(np.argmax(topic.reasons == topic.reasons[at]))]
    return first if first.is_date and not topic.inputs[at].decode else topic.inputs[at]


def _mean(shown: Input, rows: np.ndarray | None) -> float:
    """In the user's units, without empty cells. NaN if there is none."""
    values = shown.decode(rows) if shown.decode and rows is not None else np.empty(0)
    return float(np.nanmean(values)) if not np.isnan(values).all() else np.nan


def _tendency(shown: Input, is_high: bool) -> str:
    if shown.marks is not None:
        return f" is {'often' if is_high else 'seldom'} {shown.marks}"
    return f" is {shown.extremes[bool(is_high)]}" if shown.extremes else ""


def _shown(shown: Input, value: float, digits: int = 3) -> str:
    if shown.marks is not None:
        return f"{value:.0%}"
    if shown.is_date:
        return str(np.datetime64(round(value + 60), "s").astype("M8[D]"))
    return number(value, digits)


def _listed(opening: str, nodes: list[object]) -> str:
    return opening + ", ".join(map(str, nodes)) if nodes else ""
