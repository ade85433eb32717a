"""What a user asks `predict` for. Each question reads the parts that apply to it."""

import os
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from hopstream.config.in_memory import as_parquet
from hopstream.stages.file_settings import DateOrder
from hopstream.storage.errors import InputError
from hopstream.training.data.store import require_outside
from hopstream.training.predicting import exports

if TYPE_CHECKING:
    from hopstream.stages.sources.listed import Listed


@dataclass(frozen=True)
class Request:
    output: Path | None = None  # None: the answer's batches of columns go into `answer`
    at: Any = None  # a date or a number, as it was given
    rows: Any = None  # `--for`: a path, a frame or a list
    top: int | None = None
    embeddings: bool = False
    answer: list[dict[str, np.ndarray]] = field(default_factory=list)
    reasons: list[Any] | None = None  # if they are asked for, explanations go here in place of an answer
    target: str | None = None  # the class, task or amount that they are of

    def __post_init__(self) -> None:
        if self.top is not None and not (isinstance(self.top, Integral) and self.top > 0):
            raise InputError(f"--top cannot be {self.top!r}. Give a whole number from 1 up.")

    @property
    def time(self) -> Any:
        """`--at` as a datetime64[us] in UTC, or as a float if it is a number. None if it is not given."""
        from hopstream.stages.sources.listed import as_time

        return None if self.at is None else as_time(self.at, "--at")

    def listed(
        self, wanted: Mapping[str, Sequence[str]], text_ids: bool = False, order: DateOrder | None = None
    ) -> "Listed | None":
        """The table of `--for`, if there is one. The arguments are those of `read_listed`."""
        if self.rows is None:
            return None
        from hopstream.stages.sources.listed import Listed, read_listed

        if isinstance(self.rows, Listed):
            return self.rows
        if isinstance(self.rows, str | os.PathLike):
            return read_listed(Path(os.path.expanduser(self.rows)), wanted, None, text_ids, order)
        if isinstance(self.rows, list) and {type(each) for each in self.rows} == {int}:  # needs no parsing
            ids = np.array(self.rows)
            return Listed("nodes", {"node_id": ids if ids.dtype.kind in "iu" else np.array(self.rows, "T")})
        with tempfile.TemporaryDirectory() as folder:
            (path := Path(folder, "nodes.parquet")).write_bytes(
                as_parquet(_as_frame(self.rows), "nodes").data
            )
            return read_listed(path, wanted, "nodes", text_ids, order)

    def check_output(self, settings: Any, stores: Sequence[str | Path], targets: Sequence[str] = ()) -> None:
        """Refuse an output that would replace anything but predictions, or lie in one of the `stores`."""
        if self.output:
            listed = {"path": self.rows if isinstance(self.rows, str | os.PathLike) else None}
            require_outside(self.output, stores, "Choose another output.")
            exports.check_output(self.output, [settings, listed], targets)

    def write(self, table: exports.Table) -> None:
        if self.output:
            exports.export(table, self.output)
        else:
            self.answer.extend(table.columns())


def _as_frame(rows: Any) -> Any:
    """A frame as it is; else one of a list of ids, or of tuples such as (id, date)."""
    import pandas as pd

    if hasattr(rows, "columns"):
        return rows
    rows = rows.tolist() if hasattr(rows, "tolist") else rows
    return pd.DataFrame(list(rows) if hasattr(rows, "__iter__") else [rows])
