"""The walks along the latest edges equal those of a plain reference, however the work is cut."""

import numpy as np
import pytest

from hopstream.stages.dataset import EventBatch
from hopstream.stages.events import sorting, walks
from hopstream.storage.machine.runtime import Runtime
from hopstream.storage.workdir import Workdir

NODES = 30


class ListedEvents:
    name, columns, identity = "events", 0, "listed"

    def __init__(self, sources, targets, times):
        self.arrays, self.count = (sources, targets, times, np.empty((len(times), 0), np.float32)), len(times)

    def batches(self, start, size):
        for first in range(start, self.count, size):
            yield EventBatch(*(each[first : first + size] for each in self.arrays))


def reference(edges, node, date, counts):
    if not counts:
        return [node]
    earlier = sorted((time, target) for source, target, time in edges if source == node and time < date)
    return [end for _, target in earlier[-counts[0] :] for end in reference(edges, target, date, counts[1:])]


@pytest.mark.parametrize(("length", "per_step"), [(1, 64), (2, 8), (3, 4)])
@pytest.mark.parametrize(("block_bytes", "room"), [(1 << 20, 1 << 20), (16 * 7, 50)])
def test_walks_take_the_latest_edges_before_each_date(
    length, per_step, block_bytes, room, tmp_path, monkeypatch
):
    monkeypatch.setattr(sorting, "BLOCK_BYTES", block_bytes)
    monkeypatch.setattr(walks, "PIECE_ROWS", 5)
    random = np.random.default_rng(0)
    sources = np.where(random.random(600) < 0.4, 3, random.integers(2, NODES - 2, size=600))  # 3 is a hub
    targets, times = random.integers(NODES, size=600), random.choice([-np.inf, *range(-2, 6)], 600)
    nodes, dates, _ = walks.in_node_order(random.integers(NODES, size=150), random.integers(-3, 8, 150) * 1.0)
    with Workdir.locked(tmp_path) as workdir:
        events = sorting.sort_events(ListedEvents(sources, targets, times), 0, workdir, Runtime(1 << 40, 1))
        found = [
            reached.nodes[reached.rows == row].tolist()
            for rows, reached in walks.walks_along([events] * length, nodes, dates, room)
            for row in range(rows.stop - rows.start)
        ]
    edges = list(zip(sources, targets, times, strict=True))
    assert found == [reference(edges, *each, [per_step] * length) for each in zip(nodes, dates, strict=True)]
