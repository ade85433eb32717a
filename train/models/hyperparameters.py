"""The sizes and rates of a neural model, and their defaults."""

import math
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

# Under a stronger decay, three layers without batch norm shrink to zero before they learn.
MOST_DEEP_DECAY = 0.02
COMMON = {
    "layers": 2,
    "hidden": 256,
    "dropout": 0.5,
    "input_dropout": 0.0,
    "batch_norm": False,
    "hop_layers": 0,
}


@dataclass(frozen=True)
class Hyperparameters:
    """The `train` settings that may be null, each with a value."""

    layers: int
    hidden: int
    dropout: float
    input_dropout: float
    batch_norm: bool
    hop_layers: int
    alpha: float
    lr: float
    weight_decay: float
    batch_size: int
    epochs: int
    patience: int


def sized_defaults(
    chosen: dict[str, Any], train_rows: int, columns: int, standardized: bool
) -> dict[str, Any]:
    """`chosen`, with the defaults that follow from the size of the data."""
    rows, values = max(1, train_rows), COMMON | chosen
    batch_size = values.get("batch_size", min(4096, max(256, rows // 64)))
    values["batch_size"] = rows if batch_size == "full" else min(rows, batch_size)
    steps = math.ceil(rows / values["batch_size"])
    linear = values["layers"] == 1 and not values["hop_layers"]
    by_size = {
        "epochs": 500,
        "patience": min(50, max(10, 500 // steps)),
        "lr": min(0.01, 0.1 / math.sqrt(columns)) if linear else 0.001,
        # A Gaussian prior on the weights, which counts for less the more rows there are.
        "weight_decay": (0.5 if linear else 0.005) * columns / rows,
    }
    if values["layers"] + values["hop_layers"] > 2 and not values["batch_norm"]:
        by_size["weight_decay"] = min(by_size["weight_decay"], MOST_DEEP_DECAY)
    if not standardized:  # the inputs' scale is unknown, so that prior would be a guess
        by_size |= {"lr": 0.01, "weight_decay": 0.0}
    return by_size | values


def layer_sizes(inputs: int, hidden: int, outputs: int, layers: int) -> list[tuple[int, int]]:
    return list(pairwise([inputs, *[hidden] * (layers - 1), outputs]))
