"""Labels from the edges in the span ahead of each cut."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from hopstream.stages.dataset import Timeline
from hopstream.stages.file_settings import Column
from hopstream.stages.sources.dated.calendar import Calendar
from hopstream.stages.sources.dated.events import ExampleBatch, first_times, labelled_events, places_among
from hopstream.stages.sources.targets.labels import Labels
from hopstream.stages.targets import TEST, VALID
from hopstream.stages.timeline import events_name
from hopstream.storage.errors import InputError
from hopstream.storage.machine.runtime import MIB, Runtime

BATCH_NODES = 1 << 13
# The blocks of the examples that are being written, and a batch of events or of nodes.
BATCH_BYTES = 64 * MIB
# Unless the user chose them, the last spans need this share of the events of the median span.
FEWEST_OF_USUAL = 0.05


@dataclass
class CutLabels:
    """`summed` is the title of the column to sum, if `of` names one."""

    timeline: Timeline
    relation: str
    of: Column
    summed: str | None
    calendar: Calendar
    runtime: Runtime

    def __post_init__(self) -> None:
        self.cuts, self.roles = self.calendar.cuts()
        self.name = f"The labels from {self.timeline.events[self.relation].name}"

    @property
    def recipe(self) -> dict[str, Any]:
        timeline = self.timeline
        return {
            "events": [each.identity for each in timeline.events.values()],
            "nodes": [list(timeline.nodes.items()), [each.identity for each in timeline.node_dates.values()]],
            "labels": [self.relation, self.of, self.calendar.span, self.cuts.tolist(), self.roles.tolist()],
        }

    @property
    def labels(self) -> Labels:
        events, are_amounts = events_name(self.relation), self.of not in ("any", "none")
        wordings = {"any": f"any {events}", "none": f"no {events}", "count": f"count of {events}"}
        what = wordings.get(str(self.of), f"sum of {self.summed}")
        title = f"{what} in the next {self.calendar.clock.show_span(self.calendar.span or 0)}"
        return Labels(None, [title] if are_amounts else None, are_amounts, {"label_columns": [title]})

    def batches(self) -> Iterator[ExampleBatch]:
        """A node is an example at each cut before which it was seen. A pass covers as many nodes as fit."""
        span, count = self.calendar.span or 0, self.timeline.nodes[self.timeline.labelled]
        spans = np.stack([self.cuts - span, self.cuts, self.cuts + span])
        node_bytes = 8 * (len(np.unique(spans)) + 2)
        beside = BATCH_BYTES + sum(8 * math.prod(rows.shape) for rows in self.timeline.node_dates.values())
        memory = self.runtime.working_memory(
            "making the labels", beside + min(count, BATCH_NODES) * node_bytes
        )
        for low in range(0, count, height := (memory - beside) // node_bytes):
            yield from self._of_nodes(range(low, min(count, low + height)), spans)

    def _of_nodes(self, nodes: range, spans: np.ndarray) -> Iterator[ExampleBatch]:
        """`spans` is (3, cuts): a span before each cut, the cut, and a span after it."""
        bounds = np.unique(spans)
        before, at, after = np.searchsorted(bounds, spans) + 1
        seen, totals = first_times(self.timeline, nodes), self._totals(nodes, bounds)
        for first in range(0, len(nodes), BATCH_NODES):
            rows = slice(first, first + BATCH_NODES)
            node, cut = np.nonzero(seen[rows, None] < self.cuts)
            ahead = self._labels(totals[rows], at, after)[node, cut]
            behind = self._labels(totals[rows], before, at)[node, cut]
            yield ExampleBatch(nodes.start + first + node, self.cuts[cut], ahead, behind, self.roles[cut])

    def _totals(self, nodes: range, bounds: np.ndarray) -> np.ndarray:
        """(nodes, bounds + 1): each node's total before the first bound, and from each to the next."""
        totals, events = np.zeros((len(nodes) + 1, len(bounds) + 1)), np.zeros(len(bounds) + 1, np.int64)
        names = [column.name for column in self.timeline.schema.relations[self.relation].columns]
        column = names.index(self.summed) if self.summed else None
        for ends, times, values in labelled_events(self.timeline, self.relation):
            periods = np.searchsorted(bounds, times, side="right")
            amounts = np.nan_to_num(values[:, column].astype(np.float64)) if self.summed else 1.0
            np.add.at(totals.reshape(-1), places_among(ends, nodes) * totals.shape[1] + periods, amounts)
            events += np.bincount(periods, minlength=len(events))
        self._require_events(bounds, events)
        return totals[:-1]

    def _require_events(self, bounds: np.ndarray, events: np.ndarray) -> None:
        """One mistyped date puts the last cuts where next to nothing happens, which is easy to predict."""
        show, span = self.calendar.clock.show, self.calendar.span or 0
        counts = np.array([events[1:][(bounds >= cut) & (bounds < cut + span)].sum() for cut in self.cuts])
        usual = np.median(counts) if self.calendar.valid_from is None else 0
        for chosen in (self.roles == role for role in (VALID, TEST) if role in self.roles):
            if (count := counts[chosen].sum()) <= FEWEST_OF_USUAL * usual:
                name, cuts = self.timeline.events[self.relation].name, self.cuts[chosen]
                raise InputError(
                    f"{name} has {'hardly any' if count else 'no'} edge from {show(cuts[0])} to "
                    f"{show(cuts[-1] + span)}, so the labels there would be alike. Its dates run to "
                    f"{show(self.calendar.end)}: correct the latest if they are wrong, or set "
                    "source.splits.valid_from and test_from."
                )

    def _labels(self, totals: np.ndarray, starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
        """(nodes, cuts) of classes, or (nodes, cuts, 1) of amounts."""
        sums = np.column_stack(
            [totals[:, start:stop].sum(axis=1) for start, stop in zip(starts, stops, strict=True)]
        )
        if self.of in ("any", "none"):
            return ((sums > 0) == (self.of == "any")).astype(np.int32)
        # The last bits of a sum depend on the order of the rows.
        return sums.astype(np.float32).astype(np.float64)[:, :, None]
