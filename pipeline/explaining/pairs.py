"""The reasons of a pair. Its many inputs make a few reasons, each told by a figure that can be checked."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from hopstream.explaining.output import LISTED_IDS, Explanation, Reason
from hopstream.explaining.targets import Target
from hopstream.explaining.topics import Decode, Input, Route, Share, Topic, taking
from hopstream.explaining.tracing import Columns, Shifts, Tracer
from hopstream.explaining.wording import Evidence, Figure, Wording, naming, strongest
from hopstream.stages.dataset import Dataset
from hopstream.stages.links.adjacency import read_lists
from hopstream.stages.links.describing import LINKED_OFFSET, Described
from hopstream.stages.links.history import GREATEST_AGE
from hopstream.stages.links.linking import AT_MOMENT, LINKS, Linking, type_ids, type_ranges
from hopstream.stages.links.view import HISTORY_WINDOWS, history_names
from hopstream.stages.sources.listed import NODE_ID, OTHER_ID, Listed
from hopstream.stages.targets import user_id
from hopstream.stages.timeline import DAY, Clock, TimeSchema
from hopstream.storage.csr import Csr
from hopstream.storage.errors import InputError
from hopstream.training.data.matrices import sample_rows
from hopstream.training.data.store import Store
from hopstream.training.explaining.attribution import Bias, Hop

COMMON, THREE_EDGES, LONGER = "common neighbours", "paths of 3 edges", "longer paths"
LINKED, LIKENESS, POPULARITY = "an edge between them", "likeness of their features", "neighbours of the other"
# These inputs only sum up others: those of the reasons in CLOSENESS, by which candidates are found.
SUMMARIES = "place among|is a candidate|steps between"
CLOSENESS = (COMMON, THREE_EDGES, LONGER, LINKED, LIKENESS, POPULARITY)
# Each of these reasons is told by the count of its own name. The patterns match the names of its inputs.
COUNTED = {
    COMMON: "common |paths from|walks of 2 ",
    THREE_EDGES: "paths of 3|walks of 3 |the (node|other)'s neighbours like",
    "neighbours of the node": "neighbours of the node|nodes within|chance of a return",
    POPULARITY: "neighbours of the other|mean of 1 / degree",
}
HOPS_IN_WORDS = {"features at 1 hop": "neighbours' features", "features at 2 hops": "features 2 steps away"}
# Paths of 3 edges are followed through so many of the node's neighbours, and so many of theirs.
MOST_FOLLOWED = 1024


def in_pairs(listed: Listed | None) -> Listed | None:
    """A list of ids is taken two at a time."""
    if listed is None or OTHER_ID in listed.columns:
        return listed
    if len(ids := listed.columns[NODE_ID]) % 2 or listed.name != LISTED_IDS:
        raise InputError("This model predicts links, so it explains pairs. Give two ids for each.")
    return Listed(listed.name, {NODE_ID: ids[::2], OTHER_ID: ids[1::2]})


class PairTracer(Tracer):
    def __init__(self, store: Store, reference_rows: np.ndarray) -> None:
        super().__init__(store, reference_rows)
        linking, time = Linking.from_json(self.schema.dataset[LINKS]), TimeSchema.of(self.schema.dataset)
        names, dated = linking.input_names, history_names()
        inputs = [
            _history_input(names, at, linking.span, time.clock)
            if name in dated and linking.span and time
            else _pair_input(names, at)
            for at, name in enumerate(names)
        ]
        self.topic = Topic(inputs, is_one_reason=True)
        self._are_reasons = np.array(names) != AT_MOMENT  # that one is the same for the usual pairs
        self._are_summaries = np.array([bool(re.match(SUMMARIES, name)) for name in names])
        self._are_close = np.array([each.name in CLOSENESS for each in inputs]) & ~self._are_summaries

    def _of_hop(self, hop: Hop, columns: Columns, shifts: Shifts) -> Iterator[Share]:
        """The summaries' effect goes to the reasons behind them that pull the same way, if any does."""
        effects, reasons = columns[0] * self._are_reasons, self.topic.reasons
        moved = effects[self._are_summaries].sum()
        takes = self._are_close & (np.bincount(reasons, effects * self._are_close)[reasons] * moved > 0)
        if takes.any():
            effects = effects * np.where(takes, 1 + moved / effects[takes].sum(), ~self._are_summaries)
        yield Share(self.topic, Route(0), hop, effects, columns[2])


def _pair_input(names: list[str], at: int) -> Input:
    """Its `name` is its reason, and its `detail` the subject of the sentence."""
    name, _, graph = names[at].partition(", in ")
    where = f" in {graph}" if graph else ""
    for reason, pattern in COUNTED.items():
        if re.match(pattern, name):
            figure = names.index(names[at].replace(name, reason, 1))
            return Input(reason, decode=_count(at), figure=figure, detail=f"number of {reason}{where}")
    if re.match(f"walks of|{SUMMARIES}", name):
        extremes = ("high", "low") if re.match("place|steps", name) else ("low", "high")
        return Input(LONGER, extremes=extremes, detail=f"their closeness by paths of 4 or more edges{where}")
    if name == "already linked":
        return Input(LINKED, marks="there", decode=_count(at), detail=LINKED + where)
    if name == "the other links to the node":
        return Input(LINKED, marks="there", decode=_count(at), detail="an edge from the other to the node")
    if name.startswith("edges "):
        return Input(f"neighbours of the {name.split()[-1]}", decode=_count(at), detail=f"number of {name}")
    detail = re.sub("|".join(HOPS_IN_WORDS), lambda found: HOPS_IN_WORDS[found[0]], name)
    if name.startswith("cosine"):
        return Input(LIKENESS, decode=taking(at), detail=detail)
    return Input("length of their features" if name.startswith("length") else name, detail=detail)


def _history_input(names: list[str], at: int, span: float, clock: Clock) -> Input:
    """All that is known of one kind of event makes one reason."""
    name = names[at]
    reason = "events " + re.sub(r"^.*?events? | in (all|the last .*)$", "", name)
    if "first event" in name and "node" in name and "other" in name:  # it mostly says whether there was any
        return Input(reason, figure=names.index(f"{reason} in all"))
    for window, spans in HISTORY_WINDOWS.items():
        if name.endswith(window):
            when = "ever" if np.isinf(spans) else f"in the last {clock.show_span(spans * span)}"
            return Input(reason, decode=_count(at), detail=f"number of {reason} {when}")

    def age(rows: np.ndarray) -> np.ndarray:
        spans = np.exp(rows[:, at].astype(np.float64))
        return np.where(spans < 0.99 * GREATEST_AGE, spans * span / (DAY if clock.has_dates else 1), np.nan)

    return Input(reason, decode=age, unit="day" * clock.has_dates, detail=name)


def _count(at: int) -> Decode:
    return lambda rows: np.expm1(rows[:, at].astype(np.float64)).round()


def offsets_by_place(pairs: Described) -> Bias:
    """The offset of two nodes that are not linked follows from their first input: the candidate's place."""
    is_open = pairs.offsets != LINKED_OFFSET
    places, firsts = np.unique(pairs.inputs[is_open, 0], return_index=True)
    return Bias(0, lambda own: np.outer(np.interp(own, places, pairs.offsets[is_open][firsts]), [0, 1]))


class PairWording(Wording):
    """The store's rows are the `pairs`, which were described from these `graphs` of the `dataset`."""

    def __init__(
        self,
        store: Store,
        pairs: Described,
        usual_rows: np.ndarray,
        graphs: Mapping[str, Csr],
        dataset: Dataset,
    ) -> None:
        super().__init__(store)
        self.pairs, self.usual, self.graphs, self.dataset = pairs, pairs.inputs[usual_rows], graphs, dataset

    def names(self, row: int) -> dict[str, Any]:
        node, other = self.pairs.nodes[row], self.pairs.others[row]
        return {NODE_ID: self._id_of(node), OTHER_ID: self._id_of(other)}

    def as_predicted(self, row: int, explanation: Explanation, link_score: float) -> Explanation:
        """The score may be the mean of those from both ends, or follow from a rule and not from the model."""
        score = float(link_score if explanation.target.output else 1 - link_score)
        if self.pairs.nodes[row] == self.pairs.others[row]:
            rule = "no node is linked with itself"
        elif self.pairs.offsets[row] == LINKED_OFFSET:
            rule = "the two are linked already"
        else:
            return explanation.rescaled(score)
        reason = Reason(rule, effect=score - explanation.average)
        return explanation._replace(score=score).with_reasons([reason])

    def _id_of(self, node: int) -> Any:
        name, own = next(each for each in type_ranges(self.dataset).items() if node < each[1].stop)
        return user_id(type_ids(self.dataset, name), node - own.start)

    def reason(self, row: int, share: Share, at: int, target: Target) -> Reason:
        figure, names = Figure(share, at, Evidence(self.pairs.inputs[[row]], self.usual)), self.names(row)
        reason, about = figure.input.name, figure.input.detail
        text = re.sub(r"the (node|other)\b", lambda end: str(names[f"{end[1]}_id"]), about) + figure.of_own()
        if reason not in (COMMON, THREE_EDGES) or not figure.value:
            return Reason(text)
        between = _common_neighbours if reason == COMMON else _first_of_three_edges
        graph = self.graphs[about.partition(" in ")[2]]
        near, pulls = between(graph, self.pairs.nodes[row], self.pairs.others[row])
        nodes = list(map(self._id_of, near[strongest(pulls)]))
        return naming(Reason(text, distance=1), ": " if reason == COMMON else "; above all through ", nodes)


def _common_neighbours(graph: Csr, node: int, other: int) -> tuple[np.ndarray, np.ndarray]:
    """With their pulls. One with few edges says more."""
    near = sample_rows(np.intersect1d(_row(graph, node), _row(graph, other)), MOST_FOLLOWED)
    return near, 1 / _degrees(graph, near)


def _first_of_three_edges(graph: Csr, node: int, other: int) -> tuple[np.ndarray, np.ndarray]:
    """The node's neighbours, each pulling by the cosine of its own neighbours and the other's."""
    near = sample_rows(np.setdiff1d(_row(graph, node), other), MOST_FOLLOWED)
    far, degrees = read_lists(graph, near, MOST_FOLLOWED), _degrees(graph, near)
    is_shared = np.isin(far.values, np.setdiff1d(_row(graph, other), node))
    read = np.diff(far.offsets)
    shares = np.bincount(np.arange(len(near)).repeat(read), is_shared, len(near)) / read
    return near, shares * np.sqrt(degrees)


def _row(graph: Csr, node: int) -> np.ndarray:
    return read_lists(graph, np.array([node])).values.astype(np.int64)


def _degrees(graph: Csr, nodes: np.ndarray) -> np.ndarray:
    starts, stops = graph.row_bounds(nodes)
    return stops - starts
