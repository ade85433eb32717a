"""A plain reference for the history."""

import numpy as np
import pandas as pd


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
