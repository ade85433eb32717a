"""Pairs with their inputs, in batches that fit in memory. No row depends on what else is in its batch."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from hopstream.stages.links import paths, walks
from hopstream.stages.links.adjacency import ABSENT, Adjacency, Lists, degrees_of, read_lists
from hopstream.stages.links.candidates import drawing_rates, drawn_negatives, first_new, in_turns
from hopstream.stages.links.directions import Directions
from hopstream.stages.links.likeness import Likeness
from hopstream.stages.links.reach import (
    LEAST_BATCH_PAIRS,
    MOST_HIDDEN,
    ORDERING_BYTES,
    PAIRS_IN_WALK,
    Reach,
    pair_memory,
)
from hopstream.stages.links.view import View
from hopstream.stages.sampling import node_draws

MOST_BATCH_PAIRS = 1 << 19
ENTRIES_IN_PAIR = 32  # so many entries of a node's own rows take the memory of one pair
LINKED_OFFSET = 100  # an edge that is in the graph has probability 1


class Described(NamedTuple):
    nodes: np.ndarray
    others: np.ndarray
    inputs: np.ndarray  # (pairs, columns) float32, as `View.input_names`
    # Added to the logit of a model that was fitted to `examples`, they give the odds among all pairs.
    offsets: np.ndarray
    baselines: dict[str, np.ndarray]  # the scores of `View.baseline_names`


class Batch(NamedTuple):
    nodes: np.ndarray
    excluded: Lists  # each node's partners, unless links repeat
    candidates: np.ndarray  # (nodes, reach.candidates), padded with ABSENT


class Describer:
    """`memory` is at least `reach.memory`. More of it makes batches larger and holds the graphs whole."""

    def __init__(self, view: View, reach: Reach, memory: int, threads: int) -> None:
        self.view, self.reach, csrs = view, reach, list(view.graphs.values())
        self.nodes, width = csrs[0].rows, max((table.shape[1] for table in view.tables.values()), default=0)
        degrees = list(map(degrees_of, csrs))
        self.directions = Directions(*view.directions) if view.directions else None
        self.popularity = self.directions.degrees[1] if self.directions else degrees[0]
        order = np.argsort(~self.popularity[view.targets.start : view.targets.stop], kind="stable")
        self.popular = order.astype(np.uint32) + np.uint32(view.targets.start)
        del order
        spare = max(0, memory - reach.memory(self.nodes, width, len(csrs)))
        threads = min(threads, 1 + spare // 4 // reach.thread_memory(self.nodes))
        spare -= (threads - 1) * reach.thread_memory(self.nodes)
        scratch = [walks.Walk.of(self.nodes, reach) for _ in range(threads)]
        rooms, spare = _rooms([csr.entries for csr in csrs], spare, ORDERING_BYTES * self.nodes)
        self.graphs = [
            Adjacency(csr, own, reach.row_entries, reach.held_entries + room, scratch)
            for csr, own, room in zip(csrs, degrees, rooms, strict=True)
        ]
        self.batch_pairs = min(MOST_BATCH_PAIRS, LEAST_BATCH_PAIRS + spare // pair_memory(width))
        pool = self.popular[: reach.pool].astype(np.int64)
        self.likeness = Likeness(list(view.tables.values()), pool) if view.tables else None

    def candidates(self, nodes: np.ndarray, least: int = 0) -> Iterator[Described]:
        """Each node's candidates, in the order of `nodes`: at least `least`, if it has so many targets."""
        count = min(len(self.view.targets), max(2 * least, self.reach.candidates))
        for here in self._batches(nodes, count):
            batch = self._batch(nodes[here])
            found = batch.candidates
            if count > self.reach.candidates:
                offered = np.hstack([found, self._offered(batch.nodes, batch.excluded, count)])
                found = first_new(batch.nodes, offered, self.popular, batch.excluded, count)
            at, others = np.nonzero(found != ABSENT)[0], found[found != ABSENT]
            pieces = max(1, round(len(at) / self.batch_pairs))  # one node may have more pairs than a batch
            for piece in np.array_split(np.arange(len(at)), pieces):
                yield self._describe(batch, at[piece], others[piece])

    def pairs(self, nodes: np.ndarray, others: np.ndarray) -> Iterator[tuple[np.ndarray, Described]]:
        """Any pairs. Each batch comes with its rows' places in the arguments."""
        order = np.argsort(nodes, kind="stable")
        starts = _starts_of_walks(nodes[order])
        walked, counts = nodes[order[starts[:-1]]], np.diff(starts)
        for here in self._batches(walked, counts + self.reach.candidates // 8):
            places = order[starts[here.start] : starts[here.stop]]
            at = np.repeat(np.arange(here.stop - here.start), counts[here])
            yield places, self._describe(self._batch(walked[here]), at, others[places].astype(np.int64))

    def examples(
        self, nodes: np.ndarray, hidden: tuple[np.ndarray, np.ndarray], seed: int
    ) -> Iterator[tuple[Described, np.ndarray]]:
        """Some `hidden` edges and some negatives of each of the distinct `nodes`, and which are edges."""
        reach, is_read = self.reach, np.isin(hidden[0], nodes) & (hidden[0] != hidden[1])
        edges = np.unique(self._keys(hidden[0][is_read], hidden[1][is_read]))
        begins, ends = (
            np.searchsorted(edges, self._keys(each, 0)) for each in (nodes, nodes.astype(int) + 1)
        )
        counts = np.minimum(ends - begins, MOST_HIDDEN)
        for here in self._batches(nodes, counts + reach.hard + reach.random + reach.candidates // 8):
            batch = self._batch(nodes[here])
            drawn = drawn_negatives(batch.nodes, batch.candidates, reach, self.view.targets, seed)
            at, others = np.nonzero(drawn != ABSENT)[0], drawn[drawn != ABSENT]
            is_false = ~np.isin(self._keys(batch.nodes[at], others), edges)
            false = np.unique(self._keys(at, others)[is_false])
            at = np.repeat(np.arange(len(batch.nodes)), counts[here])
            turn = np.arange(len(at)) - np.searchsorted(at, at) + node_draws(batch.nodes[at], 0)
            spaced = begins[here][at] + (turn * (ends - begins)[here][at] / counts[here][at]).astype(int)
            true = self._keys(at, edges[spaced] % np.uint64(self.nodes))
            keys = np.union1d(true, false)
            at, others = (each.astype(np.int64) for each in np.divmod(keys, np.uint64(self.nodes)))
            is_new = ~batch.excluded.hold(at, others)
            yield self._describe(batch, at[is_new], others[is_new]), np.isin(keys[is_new], true)

    def baseline_top(self, name: str, nodes: np.ndarray, k: int) -> np.ndarray:
        """Each node's `k` best targets by a baseline, and then by popularity, padded with ABSENT."""
        rules = {"common_neighbours": walks.COMMON_NEIGHBOURS, "item_cosine": walks.ITEM_COSINE}
        found = np.empty((len(nodes), k), np.int64)
        for here in self._batches(nodes, k):
            some = nodes[here].astype(np.int64)
            excluded, offered = self._excluded(some), np.empty((len(some), 0), np.int64)
            if name != "popularity":
                offered = walks.best_reached(
                    self.graphs[0], rules[name], some, excluded, self.view.targets, k
                )
            found[here] = first_new(some, offered, self.popular, excluded, k)
        return found

    def _keys(self, nodes: np.ndarray, others: np.ndarray | int) -> np.ndarray:
        return nodes.astype(np.uint64) * np.uint64(self.nodes) + np.asarray(others).astype(np.uint64)

    def _batches(self, nodes: np.ndarray, pairs: np.ndarray | int) -> Iterator[slice]:
        """`pairs` is the number that each node will have."""
        sizes = pairs + sum(graph.degrees[nodes].astype(np.int64) for graph in self.graphs) // ENTRIES_IN_PAIR
        numbers = (np.cumsum(sizes) - sizes) // self.batch_pairs
        cuts = np.flatnonzero(np.diff(numbers, prepend=-1, append=-1)).tolist()
        return (slice(*ends) for ends in pairwise(cuts))

    def _batch(self, nodes: np.ndarray) -> Batch:
        nodes, count = nodes.astype(np.int64), self.reach.candidates
        excluded = self._excluded(nodes)
        offered = self._offered(nodes, excluded, count)
        return Batch(nodes, excluded, first_new(nodes, offered, self.popular, excluded, count))

    def _excluded(self, nodes: np.ndarray) -> Lists:
        if self.view.repeats:
            return Lists(np.zeros(len(nodes) + 1, np.int64), np.empty(0, np.uint32))
        return read_lists(self.view.directions[0] if self.view.directions else self.graphs[0].csr, nodes)

    def _offered(self, nodes: np.ndarray, excluded: Lists, count: int) -> np.ndarray:
        """The targets that walks, features and popularity suggest, the more likely first."""
        rule, targets = walks.candidate_rule(self.reach), self.view.targets
        lists = [walks.best_reached(graph, rule, nodes, excluded, targets, count) for graph in self.graphs]
        if self.likeness:
            lists.append(self.likeness.most_alike(nodes, count))
        popular = self.popular[: count // 8 + 1].astype(np.int64)
        return in_turns([*lists, np.tile(popular, (len(nodes), 1))])

    def _describe(self, batch: Batch, at: np.ndarray, others: np.ndarray) -> Described:
        """The pairs of `batch.nodes[at]` and `others`. `at` ascends."""
        places = _places(batch.candidates, at, others)
        blocks = [np.column_stack([np.log1p(places), places < self.reach.candidates]).astype(np.float32)]
        starts = _starts_of_walks(at)
        walked, lists = batch.nodes[at[starts[:-1]]], Lists(starts, others.astype(np.uint32))
        for graph in self.graphs:
            blocks.append(paths.path_inputs(graph, self.reach, walked, read_lists(graph.csr, walked), lists))
        blocks += [each.inputs(batch.nodes, at, others) for each in (self.directions, self.likeness) if each]
        offsets = np.log(drawing_rates(self.reach, len(self.view.targets)), dtype=np.float32)[places]
        offsets[batch.excluded.hold(at, others)] = LINKED_OFFSET
        overlap = blocks[1][:, paths.ITEM_COSINE_COLUMN if self.view.two_types else paths.COMMON].copy()
        baselines = zip(
            self.view.baseline_names, (self.popularity[others].astype(np.float32), overlap), strict=True
        )
        return Described(batch.nodes[at], others, np.hstack(blocks), offsets, dict(baselines))


def _rooms(entries: list[int], spare: int, freed: int) -> tuple[list[int], int]:
    """The entries that each graph may hold in `spare` and `freed` bytes, and the spare bytes left."""
    whole = max(4, 4 * sum(entries))
    # Graphs that do not fit are read again for each batch, so a quarter goes to making those large.
    taken = whole if whole <= spare + freed else spare * 3 // 4 + freed
    return [each * taken // whole for each in entries], min(spare, spare + freed - taken)


def _starts_of_walks(nodes: np.ndarray) -> np.ndarray:
    """Cuts the ascending `nodes` into runs of one node, of at most PAIRS_IN_WALK. The last cut is the end."""
    turns = np.arange(len(nodes)) - np.searchsorted(nodes, nodes)
    return np.append(np.flatnonzero(turns % PAIRS_IN_WALK == 0), len(nodes))


def _places(candidates: np.ndarray, at: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Of each other among the candidates of its node; their number if it is none of them."""
    places = np.full(len(at), candidates.shape[1])
    for place, column in enumerate(np.ascontiguousarray(candidates.T)):
        places[column[at] == others] = place
    return places
