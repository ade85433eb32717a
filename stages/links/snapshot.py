"""A view that is ready to describe pairs, with their history if the links are dated."""

from collections.abc import Iterable, Iterator

import numpy as np

from hopstream.stages.dataset import Dataset
from hopstream.stages.links.adjacency import read_lists
from hopstream.stages.links.describing import Described, Describer
from hopstream.stages.links.history import pair_history
from hopstream.stages.links.holdout import Holdout
from hopstream.stages.links.linking import GROUP_PAIRS, Linking, relations_of, type_ranges
from hopstream.stages.links.view import View

LISTED_NODES = 512  # whose edges are read together


class Snapshot:
    """Each method takes up to about `GROUP_PAIRS` pairs, and gives them together."""

    def __init__(
        self, view: View, linking: Linking, holdout: Holdout, dataset: Dataset, memory: int, threads: int
    ) -> None:
        self.view, self.linking, self.holdout = view, linking, holdout
        self.relation = relations_of(dataset)[linking.relation]
        self.describer = Describer(view, linking.reach, memory, threads)
        self.exists = self._existence(dataset)

    def _existence(self, dataset: Dataset) -> np.ndarray:
        """A node that is known only from held-out edges must not be there, or it would give them away."""
        exists = np.full(dataset.nodes, self.holdout == Holdout())
        ranges, timeline = type_ranges(dataset), dataset.timeline
        for name in self.linking.listed_types:
            listed = exists[ranges[name].start : ranges[name].stop]
            listed[:] = True
            if timeline and name in timeline.schema.dated_types and self.holdout.cut is not None:
                dates = timeline.node_dates[name].batches(0, GROUP_PAIRS)
                listed[:] = np.concatenate([each[:, 0] < self.holdout.cut for each in dates])
        for graph in self.describer.graphs:
            exists |= graph.degrees > 0
        return exists

    def existing(self, nodes: range) -> np.ndarray:
        return marked_among(nodes, self.exists)

    def groups(self, nodes: np.ndarray, pairs_each: int) -> Iterator[np.ndarray]:
        """They follow from no budget, so a model scores the same batches under any."""
        size = max(1, GROUP_PAIRS // pairs_each)
        return (nodes[first : first + size] for first in range(0, len(nodes), size))

    def candidates(self, nodes: np.ndarray, least: int = 0) -> Described:
        found = _joined(self.describer.candidates(nodes, least))
        return self.with_history(rows_of(found, self.exists[found.others]))

    def pairs(self, nodes: np.ndarray, others: np.ndarray, dates: np.ndarray | None = None) -> Described:
        """In the given order. With `dates`, the pairs are asked at those moments after the cut."""
        places, batches = zip(*self.describer.pairs(nodes, others), strict=True)
        return self.with_history(rows_of(_joined(batches), np.argsort(np.concatenate(places))), dates)

    def examples(
        self, nodes: np.ndarray, hidden: tuple[np.ndarray, np.ndarray], seed: int, allowed: np.ndarray
    ) -> tuple[Described, np.ndarray]:
        """Those whose other end is `allowed`, and their labels. They have no history yet."""
        batches, labels = zip(*self.describer.examples(nodes, hidden, seed), strict=True)
        kept = allowed[(found := _joined(batches)).others]
        return rows_of(found, kept), np.concatenate(labels)[kept]

    def are_joined(self, nodes: np.ndarray, others: np.ndarray, either_way: bool) -> np.ndarray:
        """Whether the view shows an edge of the predicted relation for each pair."""
        view, found = self.view, np.empty(len(nodes), bool)
        csr = view.directions[0] if view.directions and not either_way else view.graphs[""]
        distinct, at = np.unique(nodes, return_inverse=True)
        for first in range(0, len(distinct), LISTED_NODES):
            here = np.flatnonzero(at // LISTED_NODES == first // LISTED_NODES)
            lists = read_lists(csr, distinct[first : first + LISTED_NODES])
            found[here] = lists.hold(at[here] - first, others[here])
        return found

    def with_history(self, rows: Described, dates: np.ndarray | None = None) -> Described:
        cut, span = self.holdout.cut, self.linking.span
        if cut is None or span is None:
            return rows
        events = self.relation.batches()
        history = pair_history(events, rows.nodes, rows.others, cut if dates is None else dates, span)
        at_moment = np.full((len(history), 1), dates is not None, np.float32)
        return rows._replace(inputs=np.hstack([rows.inputs, history, at_moment]))


def marked_among(nodes: range, mask: np.ndarray) -> np.ndarray:
    """`mask` covers the nodes of all types."""
    return nodes.start + np.flatnonzero(mask[nodes.start : nodes.stop])


def rows_of(rows: Described, chosen: np.ndarray) -> Described:
    baselines = {name: scores[chosen] for name, scores in rows.baselines.items()}
    return Described(
        rows.nodes[chosen], rows.others[chosen], rows.inputs[chosen], rows.offsets[chosen], baselines
    )


def _joined(batches: Iterable[Described]) -> Described:
    *arrays, baselines = zip(*batches, strict=True)
    nodes, others, inputs, offsets = map(np.concatenate, arrays)
    scores = {name: np.concatenate([each[name] for each in baselines]) for name in baselines[0]}
    return Described(nodes, others, inputs, offsets, scores)
