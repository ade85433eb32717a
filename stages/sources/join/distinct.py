"""The distinct ids of some files in ascending order, by an external sort."""

import bisect
import re
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from hopstream.stages.sources.formats import words
from hopstream.stages.sources.formats.arrays.matrices import require_within_limits
from hopstream.stages.sources.formats.tables.cells import first_true
from hopstream.stages.sources.join import id_keys
from hopstream.stages.sources.join.listing import IdBatch, Listing
from hopstream.stages.sources.join.numbering import join_memory
from hopstream.storage.errors import InputError
from hopstream.storage.machine.runtime import Runtime
from hopstream.storage.rows import TEXT, RowArray

MERGE_ROWS = 1 << 13
# Sorting a run holds its text twice, with offsets and an order.
SORT_COPIES, SORT_BYTES_PER_ID = 2, 32
# With this share of integers, an id that is a word is taken for a mistake.
INTEGER_SHARE = 0.8


class IdTypeCounts:
    """Counts the integer ids and the others, to choose the type in which all are stored."""

    def __init__(self) -> None:
        self.integers = self.others = 0
        self.negative = self.beyond_int64 = False
        self.first_word = self.place_of_word = self.first_loose_end = ""

    def add(self, ids: Any, keys: np.ndarray, rows: np.ndarray, batch: IdBatch) -> None:
        if batch.loose_ends and not self.first_loose_end:
            self.first_loose_end = batch.loose_ends.first()
        other = keys[:, 1] > id_keys.NEGATIVE
        self.others += int(other.sum())
        self.integers += len(keys) - int(other.sum())
        self.negative |= bool((keys[:, 1] == id_keys.NEGATIVE).any())
        self.beyond_int64 |= bool(((keys[:, 1] == id_keys.NATURAL) & (keys[:, 0] >= 2**63)).any())
        if other.any() and not self.first_word:
            digits = pc.match_substring_regex(ids, r"^-?\d+$")
            if (word := first_true(pc.invert(digits))) is not None:
                self.first_word, self.place_of_word = ids[word].as_py(), batch.place(rows[word])

    def dtype(self, text_ids: bool) -> np.dtype:
        if text_ids:
            return TEXT
        if self.first_word and self.integers >= INTEGER_SHARE * (self.integers + self.others):
            found = f"{self.place_of_word} has the id {words.show(self.first_word)}"
            if re.match(words.SUMMARY, self.first_word):
                raise InputError(f"{found}, like a spreadsheet's row of totals. Remove that row.")
            raise InputError(
                f"{found}, but most ids are integers. Correct or remove that row, or set source.ids=text if "
                "it is a node."
            )
        if self.others or (self.negative and self.beyond_int64):
            return TEXT
        return np.dtype(np.uint64 if self.beyond_int64 else np.int64)


def collect_ids(listings: list[Listing], text_ids: bool, path: Path, scratch: Path, runtime: Runtime) -> None:
    """Seal the sorted ids as an array at `path`. Its info: their `digest`; `counts` if they are 0, 1, ..."""
    memory, types = join_memory(runtime), IdTypeCounts()
    scratch.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        runs = _write_runs(listings, types, Path(folder), memory, runtime)
        dtype = types.dtype(text_ids)
        id_type = pa.string() if dtype == TEXT else pa.from_numpy_dtype(dtype)
        for run in runs:
            _write(run, id_type, [_sort_unique([pc.cast(ids, id_type) for ids in _read(run)])])
        merged = Path(folder, "merged")
        count = _write(merged, id_type, _merge(runs))
        if not count and types.first_loose_end:
            raise InputError(f"{types.first_loose_end}, and no row has both ends. Check that column.")
        require_within_limits(listings[0].name, count, 1)
        kind = "StringDType()" if dtype.kind == "T" else dtype.str  # which older NumPy spells |T16
        array, digest = RowArray.create(path, (count,), dtype), xxhash.xxh3_64(kind.encode())

        def batches() -> Iterator[np.ndarray]:
            for ids in _read(merged):
                digest.update(id_keys.keys_of(ids).data)
                yield ids.to_numpy(zero_copy_only=False)

        array.fill(batches())
    counts = dtype.kind == "i" and [array.read_rows(i, i + 1)[0] for i in (0, count - 1)] == [0, count - 1]
    array.seal({"digest": digest.hexdigest(), "counts": bool(counts)})


def _write_runs(
    listings: list[Listing], types: IdTypeCounts, folder: Path, memory: int, runtime: Runtime
) -> list[Path]:
    """Files of ids, each without repeats and small enough to be sorted."""
    seen = _SeenKeys(id_keys.table_capacity(memory * 2 // 3))
    runs: list[Path] = []
    room = 0
    with ExitStack() as open_run:
        for listing in listings:
            for batch, all_keys in listing.map(_keys_by_column, runtime):
                for ids, keys in zip(batch.ids, all_keys, strict=True):
                    rows = seen.add(keys)
                    fresh = pc.cast(ids.take(rows), pa.string())
                    types.add(fresh, keys[rows], rows, batch)
                    if room <= 0:
                        open_run.close()
                        runs.append(folder / str(len(runs)))
                        writer = open_run.enter_context(_writer(runs[-1], pa.string()))
                        room = min(memory, 1 << 31)
                    writer.write_batch(pa.record_batch([fresh], ["id"]))
                    room -= SORT_COPIES * fresh.nbytes + SORT_BYTES_PER_ID * len(fresh)
    return runs


def _keys_by_column(batch: IdBatch) -> list[np.ndarray]:
    return list(map(id_keys.matching_keys, batch.ids))


class _SeenKeys:
    """The keys met so far. When full it forgets them, which only leaves repeats for the merge."""

    def __init__(self, most: int) -> None:
        self.most, self.capacity, self.count = most, 0, 0
        self.table = id_keys.new_table(0)

    def add(self, keys: np.ndarray) -> np.ndarray:
        """The rows of the keys that are new."""
        if self.count + len(keys) > self.capacity:
            self._make_room(len(keys))
        numbers = np.full(len(keys), id_keys.ABSENT, np.int64)
        id_keys.probe(self.table, keys, numbers, 0)
        rows = np.flatnonzero(numbers == id_keys.ABSENT)
        self.count += len(rows)
        return rows

    def _make_room(self, extra: int) -> None:
        needed = self.count + extra
        if needed > self.most or self.capacity > self.most // 2:
            del self.table
            self.capacity, self.count = max(self.most, extra), 0
            self.table = id_keys.new_table(self.capacity)
            return
        # The old table and the new one are held together, so the step to the largest is taken early.
        self.capacity = 4 * needed if 8 * needed <= self.most else self.most
        old, self.table = self.table, id_keys.new_table(self.capacity)
        for first in range(0, len(old), 1 << 18):
            slots = old[first : first + (1 << 18)]
            keys = np.ascontiguousarray(slots[slots[:, 1] != 0, :2])
            id_keys.probe(self.table, keys, np.empty(len(keys), np.int64), 0)


def _writer(path: Path, kind: Any) -> Any:
    return pa.ipc.new_stream(str(path), pa.schema([("id", kind)]))


def _write(path: Path, id_type: Any, arrays: Any) -> int:
    count = 0
    with _writer(path, id_type) as writer:
        for ids in arrays:
            for first in range(0, len(ids), MERGE_ROWS):
                writer.write_batch(pa.record_batch([ids[first : first + MERGE_ROWS]], ["id"]))
            count += len(ids)
    return count


def _read(path: Path) -> Iterator[Any]:
    with pa.OSFile(str(path)) as file:
        yield from (batch.column(0) for batch in pa.ipc.open_stream(file))


def _sort_unique(pieces: list[Any]) -> Any:
    ids = pa.concat_arrays(pieces)
    pieces.clear()  # frees them, so that the sort holds only `SORT_COPIES` copies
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
        yield _sort_unique(pieces)
