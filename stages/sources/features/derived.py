"""Features that are selected, encoded, filled in or standardised as they are read."""

from typing import Any

import numpy as np

from hopstream.stages.dataset import Description, Rows
from hopstream.stages.file_settings import FeatureFile
from hopstream.stages.sources.features.encoded import Encoding
from hopstream.stages.sources.formats.arrays.views import MappedRows, marked_rows, small_batches
from hopstream.stages.sources.join.blocks import Conversions
from hopstream.storage.artefact import fingerprint
from hopstream.storage.errors import InputError
from hopstream.storage.preparation import FeaturePreparation

BLOCK_VALUES = 1 << 18


def select_columns(rows: Rows, file: FeatureFile) -> Rows:
    """An array's columns by position."""
    if file.columns is None and not file.exclude:
        return rows
    width = rows.shape[1]
    for column in (*(file.columns or ()), *file.exclude):
        if isinstance(column, str) or not -width <= column < width:
            raise InputError(f"{rows.name} has no column {column!r}. Give positions from 0 to {width - 1:,}.")
    excluded = {int(column) % width for column in file.exclude}
    kept = [i for column in file.columns or range(width) if (i := int(column) % width) not in excluded]
    if not kept:
        raise InputError(f"No column of {rows.name} is left. Shorten {file.setting}.exclude.")
    return MappedRows(rows, lambda batch: batch[:, kept], {"columns": fingerprint(kept)})


def prepare(
    rows: Rows,
    file: FeatureFile,
    encoding: Encoding | None,
    like: FeaturePreparation,
    cache: Conversions,
    early: Rows | None = None,
) -> tuple[Rows, Description]:
    """The features as the settings ask, and the entries of the description that record how.

    `early` is a mask of the nodes that the scaling is fitted on.
    """
    description: Description = {}
    empty = "error" if encoding else file.empty  # encoders leave no empty cell
    if encoding:
        rows, description = encoding.features(rows, cache)
    if not (file.standardize or empty == "mean"):
        return rows if empty == "error" else _rescaled(rows, empty, None), description
    fitted = marked_rows(rows, early)
    found = (
        like.scaling
        or cache.converted("scaling", {"features": fitted.identity}, lambda _: _statistics(fitted)).info
    )
    scaling = {"mean": found["mean"], "scale": found["scale"], "standardize": file.standardize}
    return _rescaled(rows, empty, scaling), description | {"scaling": scaling}


def _statistics(rows: Rows) -> dict[str, list[float]]:
    """Each column's mean and standard deviation (1 if it is constant), over its finite values."""
    count, mean, squares = np.zeros((3, rows.shape[1]))
    for batch in small_batches(rows):
        known = np.isfinite(batch)
        added = known.sum(axis=0)
        deviations = np.where(known, batch - mean, 0)
        shift = deviations.sum(axis=0) / np.maximum(added, 1)
        within = (np.where(known, deviations - shift, 0) ** 2).sum(axis=0)
        share = added / np.maximum(count + added, 1)
        squares += within + shift**2 * count * share
        mean += shift * share
        count += added
    scale = np.sqrt(squares / np.maximum(count, 1))
    return {"mean": mean.tolist(), "scale": np.where(scale > 1e-12 * abs(mean), scale, 1).tolist()}


def _rescaled(rows: Rows, empty: str, scaling: dict[str, Any] | None) -> Rows:
    if scaling and len(scaling["mean"]) != rows.shape[1]:
        raise InputError(
            f"{rows.name} has {rows.shape[1]:,} feature columns, but the run in propagate.like had "
            f"{len(scaling['mean']):,}. Give the same columns."
        )
    mean, scale = (np.array(scaling[key]) if scaling else 0 for key in ("mean", "scale"))
    standardize = bool(scaling and scaling["standardize"])

    def apply(batch: np.ndarray) -> np.ndarray:
        out = batch.astype(np.float32)
        step = max(1, BLOCK_VALUES // rows.shape[1])
        for first in range(0, len(batch), step):
            values = batch[first : first + step].astype(np.float64)
            if empty != "error":
                values = np.where(np.isnan(values), mean if empty == "mean" else 0, values)
            out[first : first + step] = (values - mean) / scale if standardize else values
        return out

    change = {"empty": empty, "standardize": standardize, "scaling": fingerprint(scaling)}
    return MappedRows(rows, apply, change)
