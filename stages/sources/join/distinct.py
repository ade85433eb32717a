"""The distinct ids of some files in ascending order, by an external sort."""

import bisect
import logging
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from hopstream.stages.sources.formats import words
from hopstream.stages.sources.formats.cells import first_true
from hopstream.stages.sources.formats.matrices import require_within_limits
from hopstream.stages.sources.join.keys import (
    ABSENT,
    NATURAL,
    NEGATIVE,
    keys_of,
    new_table,
    probe,
    table_capacity,
)
from hopstream.stages.sources.join.listing import Batch, Listing
from hopstream.stages.sources.join.numbering import join_memory
from hopstream.storage.errors import InputError
from hopstream.storage.rows import TEXT, RowArray
from hopstream.storage.runtime import Runtime

log = logging.getLogger("hopstream")

MERGE_ROWS = 1 << 13
# Sorting a run holds its text twice, with offsets and an order.
SORT_COPIES, SORT_BYTES_AN_ID = 2, 32
MOSTLY = 0.8


class Census:
    """What kind of ids have been seen."""

    def __init__(self) -> None:
        self.integers = self.others = 0
        self.negative = self.beyond_int64 = False
        self.first_word = self.first_padded = ""

    def add(self, ids: Any, keys: np.ndarray, rows: np.ndarray, batch: Batch) -> None:
        other = keys[:, 1] > NEGATIVE
        self.others += int(other.sum())
        self.integers += len(keys) - int(other.sum())
        self.negative |= bool((keys[:, 1] == NEGATIVE).any())
        self.beyond_int64 |= bool(((keys[:, 1] == NATURAL) & (keys[:, 0] >= 2**63)).any())
        if other.any() and not self.first_word:
            digits = pc.match_substring_regex(ids, r"^-?\d+$")
            if (word := first_true(pc.invert(digits))) is not None:
                self.first_word = f"{batch.place(rows[word])} has the id {words.show(ids[word])}"
            elif not self.first_padded:
                index = int(other.argmax())
                self.first_padded = f"{batch.place(rows[index])} has the id {words.show(ids[index])}"

    def dtype(self, always_text: bool) -> np.dtype:
        if always_text:
            return TEXT
        if self.first_word and self.integers >= MOSTLY * (self.integers + self.others):
            raise InputError(
                f"{self.first_word}, but most ids are integers. Correct or remove that row, or set "
                "source.ids=text if it is a node."
            )
        if self.first_padded and not self.first_word:
            log.warning("%s, so ids are read as text, in which 007 and 7 differ.", self.first_padded)
        if self.others or (self.negative and self.beyond_int64):
            return TEXT
        return np.dtype(np.uint64 if self.beyond_int64 else np.int64)


def collect_ids(
    listings: list[Listing], always_text: bool, path: Path, scratch: Path, runtime: Runtime
) -> None:
    """Seal the sorted ids as an array at `path`. Its info: their `digest`, and `counts` if 0, 1, ..."""
    memory, census = join_memory(runtime), Census()
    scratch.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        runs = _write_runs(listings, census, Path(folder), memory, runtime)
        dtype = census.dtype(always_text)
        for run in runs:
            _write(run, [_sorted(run, dtype)])
        merged = Path(folder, "merged")
        count = _write(merged, _merge(runs)) if runs else 0
        require_within_limits(listings[0].name, count, 1)
        kind = "StringDType()" if dtype.kind == "T" else dtype.str  # which older NumPy spells |T16
        array, digest = RowArray.create(path, (count,), dtype), xxhash.xxh3_64(kind.encode())

        def batches() -> Iterator[np.ndarray]:
            for ids in _read(merged):
                digest.update(keys_of(ids).data)
                yield ids.to_numpy(zero_copy_only=False)

        array.fill(batches())
    counts = (
        dtype.kind == "i" and array.read_rows(0, 1)[0] == 0 and array.read_rows(count - 1)[0] == count - 1
    )
    array.seal({"digest": digest.hexdigest(), "counts": bool(counts)})


def _write_runs(
    listings: list[Listing], census: Census, folder: Path, memory: int, runtime: Runtime
) -> list[Path]:
    """Files of ids, each without repeats and small enough to be sorted."""
    seen = _Seen(table_capacity(memory * 2 // 3))
    runs: list[Path] = []
    writer, room = None, 0
    for listing in listings:
        for batch, all_keys in listing.each(lambda batch: [keys_of(ids) for ids in batch.ids], runtime):
            for ids, keys in zip(batch.ids, all_keys, strict=True):
                rows = seen.add(keys)
                fresh = pc.cast(ids.take(rows), pa.string())
                census.add(fresh, keys[rows], rows, batch)
                if writer is None or room <= 0:
                    if writer:
                        writer.close()
                    runs.append(folder / str(len(runs)))
                    writer, room = _writer(runs[-1], pa.string()), min(memory, 1 << 31)
                writer.write_batch(pa.record_batch([fresh], ["id"]))
                room -= SORT_COPIES * fresh.nbytes + SORT_BYTES_AN_ID * len(fresh)
    if writer:
        writer.close()
    return runs


class _Seen:
    """The keys met so far. When full it forgets them, which only leaves repeats for the merge."""

    def __init__(self, most: int) -> None:
        self.most, self.capacity, self.count = most, 0, 0
        self.table = new_table(0)

    def add(self, keys: np.ndarray) -> np.ndarray:
        """The rows of the keys that are new."""
        if self.count + len(keys) > self.capacity:
            self._make_room(len(keys))
        numbers = np.full(len(keys), ABSENT, np.int64)
        probe(self.table, keys, numbers, 0)
        rows = np.flatnonzero(numbers == ABSENT)
        self.count += len(rows)
        return rows

    def _make_room(self, extra: int) -> None:
        needed = self.count + extra
        if needed > self.most or self.capacity > self.most // 2:
            del self.table
            self.capacity, self.count = max(self.most, extra), 0
            self.table = new_table(self.capacity)
            return
        # The old table and the new one are held together, so the step to the largest is taken early.
        self.capacity = 4 * needed if 8 * needed <= self.most else self.most
        old, self.table = self.table, new_table(self.capacity)
        for first in range(0, len(old), 1 << 18):
            slots = old[first : first + (1 << 18)]
            keys = np.ascontiguousarray(slots[slots[:, 1] != 0, :2])
            probe(self.table, keys, np.empty(len(keys), np.int64), 0)


def _writer(path: Path, kind: Any) -> Any:
    return pa.ipc.new_stream(str(path), pa.schema([("id", kind)]))


def _write(path: Path, arrays: Any) -> int:
    writer, count = None, 0
    for ids in arrays:
        writer = writer or _writer(path, ids.type)
        for first in range(0, len(ids), MERGE_ROWS):
            writer.write_batch(pa.record_batch([ids[first : first + MERGE_ROWS]], ["id"]))
        count += len(ids)
    if writer:
        writer.close()
    return count


def _read(path: Path) -> Iterator[Any]:
    with pa.OSFile(str(path)) as file:
        yield from (batch.column(0) for batch in pa.ipc.open_stream(file))


def _sorted(run: Path, dtype: np.dtype) -> Any:
    kind = pa.string() if dtype == TEXT else pa.from_numpy_dtype(dtype)
    return _in_order(pa.concat_arrays([pc.cast(ids, kind) for ids in _read(run)]))


def _in_order(ids: Any) -> Any:
    ids = ids.sort()
    if len(ids) < 2:
        return ids
    return ids.filter(pa.concat_arrays([pa.array([True]), pc.not_equal(ids[1:], ids[:-1])]))


def _merge(runs: list[Path]) -> Iterator[Any]:
    streams = [_read(run) for run in runs]
    if len(streams) == 1:
        yield from streams[0]
        return
    heads = {stream: head for stream in streams if (head := next(stream, None)) is not None}
    while heads:
        # Nothing unread is at or below the least of the heads' last ids.
        bound = min(head[-1].as_py() for head in heads.values())
        pieces = []
        for stream, head in list(heads.items()):
            cut = bisect.bisect_right(head, bound, key=lambda scalar: scalar.as_py())
            pieces.append(head[:cut])
            heads[stream] = head[cut:] if cut < len(head) else next(stream, None)
            if heads[stream] is None:
                del heads[stream]
        yield _in_order(pa.concat_arrays(pieces))
