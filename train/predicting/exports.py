"""Predictions written as CSV, Parquet or Zarr, a batch at a time. The file takes its name once whole."""

import csv
import io
import re
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from hopstream.storage import durable
from hopstream.storage.errors import InputError
from hopstream.training.tasks import Task

FORMAT = 1
SUFFIXES = (".csv", ".parquet", ".zarr")
ZARR_MARK = "hopstream_predictions"
# Text that already has apostrophes before a formula gets one more, so that the escape can be undone.
FORMULA = re.compile(r"'*(\s*[=+\-@]|[\t\r\n])")
FIRST_COLUMNS = re.compile(rb'node_id,"?prediction')
# Columns whose floats keep every digit in CSV.
EXACT = ("node_id", "prediction")
CSV_CELLS = 1 << 16


@dataclass(frozen=True)
class Predictions:
    """Each batch has `node_id`, `prediction`, and perhaps `probability` and `embedding`."""

    rows: int
    task: Task
    class_names: list[str] | None
    batches: Iterator[dict[str, np.ndarray]]


def check_output(output: Path) -> None:
    if output.suffix.lower() not in SUFFIXES:
        raise InputError(f"{output} has no known format. End its name in {', '.join(SUFFIXES)}.")
    if output.exists() and not _replaceable(output):
        raise InputError(f"{output} exists and does not hold predictions. Choose another output.")


def _replaceable(output: Path) -> bool:
    """Earlier predictions or an empty file, so that a mistyped path overwrites no input."""
    if output.suffix.lower() == ".zarr":
        metadata = output / "zarr.json"
        return metadata.is_file() and ZARR_MARK in durable.read_json(metadata).get("attributes", {})
    if not output.is_file():
        return False
    if not output.stat().st_size:
        return True
    if output.suffix.lower() == ".csv":
        with output.open("rb") as file:
            return FIRST_COLUMNS.match(file.read(32)) is not None
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        return FIRST_COLUMNS.match(",".join(pq.read_schema(output).names).encode()) is not None
    except pa.ArrowInvalid:
        return False


def export(predictions: Predictions, output: Path) -> None:
    durable.remove_partials(output.parent, output.name)
    {".csv": _csv, ".parquet": _parquet, ".zarr": _zarr}[output.suffix.lower()](predictions, output)


def _columns(batch: dict[str, np.ndarray], predictions: Predictions) -> dict[str, np.ndarray]:
    """One column for each class, task or target. The embedding stays two-dimensional."""
    columns = {"node_id": batch["node_id"], **predictions.task.table_columns(batch, predictions.class_names)}
    return columns | ({"embedding": batch["embedding"]} if "embedding" in batch else {})


def _cells(values: np.ndarray, exact: bool) -> list[Any]:
    if values.dtype.kind == "f":
        return [f"{value:{'' if exact else '.7g'}}" for value in values.tolist()]
    if values.dtype.kind in "iub":
        return values.tolist()
    # A leading apostrophe keeps a spreadsheet from running the text as a formula.
    return [f"'{text}" if FORMULA.match(text) else text for text in values.astype("T").tolist()]


def _csv(predictions: Predictions, output: Path) -> None:
    with durable.replacing(output) as file:
        for index, batch in enumerate(predictions.batches):
            columns = _columns(batch, predictions)
            if "embedding" in columns:
                columns |= {f"embedding_{i}": values for i, values in enumerate(columns.pop("embedding").T)}
            size = max(1, CSV_CELLS // len(columns))
            for first in range(0, len(batch["node_id"]), size):
                text = io.StringIO()
                writer = csv.writer(text)
                if index == first == 0:
                    writer.writerow(columns)
                cells = (
                    _cells(v[first : first + size], name.startswith(EXACT)) for name, v in columns.items()
                )
                writer.writerows(zip(*cells, strict=True))
                file.write(text.getvalue().encode())


def _parquet(predictions: Predictions, output: Path) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    def column(values: np.ndarray) -> Any:
        if values.ndim == 2:
            return pa.FixedSizeListArray.from_arrays(values.reshape(-1), values.shape[1])
        return pa.array(values.tolist() if values.dtype.kind == "T" else values)

    tables = (
        pa.table({name: column(values) for name, values in _columns(batch, predictions).items()})
        for batch in predictions.batches
    )
    first = next(tables)
    with durable.replacing(output) as file, pq.ParquetWriter(file, first.schema) as writer:
        writer.write_table(first)
        for table in tables:
            writer.write_table(table)


def _zarr(predictions: Predictions, output: Path) -> None:
    import zarr

    staged, start = durable.temporary_name(output), 0
    try:
        attributes: Any = {ZARR_MARK: FORMAT, "class_names": predictions.class_names}
        group, arrays = zarr.create_group(staged, attributes=attributes), {}
        for batch in predictions.batches:
            for name, values in batch.items():
                text = values.dtype.kind == "T"
                if name not in arrays:
                    arrays[name] = group.create_array(
                        name,
                        shape=(predictions.rows, *values.shape[1:]),
                        chunks=values.shape,
                        dtype=str if text else values.dtype,
                        dimension_names=("node", "feature" if name == "embedding" else "class")[
                            : values.ndim
                        ],
                        config={"write_empty_chunks": True},
                    )
                arrays[name][start : start + len(values)] = values
            start += len(batch["node_id"])
        for path in staged.rglob("*"):
            durable.sync_folder(path)  # fsync works alike on files
        durable.swap_in(staged, output)
    finally:
        shutil.rmtree(staged, ignore_errors=True)
