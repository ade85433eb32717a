"""The pairs that a view gives: examples to fit a model to, and two trials of how it ranks.

In one trial some nodes rank all their candidates. In the other, held-out edges meet as many random non-edges.
"""

from collections.abc import Callable, Iterator
from functools import cached_property, partial

import numpy as np

from hopstream.stages.links.adjacency import ABSENT
from hopstream.stages.links.candidates import best
from hopstream.stages.links.describing import Described
from hopstream.stages.links.holdout import (
    MOMENT_NEGATIVES,
    MOMENTS,
    PAIR,
    PAIRED_EDGES,
    RANKED_NODES,
    Holdout,
    Purpose,
    mixed,
)
from hopstream.stages.links.snapshot import Snapshot, marked_among, rows_of
from hopstream.storage.store import SPLITS

EXAMPLES_IN_NODE = 32  # about
LIVELY_SHARE = 0.75  # of the nodes that give examples, at most
BASELINE_DEPTH = 100
NEGATIVES_DRAWN = 4  # for each that is needed, since some turn out to be edges

Drawn = tuple[np.ndarray, np.ndarray]  # some pairs' inputs, and their records as PAIR
Ranking = tuple[np.ndarray, np.ndarray, np.ndarray]  # some pairs' nodes, scores and labels


class Drawing:
    """A pair is kept as one uint64, with its node in the high half."""

    def __init__(self, snapshot: Snapshot, keys: np.ndarray) -> None:
        self.snapshot, self.keys, self.holdout = snapshot, keys, snapshot.holdout
        self.linking, self.exists = snapshot.linking, snapshot.exists
        self.seed = self.linking.seed << 8 | (255 if self.holdout.split == "test" else self.holdout.fold)
        # A directed test edge is held out with its reverse, so no edge that is returned can be one.
        self.skips_returned = self.linking.directed and self.holdout == ("test", 0, None, None)
        self.is_tried = self.exists & ~self._given_away()
        self.anyone = self._some_sources(self.is_tried, self.linking.reach.sources, salt=0)
        self.sources = self._likely_sources() if self.holdout.split != "test" else self.anyone[:0]
        self.ranked = self.anyone[:0]
        if self.holdout.split != "train":
            self.ranked = self._some_sources(self._active_in(self.holdout), RANKED_NODES, salt=1)
        self.hidden = self._hidden_of(np.concatenate([self.anyone, self.sources, self.ranked]))
        # Where links do not repeat, a node may have only met an old partner again.
        self.ranked = self.ranked[self.true_counts(self.ranked) > 0]

    def groups(self) -> Iterator[Callable[[], Drawn]]:
        """The work for each group of pairs, so that a resumed run can skip those that it has."""
        snapshot = self.snapshot
        for nodes in snapshot.groups(self.sources, EXAMPLES_IN_NODE):
            yield partial(self._examples, nodes)
        if self.holdout.split == "train" and self.linking.span:
            for nodes in snapshot.groups(np.unique(_unpacked(self._events[0])[0]), EXAMPLES_IN_NODE):
                yield partial(self._moments, nodes)
        for nodes in snapshot.groups(self.ranked, self.linking.reach.candidates):
            yield partial(self._candidates, nodes)
        if len(self._paired[0]):
            yield self._against_random

    def true_counts(self, nodes: np.ndarray) -> np.ndarray:
        """Of each node's held-out edges, including those that no ranking can find."""
        begins, ends = (np.searchsorted(self.hidden, _packed(each, 0)) for each in (nodes, nodes + 1))
        return ends - begins

    def tried_targets(self) -> np.ndarray:
        return marked_among(self.snapshot.view.targets, self.is_tried)

    def _given_away(self) -> np.ndarray:
        """The listed nodes without an edge in the view, if most such nodes of their type have a hidden one.

        Their file then lists only nodes that have edges. The trials leave them out, as a prediction has none.
        """
        relation, is_bare, is_linked = self.snapshot.relation, self.exists.copy(), np.zeros_like(self.exists)
        for graph in self.snapshot.describer.graphs:
            is_bare &= graph.degrees == 0
        for ends in relation.batches() if is_bare.any() else ():
            is_linked[ends.sources] = is_linked[ends.targets] = True
        found = np.zeros_like(is_bare)
        for own in (slice(nodes.start, nodes.stop) for nodes in (relation.sources, relation.targets)):
            found[own] = is_bare[own] & (2 * (is_bare & is_linked)[own].sum() > is_bare[own].sum())
        return found

    def baseline_rankings(self) -> dict[str, Ranking]:
        """The best pairs by each baseline, which need not be candidates."""
        view = self.snapshot.view
        rankings = {name: self._ranked_by(name) for name in view.baseline_names}
        return rankings | ({"latest_partners": self._latest_partners()} if view.repeats else {})

    def _ranked_by(self, name: str) -> Ranking:
        top = self.snapshot.describer.baseline_top(name, self.ranked, BASELINE_DEPTH)
        at, places = np.nonzero(top != ABSENT)
        nodes, others = self.ranked[at], top[at, places]
        kept = self._are_tried(nodes, others)
        return nodes[kept], -places[kept], self._are_hidden(nodes, others)[kept]

    def _latest_partners(self) -> Ranking:
        pairs, times = self.hidden[:0], np.empty(0)
        for ends in self.snapshot.relation.batches():
            for nodes, others in (ends[:2], ends[1::-1])[: 1 + self.linking.is_mutual]:
                kept = (ends.times < self.holdout.cut) & (nodes != others) & np.isin(nodes, self.ranked)
                pairs = np.append(pairs, _packed(nodes, others)[kept])
                times = np.append(times, ends.times[kept])
            order = np.lexsort((-times, pairs))
            latest = order[np.unique(pairs[order], return_index=True)[1]]
            latest = latest[best(*_unpacked(pairs[latest]), times[latest], BASELINE_DEPTH)[0]]
            pairs, times = pairs[latest], times[latest]
        return _unpacked(pairs)[0], times, np.isin(pairs, self.hidden)

    def _some_sources(self, allowed: np.ndarray, count: int, salt: int) -> np.ndarray:
        nodes = marked_among(self.snapshot.relation.sources, allowed)
        random = np.random.default_rng([self.seed, salt])
        return np.sort(random.choice(nodes, min(count, len(nodes)), replace=False))

    def _likely_sources(self) -> np.ndarray:
        """Most are drawn from the nodes that had an edge lately, since dormant ones give few positives.

        That is known from a pair's inputs, so the odds that the model learns are still those among all pairs.
        """
        cut, span, count = self.holdout.cut, self.linking.span, self.linking.reach.sources
        if cut is not None and span:
            is_lively = self._active_in(Holdout(cut=cut - span, until=cut))
        else:
            is_lively = self.snapshot.describer.graphs[0].degrees > 0
        lively, is_left = self._some_sources(is_lively, int(LIVELY_SHARE * count), salt=5), self.exists.copy()
        is_left[lively] = False
        return np.union1d(lively, self._some_sources(is_left, count - len(lively), salt=6))

    def _held_out(self, holdout: Holdout) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for ends in self.snapshot.relation.batches():
            held = holdout.holds_out(ends, self.keys, self.linking.directed) & (ends.sources != ends.targets)
            yield ends.sources[held], ends.targets[held]
            if self.linking.is_mutual:
                yield ends.targets[held], ends.sources[held]

    def _active_in(self, holdout: Holdout) -> np.ndarray:
        """Whether each node is in the view, and has one of those held-out edges."""
        is_active = np.zeros_like(self.exists)
        for nodes, _ in self._held_out(holdout):
            is_active[nodes] = True
        return is_active & self.exists

    def _hidden_of(self, nodes: np.ndarray) -> np.ndarray:
        is_wanted, batches = np.zeros_like(self.exists), self._held_out(self.holdout)
        is_wanted[nodes] = True
        found = [np.unique(_packed(own, others)[is_wanted[own]]) for own, others in batches]
        hidden = np.unique(np.concatenate(found))
        if self.linking.span and not self.snapshot.view.repeats:
            return hidden[~self.snapshot.are_joined(*_unpacked(hidden), either_way=False)]
        return hidden

    def _are_hidden(self, nodes: np.ndarray, others: np.ndarray) -> np.ndarray:
        return np.isin(_packed(nodes, others), self.hidden)

    def _are_tried(self, nodes: np.ndarray, others: np.ndarray) -> np.ndarray:
        if self.skips_returned:
            return self.is_tried[others] & ~self.snapshot.are_joined(nodes, others, either_way=True)
        return self.is_tried[others]

    def _drawn(
        self, purpose: Purpose, rows: Described, labels: np.ndarray, dates: np.ndarray | None = None
    ) -> Drawn:
        """Without `dates`, the pairs are as of the cut."""
        pairs = np.zeros(len(labels), PAIR)
        pairs["node"], pairs["other"], pairs["label"] = rows.nodes, rows.others, labels
        pairs["date"] = (self.holdout.cut or 0) if dates is None else dates
        pairs["split"], pairs["purpose"] = SPLITS.index(self.holdout.split), purpose
        pairs["offset"], pairs["true_count"] = rows.offsets, self.true_counts(rows.nodes)
        pairs["baselines"] = np.column_stack(list(rows.baselines.values()))
        return rows.inputs, pairs

    def _examples(self, nodes: np.ndarray) -> Drawn:
        rows, labels = self.snapshot.examples(nodes, _unpacked(self.hidden), self.seed, self.exists)
        return self._drawn(Purpose.EXAMPLE, self.snapshot.with_history(rows), labels)

    @cached_property
    def _events(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Some held-out edges as listed, their times, and which nodes exist by the end of the span."""
        random, exists = np.random.default_rng([self.seed, 3]), self.exists.copy()
        edges, times, draws = self.hidden[:0], np.empty(0), np.empty(0)
        for ends in self.snapshot.relation.batches():
            held = self.holdout.holds_out(ends, self.keys, self.linking.directed)
            exists[ends.sources[held]] = exists[ends.targets[held]] = True
            edges = np.append(edges, _packed(ends.sources, ends.targets)[held])
            times = np.append(times, ends.times[held])
            draws = np.append(draws, random.random(np.count_nonzero(held)))
            kept = np.argsort(draws)[:MOMENTS]
            edges, times, draws = edges[kept], times[kept], draws[kept]
        return edges, times, exists

    def _moments(self, nodes: np.ndarray) -> Drawn:
        """Edges of these nodes at their own times, each with some negatives at the same time.

        They teach what the last minutes before a link look like, and how to read a view that is out of date.
        """
        edges, times, exists = self._events
        rows, labels = self.snapshot.examples(nodes, _unpacked(edges), self.seed, exists)
        pairs, negatives = _packed(rows.nodes, rows.others), np.flatnonzero(~labels)
        low, high = (
            np.searchsorted(rows.nodes[negatives], _unpacked(edges)[0], side) for side in ("left", "right")
        )
        kept = np.isin(edges, pairs) & (high > low)
        drawn = np.random.default_rng([self.seed, 4]).integers(
            low[kept], high[kept], (MOMENT_NEGATIVES, kept.sum())
        )
        places = np.append(np.searchsorted(pairs, edges[kept]), negatives[drawn])
        dates = np.tile(times[kept], 1 + MOMENT_NEGATIVES)
        rows = self.snapshot.with_history(rows_of(rows, places), dates)
        return self._drawn(Purpose.EXAMPLE, rows, labels[places], dates)

    def _candidates(self, nodes: np.ndarray) -> Drawn:
        rows = self.snapshot.candidates(nodes)
        rows = rows_of(rows, self._are_tried(rows.nodes, rows.others))
        return self._drawn(Purpose.RANKED, rows, self._are_hidden(rows.nodes, rows.others))

    @cached_property
    def _paired(self) -> tuple[np.ndarray, np.ndarray]:
        """Some held-out edges, and up to as many pairs of random nodes that are not linked."""
        nodes, others = _unpacked(self.hidden)
        is_usable = np.isin(nodes, self.ranked) & self.is_tried[nodes] & self.is_tried[others]
        if self.linking.is_mutual:  # one of the two directions, whichever end has the smaller number
            is_usable &= (nodes < others) == (mixed((nodes + others).astype(np.uint64)) % 2 == 0)
        random = np.random.default_rng([self.seed, 2])
        edges = random.permutation(self.hidden[is_usable])[:PAIRED_EDGES]
        if not len(edges):
            return edges, edges
        targets = self.tried_targets()
        nodes, others = (random.choice(each, NEGATIVES_DRAWN * len(edges)) for each in (self.anyone, targets))
        is_unlinked = (nodes != others) & ~self._are_hidden(nodes, others)
        if not self.snapshot.view.repeats:
            is_unlinked &= ~self.snapshot.are_joined(nodes, others, self.skips_returned)
        return edges, _packed(nodes, others)[is_unlinked][: len(edges)]

    def _against_random(self) -> Drawn:
        pairs = np.concatenate(self._paired)
        labels = np.arange(len(pairs)) < len(self._paired[0])
        return self._drawn(Purpose.PAIRED, self.snapshot.pairs(*_unpacked(pairs)), labels)


def _packed(nodes: np.ndarray, others: np.ndarray | int) -> np.ndarray:
    return nodes.astype(np.uint64) << 32 | np.asarray(others).astype(np.uint64)


def _unpacked(pairs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return (pairs >> 32).astype(np.int64), (pairs & 0xFFFFFFFF).astype(np.int64)
