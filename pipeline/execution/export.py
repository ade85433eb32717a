"""Chosen hops of a store, by id, as Parquet or .npy for other tools."""

import json
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, repeat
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
from hopstream.storage.rows import TEXT_CHUNK_ROWS, RowArray, rebatch
from hopstream.storage.schema import DATES, DEFAULT_SERIES, FEATURE_HOPS, NODE_IDS, named_series, split_member
from hopstream.storage.store import SPLITS, HopStore
from hopstream.storage.workdir_view import WorkdirView, finished_store
from hopstream.training.data.store import require_outside

# A batch is one row group. It is held as read, as float32, and as Parquet's levels and pages.
BATCH_BYTES, BATCH_COPIES = 16 * MIB, 6
PARQUET_MARK = b"hopstream_export"
# An .npy header allows no keys of our own, so an export is known by a padding that NumPy never writes.
NPY_HEADER_BYTES = 448
NPY_START = b"\x93NUMPY\x01\x00" + (NPY_HEADER_BYTES - 10).to_bytes(2, "little")


class Hop(NamedTuple):
    array: RowArray
    names: list[str]  # of its columns, such as views_hop2


class Rows:
    """The rows to export, in batches of `height`."""

    def __init__(self, store: HopStore, split: str | None, height: int) -> None:
        self.ids, self.height = store.array(NODE_IDS), height
        self.split = None if split is None else _split(store, split)
        self.dates = store.array(DATES) if DATES in store.members else None
        self.time = TimeSchema.of(store.schema.dataset)
        self.count = len(self.ids if self.split is None else self.split)

    def of(self, array: RowArray) -> Iterator[np.ndarray]:
        if self.split is None:
            return array.batches(size=self.height)
        return map(array.take, self.split.batches(size=self.height))

    def date_batches(self) -> Iterator[list[np.ndarray]]:
        """With each batch of ids: no column, or that of the examples' dates."""
        if self.dates is None or self.time is None:
            return repeat([], -(-self.count // self.height))
        return ([self.time.clock.values(dates)] for dates in self.of(self.dates))

    def id_batches(self) -> Iterator[np.ndarray]:
        """Text is decoded a chunk at a time, so it is read in pieces of that size."""
        pieces = self.ids.batches() if self.split is None else map(self.ids.take, self.split.batches())
        return rebatch(pieces, self.height)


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
    store, is_parquet = finished_store(path), _is_parquet(output)
    if not HopStore.is_ours(path):
        remedy = "Repeat `hopstream run`; or, for the earlier hops, export that store by its own path."
        require_inputs_unchanged(WorkdirView(path), remedy)
    require_outside(output, [store.path], "Choose another output.")
    for file in [output] if is_parquet else [output, ids_path(output), names_path(output)]:
        if file.exists() and not _is_replaceable(file):
            raise InputError(f"{file} exists and is not an export of hops. Choose another output.")
        durable.remove_partials(file.parent, file.name)
    chosen = chosen_hops(store, hops, series or [DEFAULT_SERIES])
    arrays = [hop.array for hop in chosen.values()]
    row_bytes = 4 * sum(array.shape[1] for array in arrays)
    rows = Rows(store, split, max(1, min(TEXT_CHUNK_ROWS, BATCH_BYTES // row_bytes)))
    chunk = max(array.height * array.row_bytes for array in arrays)
    least = BATCH_COPIES * min(rows.count, rows.height) * row_bytes + chunk
    runtime.working_memory("exporting", least, TABLES if is_parquet else {})
    with runtime.progress("Exporting", rows.count, "rows") as advance:
        if is_parquet:
            _write_parquet(output, rows, chosen, named, advance)
        else:
            _write_npy(output, rows, chosen, advance)


def ids_path(output: Path) -> Path:
    return output.with_suffix(".ids.npy")


def names_path(output: Path) -> Path:
    return output.with_suffix(".columns.npy")


def _is_parquet(output: Path) -> bool:
    if output.suffix.lower() not in (".parquet", ".npy"):
        raise InputError(f"{output} has no known format. End its name in .parquet or .npy.")
    return output.suffix.lower() == ".parquet"


def _is_replaceable(file: Path) -> bool:
    if not file.is_file() or not file.stat().st_size:
        return file.is_file()
    with file.open("rb") as opened:
        if not _is_parquet(file):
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
    import pyarrow as pa
    import pyarrow.parquet as pq

    def columns(values: np.ndarray) -> list[Any]:
        values = values.astype(np.float32, copy=False)
        if named:
            return list(map(pa.array, values.T))
        return [pa.FixedSizeListArray.from_arrays(values.reshape(-1), values.shape[1])]

    id_type = pa.string() if rows.ids.is_text else pa.from_numpy_dtype(rows.ids.dtype)
    types = {title: pa.list_(pa.float32(), len(hop.names)) for title, hop in hops.items()}
    key_types = {NODE_IDS: id_type}
    if first_dates := next(rows.date_batches(), []):
        key_types[DATES] = pa.array(first_dates[0]).type
    schema = pa.schema(key_types | (dict.fromkeys(all_names(hops), pa.float32()) if named else types))
    if not named:  # pandas gives this key as `frame.attrs`
        schema = schema.with_metadata({"PANDAS_ATTRS": json.dumps({k: hop.names for k, hop in hops.items()})})
    options: dict[str, Any] = {"use_dictionary": False, "write_statistics": [NODE_IDS]}
    with durable.replacing(output) as file, pq.ParquetWriter(file, schema, **options) as writer:
        # In the footer and not the schema, which a table made from this one would inherit.
        writer.add_key_value_metadata({PARQUET_MARK: b"1"})
        for ids, dates, *batches in zip(
            rows.id_batches(),
            rows.date_batches(),
            *(rows.of(hop.array) for hop in hops.values()),
            strict=True,
        ):
            keys = pa.array(ids.tolist() if rows.ids.is_text else ids, id_type)
            writer.write_table(pa.table([keys, *dates, *chain(*map(columns, batches))], schema=schema))
            advance(len(ids))


def all_names(hops: dict[str, Hop]) -> list[str]:
    return [name for hop in hops.values() for name in hop.names]


def _write_npy(output: Path, rows: Rows, hops: dict[str, Hop], advance: Callable[[int], None]) -> None:
    """The hops side by side. Their ids, and the names of their columns, each have another file."""
    arrays, names = [hop.array for hop in hops.values()], np.array(all_names(hops))
    dtype, id_type = np.result_type(*(array.dtype for array in arrays)), rows.ids.dtype
    if rows.ids.is_text:
        id_type = np.dtype(f"U{max(1, *(np.strings.str_len(ids).max() for ids in rows.id_batches()))}")

    def joined() -> Iterator[np.ndarray]:
        for batches in zip(*map(rows.of, arrays), strict=True):
            yield np.hstack(batches)
            advance(len(batches[0]))

    with (
        durable.replacing(output) as file,
        durable.replacing(ids_path(output)) as id_file,
        durable.replacing(names_path(output)) as name_file,
    ):
        _write_array(file, (rows.count, len(names)), dtype, joined())
        size = math.ceil(BATCH_BYTES / id_type.itemsize)
        _write_array(id_file, (rows.count,), id_type, rebatch(rows.id_batches(), min(rows.height, size)))
        _write_array(name_file, names.shape, names.dtype, [names])
        output.unlink(missing_ok=True)  # so that an interruption never leaves old hops beside new ids


def _write_array(
    file: IO[bytes], shape: tuple[int, ...], dtype: np.dtype, batches: Iterable[np.ndarray]
) -> None:
    header = NPY_START + repr({"descr": dtype.str, "fortran_order": False, "shape": shape}).encode()
    file.write(header.ljust(NPY_HEADER_BYTES - 1) + b"\n")
    for batch in batches:
        file.write(batch.astype(dtype, copy=False).tobytes())
