"""Which edges a view shows and which it holds out: by a hash of the two ids, or by date."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
import xxhash

from hopstream.stages.dataset import Dataset, EdgeBatch
from hopstream.stages.examples import id_batches
from hopstream.stages.links.linking import Ends, Linking, Relation, relations_of, type_ids, type_ranges
from hopstream.stages.timeline import TimeSchema
from hopstream.storage.rows import rebatch

# One share of the edges is the test, and each other is a fold. Fold 0 is for validation.
SHARES = 10
RECENT_SPANS = 4
SURVEYED_EDGES = 1 << 18
COPIED_SHARE, REPEATED_SHARE = 0.9, 0.01
RANKED_NODES, PAIRED_EDGES = 1 << 11, 1 << 12  # at most, in the trials of a view
# Of a dated training view, so many edges are also examples at their own times, each with some negatives.
MOMENTS, MOMENT_NEGATIVES = 1 << 12, 8

# The columns of the store's member `trials`. `split` is a position in SPLITS.
TRIAL_COLUMNS = ("split", "purpose", "offset", "true_count")
PAIR = np.dtype(
    [("node", "u4"), ("other", "u4"), ("date", "f8"), ("label", "?"), ("baselines", "f4", 2)]
    + [(name, "f4") for name in TRIAL_COLUMNS]
)


class Purpose(IntEnum):
    """Of a pair that is drawn from a view."""

    EXAMPLE = 0
    RANKED = 1  # a candidate of a node that has held-out edges
    PAIRED = 2  # a held-out edge, or a random non-edge


class Holdout(NamedTuple):
    """With no field set, a view shows every edge."""

    split: str | None = None  # that its held-out edges belong to
    fold: int = 0
    cut: float | None = None  # it shows the edges before this date,
    until: float | None = None  # and holds out those from then to this one

    def shows(self, ends: Ends, keys: np.ndarray, directed: bool) -> np.ndarray:
        """For edges of the predicted relation. No view for training or validation shows a test edge."""
        if self.cut is not None:
            return ends.times < self.cut
        if self.split is None:
            return np.ones(len(ends.sources), bool)
        is_test, folds = _shares(ends, keys, directed)
        return ~is_test if self.split == "test" else ~is_test & (folds != self.fold)

    def holds_out(self, ends: Ends, keys: np.ndarray, directed: bool) -> np.ndarray:
        if self.cut is not None:
            return (ends.times >= self.cut) & (ends.times < self.until)
        is_test, folds = _shares(ends, keys, directed)
        return is_test if self.split == "test" else ~is_test & (folds == self.fold)


def _shares(ends: Ends, keys: np.ndarray, directed: bool) -> tuple[np.ndarray, np.ndarray]:
    """Whether each edge is a test edge, and its fold otherwise.

    A fold takes a directed edge without its reverse. The model would otherwise learn that none is returned.
    """
    first, second = keys[ends.sources].astype(np.uint64), keys[ends.targets].astype(np.uint64)
    mutual = mixed(first + second)
    own = mixed(first << 32 | second) if directed else mutual
    return mutual % SHARES == 0, (own >> 32) % (SHARES - 1)


def mixed(words: np.ndarray) -> np.ndarray:
    """SplitMix64's hash of uint64 words."""
    words = (words ^ (words >> 30)) * 0xBF58476D1CE4E5B9
    words = (words ^ (words >> 27)) * 0x94D049BB133111EB
    return words ^ (words >> 31)


def node_keys(dataset: Dataset, seed: int) -> Iterator[np.ndarray]:
    """A hash of each node's type and id, so that other nodes and edges change no edge's share."""
    for name, nodes in type_ranges(dataset).items():
        salt = xxhash.xxh3_64_intdigest(f"{seed} {name}".encode())
        for batch in id_batches(type_ids(dataset, name), len(nodes)):
            if batch.dtype.kind not in "iu":
                spelled = (str(each).encode() for each in batch.tolist())
                batch = np.fromiter(map(xxhash.xxh3_64_intdigest, spelled), np.uint64, len(batch))
            yield (mixed(batch.astype(np.uint64) ^ np.uint64(salt)) >> 32).astype(np.uint32)


def holdouts(linking: Linking, time: TimeSchema | None) -> list[Holdout]:
    """Those for training, then validation, then the test."""
    folds = range(1, linking.reach.folds + 1)
    if not (time and (span := linking.span)):
        return [*(Holdout("train", fold) for fold in folds), Holdout("valid"), Holdout("test")]
    first, last = time.relations[linking.relation].first, time.relations[linking.relation].last
    test = time.test_from
    if test is None:
        end = min(time.end, last + span / 2)  # another relation may go on for longer
        test = end - span if time.valid_from is None else time.valid_from + span
    valid = test - span if time.valid_from is None else time.valid_from
    starts = [(fold, valid - fold * span, valid - (fold - 1) * span) for fold in folds]
    return [
        *(Holdout("train", fold, cut, until) for fold, cut, until in starts if cut > first),
        Holdout("valid", 0, valid, min(valid + span, test)),
        Holdout("test", 0, test, test + span),
    ]


@dataclass
class ShownEdges:
    """The unweighted `Edges` of one graph of a view. A batch is short of the edges that are not shown."""

    predicted: Relation
    others: list[Relation]
    linking: Linking
    holdout: Holdout
    keys: np.ndarray
    identity: Any
    is_recent: bool = False
    name, weighted = "the edges", False

    def __post_init__(self) -> None:
        self.count = sum(relation.listed.count for relation in (self.predicted, *self.others))

    def batches(self, start: int, size: int) -> Iterator[EdgeBatch]:
        for pairs in rebatch(self._pairs(start), size):
            is_shown = pairs[:, 0] != pairs[:, 1]
            is_shown[0] = True  # the sort takes no empty batch, and no view reads a self loop
            yield EdgeBatch(pairs[:, 0][is_shown], pairs[:, 1][is_shown])

    def _pairs(self, skip: int) -> Iterator[np.ndarray]:
        """An edge that is not shown keeps its place, as a self loop of node 0."""
        for relation in (self.predicted, *self.others):
            for ends in relation.batches(skip) if skip < relation.listed.count else ():
                pairs = np.empty((len(ends.sources), 2), np.uint32)
                is_shown = self._shows(relation, ends)
                pairs[:, 0], pairs[:, 1] = ends.sources * is_shown, ends.targets * is_shown
                yield pairs
            skip = max(0, skip - relation.listed.count)

    def _shows(self, relation: Relation, ends: Ends) -> np.ndarray | bool:
        cut, span = self.holdout.cut, self.linking.span
        if relation is not self.predicted:
            return ends.times < cut if relation.is_dated and cut is not None else True
        is_shown = self.holdout.shows(ends, self.keys, self.linking.directed)
        if self.is_recent and cut is not None and span:
            is_shown &= ends.times >= cut - RECENT_SPANS * span
        return is_shown


def surveyed(dataset: Dataset, linking: Linking) -> dict[str, Any]:
    """From a sample of the pairs: whether links `repeat` in time, and which relations are `copies`.

    Nearly every pair of a copy, such as a mirror, is an edge of the predicted relation too. It would give
    the held-out edges away, so no view has it, unless its own dates hold it back.
    """
    relations = relations_of(dataset)
    predicted = relations.pop(linking.relation)
    parallel = {
        name: each
        for name, each in relations.items()
        if {each.sources, each.targets} == {predicted.sources, predicted.targets}
        and not (each.is_dated and linking.span)
    }
    copies, repeat = [], False
    for name, each in parallel.items():
        stride = 1 + max(each.listed.count, predicted.listed.count) // SURVEYED_EDGES
        theirs, ours = (np.unique(_sampled(one, stride, either_way=True)[:, 0]) for one in (each, predicted))
        copies += [name] if len(theirs) and np.isin(theirs, ours).mean() >= COPIED_SHARE else []
    if linking.span:
        events = _sampled(predicted, 1 + predicted.listed.count // SURVEYED_EDGES, either_way=False)
        repeat = len(events) > (1 + REPEATED_SHARE) * len(np.unique(events[:, 0]))
    return {"copies": copies, "repeat": repeat}


def _sampled(relation: Relation, stride: int, either_way: bool) -> np.ndarray:
    """(events, 2): the distinct hashes and times of the events of one pair in `stride`."""
    found = [np.empty((0, 2), np.uint64)]
    for sources, targets, times in relation.batches():
        if either_way:
            sources, targets = np.minimum(sources, targets), np.maximum(sources, targets)
        hashes = mixed((sources << 32 | targets).astype(np.uint64))
        stamps = np.zeros_like(hashes) if times is None else times.view(np.uint64)
        found.append(np.column_stack([hashes, stamps])[hashes % stride == 0])
    return np.unique(np.concatenate(found), axis=0)
