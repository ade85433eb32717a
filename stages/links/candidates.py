"""Each node's candidates, and the negatives that are drawn for training, at rates that are known."""

import numpy as np

from hopstream.stages.links.adjacency import ABSENT, Lists, holds, kernel
from hopstream.stages.links.reach import Reach
from hopstream.stages.sampling import node_draws

# The candidate at place p is drawn as a negative at a rate in proportion to 1 / (p + FLAT_PLACES).
FLAT_PLACES = 10
FIRST_PURPOSE = 1 << 30  # of `node_draws`, so that these draws are independent of all others


def in_turns(lists: list[np.ndarray]) -> np.ndarray:
    """Rankings of shape (nodes, any) side by side, each spread evenly over the whole width."""
    turns = np.concatenate([(np.arange(each.shape[1]) + 0.5) / each.shape[1] for each in lists])
    return np.hstack(lists)[:, np.argsort(turns, kind="stable")]


@kernel
def _merge(
    nodes: np.ndarray,
    offered: np.ndarray,
    popular: np.ndarray,
    excluded: Lists,
    seen: np.ndarray,
    out: np.ndarray,
) -> None:
    for row, node in enumerate(nodes):
        partners, count = excluded.values[excluded.offsets[row] : excluded.offsets[row + 1]], 0
        for place in range(offered.shape[1] + len(popular)):
            other = offered[row, place] if place < offered.shape[1] else popular[place - offered.shape[1]]
            if other != ABSENT and other != node and not seen[other] and not holds(partners, other):
                out[row, count], seen[other] = other, True
                count += 1
                if count == out.shape[1]:
                    break
        for other in out[row, :count]:
            seen[other] = False


def first_new(
    nodes: np.ndarray, offered: np.ndarray, popular: np.ndarray, excluded: Lists, count: int
) -> np.ndarray:
    """The first `count` distinct others in each node's `offered` row, then in `popular`; padded with ABSENT.

    `popular` lists every target. The node itself and its `excluded` are passed over.
    """
    out, seen = np.full((len(nodes), count), ABSENT), np.zeros(popular.max() + 1, bool)
    _merge(nodes, np.ascontiguousarray(offered), popular, excluded, seen, out)
    return out


def drawing_rates(reach: Reach, targets: int) -> np.ndarray:
    """The chance that a non-edge is drawn, by its place among the candidates; last, if it has none."""
    weights = 1 / (np.arange(reach.candidates) + FLAT_PLACES)
    return np.append(
        np.minimum(1, reach.hard * weights / weights.sum()), 1 - (1 - 1 / targets) ** reach.random
    )


def drawn_negatives(
    nodes: np.ndarray, candidates: np.ndarray, reach: Reach, targets: range, seed: int
) -> np.ndarray:
    """For each node, `reach.hard` of its candidates and `reach.random` other targets, some of them ABSENT."""
    purposes = range(seed * (reach.random + 1), (seed + 1) * (reach.random + 1))
    phases, *draws = (node_draws(nodes, FIRST_PURPOSE + purpose % FIRST_PURPOSE) for purpose in purposes)
    ends = np.cumsum(drawing_rates(reach, len(targets))[:-1])
    places = np.searchsorted(ends, phases[:, None] + np.arange(reach.hard), side="right")
    hard = np.take_along_axis(np.pad(candidates, ((0, 0), (0, 1)), constant_values=ABSENT), places, 1)
    random = targets.start + (np.column_stack(draws) * len(targets)).astype(np.int64)
    for column in random.T:
        column[(candidates == column[:, None]).any(axis=1) | (column == nodes)] = ABSENT
    return np.hstack([hard, random])


def best(nodes: np.ndarray, others: np.ndarray, scores: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    """The rows of each node's `k` highest scores, and their ranks from 1. Ties go to the smaller other.

    A node's rows lie together, and the nodes keep their order.
    """
    is_first = np.diff(nodes, prepend=-1) != 0
    run = np.cumsum(is_first) - 1
    order = np.lexsort((others, -scores, run))
    ranks = np.arange(len(nodes)) - np.flatnonzero(is_first)[run] + 1
    return order[ranks <= k], ranks[ranks <= k]
