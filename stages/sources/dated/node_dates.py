"""The dates in a type's table, and the nodes on which its encoders may be fitted."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from hopstream.stages.dataset import Rows
from hopstream.stages.sources.features.encoded import in_file_order
from hopstream.stages.sources.formats.arrays.views import MappedRows, small_batches
from hopstream.stages.sources.formats.tables.table_part import Cells
from hopstream.stages.sources.formats.values.times import TimeSurvey, survey_times, time_reader
from hopstream.stages.sources.join.blocks import BlockWriter, Conversions
from hopstream.stages.sources.join.listing import with_rows
from hopstream.stages.sources.join.nodes import Nodes
from hopstream.stages.sources.join.opened import ColumnSelection
from hopstream.stages.sources.targets.annotations import fill, per_node
from hopstream.stages.timeline import Clock

# If fewer nodes precede the first example, encoders are fitted on so many of the earliest.
FEWEST_FITTED_NODES = 20


def surveyed(table: ColumnSelection, column: int, clock: Clock, saved: Any, cache: Conversions) -> TimeSurvey:
    """A pass over one of the table's columns of times. `saved` is its order of day and month in training."""
    own = ColumnSelection(table.table, table.ids, [column])

    def survey(_: BlockWriter) -> dict[str, Any]:
        def batches(work: Any) -> Any:
            return (batch.values for batch in own.listing(work).batches(cache.runtime))

        return {"survey": survey_times(table.table, column, clock, saved, batches)}

    orders = [getattr(table.table.file, "dates", None), saved]
    recipe = {"times": own.identity, "dates": clock.has_dates, "orders": orders}
    return TimeSurvey(*cache.converted("source-times", recipe, survey).info["survey"])


@dataclass
class NodeDates:
    """The columns of values of `table` hold dates. The first says when each node came to be, if any does."""

    table: ColumnSelection
    clock: Clock
    cache: Conversions

    def __post_init__(self) -> None:
        table, clock = self.table, self.clock
        self.surveys = [surveyed(table, column, clock, None, self.cache) for column in table.values]
        readers = [time_reader(table.table, clock, survey.order) for survey in self.surveys]

        def times(cells: Cells) -> np.ndarray:
            return np.column_stack(
                [read(own, cells.place) for read, own in zip(readers, cells.columns, strict=True)]
            )

        recipe = {
            "dates": table.identity,
            "clock": clock.has_dates,
            "orders": [each.order for each in self.surveys],
        }
        self.by_row = in_file_order(partial(table.listing, times), recipe, table.name, self.cache)

    def in_node_order(self, nodes: Nodes, missing: str) -> Rows:
        """(nodes, dates) float64, with NaN for none."""

        def convert(writer: BlockWriter) -> None:
            numbering, rows = nodes.numbering(missing, self.cache), self.by_row
            ids = self.table.listing() if self.table.ids else nodes.row_listing(rows.name, rows.shape[0])
            dates = per_node(numbering, np.float64, rows.shape[1])
            fill(
                dates,
                with_rows(ids, rows),
                numbering,
                lambda batch: batch.values,
                "already has another date.",
            )
            writer.add("dates", dates)

        recipe = {"dates": self.by_row.identity, "nodes": nodes.identity}
        return self.cache.rows("source-dates", recipe, convert, "dates", self.table.name)

    def early(self, dates: Rows, before: float) -> Rows:
        """A mask of the rows of `dates` whose nodes came to be `before` a time."""

        def limit(_: BlockWriter) -> dict[str, Any]:
            earliest = np.empty(0)
            for batch in small_batches(self.by_row):
                earliest = np.sort(np.concatenate([earliest, batch[:, 0]]))[:FEWEST_FITTED_NODES]
            return {"limit": float(np.nextafter(np.nanmax(earliest), np.inf))}

        least = self.cache.converted("source-times", {"earliest": self.by_row.identity}, limit).info["limit"]
        return MappedRows(
            dates, lambda batch: batch[:, 0] < max(before, least), {"before": max(before, least)}
        )
