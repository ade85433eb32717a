"""Predictions written as CSV, Parquet or Zarr, a batch at a time. The file takes its name once whole."""

import csv
import io
import os
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from hopstream.storage.errors import InputError
from hopstream.storage.labels.coding import ONE_CLASS
from hopstream.storage.machine import durable
from hopstream.storage.machine.file_system import nearest_existing, paths_in
from hopstream.training.tasks import Task

FORMAT = 2
SUFFIXES = (".csv", ".parquet", ".zarr")
ZARR_MARK = "hopstream_predictions"
# Text that already has apostrophes before a formula gets one more, so that the escape can be undone.
# Many spreadsheets split a CSV at semicolons, so a formula may also begin after one.
FORMULA = re.compile(r"""^(?='*(\s*[=+\-@]|[\t\r\n]))|(?<=;)(?=[\s'"]*[=+\-@])""")
INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")
# The settings that name a file which is read.
PATH_KEYS = ("path", "id_file", "weight_file", "keep")
HEADER_BYTES = 16 << 20
# Columns whose floats keep every digit in CSV.
EXACT = ("node_id", "other_id", "date", "prediction")
# The columns that say which row is meant, and where it ranks.
KEYS = ("node_id", "date", "rank", "other_id", "score")
CSV_CELLS = 1 << 16


@dataclass(frozen=True)
class Table:
    """Batches of named columns, which are written as they are. There is at least one, perhaps of no rows."""

    batches: Iterable[dict[str, np.ndarray]]

    @property
    def classes(self) -> list[Any] | None:
        return None

    def columns(self) -> Iterator[dict[str, np.ndarray]]:
        """The batches as CSV, Parquet and frames have them. Zarr takes them as they are."""
        return iter(self.batches)


@dataclass(frozen=True)
class Predictions(Table):
    """Each batch has some of the `KEYS`, `prediction`, and perhaps `probability` and `embedding`."""

    task: Task
    class_names: list[str] | None
    text_classes: bool = False  # the labels were text, even if they look like numbers or booleans

    @property
    def classes(self) -> list[Any] | None:
        """The names in the labels' own type. Those of tasks and targets stay text."""
        names = self.class_names
        if names is None or self.text_classes or self.task.kind is not ONE_CLASS:
            return names
        if set(names) == {"False", "True"}:
            return [name == "True" for name in names]
        return list(map(int, names)) if all(INTEGER.fullmatch(str(name)) for name in names) else names

    def columns(self) -> Iterator[dict[str, np.ndarray]]:
        """One column for each class, task or target. The embedding stays two-dimensional."""
        for batch in self.batches:
            columns = {name: values for name, values in batch.items() if name in KEYS}
            columns |= self.task.table_columns(batch, self.class_names)
            if (classes := self.classes) and not isinstance(classes[0], str):
                columns["prediction"] = np.array(classes)[batch["prediction"]]
            elif self.text_classes:
                columns["prediction"] = columns["prediction"].astype("T")
            yield columns | ({"embedding": batch["embedding"]} if "embedding" in batch else {})


def check_output(output: Path, settings: Any = None, targets: Sequence[str] = ()) -> None:
    """`settings` is any nesting of those that name the inputs. `targets` names the model's amounts."""
    if output.suffix.lower() not in SUFFIXES:
        raise InputError(f"{output} has no known format. End its name in {', '.join(SUFFIXES)}.")
    if not ((folder := nearest_existing(output.absolute().parent)).is_dir() and os.access(folder, os.W_OK)):
        raise InputError(f"{output} cannot be written in {folder}. Choose another output.")
    if any(_would_be_read(output, path) for path in _paths_in(settings)):
        raise InputError(f"{output} is among the inputs. Choose another output.")
    if output.exists() and not _replaceable(output, targets):
        raise InputError(f"{output} exists and does not hold predictions. Choose another output.")


def _paths_in(settings: Any, key: str = "") -> Iterator[Path]:
    if isinstance(settings, Mapping | list):
        for name, value in settings.items() if isinstance(settings, Mapping) else enumerate(settings):
            yield from _paths_in(value, str(name))
    elif settings and key in PATH_KEYS:
        yield from paths_in(Path(settings))


def _would_be_read(output: Path, given: Path) -> bool:
    """`given` is a file, a folder of parts or a glob."""
    output, given = output.resolve(), given.resolve()
    return output.is_relative_to(given) or output.match(str(given))


def _replaceable(output: Path, targets: Sequence[str]) -> bool:
    """Earlier predictions or an empty file, so that a mistyped path overwrites no input."""
    if output.suffix.lower() == ".zarr":
        metadata = output / "zarr.json"
        return metadata.is_file() and ZARR_MARK in durable.read_json(metadata).get("attributes", {})
    if not output.is_file():
        return False
    if not output.stat().st_size:
        return True
    if output.suffix.lower() == ".csv":
        with output.open(encoding="utf-8", errors="replace") as file, suppress(csv.Error):
            return _are_our_columns(next(csv.reader([file.readline(HEADER_BYTES)])), targets)
        return False
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        return _are_our_columns(pq.read_schema(output).names, targets)
    except pa.ArrowInvalid:
        return False


def _are_our_columns(header: list[str], targets: Sequence[str]) -> bool:
    """Several amounts could be anybody's columns, so they count only if they are these `targets`."""
    names = [name for name in header if name not in KEYS and not re.fullmatch(r"embedding(_\d+)?", name)]
    scored = [name.removeprefix("probability_") for name in names if name.startswith("probability_")]
    tasks = scored or targets or map(str, range(len(names)))
    decisions = names[: len(names) - len(scored)]
    several = len(decisions) > 1 and decisions == [f"prediction_{task}" for task in tasks]
    are_pairs = not names and {"other_id", "score"} <= set(header)
    are_reasons = names[:5] == ["reason", "column", "distance", "effect", "nodes"]
    return header[:1] == ["node_id"] and (decisions == ["prediction"] or several or are_pairs or are_reasons)


def export(table: Table, output: Path) -> None:
    durable.remove_partials(output.parent, output.name)
    {".csv": _csv, ".parquet": _parquet, ".zarr": _zarr}[output.suffix.lower()](table, output)


def _cells(values: np.ndarray, exact: bool) -> list[Any]:
    if values.dtype.kind == "f":
        return [f"{value:{'' if exact else '.7g'}}" for value in values.tolist()]
    if values.dtype.kind in "iub":
        return values.tolist()
    if values.dtype.kind == "M":
        return np.datetime_as_string(values, _coarsest_unit(values)).tolist()
    return _as_text(values.astype("T").tolist())


def _coarsest_unit(dates: np.ndarray) -> Any:
    return next((unit for unit in ("D", "s") if (dates.astype(f"M8[{unit}]") == dates).all()), "us")


def _as_text(cells: Iterable[str]) -> list[str]:
    """A leading apostrophe keeps a spreadsheet from running the text as a formula."""
    return [FORMULA.sub("'", cell) for cell in cells]


def _csv(table: Table, output: Path) -> None:
    with durable.replacing(output) as file:
        for index, columns in enumerate(table.columns()):
            if "embedding" in columns:
                columns |= {f"embedding_{i}": values for i, values in enumerate(columns.pop("embedding").T)}
            size = max(1, CSV_CELLS // len(columns))
            for first in range(0, max(1, len(columns["node_id"])), size):
                text = io.StringIO()
                writer = csv.writer(text)
                if index == first == 0:
                    writer.writerow(_as_text(columns))
                cells = (
                    _cells(v[first : first + size], name.startswith(EXACT)) for name, v in columns.items()
                )
                writer.writerows(zip(*cells, strict=True))
                file.write(text.getvalue().encode())


def as_arrow(columns: dict[str, np.ndarray]) -> Any:
    import pyarrow as pa

    def column(values: np.ndarray) -> Any:
        if values.ndim == 2:
            return pa.FixedSizeListArray.from_arrays(values.reshape(-1), values.shape[1])
        return pa.array(values.tolist(), pa.string()) if values.dtype.kind == "T" else pa.array(values)

    return pa.table({name: column(values) for name, values in columns.items()})


def _parquet(table: Table, output: Path) -> None:
    import pyarrow.parquet as pq

    groups = map(as_arrow, table.columns())
    first = next(groups)
    with durable.replacing(output) as file, pq.ParquetWriter(file, first.schema) as writer:
        for group in chain([first], groups):
            writer.write_table(group)


def _zarr(table: Table, output: Path) -> None:
    import zarr

    staged = durable.temporary_name(output)
    try:
        attributes: Any = {ZARR_MARK: FORMAT, "class_names": table.classes}
        group, arrays = zarr.create_group(staged, attributes=attributes), {}
        for batch in table.batches:
            for name, values in batch.items():
                if name not in arrays:
                    dimensions = ("node", "feature" if name == "embedding" else "class")
                    arrays[name] = group.create_array(
                        name,
                        shape=(0, *values.shape[1:]),
                        chunks=(max(1, len(values)), *values.shape[1:]),
                        dtype=str if values.dtype.kind == "T" else values.dtype,
                        dimension_names=dimensions[: values.ndim],
                        config={"write_empty_chunks": True},
                    )
                arrays[name].append(values)
        durable.sync_tree(staged)
        durable.swap_in(staged, output)
    finally:
        shutil.rmtree(staged, ignore_errors=True)
