"""Encoded features: they are made once, stored packed, and unpacked as they are read."""

import logging
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from hopstream.stages.dataset import Description, Rows, Sizes
from hopstream.stages.file_settings import FeatureFile
from hopstream.stages.sources.encoders import VERSION, make_encoder, needed_columns
from hopstream.stages.sources.encoders.pretrained_files import setting_identity
from hopstream.stages.sources.features.columns import EncodedSelection
from hopstream.stages.sources.formats import words
from hopstream.stages.sources.formats.arrays.matrices import require_within_limits
from hopstream.stages.sources.join.blocks import BlockWriter, Conversions
from hopstream.stages.sources.join.listing import Listing
from hopstream.storage.artefact import fingerprint
from hopstream.storage.encoded_columns import OriginalColumn, original_columns
from hopstream.storage.errors import InputError
from hopstream.storage.machine.runtime import MIB

if TYPE_CHECKING:
    from hopstream.stages.sources.features.raw_columns import RawColumns

log = logging.getLogger("hopstream")

# A wider array is a bag of words or the like, whose columns share one scale.
MOST_ARRAY_COLUMNS = 1024
SHOWN_COLUMNS = 30
# Arrow's libraries, one reading thread, the samples and compiling the encoders' kernels.
ENCODING_BYTES = 160 * MIB


@dataclass(frozen=True)
class Encoding:
    """The encoding of a table or an array. `saved` is the `encoders` of `propagate.like`, if it has any."""

    source: EncodedSelection | Rows
    file: FeatureFile
    saved: dict[str, Any] | None
    early: Rows | None = None  # a mask of the rows on which the encoders are fitted

    @cached_property
    def _raw(self) -> "RawColumns":
        from hopstream.stages.sources.features.raw_columns import RawColumns

        if isinstance(self.source, EncodedSelection):
            return RawColumns.of_table(self.source, self.file)
        names = [str(column) for column in range(self.source.shape[1])]
        if self.saved and [entry["name"] for entry in self.saved["columns"]] != names:
            raise InputError(
                f"{self.source.name} is an array of {len(names):,} columns, unlike the features of "
                "propagate.like. Give them in the same form, with the same columns."
            )
        if not self.saved and (unknown := sorted(self.file.kinds.keys() - names)):
            raise InputError(
                f"{self.source.name} has no column {words.show(unknown[0])}. In {self.file.setting}.kinds, "
                f"give positions from 0 to {len(names) - 1:,}."
            )
        needed = [entry["name"] for entry in needed_columns(self.saved)] if self.saved else names
        return RawColumns.of_array(self.source, self.file, needed)

    def _entries(self, cache: Conversions) -> list[dict[str, Any]]:
        """For each column that is read: its encoder, and how this file spells it."""

        def fit(_: BlockWriter) -> dict[str, Any]:
            batches = partial(self._raw.listing.batches, cache.runtime)
            if not self.saved:
                entries = self._raw.fit(batches, self.early)
                self._require_use_of_model(entries)
                self._report(entries)
                return {"columns": entries}
            entries = needed_columns(self.saved)
            kinds, spellings = ([entry[key] for entry in entries] for key in ("kind", "spelling"))
            pairs = zip(entries, self._raw.settled(batches, kinds, spellings), strict=True)
            return {"columns": [entry | {"spelling": encoder.spelling} for entry, encoder in pairs]}

        model = self.file.text_model
        asked = self.saved or [self.file.kinds, self.file.text, model and setting_identity(model)]
        text_ids = isinstance(self.source, EncodedSelection) and self.source.table.text_ids
        encoders = fingerprint([VERSION, asked, self.file.dates, text_ids])
        recipe = {"features": self.source.identity, "encoders": encoders}
        recipe |= {"fitted on": self.early.identity} if self.early else {}
        return cache.converted("source-encoders", recipe, fit).info["columns"]

    def _require_use_of_model(self, entries: list[dict[str, Any]]) -> None:
        if self.file.text_model and not any(each.encoder.costly for each in self._raw.fitted(entries)):
            raise InputError(
                f"{self.file.setting}.text_model is set, but no column of {self.source.name} looks like "
                f"free text. Give such a column the kind text in {self.file.setting}.kinds, or leave the "
                "model out."
            )

    def _report(self, entries: list[dict[str, Any]]) -> None:
        columns, name = original_columns({"encoders": {"columns": entries}}), self.source.name
        unasked = [each for each in columns if not each.width and each.name not in self._raw.kinds]
        skipped = [] if self.file.text == "drop" else unasked
        for reason in dict.fromkeys(column.summary for column in skipped):
            names = ", ".join(words.show(column.name) for column in skipped if column.summary == reason)
            message = "%s: column %s is skipped, as %s. To use it, name it in %s.kinds."
            log.warning(message, name, names, reason, self.file.setting)
        if not columns[-1].stop:
            raise InputError(
                f"Every column of {name} is skipped. Give kinds in {self.file.setting}.kinds, or leave "
                f"{self.file.setting} out."
            )
        listed = [column for column in columns if column not in skipped]
        log.info("%s is encoded, to a width of %d:\n%s", name, listed[-1].stop, _listed(listed))

    def packed(self, cache: Conversions) -> tuple[Listing, int]:
        """The encoded rows in the file's order, and their packed width."""
        from hopstream.stages.sources.features.raw_columns import packed_width

        entries = self._entries(cache)
        blocks = cache.artefact("source-costly", {"encoders": VERSION})
        return self._raw.packed(entries, blocks, cache.runtime), packed_width(self._raw.fitted(entries))

    def recipe(self, cache: Conversions) -> dict[str, Any]:
        return {"features": self.source.identity, "encoders": fingerprint(self._entries(cache))}

    def features(self, rows: Rows, cache: Conversions) -> tuple[Rows, Description]:
        """`rows` are in node order: a table's are packed by now, and an array's are `source` itself."""
        if rows is self.source:
            rows = in_file_order(lambda: self.packed(cache)[0], self.recipe(cache), rows.name, cache)
        encoders = self.saved or {"version": VERSION, "columns": self._entries(cache)}
        features = UnpackedRows(rows, needed_columns(encoders), self.file)
        require_within_limits(features.name, *features.shape)
        return features, {"encoders": encoders}

    @cached_property
    def _planned_entries(self) -> list[dict[str, Any]]:
        return self._raw.planned()

    def sizes(self, sizes: Sizes) -> Sizes:
        """`sizes`, corrected for the encoding that the top of the file suggests."""
        from hopstream.stages.sources.features.raw_columns import packed_width

        reading = max(sizes.reader_memory, ENCODING_BYTES)
        with suppress(InputError):  # the rest of the file may settle what its top leaves unclear
            entries = needed_columns(self.saved) if self.saved else self._planned_entries
            fitted = self._raw.fitted(entries)
            counted = sizes.width if isinstance(self.source, EncodedSelection) else 0
            costly = packed_width([each for each in fitted if each.encoder.costly])
            sizes = replace(
                sizes,
                width=max(1, sum(entry["width"] for entry in entries)),
                staged_bytes=sizes.staged_bytes + 4 * sizes.nodes * (packed_width(fitted) + costly - counted),
                fitting_memory=max(encoder.memory(state) for encoder, state in fitted),
                reader_libraries={
                    name: size for each in fitted for name, size in each.encoder.libraries().items()
                },
            )
        return replace(sizes, reader_memory=reading, exact=False)


def in_file_order(listing: Callable[[], Listing], recipe: Any, name: str, cache: Conversions) -> Rows:
    """The values of a listing that has no ids."""

    def convert(writer: BlockWriter) -> None:
        for batch in listing().batches(cache.runtime):
            writer.add("features", batch.values)

    return cache.rows("source-rows", recipe, convert, "features", name)


def _listed(columns: list[OriginalColumn]) -> str:
    titles = [words.show(column.name) for column in columns[:SHOWN_COLUMNS]]
    padding = max(map(len, titles))
    lines = [
        f"  {title:<{padding}}  {column.kind:<10} {column.width:>4}  {column.summary}"
        for title, column in zip(titles, columns, strict=False)
    ]
    return "\n".join(lines + [f"  and {len(columns) - len(lines):,} more"] * (len(columns) > len(lines)))


def array_encoding(
    rows: Rows, file: FeatureFile, saved: dict[str, Any] | None, early: Rows | None = None
) -> Encoding | None:
    """None if the array is to be used as it is."""
    if file.kinds and not saved and rows.shape[1] > MOST_ARRAY_COLUMNS:
        raise InputError(
            f"{rows.name} has more than {MOST_ARRAY_COLUMNS:,} columns, so it is used as it is. "
            f"Leave out {file.setting}.kinds."
        )
    wanted = saved or (file.encodes and rows.shape[1] <= MOST_ARRAY_COLUMNS)
    return Encoding(rows, file, saved, early) if wanted else None


class UnpackedRows:
    def __init__(self, packed: Rows, entries: list[dict[str, Any]], file: FeatureFile) -> None:
        self.packed, self.entries, self.file, self.name = packed, entries, file, packed.name
        self.identity = packed.identity
        self.shape: tuple[int, ...] = (packed.shape[0], sum(entry["width"] for entry in entries))
        self.dtype: np.dtype = np.dtype(np.float32)

    def batches(self, start: int, size: int) -> Iterator[np.ndarray]:
        encoders = [make_encoder(entry["kind"], entry["name"], self.file, None) for entry in self.entries]
        for packed in self.packed.batches(start, size):
            out = unfilled = np.zeros((len(packed), self.shape[1]), np.float32)
            for encoder, entry in zip(encoders, self.entries, strict=True):
                taken, width = encoder.packed_width(entry["state"]), entry["width"]
                encoder.unpack(packed[:, :taken], entry["state"], unfilled[:, :width])
                packed, unfilled = packed[:, taken:], unfilled[:, width:]
            yield out
