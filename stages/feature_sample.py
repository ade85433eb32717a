"""A small sample of a run's features, as they were read. New data is compared with it."""

from collections.abc import Iterator
from functools import partial
from itertools import islice
from typing import Any

import numpy as np

from hopstream.stages.dataset import Rows
from hopstream.storage.rows import RowArray
from hopstream.storage.workdir import Workdir

KIND = "feature-sample"
MOST_ROWS, MOST_COLUMNS, MOST_VALUES = 4096, 8192, 1 << 21
# Consecutive rows are read together, since most files cannot give single ones quickly.
RUNS, BATCH_VALUES = 16, 1 << 18


def sample_recipe(features_recipe: dict[str, Any]) -> dict[str, Any]:
    return {"features as read": features_recipe}


def sample_shape(shape: tuple[int, ...]) -> tuple[int, int]:
    columns = min(shape[1], MOST_COLUMNS)
    return min(shape[0], MOST_ROWS, MOST_VALUES // columns // RUNS * RUNS), columns


def sampled_batches(features: Rows | RowArray) -> Iterator[np.ndarray]:
    """Evenly spaced runs of rows, or all the rows if they are few."""
    (nodes, width), (rows, columns) = features.shape, sample_shape(features.shape)
    runs = RUNS if rows < nodes else 1
    length = rows // runs
    size = max(1, min(length, BATCH_VALUES // width))
    for run in range(runs):
        batches = islice(features.batches(run * nodes // runs, size), -(-length // size))
        for number, batch in enumerate(batches):
            with np.errstate(over="ignore"):  # storing hop 0 refuses values that are too large
                values = batch[: length - number * size, :columns].astype(np.float32)
            yield values


def save_sample(features: Rows, features_recipe: dict[str, Any], workdir: Workdir) -> None:
    shape, batches = sample_shape(features.shape), partial(sampled_batches, features)
    workdir.array(KIND, sample_recipe(features_recipe), shape, np.float32, batches)
