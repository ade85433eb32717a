"""Results as frames, in the user's order of rows, types and names."""

import tempfile
from contextlib import suppress
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any, Unpack

import numpy as np
import pandas as pd
import pyarrow as pa

from hopstream import api
from hopstream.execution.export import Rows, all_names, chosen_hops
from hopstream.interop.inputs import source_with
from hopstream.stages.file_settings import FeatureFile
from hopstream.stages.sources.formats import find_format, words
from hopstream.stages.sources.formats.tables.cells import id_reader
from hopstream.stages.sources.formats.tables.table import Table
from hopstream.stages.sources.listed import joined_ids, positions
from hopstream.storage.errors import InputError
from hopstream.storage.preparation import features_of, reading_of
from hopstream.storage.schema import DEFAULT_SERIES, NODE_IDS, OTHER_IDS
from hopstream.storage.workdir_view import WorkdirView, finished_store
from hopstream.training.predicting.exports import as_arrow


def features(
    edges: Any = None,
    features: Any = None,
    hops: int | None = None,
    *,
    progress: bool = False,
    **settings: Unpack[api.Overrides],
) -> pd.DataFrame:
    """Each node's columns at every hop from 0, indexed by id: views_hop0, views_hop1 and so on.

    The inputs are those of `fit`. Without a `workdir`, nothing stays on the disk.

        hopstream.features(payments, accounts, hops=2)
    """
    settings["source"] = source_with(settings.get("source"), edges, features, None)
    if hops is not None:
        settings["propagate"] = {**(settings.get("propagate") or {}), "hops": hops}
    with tempfile.TemporaryDirectory(prefix="hopstream-") as folder:
        settings.setdefault("workdir", folder)
        workdir = api.run(until="propagate", progress=progress, **settings).workdir
        store = finished_store(workdir)
        chosen = chosen_hops(store, (), [DEFAULT_SERIES])
        values = np.hstack([hop.array.read_rows() for hop in chosen.values()], dtype=np.float32)
        keys = as_frame(list(Rows(store, None, len(values)).keys()))
        frame = pd.concat([keys, pd.DataFrame(values, columns=all_names(chosen), copy=False)], axis=1)
        return UsersIds(reading_of(WorkdirView(workdir))).indexed(frame, reorder=True)


def as_frame(batches: list[dict[str, np.ndarray]]) -> pd.DataFrame:
    return pa.concat_tables(map(as_arrow, batches)).to_pandas()


class UsersIds:
    """The column of ids in a run's table of features, or else of labels, if that is still there."""

    def __init__(self, reading: dict[str, Any]) -> None:
        source = reading.get("source", {})
        self._file, self._name = features_of(reading)
        self.has_order, labels = bool(self._name), source.get("labels") or {}
        if not self._name and isinstance(labels.get("id"), str) and labels["id"] != "row":
            self._file, self._name = {"path": labels["path"]}, labels["id"]
        self._text_ids = source.get("ids") == "text"
        has_types = source.get("relations") or (source.get("edges") or {}).get("source_type")
        self._columns = [NODE_IDS] if has_types else [NODE_IDS, OTHER_IDS]

    def indexed(self, frame: pd.DataFrame, reorder: bool) -> pd.DataFrame:
        """`frame` by its `node_id`, with the user's type and name for it. `reorder` gives their order."""
        if reorder and self.has_order and self._all is not None:
            ids = frame[NODE_IDS].to_numpy()
            places = positions(ids.astype("T") if ids.dtype == object else ids, [self._all])
            frame = frame.iloc[np.argsort(np.where(places < 0, len(self._all), places), kind="stable")]
        frame = self.typed(frame).set_index(NODE_IDS)
        is_named = self._name and words.plain(self._name) not in words.ROW_INDEXES
        return frame.rename_axis(self._name if is_named else NODE_IDS)

    def typed(self, frame: pd.DataFrame) -> pd.DataFrame:
        """`frame` with its ids in the user's type. A node that only the edges name may not fit that."""
        for name in self._columns if self._type else ():
            with suppress(KeyError, ValueError, TypeError, OverflowError):
                ids = frame[name].astype(self._type)
                if ids.dtype.kind not in "iu" or (ids == frame[name]).all():
                    frame = frame.assign(**{name: ids})
        return frame

    @cached_property
    def _type(self) -> Any:
        """None for a text file, which has no types."""
        entry = find_format(Path(self._file["path"]), "table") if self._file else None
        if entry is None or entry.is_text or (ids := self._read(batches=1)) is None:
            return None
        return str if ids.dtype.kind == "T" else ids.dtype

    @cached_property
    def _all(self) -> np.ndarray | None:
        return self._read(None)

    def _read(self, batches: int | None) -> np.ndarray | None:
        if not self._name:
            return None
        with suppress(InputError):
            table = Table(FeatureFile(**self._file), "source.features", self._text_ids)
            read = id_reader(table, column := table.find(self._name, "id"), self._text_ids)
            parsed = (parse() for parse in islice(table.batches([column]), batches))
            return joined_ids([read(cells.columns[0], cells.place) for cells in parsed])
        return None
