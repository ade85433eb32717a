"""What the paths between two nodes say of them: the columns that `view.PATH_UNITS` names.

One walk from the node serves all its pairs. The last edge of each path comes from the other end's own row.
Paths are written node - near - far - other.
"""

import math
from typing import NamedTuple, Self

import numpy as np

from hopstream.stages.links.adjacency import ABSENT, Adjacency, Lists, Rows, holds, kernel, row_of
from hopstream.stages.links.reach import FEWEST_STEPS, MOST_STEPS, SPARSE_ENTRIES, Reach
from hopstream.stages.links.view import PATH_UNITS, WALK_LENGTHS
from hopstream.stages.links.walks import FOLLOWED, REACHED, Walk, begin, step

# Where each group of columns begins.
DEGREES, LINKED, COMMON, THREE_EDGES, NEAR, FAR, DISTANCE, AROUND, WALKS = 0, 2, 3, 7, 9, 14, 18, 19, 23
ITEM_COSINE_COLUMN = NEAR + 1
UNITS = np.array(list(PATH_UNITS.values()), np.float32)
# Of the walks of 2 steps, of 3, and so on.
WALK_COLUMNS = WALKS + np.repeat(np.arange(len(WALK_LENGTHS)), [high - low + 1 for low, high in WALK_LENGTHS])
FARTHEST = MOST_STEPS + 2


class Trace(NamedTuple):
    """What a walk leaves for its pairs, by place."""

    mass: np.ndarray  # (places, MOST_STEPS): after each step
    first_way: np.ndarray  # the start of a linked list of the near nodes that lead to a far one
    way_counts: np.ndarray
    ways: np.ndarray  # (entries, 2): a near node's place, and the next of the list
    shared: np.ndarray  # (near nodes, 2): the neighbours that each shares with the other; 1 / degree of them
    met: np.ndarray  # the near nodes that share any
    arrived: np.ndarray  # at the other, in each number of steps

    @classmethod
    def of(cls, places: int, reach: Reach) -> Self:
        return cls(
            mass=np.empty((places, MOST_STEPS), np.float32),
            first_way=np.empty(places, np.int32),
            way_counts=np.empty(places, np.int32),
            ways=np.empty((reach.step_entries, 2), np.int32),
            shared=np.zeros((reach.row_entries + 1, 2), np.float32),
            met=np.empty(reach.row_entries + 1, np.int32),
            arrived=np.empty(MOST_STEPS, np.float32),
        )


@kernel
def _note_ways(walk: Walk, rows: Rows, trace: Trace) -> None:
    """Right after the second step, whose shares say which near nodes it followed."""
    used = 0
    for near in range(1, min(int(walk.degrees[0]), rows.most) + 1):
        if walk.shares[near] > 0:
            start, stop = row_of(rows, walk.nodes[near])
            for neighbour in rows.columns[start:stop]:
                far = walk.places[neighbour]
                trace.ways[used, 0], trace.ways[used, 1] = near, trace.first_way[far]
                trace.first_way[far] = used
                trace.way_counts[far] += 1
                used += 1


@kernel
def _trace(walk: Walk, rows: Rows, trace: Trace) -> bool:
    """False if a row was missed."""
    before = 0
    for steps in range(MOST_STEPS):
        if steps >= FEWEST_STEPS and walk.counts[FOLLOWED] >= SPARSE_ENTRIES:
            break
        if not step(walk, rows, 1.0):
            return False
        reached = walk.counts[REACHED]
        for place in range(before, reached):
            trace.first_way[place], trace.way_counts[place] = ABSENT, 0
            for earlier in range(MOST_STEPS):
                trace.mass[place, earlier] = 0
        for place in range(reached):
            trace.mass[place, steps] = walk.mass[place]
        if steps == 1:
            _note_ways(walk, rows, trace)
        before = reached
    return True


@kernel
def _is_neighbour(walk: Walk, rows: Rows, own: np.ndarray, node: int) -> bool:
    """`own` is the whole row of the walk's node. Unless that is a hub, they have the first places."""
    return holds(own, node) if len(own) > rows.most else 0 < walk.places[node] <= len(own)


@kernel
def _add_common(degree: float, out: np.ndarray) -> None:
    out[COMMON] += 1
    out[COMMON + 1] += 1 / math.log(max(degree, 2))
    out[COMMON + 2] += 1 / degree


@kernel
def _common_neighbours(
    walk: Walk, rows: Rows, trace: Trace, own: np.ndarray, other: int, its: np.ndarray, out: np.ndarray
) -> None:
    """A hub's row is not whole, so its common neighbours are the ways that the walk found to it."""
    if rows.degrees[other] > rows.most >= len(own):
        way = trace.first_way[walk.places[other]] if walk.places[other] != ABSENT else ABSENT
        while way != ABSENT:
            _add_common(walk.degrees[trace.ways[way, 0]], out)
            way = trace.ways[way, 1]
    else:
        for neighbour in its:
            if _is_neighbour(walk, rows, own, neighbour):
                _add_common(np.float32(rows.degrees[neighbour]), out)
    out[COMMON + 3] = out[COMMON] / max(1, out[DEGREES] + out[DEGREES + 1] - out[COMMON])


@kernel
def _three_edges(walk: Walk, trace: Trace, other: int, its: np.ndarray, out: np.ndarray) -> None:
    """Two nodes are alike by the cosine of their sets of neighbours."""
    degree, its_degree, met = out[DEGREES], out[DEGREES + 1], 0
    for neighbour in its:
        far = walk.places[neighbour]
        if far <= 0 or trace.way_counts[far] == 0:
            continue
        ways, way, discount = 0, trace.first_way[far], 1 / walk.degrees[far]
        while way != ABSENT:
            near, way = trace.ways[way, 0], trace.ways[way, 1]
            if walk.nodes[near] != other:
                trace.met[met] = near
                met += trace.shared[near, 0] == 0
                trace.shared[near, 0] += 1
                trace.shared[near, 1] += discount
                ways += 1
        cosine = ways * math.sqrt(discount / degree)
        out[THREE_EDGES] += ways
        out[THREE_EDGES + 1] += ways * (trace.mass[far, 0] > 0)
        out[FAR] += (ways > 0) / its_degree
        out[FAR + 1] += cosine
        out[FAR + 2] += cosine**3
        out[FAR + 3] = max(out[FAR + 3], cosine)
    for near in trace.met[:met]:
        scale = 1 / math.sqrt(walk.degrees[near] * its_degree)
        cosine = trace.shared[near, 0] * scale
        out[NEAR] += 1 / degree
        out[NEAR + 1] += cosine
        out[NEAR + 2] += cosine**2
        out[NEAR + 3] = max(out[NEAR + 3], cosine)
        out[NEAR + 4] += (trace.shared[near, 1] * scale) ** np.float32(0.7)
        trace.shared[near, 0], trace.shared[near, 1] = 0, 0


@kernel
def _walks(walk: Walk, rows: Rows, trace: Trace, other: int, its: np.ndarray, out: np.ndarray) -> None:
    """Entries of powers of the symmetrically normalised matrix."""
    arrived = trace.arrived
    arrived[:] = 0
    for neighbour in its:
        out[AROUND + 3] += 1 / (len(its) * np.float32(rows.degrees[neighbour]))
        last = walk.places[neighbour]
        if last != ABSENT:
            discount = np.float32(1) / walk.degrees[last]
            for steps in range(MOST_STEPS):
                arrived[steps] += trace.mass[last, steps] * discount
    place = walk.places[other]
    if place != ABSENT:  # for a hub, the walk has seen more than its row shows
        for steps in range(MOST_STEPS - 1):
            arrived[steps] = max(arrived[steps], trace.mass[place, steps + 1])
    out[DISTANCE] = 1 if out[LINKED] else FARTHEST
    scale = math.sqrt(out[DEGREES] / max(out[DEGREES + 1], 1))
    for steps in range(MOST_STEPS):
        if arrived[steps] > 0:
            out[WALK_COLUMNS[steps]] += scale * arrived[steps]
            out[DISTANCE] = min(out[DISTANCE], steps + 2)


@kernel
def _describe_pair(
    walk: Walk, rows: Rows, trace: Trace, own: np.ndarray, other: int, out: np.ndarray
) -> bool:
    """False if the other's row was missed."""
    start, stop = row_of(rows, other)
    if stop == ABSENT:
        return False
    its = rows.columns[start:stop]
    out[:] = 0
    out[DEGREES], out[DEGREES + 1] = len(own), rows.degrees[other]
    out[LINKED] = _is_neighbour(walk, rows, own, other)
    out[AROUND], out[AROUND + 1], out[AROUND + 2] = walk.counts[REACHED], trace.mass[0, 1], trace.mass[0, 2]
    _common_neighbours(walk, rows, trace, own, other, its, out)
    _three_edges(walk, trace, other, its, out)
    _walks(walk, rows, trace, other, its, out)
    for column in range(len(out)):
        out[column] = math.log1p(out[column] / UNITS[column])
    return True


@kernel
def _describe(
    walk: Walk,
    rows: Rows,
    trace: Trace,
    tasks: np.ndarray,
    nodes: np.ndarray,
    own: Lists,
    others: Lists,
    out: np.ndarray,
    failed: np.ndarray,
) -> None:
    for number, task in enumerate(tasks):
        begin(walk, rows, nodes[task])
        failed[number] = not _trace(walk, rows, trace)
        if failed[number]:
            continue
        row = own.values[own.offsets[task] : own.offsets[task + 1]]
        for pair in range(others.offsets[task], others.offsets[task + 1]):
            failed[number] |= not _describe_pair(walk, rows, trace, row, others.values[pair], out[pair])


def path_inputs(graph: Adjacency, reach: Reach, nodes: np.ndarray, own: Lists, others: Lists) -> np.ndarray:
    """A row for each of each node's `others`. `own` lists all of each node's neighbours."""
    out = np.empty((len(others.values), len(UNITS)), np.float32)

    def work(rows: Rows, walk: Walk, tasks: np.ndarray) -> np.ndarray:
        failed = np.empty(len(tasks), bool)
        _describe(walk, rows, Trace.of(len(walk.nodes), reach), tasks, nodes, own, others, out, failed)
        return failed

    graph.run(work, len(nodes))
    return out
