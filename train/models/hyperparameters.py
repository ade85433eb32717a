"""What each model uses for the settings left at null."""

import math
from dataclasses import dataclass
from typing import Any

from hopstream.training.settings import TrainSettings

LABEL_HOPS = 9
# Trained through the propagation, with the whole graph in memory.
END_TO_END = ("appnp", "ppnp")
# Given every hop side by side; the other models get the hops already combined.
HOP_BY_HOP = ("sign", "gamlp")
# Under a stronger decay, three layers without batch norm shrink to zero before they learn.
MOST_DEEP_DECAY = 0.02

COMMON: dict[str, Any] = {
    "layers": 2,
    "hidden": 256,
    "dropout": 0.5,
    "input_dropout": 0.0,
    "batch_norm": False,
    "hop_layers": 0,
    "alpha": 0.1,
}
PPNP = {"hidden": 64, "input_dropout": 0.5, "lr": 0.01, "weight_decay": 0.005, "epochs": 10_000}
BY_MODEL: dict[str, dict[str, Any]] = {
    "sgc": {"layers": 1},
    "s2gc": {"layers": 1, "alpha": 0.05},
    "nafs": {"layers": 1},
    "gbp": {"hidden": 64, "input_dropout": 0.5},
    "sign": {"hop_layers": 1, "hidden": 128},
    "gamlp": {"hop_layers": 2, "hidden": 128, "batch_norm": True},
    "appnp": PPNP | {"patience": 100},
    "ppnp": PPNP | {"patience": 100},
}


@dataclass(frozen=True)
class Tuning:
    """The nullable settings, each with a value."""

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


def alpha(settings: TrainSettings) -> float:
    return settings.alpha or (COMMON | BY_MODEL.get(settings.model, {}))["alpha"]


def class_weight(settings: TrainSettings) -> str | tuple[float, ...] | None:
    # Averaging logits shrinks the evidence but not the prior, so unweighted the largest class would take all.
    if settings.model == "mlp_ppr" and settings.class_weight is None:
        return "balanced"
    return settings.class_weight


def tuning(settings: TrainSettings, *, train_rows: int, columns: int) -> Tuning:
    """Fill in the defaults. They follow from the data's size, never from the budget or the device."""
    given = {name: getattr(settings, name) for name in Tuning.__dataclass_fields__}
    values = COMMON | BY_MODEL.get(settings.model, {}) | {k: v for k, v in given.items() if v is not None}
    rows = max(1, train_rows)
    if settings.batch_size == "full" or settings.model in END_TO_END:
        values["batch_size"] = rows
    values["batch_size"] = min(rows, values.get("batch_size", min(4096, max(256, rows // 64))))
    if settings.model == "gamlp":
        values["hop_layers"] = max(1, values["hop_layers"])
    if settings.select == "last" and settings.patience is None:
        values["patience"] = 0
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
    if not settings.standardize:  # the inputs' scale is unknown, so that prior would be a guess
        by_size |= {"lr": 0.01, "weight_decay": 0.0}
    return Tuning(**(by_size | values))
