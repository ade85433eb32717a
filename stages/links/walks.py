"""Walks from one node at a time, and the nodes that they reach most strongly.

A step follows a bounded number of edges, the heaviest first, so a hub costs no more than any other node.
"""

from typing import NamedTuple, Self

import numpy as np

from hopstream.stages.links.adjacency import ABSENT, Adjacency, Lists, Rows, holds, kernel, row_of
from hopstream.stages.links.reach import SPARSE_ENTRIES, Reach

# The top bits of a positive float32 order it to within a quarter of an octave.
LEVEL_SHIFT, LEVELS = 21, 1 << 10


class Walk(NamedTuple):
    """One thread's scratch. The nodes that a walk reaches get places from 0 on, in the order of arrival."""

    places: np.ndarray  # of every node, or ABSENT
    nodes: np.ndarray  # this and the next three are by place
    degrees: np.ndarray
    mass: np.ndarray
    shares: np.ndarray  # of the mass, that the last step sent along each of a node's edges
    level_entries: np.ndarray
    counts: np.ndarray  # the nodes reached, and the edges followed
    step_entries: int

    @classmethod
    def of(cls, nodes: int, reach: Reach) -> Self:
        room = min(nodes, reach.walk_entries + 1)
        return cls(
            places=np.full(nodes, ABSENT, np.int32),
            nodes=np.empty(room, np.uint32),
            degrees=np.empty(room, np.float32),
            mass=np.empty(room, np.float32),
            shares=np.empty(room, np.float32),
            level_entries=np.empty(LEVELS, np.int64),
            counts=np.zeros(2, np.int64),
            step_entries=reach.step_entries,
        )


REACHED, FOLLOWED = 0, 1


@kernel
def begin(walk: Walk, rows: Rows, node: int) -> None:
    for place in range(walk.counts[REACHED]):
        walk.places[walk.nodes[place]] = ABSENT
    walk.places[node], walk.nodes[0], walk.degrees[0], walk.mass[0] = 0, node, rows.degrees[node], 1
    walk.counts[REACHED], walk.counts[FOLLOWED] = 1, 0


@kernel
def _level(share: np.float32) -> np.int32:
    return np.float32(share).view(np.int32) >> LEVEL_SHIFT


@kernel
def _choose(walk: Walk, most: int, power: float) -> None:
    """Turn the mass into shares, and keep the greatest whose edges one step can follow."""
    reached, entries, total = walk.counts[REACHED], walk.level_entries, 0
    for place in range(reached):
        degree = max(walk.degrees[place], np.float32(1))
        walk.shares[place] = walk.mass[place] / (degree if power == 1 else degree ** np.float32(power))
        walk.mass[place] = 0
        total += min(int(degree), most) * (walk.shares[place] > 0)
    if total <= walk.step_entries:
        return
    entries[:] = 0
    for place in range(reached):
        if walk.shares[place] > 0:
            entries[_level(walk.shares[place])] += min(int(walk.degrees[place]), most)
    lowest, spare = LEVELS - 1, walk.step_entries
    while lowest and entries[lowest] <= spare:
        spare -= entries[lowest]
        lowest -= 1
    for place in range(reached):
        level, length = _level(walk.shares[place]), min(int(walk.degrees[place]), most)
        if level == lowest and length <= spare:
            spare -= length
        elif level <= lowest:
            walk.shares[place] = 0


@kernel
def step(walk: Walk, rows: Rows, power: float) -> bool:
    """Each node sends its mass / degree ** power along its edges. False if a row was missed."""
    _choose(walk, rows.most, power)
    before = reached = walk.counts[REACHED]
    is_whole = True
    for place in range(before):
        if walk.shares[place] > 0:
            is_whole &= row_of(rows, walk.nodes[place])[1] != ABSENT
    if not is_whole:
        return False
    for place in range(before):
        share = walk.shares[place]
        if share == 0:
            continue
        start, stop = row_of(rows, walk.nodes[place])
        walk.counts[FOLLOWED] += stop - start
        for neighbour in rows.columns[start:stop]:
            there = walk.places[neighbour]
            if there == ABSENT:
                walk.places[neighbour], walk.nodes[reached], walk.mass[reached] = reached, neighbour, share
                reached += 1
            else:
                walk.mass[np.uint32(there)] += share
    for place in range(before, reached):
        walk.degrees[place], walk.shares[place] = rows.degrees[walk.nodes[place]], 0
    walk.counts[REACHED] = reached
    return True


class Rule(NamedTuple):
    """A node scores its mass after each step from `first_counted` on, over a power of its degree."""

    powers: np.ndarray  # of each step
    first_counted: int
    last_power: float
    enough: int = 0  # after three steps, the walk ends once it has reached so many nodes


COMMON_NEIGHBOURS = Rule(np.zeros(2), 2, 0.0)
ITEM_COSINE = Rule(np.array([0, 0.5, 0]), 3, 0.5)


def candidate_rule(reach: Reach) -> Rule:
    return Rule(np.ones(8), 1, 0.3, 3 * reach.candidates)


@kernel
def _score(walk: Walk, rows: Rows, rule: Rule, scores: np.ndarray) -> bool:
    for steps in range(1, len(rule.powers) + 1):
        before = walk.counts[REACHED]
        if not step(walk, rows, rule.powers[steps - 1]):
            return False
        scores[before : walk.counts[REACHED]] = 0
        if steps >= rule.first_counted:
            for place in range(walk.counts[REACHED]):
                scores[place] += walk.mass[place]
        if steps >= 3 and (walk.counts[REACHED] >= rule.enough or walk.counts[FOLLOWED] >= SPARSE_ENTRIES):
            break
    return True


@kernel
def _insert(best: np.ndarray, best_scores: np.ndarray, node: int, score: float) -> None:
    """Keep them in descending order, with ties in the order of arrival."""
    place = len(best) - 1
    while place and best_scores[place - 1] < score:
        best[place], best_scores[place] = best[place - 1], best_scores[place - 1]
        place -= 1
    best[place], best_scores[place] = node, score


@kernel
def _reach_best(
    walk: Walk,
    rows: Rows,
    rule: Rule,
    tasks: np.ndarray,
    nodes: np.ndarray,
    excluded: Lists,
    targets: tuple[int, int],
    scratch: tuple[np.ndarray, np.ndarray],
    out: np.ndarray,
    failed: np.ndarray,
) -> None:
    scores, best_scores = scratch
    for number, task in enumerate(tasks):
        begin(walk, rows, nodes[task])
        failed[number] = not _score(walk, rows, rule, scores)
        if failed[number]:
            continue
        partners = excluded.values[excluded.offsets[task] : excluded.offsets[task + 1]]
        best_scores[:] = 0
        for place in range(1, walk.counts[REACHED]):
            other = walk.nodes[place]
            if scores[place] > best_scores[-1] and targets[0] <= other < targets[1]:
                score = scores[place] / walk.degrees[place] ** np.float32(rule.last_power)
                if score > best_scores[-1] and not holds(partners, other):
                    _insert(out[task], best_scores, other, score)


def best_reached(
    graph: Adjacency, rule: Rule, nodes: np.ndarray, excluded: Lists, targets: range, count: int
) -> np.ndarray:
    """For each node, the `count` targets that score highest and are not `excluded`, padded with ABSENT."""
    out = np.full((len(nodes), count), ABSENT)

    def work(rows: Rows, walk: Walk, tasks: np.ndarray) -> np.ndarray:
        failed = np.empty(len(tasks), bool)
        scratch = np.zeros(len(walk.nodes), np.float32), np.empty(count, np.float32)
        _reach_best(
            walk, rows, rule, tasks, nodes, excluded, (targets.start, targets.stop), scratch, out, failed
        )
        return failed

    graph.run(work, len(nodes))
    return out
