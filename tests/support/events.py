"""Dated files, what a source makes of them, and a plain reference for the history."""

import json
import tempfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd

from hopstream.config.reuse import without_features
from hopstream.stages.events.columns import history_columns
from hopstream.stages.events.history import History
from hopstream.stages.source_settings import SourceSettings
from hopstream.stages.sources.source import FileSource
from hopstream.stages.timeline import TimeSchema
from hopstream.storage.workdir import Workdir
from support.user_files import RUNTIME, read_whole


def plain_history(frame, nodes, dates, columns, schema, unit=1):
    """`frame` has the columns source, target and time, and the events' own."""
    (relation,) = schema.relations.values()
    slots = {column.name: column.slots for column in relation.columns}
    rows = []
    for node, date in zip(nodes, dates, strict=True):
        earlier, windows = frame[frame.time < date], {}
        for end, window in {(column.end, column.window) for column in columns}:
            events = earlier[earlier[("source", "target")[end]] == node]
            start = (
                events.time.nlargest(window.last).min()
                if window.last
                else date - window.periods * schema.period
            )
            windows[end, window] = {
                name: cells.to_numpy() for name, cells in events[events.time >= start].items()
            }
        rows.append([_measure(windows[each.end, each.window], each, date, slots, unit) for each in columns])
    return np.array(rows, float)


def _measure(events, column, date, slots, unit):
    times, cells = events["time"], events.get(column.column)
    filled = cells[pd.notna(cells)] if column.column else times
    totals = {
        "count": lambda: len(times),
        "times": lambda: len(set(times)),
        "partners": lambda: len(set(events[("target", "source")[column.end]])),
        "sum": lambda: filled.sum(dtype=float),
    }
    ratios = {
        "age": lambda: (date - times.min()) / unit,
        "gap": lambda: (date - times.min()) / unit / len(set(times)),
        "mean": lambda: filled.mean(dtype=float) if len(filled) else np.nan,
        "filled": lambda: len(filled) / len(times),
        "share": lambda: list(filled).count(slots[column.column][column.slot]) / len(times),
    }
    if column.measure in totals:
        return totals[column.measure]()
    return ratios[column.measure]() if len(times) else np.nan


def orders(seed=0, count=600, customers=25, days=100):
    """Dated by the day from 2024-01-01, with an amount that may be empty and a category."""
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "customer": [f"c{number}" for number in random.integers(customers, size=count)],
            "product": 100 + random.integers(12, size=count),
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(random.integers(days, size=count), "D"),
            "amount": np.where(random.random(count) < 0.1, np.nan, random.lognormal(2, 1, count).round(2)),
            "channel": random.choice(["web", "app", "shop"], count),
        }
    )
    frame.loc[[0, 1], "day"] = pd.Timestamp("2024-01-01") + pd.to_timedelta([0, days - 1], "D")
    return frame


def saved(folder, frame, name="orders.csv", **options):
    path = folder / name
    frame.to_parquet(path, index=False) if path.suffix == ".parquet" else frame.to_csv(
        path, index=False, **options
    )
    return path


def typed(path, **settings):
    return {"path": path, "source_type": "customer", "target_type": "product"} | settings


def read_dated(folder, like=None, runtime=RUNTIME, **settings):
    """Opens a source in a new workdir. `examples` has their labels, splits and history, by id and date."""
    source = FileSource(without_features(SourceSettings(**settings)), None, like)
    source.sizes()
    with Workdir.locked(Path(tempfile.mkdtemp(dir=folder))) as workdir:
        data = source.open(workdir, runtime)
        timeline = data.timeline
        assert source.peek(workdir).timeline.schema == timeline.schema == source.sizes().time
        assert TimeSchema.of(json.loads(json.dumps(data.description))) == timeline.schema
        node_type = next(iter(timeline.nodes))
        history = History(timeline, node_type, history_columns(timeline.schema, node_type), workdir, runtime)
    ids = pd.Index(read_whole(data.node_ids).tolist() if data.node_ids else range(timeline.nodes[node_type]))
    names = [column.name for column in history.columns]

    def history_at(nodes, date):
        rows = history.at(ids.get_indexer(nodes), timeline.schema.clock.time_of(date, "date"))
        return pd.DataFrame(rows, nodes, names)

    read = SimpleNamespace(
        data=data, schema=timeline.schema, ids=ids, history_at=history_at, columns=history.columns
    )
    if examples := timeline.examples:
        nodes, dates, labels, previous = (read_whole(rows).ravel() for rows in examples[:4])
        index = pd.MultiIndex.from_arrays([ids[nodes], timeline.schema.clock.values(dates)])
        split = np.select([read_whole(mask) for mask in examples.splits.values()], list(examples.splits), "")
        read.examples = pd.DataFrame({"label": labels, "previous": previous, "split": split}, index)
        read.history = pd.DataFrame(history.at(nodes, dates), index, names)
    return read
