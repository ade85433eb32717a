"""Fits an encoder to each column of the features, and applies them."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa

from hopstream.stages.dataset import Rows
from hopstream.stages.file_settings import FeatureFile
from hopstream.stages.sources.encoders import ENCODERS, make_encoder
from hopstream.stages.sources.encoders.interface import ColumnEncoder, Sample
from hopstream.stages.sources.encoders.values import plain_cells
from hopstream.stages.sources.features.columns import EncodedSelection
from hopstream.stages.sources.features.rows import in_slices
from hopstream.stages.sources.features.sampling import COLUMN_CELLS, draw_samples, sample_of, with_values
from hopstream.stages.sources.formats import words
from hopstream.stages.sources.formats.tables.table import Table
from hopstream.stages.sources.formats.tables.table_part import Place
from hopstream.stages.sources.formats.values.shapes import Clues
from hopstream.stages.sources.join.listing import IdBatch, Listing, in_column, placed_batches
from hopstream.storage.artefact import Artefact, fingerprint
from hopstream.storage.errors import Faults, InputError
from hopstream.storage.machine.libraries import TABLES
from hopstream.storage.machine.runtime import Runtime

# An entry of a description's `encoders.columns`: name, kind, width, summary, marks, state and spelling.
Entry = dict[str, Any]
Batches = Callable[[], Iterable[IdBatch]]
COSTLY_BLOCK_ROWS = 1024
PLANNING_BYTES = 1 << 20


class Fitted(NamedTuple):
    encoder: ColumnEncoder
    state: dict[str, Any]


class Refusal(NamedTuple):
    message: str
    cells: Any  # the column's in the batch that was refused


@dataclass(frozen=True)
class RawColumns:
    """The columns to encode. The values of `listing` are Arrow record batches of `plain_cells`."""

    listing: Listing
    names: list[str]
    kinds: dict[str, str]  # by name, where the settings give them
    file: FeatureFile
    table: Table | None

    @classmethod
    def of_table(cls, selection: EncodedSelection, file: FeatureFile) -> Self:
        names = selection.names
        listing = selection.listing(lambda cells: _record_batch(cells.columns, names))
        return cls(listing, names, selection.kinds, file, selection.table)

    @classmethod
    def of_array(cls, rows: Rows, file: FeatureFile, names: list[str]) -> Self:
        """`names` are the positions of the columns to read."""

        def batch(values: np.ndarray, place: Place) -> IdBatch:
            columns = [pa.array(values[:, int(name)].astype(np.float64)) for name in names]
            return IdBatch([], _record_batch(columns, names), place)

        def tasks() -> Iterator[Callable[[], IdBatch]]:
            return (partial(batch, *placed) for placed in placed_batches(rows))

        return cls(Listing(rows.name, tasks, rows.shape[0]), names, file.kinds, file, None)

    def _top(self) -> IdBatch:
        """The top of the file. It is small, as it is read before the budget has been checked."""
        whole = next(self.listing.tasks())()
        rows = min(COLUMN_CELLS, max(1, whole.rows * PLANNING_BYTES // max(1, whole.values.nbytes)))
        return IdBatch([], whole.values[:rows], whole.place)

    def planned(self) -> list[Entry]:
        """Entries with the widths that the top of the file suggests."""
        top = self._top()
        samples = [sample_of(cells) for cells in top.values.columns]
        return self._entries(samples, lambda: [top], planning=True)

    def fit(self, batches: Batches, early: Rows | None = None) -> list[Entry]:
        """One pass draws the samples that decide the kinds and states. A second checks every cell.

        `early` is a mask of the rows that may be drawn.
        """
        drawn = batches() if early is None else _marked_rows(batches(), early)
        return self._entries(draw_samples(drawn, len(self.names)), batches)

    def _entries(self, samples: list[Sample], batches: Batches, planning: bool = False) -> list[Entry]:
        kinds = list(map(self._kind, self.names, samples))
        clues, refused = self._survey(batches, kinds)
        # A value that is too rare for the sample, such as one `5+`, may show that the kind is another.
        for index, (_, cells) in refused.items():
            samples[index] = with_values(samples[index], cells)
        if refused and (revised := list(map(self._kind, self.names, samples))) != kinds:
            kinds, (clues, refused) = revised, self._survey(batches, revised)
        entries = []
        for kind, drawn, encoder in zip(kinds, samples, self._settled(kinds, clues, refused), strict=True):
            sample = _prepared(encoder, drawn)
            state = encoder.planned_state(sample) if planning else encoder.fit(sample)
            entry = {"name": encoder.name, "kind": kind, "width": encoder.width(state), "state": state}
            entry |= {"summary": encoder.summary(state), "marks": encoder.marks(state)}
            entries.append(entry | {"spelling": encoder.spelling})
        return entries

    def _encoder(self, kind: str, name: str) -> ColumnEncoder:
        return make_encoder(kind, name, self.file, self.table)

    def _kind(self, name: str, sample: Sample) -> str:
        kind = self.kinds.get(name) or kind_of_column(name, sample, self.file, self.table)
        return self._encoder(kind, name).substitute() or kind

    def settled(self, batches: Batches, kinds: list[str], saved: list[Any]) -> list[ColumnEncoder]:
        """Encoders that know how this file writes their columns. `saved` is how `propagate.like`'s did."""
        return self._settled(kinds, *self._survey(batches, kinds), saved)

    def _survey(self, batches: Batches, kinds: list[str]) -> tuple[list[Clues], dict[int, Refusal]]:
        """Each column's clues, and the first refusal of each that has one."""
        encoders = list(map(self._encoder, kinds, self.names))
        clues: list[Clues] = [{} for _ in encoders]
        refused: dict[int, Refusal] = {}
        for batch in batches():
            for index, (encoder, cells) in enumerate(zip(encoders, batch.values.columns, strict=True)):
                try:
                    if index not in refused:
                        place = _in_column(batch.place, encoder.name)
                        clues[index] = encoder.clues(encoder.prepared(cells), place) | clues[index]
                except InputError as error:
                    refused[index] = Refusal(str(error), cells)
        return clues, refused

    def _settled(
        self,
        kinds: list[str],
        clues: list[Clues],
        refused: dict[int, Refusal],
        saved: list[Any] | None = None,
    ) -> list[ColumnEncoder]:
        encoders = list(map(self._encoder, kinds, self.names))
        with Faults() as faults:
            for index, encoder in enumerate(encoders):
                with faults.noting():
                    if index in refused:
                        setting = f"{self.file.setting}.kinds"
                        advice = f" If the column is no {kinds[index]}, give its kind in {setting}."
                        raise InputError(refused[index].message + ("" if saved else advice))
                    encoder.spelling = encoder.settle(clues[index], saved[index] if saved else None)
        return encoders

    def fitted(self, entries: list[Entry]) -> list[Fitted]:
        encoders = [self._encoder(entry["kind"], entry["name"]) for entry in entries]
        pairs = zip(encoders, entries, strict=True)
        return [
            Fitted(replace(encoder, spelling=entry["spelling"]), entry["state"]) for encoder, entry in pairs
        ]

    def packed(self, entries: list[Entry], saved: Artefact, runtime: Runtime) -> Listing:
        """Batches of the columns' packed forms, side by side. Costly ones are first computed into `saved`."""
        fitted = self.fitted(entries)
        for encoder, state in self.fitted(entries):  # other instances, so that their models are freed
            if encoder.costly:
                self._compute(encoder, state, saved, runtime)

        def pack(batch: IdBatch) -> np.ndarray:
            pieces = []
            for encoder, state in fitted:
                cells = encoder.prepared(batch.values[encoder.name])
                if encoder.costly:
                    blocks = (saved.read(name, np.float32) for name, _ in _blocks(cells, state))
                    pieces.append(np.concatenate(list(blocks)).reshape(len(cells), -1))
                else:
                    pieces.append(encoder.transform(cells, state, _in_column(batch.place, encoder.name)))
            return np.hstack(pieces)

        # Slices hold whole blocks, so that the blocks are the same as `_compute` saved.
        step = COSTLY_BLOCK_ROWS if any(encoder.costly for encoder, _ in fitted) else 1
        return in_slices(self.listing, pack, packed_width(fitted), step)

    def _compute(
        self, encoder: ColumnEncoder, state: dict[str, Any], saved: Artefact, runtime: Runtime
    ) -> None:
        title, is_loaded = f"Encoding {words.show(encoder.name)}", False
        with runtime.progress(title, self.listing.estimated_rows, "rows") as advance:
            for batch in (task() for task in self.listing.tasks()):
                column = encoder.prepared(batch.values[encoder.name])
                for number, (name, cells) in enumerate(_blocks(column, state)):
                    if name in saved.blocks:
                        advance(skipped=len(cells))
                        continue
                    if not is_loaded:
                        runtime.working_memory(
                            title.lower(), encoder.memory(state), TABLES | encoder.libraries()
                        )
                        encoder.load(state, runtime)
                        is_loaded = True
                    place = _in_column(batch.place, encoder.name, number * COSTLY_BLOCK_ROWS)
                    saved.write(name, encoder.transform(cells, state, place))
                    advance(len(cells))


def kind_of_column(name: str, sample: Sample, file: FeatureFile, table: Table | None) -> str:
    encoders = ((kind, make_encoder(kind, name, file, table)) for kind in ENCODERS)
    return next(kind for kind, encoder in encoders if encoder.accepts(_prepared(encoder, sample)))


def packed_width(fitted: list[Fitted]) -> int:
    return sum(encoder.packed_width(state) for encoder, state in fitted)


def _marked_rows(batches: Iterable[IdBatch], marks: Rows) -> Iterator[IdBatch]:
    first = 0
    for batch in (each for each in batches if each.rows):
        kept = pa.array(next(marks.batches(first, batch.rows)))
        first += batch.rows
        yield IdBatch([ids.filter(kept) for ids in batch.ids], batch.values.filter(kept), batch.place)


def _prepared(encoder: ColumnEncoder, sample: Sample) -> Sample:
    return sample._replace(cells=encoder.prepared(sample.cells).drop_null())


def _record_batch(columns: list[Any], names: list[str]) -> Any:
    return pa.record_batch(list(map(plain_cells, columns)), names)


def _in_column(place: Place, name: str, first: int = 0) -> Place:
    return in_column(lambda row: place(first + row), f"column {words.show(name)}")


def _blocks(cells: Any, state: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """Each block is named by its contents, so that it is still found after other columns were edited."""
    for first in range(0, len(cells), COSTLY_BLOCK_ROWS):
        block = cells[first : first + COSTLY_BLOCK_ROWS]
        yield f"blocks/{int(fingerprint([state, str(block.to_pylist())]), 16)}", block
