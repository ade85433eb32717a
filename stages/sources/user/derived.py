"""Features that are selected, encoded, filled in or standardised as they are read."""

from typing import Any

import numpy as np

from hopstream.stages.dataset import Description, Rows
from hopstream.stages.source_settings import FeatureFile
from hopstream.stages.sources.formats.arrays.views import MappedRows, small_batches
from hopstream.stages.sources.join.blocks import Conversions
from hopstream.stages.sources.user.encoded import Encoding
from hopstream.storage.artefact import fingerprint
from hopstream.storage.errors import InputError
from hopstream.storage.machine.runtime import Runtime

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
        raise InputError(f"No column of {rows.name} is left. Shorten source.features.exclude.")
    return MappedRows(rows, lambda batch: batch[:, kept], {"columns": fingerprint(kept)})


def prepare(
    rows: Rows,
    file: FeatureFile,
    encoding: Encoding | None,
    like: Description,
    cache: Conversions,
    runtime: Runtime,
) -> tuple[Rows, Description]:
    """The features as the settings ask, and the entries of the description that record how."""
    description: Description = {}
    if encoding:
        rows, description = encoding.features(rows, cache, runtime)
        file = file.model_copy(update={"empty": "error"})  # encoders leave no empty cell
    rows, about = _fill_and_scale(rows, file, like.get("scaling"), cache)
    return rows, description | about


def _fill_and_scale(
    rows: Rows, file: FeatureFile, scaling: dict[str, Any] | None, cache: Conversions
) -> tuple[Rows, dict[str, Any]]:
    """The features filled in and standardised, and the entry of the description that records the scaling.

    `scaling` holds another run's `mean` and `scale` for each column. Without it they are measured.
    """
    if not (file.standardize or file.empty == "mean"):
        return rows if file.empty == "error" else _rescaled(rows, file, None), {}
    if scaling is None:
        scaling = cache.converted("scaling", {"features": rows.identity}, lambda _: _statistics(rows)).info
    scaling = {"mean": scaling["mean"], "scale": scaling["scale"], "standardize": file.standardize}
    return _rescaled(rows, file, scaling), {"scaling": scaling}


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


def _rescaled(rows: Rows, file: FeatureFile, scaling: dict[str, Any] | None) -> Rows:
    if scaling and len(scaling["mean"]) != rows.shape[1]:
        raise InputError(
            f"{rows.name} has {rows.shape[1]:,} feature columns, but the run in propagate.like had "
            f"{len(scaling['mean']):,}. Give the same columns."
        )
    mean, scale = (np.array(scaling[key]) if scaling else 0 for key in ("mean", "scale"))

    def apply(batch: np.ndarray) -> np.ndarray:
        out = batch.astype(np.float32)
        step = max(1, BLOCK_VALUES // rows.shape[1])
        for first in range(0, len(batch), step):
            values = batch[first : first + step].astype(np.float64)
            if file.empty != "error":
                values = np.where(np.isnan(values), mean if file.empty == "mean" else 0, values)
            out[first : first + step] = (values - mean) / scale if file.standardize else values
        return out

    change = {"empty": file.empty, "standardize": file.standardize, "scaling": fingerprint(scaling)}
    return MappedRows(rows, apply, change)
