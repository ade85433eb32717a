"""Chosen hops of a store, by id, as Parquet or .npy for other tools."""

import json
import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from hopstream.stages.sources.contents import require_inputs_unchanged
from hopstream.stages.timeline import TimeSchema
from hopstream.storage.column_names import series_names
from hopstream.storage.errors import InputError
from hopstream.storage.machine import durable
from hopstream.storage.machine.libraries import TABLES
from hopstream.storage.machine.runtime import MIB, Runtime
from hopstream.storage.rows import TEXT, TEXT_CHUNK_ROWS, RowArray, rebatch
from hopstream.storage.schema import (
    DATES,
    DEFAULT_SERIES,
    FEATURE_HOPS,
    NODE_IDS,
    OTHER_IDS,
    named_series,
    split_member,
)
from hopstream.storage.store import SPLITS, HopStore
from hopstream.storage.workdir_view import WorkdirView, finished_store
from hopstream.training.data.store import require_outside
from hopstream.training.predicting.exports import as_arrow

# A batch is one row group. It is held as read, as float32, and as Parquet's levels and pages.
BATCH_BYTES, BATCH_COPIES = 16 * MIB, 6
PARQUET_MARK = b"hopstream_export"
# An .npy header allows no keys of our own, so an export is known by a padding that NumPy never writes.
NPY_HEADER_BYTES = 448
NPY_START = b"\x93NUMPY\x01\x00" + (NPY_HEADER_BYTES - 10).to_bytes(2, "little")


class Hop(NamedTuple):
    array: RowArray
    names: list[str]  # of its columns, such as views_hop2


class Rows(NamedTuple):
    """The rows to export, in batches of `height`."""

    store: HopStore
    split: RowArray | None
    height: int

    @property
    def total(self) -> int:
        return len(self.store.array(NODE_IDS) if self.split is None else self.split)

    def of(self, array: RowArray) -> Iterator[np.ndarray]:
        size = None if array.is_text else self.height  # text is decoded a chunk at a time
        if self.split is None:
            return rebatch(array.batches(size=size), self.height)
        return rebatch(map(array.take, self.split.batches(size=size)), self.height)

    def keys(self) -> Iterator[dict[str, np.ndarray]]:
        """The columns that say which row is meant: its node, and an example's other end and date."""
        names = [name for name in (NODE_IDS, OTHER_IDS, DATES) if name in self.store.members]
        time = TimeSchema.of(self.store.schema.dataset)
        for batches in zip(*(self.of(self.store.array(name)) for name in names), strict=True):
            keys = dict(zip(names, batches, strict=True))
            yield keys | ({DATES: time.clock.values(keys[DATES])} if time and DATES in keys else {})


def export_hops(
    path: Path,
    output: Path,
    hops: Sequence[int],
    series: Sequence[str],
    split: str | None,
    named: bool,
    runtime: Runtime,
) -> None:
    """Without `hops`, all that each series has; without `series`, the default one."""
    store, is_parquet = finished_store(path), output.suffix.lower() == ".parquet"
    if not is_parquet and output.suffix.lower() != ".npy":
        raise InputError(f"{output} has no known format. End its name in .parquet or .npy.")
    if not HopStore.is_ours(path):
        remedy = "Repeat `hopstream run`; or, for the earlier hops, export that store by its own path."
        require_inputs_unchanged(WorkdirView(path), remedy)
    require_outside(output, [store.path], "Choose another output.")
    for file in [output] if is_parquet else _npy_files(output):
        if file.exists() and not _is_replaceable(file, is_parquet):
            raise InputError(f"{file} exists and is not an export of hops. Choose another output.")
        durable.remove_partials(file.parent, file.name)
    chosen = chosen_hops(store, hops, series or [DEFAULT_SERIES])
    arrays = [hop.array for hop in chosen.values()]
    row_bytes = 4 * sum(array.shape[1] for array in arrays)
    height = max(1, min(TEXT_CHUNK_ROWS, BATCH_BYTES // row_bytes))
    rows = Rows(store, None if split is None else _split(store, split), height)
    if not rows.total:
        raise InputError(f"{store.path} has no rows. Export the workdir that made the hops.")
    chunk = max(array.height * array.row_bytes for array in arrays)
    least = BATCH_COPIES * min(rows.total, rows.height) * row_bytes + chunk
    runtime.working_memory("exporting", least, TABLES if is_parquet else {})
    with runtime.progress("Exporting", rows.total, "rows") as advance:
        if is_parquet:
            _write_parquet(output, rows, chosen, named, advance)
        else:
            _write_npy(output, rows, chosen, advance)


def _npy_files(output: Path) -> list[Path]:
    """Of the hops, their rows' ids and their columns' names."""
    return [output, output.with_suffix(".ids.npy"), output.with_suffix(".columns.npy")]


def _is_replaceable(file: Path, is_parquet: bool) -> bool:
    if not file.is_file() or not file.stat().st_size:
        return file.is_file()
    with file.open("rb") as opened:
        if not is_parquet:
            return opened.read(len(NPY_START)) == NPY_START
        import pyarrow as pa
        import pyarrow.parquet as pq

        try:
            return PARQUET_MARK in (pq.read_metadata(opened).metadata or {})
        except (pa.ArrowInvalid, OSError):
            return False


def chosen_hops(store: HopStore, hops: Sequence[int], series: Sequence[str]) -> dict[str, Hop]:
    """The hops to export, each by a name such as hop_2 or mean_hop_2."""
    held, chosen = [DEFAULT_SERIES, *store.schema.series], {}
    for name in series:
        if name not in held:
            raise InputError(f"{store.path} has no series {name!r}. Choose among {', '.join(held)}.")
        members = (FEATURE_HOPS if name == DEFAULT_SERIES else named_series(name)).among(store.members)
        prefix = "" if name == DEFAULT_SERIES else f"{name}_"
        for hop in hops or members:
            if hop not in members:
                stored = ", ".join(map(str, members))
                raise InputError(
                    f"The series {name} of {store.path} has no hop {hop}. Choose among {stored}."
                )
            array = store.array(members[hop])
            columns = series_names(store.schema, name, array.shape[1])
            chosen[f"{prefix}hop_{hop}"] = Hop(array, [f"{column}_hop{hop}" for column in columns])
    return chosen


def _split(store: HopStore, name: str) -> RowArray:
    held = [each for each in SPLITS if split_member(each) in store.members]
    held = [each for each in held if len(store.array(split_member(each)))]
    if name not in held:
        remedy = f"Choose among {', '.join(held)}" if held else "Leave the split out"
        raise InputError(f"{store.path} has no split {name!r}. {remedy}.")
    return store.array(split_member(name))


def _write_parquet(
    output: Path, rows: Rows, hops: dict[str, Hop], named: bool, advance: Callable[[int], None]
) -> None:
    """Unless `named`, a hop is one column of lists, which suits any width. Spark has no float16."""
    import pyarrow.parquet as pq

    if named and (shared := [name for name, count in Counter(all_names(hops)).items() if count > 1]):
        raise InputError(f"Two series have a column called {shared[0]}. Export one at a time.")
    attributes = json.dumps({title: hop.names for title, hop in hops.items()})  # pandas' `frame.attrs`

    def table(columns: dict[str, np.ndarray], *batches: np.ndarray) -> Any:
        for (title, hop), batch in zip(hops.items(), batches, strict=True):
            values = batch.astype(np.float32, copy=False)
            columns |= dict(zip(hop.names, values.T, strict=True)) if named else {title: values}
        return as_arrow(columns).replace_schema_metadata(None if named else {"PANDAS_ATTRS": attributes})

    tables = map(table, rows.keys(), *(rows.of(hop.array) for hop in hops.values()))
    group, options = next(tables), {"use_dictionary": False, "write_statistics": [NODE_IDS]}
    with durable.replacing(output) as file, pq.ParquetWriter(file, group.schema, **options) as writer:
        # In the footer and not the schema, which a table made from this one would inherit.
        writer.add_key_value_metadata({PARQUET_MARK: b"1"})
        while group is not None:
            writer.write_table(group)
            advance(len(group))
            group = next(tables, None)


def all_names(hops: dict[str, Hop]) -> list[str]:
    return [name for hop in hops.values() for name in hop.names]


def _write_npy(output: Path, rows: Rows, hops: dict[str, Hop], advance: Callable[[int], None]) -> None:
    """The hops side by side. The ids of examples are records, with their other ends and dates."""
    arrays, names = [hop.array for hop in hops.values()], np.array(all_names(hops))
    dtype, record = np.result_type(*(array.dtype for array in arrays)), _record_type(rows)
    keys = rows._replace(height=min(rows.height, math.ceil(BATCH_BYTES / record.itemsize))).keys()

    def joined() -> Iterator[np.ndarray]:
        for batches in zip(*map(rows.of, arrays), strict=True):
            yield np.hstack(batches, dtype=dtype)
            advance(len(batches[0]))

    with ExitStack() as stack:
        file, id_file, name_file = (stack.enter_context(durable.replacing(p)) for p in _npy_files(output))
        _write_array(file, (rows.total, len(names)), dtype, joined())
        records = (np.rec.fromarrays(list(batch.values()), dtype=record) for batch in keys)
        _write_array(id_file, (rows.total,), record[0] if record.names == (NODE_IDS,) else record, records)
        _write_array(name_file, names.shape, names.dtype, [names])
        output.unlink(missing_ok=True)  # so that an interruption never leaves old hops beside new ids


def _record_type(rows: Rows) -> np.dtype:
    """Text is as wide as the longest."""
    types: dict[str, Any] = {name: values.dtype for name, values in next(rows.keys()).items()}
    for name in [name for name in types if types[name] == TEXT]:
        lengths = (np.strings.str_len(ids).max() for ids in rows.of(rows.store.array(name)))
        types[name] = f"U{max(1, *lengths)}"
    return np.dtype(list(types.items()))


def _write_array(
    file: IO[bytes], shape: tuple[int, ...], dtype: np.dtype, batches: Iterable[np.ndarray]
) -> None:
    header = {"descr": np.lib.format.dtype_to_descr(dtype), "fortran_order": False, "shape": shape}
    file.write((NPY_START + repr(header).encode()).ljust(NPY_HEADER_BYTES - 1) + b"\n")
    file.writelines(batch.tobytes() for batch in batches)
