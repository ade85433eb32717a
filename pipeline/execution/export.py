"""Chosen hops of a store, by id, as Parquet or .npy for other tools."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np

from hopstream.stages.sources.contents import require_inputs_unchanged
from hopstream.storage.errors import InputError
from hopstream.storage.machine import durable
from hopstream.storage.machine.libraries import TABLES
from hopstream.storage.machine.runtime import MIB, Runtime
from hopstream.storage.rows import TEXT_CHUNK_ROWS, RowArray, rebatch
from hopstream.storage.schema import DEFAULT_SERIES, FEATURE_HOPS, NODE_IDS, named_series, split_member
from hopstream.storage.store import SPLITS, HopStore
from hopstream.storage.workdir_view import WorkdirView, finished_store
from hopstream.training.data.store import require_outside

# A batch is one row group. It is held as read, as float32, and as Parquet's levels and pages.
BATCH_BYTES, BATCH_COPIES = 16 * MIB, 6
PARQUET_MARK = b"hopstream_export"
# An .npy header allows no keys of our own, so an export is known by a padding that NumPy never writes.
NPY_HEADER_BYTES = 448
NPY_START = b"\x93NUMPY\x01\x00" + (NPY_HEADER_BYTES - 10).to_bytes(2, "little")


class Rows:
    """The rows to export, in batches of `height`."""

    def __init__(self, store: HopStore, split: str | None, height: int) -> None:
        self.ids, self.height = store.array(NODE_IDS), height
        self.split = None if split is None else _split(store, split)
        self.count = len(self.ids if self.split is None else self.split)

    def of(self, array: RowArray) -> Iterator[np.ndarray]:
        if self.split is None:
            return array.batches(size=self.height)
        return map(array.take, self.split.batches(size=self.height))

    def id_batches(self) -> Iterator[np.ndarray]:
        """Text is decoded a chunk at a time, so it is read in pieces of that size."""
        pieces = self.ids.batches() if self.split is None else map(self.ids.take, self.split.batches())
        return rebatch(pieces, self.height)


def export_hops(
    path: Path, output: Path, hops: Sequence[int], series: Sequence[str], split: str | None, runtime: Runtime
) -> None:
    """Without `hops`, all that each series has; without `series`, the default one."""
    store, is_parquet = finished_store(path), _is_parquet(output)
    if not HopStore.is_ours(path):
        remedy = "Repeat `hopstream run`; or, for the earlier hops, export that store by its own path."
        require_inputs_unchanged(WorkdirView(path), remedy)
    require_outside(output, [store.path], "Choose another output.")
    for file in [output] if is_parquet else [output, ids_path(output)]:
        if file.exists() and not _is_replaceable(file):
            raise InputError(f"{file} exists and is not an export of hops. Choose another output.")
        durable.remove_partials(file.parent, file.name)
    arrays = _chosen(store, hops, series or [DEFAULT_SERIES])
    row_bytes = 4 * sum(array.shape[1] for array in arrays.values())
    rows = Rows(store, split, max(1, min(TEXT_CHUNK_ROWS, BATCH_BYTES // row_bytes)))
    chunk = max(array.height * array.row_bytes for array in arrays.values())
    least = BATCH_COPIES * min(rows.count, rows.height) * row_bytes + chunk
    runtime.working_memory("exporting", least, TABLES if is_parquet else {})
    with runtime.progress("Exporting", rows.count, "rows") as advance:
        (_write_parquet if is_parquet else _write_npy)(output, rows, arrays, advance)


def ids_path(output: Path) -> Path:
    return output.with_suffix(".ids.npy")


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


def _chosen(store: HopStore, hops: Sequence[int], series: Sequence[str]) -> dict[str, RowArray]:
    """The arrays to export, by the names of their columns."""
    held, arrays = [DEFAULT_SERIES, *store.schema.series], {}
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
            arrays[f"{prefix}hop_{hop}"] = store.array(members[hop])
    return arrays


def _split(store: HopStore, name: str) -> RowArray:
    held = [each for each in SPLITS if split_member(each) in store.members]
    held = [each for each in held if len(store.array(split_member(each)))]
    if name not in held:
        remedy = f"Choose among {', '.join(held)}" if held else "Leave the split out"
        raise InputError(f"{store.path} has no split {name!r}. {remedy}.")
    return store.array(split_member(name))


def _write_parquet(
    output: Path, rows: Rows, arrays: dict[str, RowArray], advance: Callable[[int], None]
) -> None:
    """Each hop is one column of lists, which stays readable at any width. Spark has no float16."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    id_type = pa.string() if rows.ids.is_text else pa.from_numpy_dtype(rows.ids.dtype)
    lists = {name: pa.list_(pa.float32(), array.shape[1]) for name, array in arrays.items()}
    schema = pa.schema({NODE_IDS: id_type, **lists})
    options: dict[str, Any] = {"use_dictionary": False, "write_statistics": [NODE_IDS]}
    with durable.replacing(output) as file, pq.ParquetWriter(file, schema, **options) as writer:
        # In the footer and not the schema, which a table made from this one would inherit.
        writer.add_key_value_metadata({PARQUET_MARK: b"1"})
        for ids, *hops in zip(rows.id_batches(), *map(rows.of, arrays.values()), strict=True):
            flat = (hop.astype(np.float32, copy=False).reshape(-1) for hop in hops)
            columns = map(pa.FixedSizeListArray.from_arrays, flat, (hop.shape[1] for hop in hops))
            named = pa.array(ids.tolist() if rows.ids.is_text else ids, id_type)
            writer.write_table(pa.table([named, *columns], schema=schema))
            advance(len(ids))


def _write_npy(output: Path, rows: Rows, arrays: dict[str, RowArray], advance: Callable[[int], None]) -> None:
    """The hops side by side, and their ids in a second file."""
    dtype, id_type = np.result_type(*(array.dtype for array in arrays.values())), rows.ids.dtype
    if rows.ids.is_text:
        id_type = np.dtype(f"U{max(1, *(np.strings.str_len(ids).max() for ids in rows.id_batches()))}")

    def joined() -> Iterator[np.ndarray]:
        for hops in zip(*map(rows.of, arrays.values()), strict=True):
            yield np.hstack(hops)
            advance(len(hops[0]))

    with durable.replacing(output) as file, durable.replacing(ids_path(output)) as id_file:
        _write_array(file, (rows.count, sum(array.shape[1] for array in arrays.values())), dtype, joined())
        size = math.ceil(BATCH_BYTES / id_type.itemsize)
        _write_array(id_file, (rows.count,), id_type, rebatch(rows.id_batches(), min(rows.height, size)))
        output.unlink(missing_ok=True)  # so that an interruption never leaves old hops beside new ids


def _write_array(
    file: IO[bytes], shape: tuple[int, ...], dtype: np.dtype, batches: Iterable[np.ndarray]
) -> None:
    header = NPY_START + repr({"descr": dtype.str, "fortran_order": False, "shape": shape}).encode()
    file.write(header.ljust(NPY_HEADER_BYTES - 1) + b"\n")
    for batch in batches:
        file.write(batch.astype(dtype, copy=False).tobytes())
