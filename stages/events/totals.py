"""The kernel of the history: running totals of each node's events, noted wherever a window begins or ends.

Events stream through in the order of node and time, so a hub needs no more memory than any other node.
"""

from typing import NamedTuple

import numpy as np

from hopstream.stages.compiling import compiled

# The fields of a total. Each number then has its sum and its filled cells, and each category its slots.
COUNT, TIMES, PARTNERS, EARLIEST, FIRST_VALUE = range(5)
# The fields of the cursor. Then comes, for each window, the first row for which it is still to begin.
NODE, ROW, STOP, VISIT, FIRST_WINDOW = range(5)


class Layout(NamedTuple):
    lengths: np.ndarray  # of the windows in time
    lasts: np.ndarray  # the events in each of the other windows
    fields: np.ndarray  # for each of the events' columns: its first field
    slots: np.ndarray  # and how many slots it has: 0 for a number


class Totals(NamedTuple):
    """For rows that are sorted by node and date: what precedes each date, in each window."""

    nodes: np.ndarray
    dates: np.ndarray
    found: np.ndarray  # (rows, windows, fields)
    partner_steps: np.ndarray  # (rows + 1, windows in time): the change in distinct partners from row to row
    cursor: np.ndarray
    running: np.ndarray  # (fields,): the total of the node's events so far
    recent: np.ndarray  # a ring of `running` as it was before each of the node's latest times


class Partners(NamedTuple):
    """For each partner: its latest event, and the visit to a node in which that was."""

    times: np.ndarray
    visits: np.ndarray


@compiled
def add_events(
    layout: Layout,
    totals: Totals,
    met: Partners,
    nodes: np.ndarray,
    partners: np.ndarray,
    times: np.ndarray,
    values: np.ndarray,
) -> None:
    """A last event of node -1 finishes the rows."""
    lengths, lasts, fields, slots = layout
    row_nodes, dates, found, partner_steps, cursor, running, recent = totals
    met_times, met_visits = met
    for event in range(len(nodes)):
        if nodes[event] != cursor[NODE]:
            _reach(np.inf, lengths, lasts, dates, found, cursor, running, recent)
            _visit(nodes[event], row_nodes, cursor, running)
        time = times[event]
        is_due = cursor[ROW] < cursor[STOP] and dates[cursor[ROW]] <= time
        for window in range(len(lengths)):
            row = cursor[FIRST_WINDOW + window]
            is_due |= row < cursor[STOP] and dates[row] - lengths[window] <= time
        if is_due:
            _reach(time, lengths, lasts, dates, found, cursor, running, recent)
        if cursor[ROW] == cursor[STOP]:
            continue

        # A partner counts in the open windows that began after its previous event.
        partner = partners[event]
        is_known = met_visits[partner] == cursor[VISIT]
        for window in range(len(lengths)):
            low, high = cursor[ROW], cursor[FIRST_WINDOW + window]
            stop = high
            while is_known and low < high:
                middle = (low + high) // 2
                if dates[middle] - lengths[window] > met_times[partner]:
                    high = middle
                else:
                    low = middle + 1
            partner_steps[low, window] += 1
            partner_steps[stop, window] -= 1
        met_times[partner], met_visits[partner] = time, cursor[VISIT]

        if running[COUNT] == 0 or time != running[EARLIEST]:
            running[EARLIEST] = time
            place = int(running[TIMES]) % len(recent)
            for field in range(len(running)):
                recent[place, field] = running[field]
            running[TIMES] += 1
        running[COUNT] += 1
        for column in range(len(fields)):
            value = values[event, column]
            if np.isnan(value):
                continue
            if slots[column]:
                running[fields[column] + int(value)] += 1
            else:
                running[fields[column]] += value
                running[fields[column] + 1] += 1


@compiled
def _visit(node: int, row_nodes: np.ndarray, cursor: np.ndarray, running: np.ndarray) -> None:
    row = cursor[STOP]
    while row < len(row_nodes) and row_nodes[row] < node:
        row += 1
    stop = row
    while stop < len(row_nodes) and row_nodes[stop] == node:
        stop += 1
    cursor[NODE], cursor[ROW], cursor[STOP] = node, row, stop
    cursor[VISIT] += 1
    cursor[FIRST_WINDOW:] = row
    running[:] = 0


@compiled
def _reach(
    time: float,
    lengths: np.ndarray,
    lasts: np.ndarray,
    dates: np.ndarray,
    found: np.ndarray,
    cursor: np.ndarray,
    running: np.ndarray,
    recent: np.ndarray,
) -> None:
    """Begins the windows that an event at `time` is in, and finishes the rows that it does not precede."""
    for window in range(len(lengths)):
        row = cursor[FIRST_WINDOW + window]
        while row < cursor[STOP] and dates[row] - lengths[window] <= time:
            for field in range(len(running)):
                found[row, window, field] = running[field]
            found[row, window, EARLIEST] = time
            row += 1
        cursor[FIRST_WINDOW + window] = row
    times = int(running[TIMES])
    while cursor[ROW] < cursor[STOP] and dates[cursor[ROW]] <= time:
        row = cursor[ROW]
        for index in range(len(lasts) if times else 0):
            back = 1
            while (
                back < times and running[COUNT] - recent[(times - back) % len(recent), COUNT] < lasts[index]
            ):
                back += 1
            for field in range(len(running)):
                found[row, len(lengths) + index, field] = recent[(times - back) % len(recent), field]
        for window in range(found.shape[1]):
            for field in range(len(running)):
                if field != EARLIEST:
                    found[row, window, field] = running[field] - found[row, window, field]
        cursor[ROW] += 1
