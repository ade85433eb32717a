"""The sort and the history, against plain pandas."""

import numpy as np
import pandas as pd
import pytest

from hopstream.stages.dataset import EventBatch, Timeline
from hopstream.stages.events import history, sorting
from hopstream.stages.events.columns import history_columns
from hopstream.stages.events.history import History, squashed
from hopstream.stages.events.sorting import sort_events
from hopstream.stages.timeline import Clock, DatedRelation, EventColumn, TimeSchema
from hopstream.storage.artefact import fingerprint
from hopstream.storage.machine.runtime import Runtime
from hopstream.storage.workdir import Workdir
from support.events import plain_history

RUNTIME = Runtime(1 << 33, threads=2)
NODES, PERIOD = 30, 8.0
COLUMNS = (EventColumn("amount", may_be_empty=True), EventColumn("channel", ["a", "b", None]))


class FrameEvents:
    name, columns = "events", 2

    def __init__(self, frame):
        self.frame, self.count, self.identity = frame, len(frame), fingerprint(frame.to_csv())
        self.starts = []

    def batches(self, start, size):
        self.starts.append(start)
        for first in range(start, self.count, size):
            rows = self.frame[first : first + size]
            slots = rows.channel.map({"a": 0, "b": 1})
            values = np.column_stack([rows.amount, slots]).astype(np.float32)
            yield EventBatch(rows.source.to_numpy(), rows.target.to_numpy(), rows.time.to_numpy(), values)


def random_events(seed, count=1200):
    """Node 3 is a hub, the last nodes have no events, and many times tie."""
    random = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "source": np.where(random.random(count) < 0.4, 3, random.integers(0, NODES - 3, count)),
            "target": random.integers(0, NODES - 3, count),
            "time": random.integers(0, 120, count).astype(float),
            "amount": np.where(random.random(count) < 0.2, np.nan, random.normal(5, 9, count)).astype("f4"),
            "channel": random.choice(["a", "b", "c", None], count),
        }
    )


def timeline_of(frame):
    relation = DatedRelation("node", "node", len(frame), 0, 119, "time", columns=COLUMNS)
    schema = TimeSchema(Clock(False), {"edges": relation}, {}, [], 120, PERIOD, PERIOD)
    return Timeline(schema, {"node": NODES}, {"edges": FrameEvents(frame)}, {})


@pytest.fixture
def workdir(tmp_path, monkeypatch):
    """With sizes so small that the hub spans runs, pages, blocks and slices of rows."""
    for name, size in (("RUN_BYTES", 4000), ("LEAST_PAGE_EVENTS", 16), ("BLOCK_BYTES", 2000)):
        monkeypatch.setattr(sorting, name, size)
    monkeypatch.setattr(history, "TOTALS_BYTES", 8000)
    with Workdir.locked(tmp_path / "work") as locked:
        yield locked


def history_of(frame, workdir):
    timeline = timeline_of(frame)
    return History(timeline, "node", history_columns(timeline.schema, "node"), workdir, RUNTIME)


def asked(seed, count=90):
    random = np.random.default_rng(seed)
    nodes = np.where(random.random(count) < 0.3, 3, random.integers(0, NODES, count))
    return nodes, random.integers(-4, 260, count) / 2


@pytest.mark.parametrize("order", ["shuffled", "time", "source"])
@pytest.mark.parametrize("end", [0, 1])
def test_the_sort_keeps_every_event_in_the_order_of_node_and_time(workdir, order, end):
    frame = random_events(0)
    frame = frame if order == "shuffled" else frame.sort_values(order)
    found = sort_events(FrameEvents(frame), end, workdir, RUNTIME)
    records = np.concatenate(list(found.batches()))
    own, other = ("source", "target")[:: 1 - 2 * end]
    keys = list(zip(records["node"], records["time"], strict=True))
    assert keys == sorted(zip(frame[own], frame.time, strict=True))
    rows = zip(records["node"], records["partner"], np.nan_to_num(records["values"][:, 0]), strict=True)
    assert sorted(rows) == sorted(zip(frame[own], frame[other], frame.amount.fillna(0), strict=True))
    assert sum(map(len, found.batches(3, 5))) == frame[own].between(3, 4).sum()


def test_a_stopped_sort_goes_on_after_its_finished_runs(workdir, monkeypatch):
    events = FrameEvents(random_events(0))
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(sorting, "_up_to", lambda *_: 1 / 0)
        sort_events(events, 0, workdir, RUNTIME)
    resumed = np.concatenate(list(sort_events(events, 0, workdir, RUNTIME).batches()))
    assert events.starts == [0, events.count]
    events.identity = "another"
    assert (
        resumed.tobytes()
        == np.concatenate(list(sort_events(events, 0, workdir, RUNTIME).batches())).tobytes()
    )
    assert not list(workdir.path.glob("*/spill-*"))


def test_the_history_equals_a_plain_reference(workdir):
    frame, (nodes, dates) = random_events(1), asked(2)
    made = history_of(frame, workdir)
    expected = plain_history(frame, nodes, dates, made.columns, made.schema)
    np.testing.assert_allclose(made.at(nodes, dates), expected, rtol=1e-6, atol=1e-6)
    assert len({column.name for column in made.columns}) == len(made.columns)
    seen = [
        ((frame.time < d) & ((frame.source == n) | (frame.target == n))).any()
        for n, d in zip(nodes, dates, strict=True)
    ]
    assert made.seen(nodes, dates).tolist() == seen
    assert np.isfinite(squashed(made.at(nodes, dates)).astype(np.float16)).all()


@pytest.mark.parametrize("seed", range(3))
def test_neither_later_events_nor_the_order_of_the_rows_change_a_bit(workdir, seed):
    frame, other, date = random_events(seed), random_events(seed + 10, 700), 30.0 * (seed + 1)
    changed = pd.concat([frame[frame.time < date], other[other.time >= date]]).sample(frac=1, random_state=0)
    nodes, dates = np.arange(NODES).repeat(2), np.tile([date, date - 7], NODES)
    np.testing.assert_array_equal(*(history_of(each, workdir).at(nodes, dates) for each in (frame, changed)))


def test_a_relation_without_events_gives_counts_of_zero(workdir):
    made = history_of(random_events(0)[:0], workdir)
    assert not np.nan_to_num(made.at(*asked(0))).any()
