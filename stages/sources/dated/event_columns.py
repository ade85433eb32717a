"""The edges' own columns, as numbers and as the slots of categories.

Nothing is scaled. A category's slots go to the values that are commonest before the first example, and then
to others in the order of their first events. So no event changes what an earlier example reads.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hopstream.stages.file_settings import FeatureFile
from hopstream.stages.sources.encoders.category import category_names
from hopstream.stages.sources.encoders.interface import Sample
from hopstream.stages.sources.encoders.values import emptied, joined, plain_cells
from hopstream.stages.sources.features.raw_columns import kind_of_column
from hopstream.stages.sources.features.sampling import draw_samples
from hopstream.stages.sources.formats import words
from hopstream.stages.sources.formats.tables.cells import FLOAT32_MAX
from hopstream.stages.sources.formats.tables.table_part import Cells, Place
from hopstream.stages.sources.formats.values.amounts import amount_clues, amount_style, read_amounts
from hopstream.stages.sources.formats.values.times import ReadTimes
from hopstream.stages.sources.join.id_keys import keys_of
from hopstream.stages.sources.join.listing import IdBatch, in_column
from hopstream.stages.sources.join.opened import ColumnSelection
from hopstream.stages.sources.targets.columns import holds_numbered_dates
from hopstream.stages.timeline import EventColumn
from hopstream.storage.errors import InputError
from hopstream.storage.machine.runtime import Runtime

MOST_SLOTS, SPARE_SLOTS = 12, 2
# Fewer early cells do not show what a column will hold.
TELLING_CELLS = 200
CODES_SHARE = 2 / 3
UNUSED_KINDS = {"date": "dates", "id": "ids", "list": "lists", "skip": "no values that recur"}


@dataclass(frozen=True)
class OwnColumns:
    """The first column of values of `selection` has the times, and the others are the edges' own."""

    selection: ColumnSelection
    read_times: ReadTimes
    runtime: Runtime

    def fitted(self, before: float, summed: str | None) -> tuple[list[EventColumn], dict[str, str]]:
        """The columns as the events `before` a time show them, and what each of the others holds."""
        table, places = self.selection.table, self.selection.values[1:]
        file = FeatureFile.model_validate(table.file.path).given_as(table.setting)
        are_chosen = getattr(table.file, "columns", None) is not None
        *samples, early_rows = draw_samples(self._batches(self._with_early(before)), 2 * len(places) + 1)
        columns, unused = [], {}
        for place, whole, early in zip(places, samples[::2], samples[1::2], strict=True):
            name, is_telling = table.title(place), early.filled >= TELLING_CELLS
            sample = early if is_telling else whole
            kind = kind_of_column(name, sample, file, table) if sample.filled else "number"
            if words.is_called_id(name) and not (are_chosen or _are_codes(sample)):
                kind = "id"
            elif holds_numbered_dates(table, place) and not are_chosen:
                kind = "date"
            if kind == "number" or name == summed:
                may_be_empty = not is_telling or early.filled < early_rows.filled
                columns.append(EventColumn(name, may_be_empty=may_be_empty))
            elif kind == "category" or (are_chosen and kind not in ("date", "list")):
                columns.append(EventColumn(name, _commonest(early, is_telling)))
            else:
                unused[name] = UNUSED_KINDS.get(kind, kind)
        return columns, unused

    def settled(self, columns: list[EventColumn], fills_slots: bool) -> list[EventColumn]:
        """With how this file writes their numbers, once every cell is checked."""
        found: list[dict[str, Any]] = [{} for _ in columns]

        def survey(cells: Cells) -> list[dict[str, Any]]:
            times = self.read_times(cells.columns[0], cells.place)
            facts: list[dict[str, Any]] = []
            for column, own, place in self._cells_of(columns, cells):
                if not column.slots:
                    facts.append(self._clues(own, place))
                elif fills_slots and None in column.slots:
                    facts.append(_first_times(own, place, times))
                else:
                    facts.append({})
            return facts

        for batch in self.selection.listing(survey).batches(self.runtime):
            for index, (column, new) in enumerate(zip(columns, batch.values, strict=True)):
                found[index] = _earliest(found[index], new) if column.slots else new | found[index]
        return [
            column._replace(slots=_filled(column.slots, facts))
            if column.slots
            else column._replace(spelling=amount_style(facts, self.selection.table, column.spelling))
            for column, facts in zip(columns, found, strict=True)
        ]

    def values(self, columns: list[EventColumn], cells: Cells) -> np.ndarray:
        """As `EventBatch.values`."""
        values = np.empty((len(cells.columns[0]), len(columns)), np.float32)
        for out, (column, own, place) in zip(values.T, self._cells_of(columns, cells), strict=True):
            if column.slots:
                names, codes = _coded(own, place)
                slots = pc.index_in(names, pa.array(column.slots, pa.string())).cast(pa.float32())
                out[:] = slots.to_numpy(zero_copy_only=False)[codes]
            else:
                amounts = read_amounts(_amounts(own), column.spelling["decimal"], place)
                out[:] = amounts.clip(-FLOAT32_MAX, FLOAT32_MAX)
        return values

    def _cells_of(self, columns: list[EventColumn], cells: Cells) -> Iterator[tuple[EventColumn, Any, Place]]:
        table = self.selection.table
        for column in columns:
            name = column.name if column.name in table.names else words.name_or_position(column.name)
            index = self.selection.values.index(table.find(name, "columns"))
            yield column, cells.columns[index], in_column(cells.place, f"column {words.show(column.name)}")

    def _clues(self, cells: Any, place: Place) -> dict[str, str]:
        try:
            return amount_clues(_amounts(cells), place, measures=True)
        except InputError as error:
            setting = f"{self.selection.table.setting}.columns"
            raise InputError(f"{error} Or list the columns to use in {setting}, without this one.") from None

    def _with_early(self, before: float) -> Callable[[Cells], Any]:
        """Gives the times, and a record batch: each column whole and early, and last a mark on early rows."""

        def convert(cells: Cells) -> Any:
            times = self.read_times(cells.columns[0], cells.place)
            is_early, columns = pa.array(times < before), []
            for own in map(plain_cells, cells.columns[1:]):
                columns += [own, pc.if_else(is_early, own, pa.scalar(None, own.type))]
            columns.append(pc.if_else(is_early, is_early, None))
            return times, pa.record_batch(columns, list(map(str, range(len(columns)))))

        return convert

    def _batches(self, convert: Callable[[Cells], Any]) -> Iterator[IdBatch]:
        """An event's source and time decide whether it is drawn, whatever the order of the rows."""
        for batch in self.selection.listing(convert).batches(self.runtime):
            times, columns = batch.values
            keys = keys_of(batch.ids[0])[:, 0] * np.uint64(0x9E3779B97F4A7C15) ^ times.view(np.uint64)
            yield IdBatch([pa.array((keys >> np.uint64(2)).astype(np.int64))], columns, batch.place)


def _amounts(cells: Any) -> Any:
    """A duration or a time of day becomes seconds."""
    if pa.types.is_time(cells.type):
        return cells.cast(pa.string())
    return plain_cells(cells) if pa.types.is_duration(cells.type) else cells


def _coded(cells: Any, place: Place) -> tuple[Any, np.ndarray]:
    """The distinct values in one spelling, with "" for an empty cell, and each row's place among them."""
    coded = joined(plain_cells(cells) if pa.types.is_nested(cells.type) else cells)
    coded = coded.cast(pa.string()) if pa.types.is_null(coded.type) else coded
    coded = coded.dictionary_encode(null_encoding="encode")
    return category_names(emptied(plain_cells(coded.dictionary)), place), coded.indices.to_numpy()


def _are_codes(sample: Sample) -> bool:
    """Whether a column such as status_id has a few values that recur, and fill most of its cells."""
    counts = np.sort(pc.value_counts(sample.cells).field("counts").to_numpy())[-MOST_SLOTS:]
    return bool(counts[counts > 1].sum() > CODES_SHARE * len(sample.cells))


def _commonest(early: Sample, is_telling: bool) -> list[str | None]:
    names, codes = _coded(early.cells, str)
    counts = Counter(names.take(codes).to_pylist())
    slots = min(MOST_SLOTS, len(counts) + SPARE_SLOTS) if is_telling else MOST_SLOTS
    common = sorted(sorted(counts, key=lambda name: (-counts[name], name))[:slots])
    return [*common, *[None] * (slots - len(common))]


def _first_times(cells: Any, place: Place, times: np.ndarray) -> dict[str, float]:
    names, codes = _coded(cells, place)
    first = np.full(len(names), np.nan)
    np.fmin.at(first, codes, times)
    # Two spellings may be one name, whose earlier time then replaces the later.
    latest_first = np.argsort(-first)[: np.count_nonzero(~np.isnan(first))]
    return dict(zip(names.take(latest_first).to_pylist(), first[latest_first].tolist(), strict=True))


def _earliest(known: dict[str, float], new: dict[str, float]) -> dict[str, float]:
    """The few values that came first, in that order."""
    times = known | {name: min(time, known.get(name, time)) for name, time in new.items() if name}
    return dict(sorted(times.items(), key=lambda item: item[::-1])[:MOST_SLOTS])


def _filled(slots: list[str | None], earliest: dict[str, float]) -> list[str | None]:
    later = (name for name in earliest if name not in slots)
    return [next(later, None) if name is None else name for name in slots]
