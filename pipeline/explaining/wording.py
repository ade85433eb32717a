"""A reason as a sentence, with the figures and the nodes that bear it out."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from hopstream.explaining.output import Reason
from hopstream.explaining.targets import Target
from hopstream.explaining.topics import DATE, FAR, Input, Leg, Route, Share, Topic
from hopstream.stages.timeline import ONLY_RELATION
from hopstream.training.data.store import Store

MOST_NAMED, MOST_MARKS = 5, 3
# By the direction of each step along one relation.
WAYS = {
    ("out",): "nodes that it points to",
    ("in",): "nodes that point to it",
    ("out", "out"): "nodes that it reaches in 2 steps",
    ("in", "in"): "nodes that reach it in 2 steps",
    ("out", "in"): "nodes that share a target with it",
    ("in", "out"): "nodes that share a source with it",
}


class Wording:
    """Words the reasons of a store's rows. A subclass that knows their graph adds figures and nodes."""

    def __init__(self, store: Store) -> None:
        self.store = store

    def names(self, row: int) -> dict[str, Any]:
        return {"node_id": self.store.ids(np.array([row])).tolist()[0]}

    def absence(self, row: int, share: Share) -> Reason | None:
        """If the row has none of the nodes that the share is about, that is the reason for its effects."""
        return None

    def reason(self, row: int, share: Share, at: int, target: Target) -> Reason:
        """`at` is the input that gives the reason most."""
        return Figure(share, at, Evidence()).reason()


class Evidence(NamedTuple):
    """Rows of a topic's inputs, where they are at hand: those of a reason's nodes, and usual ones."""

    values: np.ndarray | None = None
    usual: np.ndarray | None = None
    is_whole: bool = True


class Figure:
    """The value of one input for the explained row or for the nodes around it, beside the usual one."""

    def __init__(self, share: Share, at: int, evidence: Evidence) -> None:
        figure = share.topic.inputs[at].figure
        self.share, self.at, self.evidence = share, at if figure is None else figure, evidence
        self.input, self.is_high = share.topic.inputs[self.at], bool(share.shifts[self.at] > 0)
        values, usual = _decoded(self.input, evidence.values), _decoded(self.input, evidence.usual)
        self.value, self.usual = (float(each.mean()) if len(each) else np.nan for each in (values, usual))
        self.is_median = False
        if len(values) and len(usual):
            # A skewed column is put on a log scale, so its mean may lie on the other side for the model.
            side, medians = 1 if self.is_high else -1, (np.median(values), np.median(usual))
            only_medians_agree = side * (self.value - self.usual) < 0 < side * (medians[0] - medians[1])
            if only_medians_agree and self.input.marks is None:
                (self.value, self.usual), self.is_median = medians, True
            self.is_high = bool(self.value > self.usual)

    def reason(self, nodes: Sequence[Any] = ()) -> Reason:
        """`nodes` are the ids of those that pull most."""
        topic, route, detail = self.share.topic, self.share.route, self.input.detail
        text = subject(topic, route, self.input.name) + (f": {detail}" if detail else "")
        text += self._of_others() if route.distance else self.of_own()
        return naming(Reason(text, self.input.column, route.distance), "; above all ", nodes)

    def of_own(self) -> str:
        """What follows the subject, for an input of the explained row itself."""
        shown, rows = self.input, self.evidence.values
        marking = (each for each in self.share.topic.inputs if each.marks is not None)
        siblings = (each for each in marking if (each.name, each.detail) == (shown.name, shown.detail))
        if marked := [str(each.marks) for each in siblings if any(_decoded(each, rows) > 0.5)]:
            return f" is {', '.join(marked[:MOST_MARKS])}"
        if shown.marks is not None:
            return "" if np.isnan(self.value) else f" is not {shown.marks}"
        if np.isnan(self.value):
            return self._tendency()
        # Decoding leaves an error, which must not show where the cell was 0.
        value = 0 if abs(self.value) < 1e-5 * abs(self.usual) else self.value
        text = f" is {self._shown(value, 3 if shown.detail else 5)}"
        if np.isnan(self.usual):
            return text
        return f"{text}, against {'a median of ' * self.is_median}{self._shown(self.usual)}"

    def _of_others(self) -> str:
        if np.isnan(self.value + self.usual):
            return self._tendency()
        how = " at the median" if self.is_median else " on average" * (self.input.marks is None)
        how += "" if self.evidence.is_whole else " in a sample"
        return f"{self._tendency()}: {self._shown(self.value)}{how}, against {self._shown(self.usual)}"

    def pulling(self, weights: np.ndarray, rows: np.ndarray | None) -> np.ndarray:
        """The places of the nodes whose weight and value pull most. `rows` are their inputs."""
        if rows is None or self.share.topic.reduction or not len(rows):
            return strongest(weights)
        values = self.input.decode(rows) if self.input.decode else rows[:, self.at]
        side, known = 1 if self.is_high else -1, values[~np.isnan(values)]
        middle = known.sum() / max(1, len(known)) - side * 1e-9 if np.isnan(self.usual) else self.usual
        return strongest(weights * side * (values - middle))

    def _tendency(self) -> str:
        if self.input.decode and self.evidence.values is not None and np.isnan(self.value):
            return " has no value" + ", for want of such events" * bool(self.input.detail)
        if self.input.marks is not None:
            return f" is {'often' if self.is_high else 'seldom'} {self.input.marks}"
        return f" is {self.input.extremes[self.is_high]}" if self.input.extremes else ""

    def _shown(self, value: float, digits: int = 3) -> str:
        if self.input.marks is not None:
            return f"{value:.0%}"
        if self.input.unit == DATE:  # a minute makes up for the error of decoding
            return str(np.datetime64(round(value + 60), "s").astype("M8[D]"))
        text = _number(value, digits)
        return f"{text} {self.input.unit}{'s' * (text != '1')}" if self.input.unit else text


def _decoded(shown: Input, rows: np.ndarray | None) -> np.ndarray:
    """In the user's units, without empty cells."""
    values = shown.decode(rows) if shown.decode and rows is not None else np.empty(0)
    return values[~np.isnan(values)]


def subject(topic: Topic, route: Route, name: str) -> str:
    """What a reason is about, such as "neighbours' age"."""
    if not route.distance:
        return f"own {name}"
    determiner, nodes = _nodes_in_words(route, topic.node_type, " or more")
    return f"neighbours' {name}" if nodes == "neighbours" else f"{name} of {determiner} {nodes}"


def of_labels(route: Route, labels: np.ndarray, usual: float, target: Target, is_whole: bool) -> str:
    """`labels` are amounts, or else whether each node is of the `target`."""
    determiner, others = _nodes_in_words(route, None)
    sampled = "" if is_whole else " in a sample"
    if not len(labels):
        return f"none of {determiner} {others}{sampled} has a training label"
    if target.is_amount:
        tendency = "high" if labels.mean() > usual else "low"
        figures = f"{_number(labels.mean())} on average{sampled}, against {_number(usual)}"
        return f"the known {target.name} of {determiner} {others} is {tendency}: {figures}"
    if len(labels) == 1:
        negation = "" if labels[0] else "not "
        return f"of {determiner} {others}{sampled}, the one with a training label is {negation}{target.name}"
    counted = f"{labels.sum():,} of {determiner} {len(labels):,} {others} with a training label{sampled}"
    return f"{counted} {'is' if labels.sum() == 1 else 'are'} {target.name}"


def without_nodes(route: Route, node_type: str | None) -> Reason:
    return Reason(f"it sees no {_nodes_in_words(route, node_type)[1]}", distance=route.distance)


def _nodes_in_words(route: Route, node_type: str | None, beyond: str = "") -> tuple[str, str]:
    """A determiner and what follows it, so that a count can stand between them."""
    node_type = route.along[-1].far if route.along else node_type
    if route.along:
        nodes = _path_in_words(route.along)
    elif route.distance == 1:
        nodes = WAYS.get((route.direction,), "neighbours")
    else:
        nodes = f"nodes {route.distance}{beyond * (route.distance == FAR)} steps away"
    return "its" if nodes.startswith("neighbours") else "the", f"{node_type} {nodes}" if node_type else nodes


def _path_in_words(legs: tuple[Leg, ...]) -> str:
    relation, between, _ = legs[0]
    if all(leg.relation == relation for leg in legs):
        via = "" if relation == ONLY_RELATION else f" via {relation}"
        if nodes := WAYS.get(tuple(leg.way for leg in legs)):
            return nodes + via
        if len(legs) == 1:
            return f"neighbours{via}"
        if len(legs) == 2 and between != legs[1].far:
            return f"nodes that share one of its {between} neighbours{via}"
        if not any(leg.way for leg in legs):
            return f"nodes {len(legs)} steps away{via}"
    steps = ", then ".join(f"{leg.relation} {leg.way}".strip() for leg in legs)
    return f"nodes {len(legs)} steps away via {steps}"


def strongest(pulls: np.ndarray) -> np.ndarray:
    """The places of the few that pull most, if at all."""
    order = np.argsort(-pulls, kind="stable")[:MOST_NAMED]
    return order[pulls[order] > 0]


def _number(value: float, digits: int = 3) -> str:
    """With so many significant digits, and any more that stand before the point."""
    decimals = max(0, digits - 1 - int(np.floor(np.log10(abs(value) or 1))))
    text = f"{value:z,.{decimals}f}"
    return text.rstrip("0").rstrip(".") if decimals else text


def naming(reason: Reason, opening: str, nodes: Sequence[Any]) -> Reason:
    text = reason.text + opening + ", ".join(map(str, nodes)) if nodes else reason.text
    return reason._replace(text=text, nodes=list(nodes))
