"""The candidates that `auto` fits to nodes at dates. Each reads the node's own past, which says the most."""

from typing import Any

from hopstream.storage.schema import DEFAULT_SERIES
from hopstream.training.candidates.blocks import GRAM_COLUMNS, Block
from hopstream.training.candidates.lineup import (
    EXTRA_TREES,
    FULL_TREES,
    Held,
    boosting_settings,
    own_trees,
    ridge,
)
from hopstream.training.candidates.method import Candidate
from hopstream.training.models.auto import DATED_COLUMNS, Auto
from hopstream.training.models.spec import Shape


def dated_lineup(
    spec: Auto, held: Held, sizes: dict[str, Any], train_rows: int, shape: Shape
) -> list[Candidate]:
    effort, classes = spec.effort, shape.classes
    own = {name: each for name, each in held.items() if name == DEFAULT_SERIES}
    near = {name: each for name, each in held.items() if max(each.hops) <= 1}
    network = {"lr": 0.002, "dropout": 0.5, "epoch_rows": effort.epoch_rows} | sizes
    found: list[Candidate] = []
    for title, read in (("hop 0", own), ("the nearest series", near), ("every series", held)):
        blocks = _blocks(read, "columns", GRAM_COLUMNS, "project")
        if blocks and all(each.blocks != blocks for each in found):
            found.append(ridge(f"linear on {title}", blocks))
            if read is not near or len(near) == len(held):
                found.append(Candidate(f"network on {title}", "network", blocks, network))
    blocks = _blocks(held, "none", DATED_COLUMNS, "hash")
    rows = spec.dated_tree_rows(shape)
    for name, kind, rate in (("trees", FULL_TREES, 1 / 3), ("random trees", EXTRA_TREES, 1 / 2)):
        kind = kind | {"feature_fraction": 0.3}
        settings = boosting_settings(effort.trees, classes, kind, effort.tree_rate * rate)
        found.append(Candidate(name, "trees", blocks, settings, rows))
    if own and len(held) > 1:
        found += own_trees(spec.own_trees, own[DEFAULT_SERIES].info.width, classes)
    return found


def _blocks(held: Held, scale: str, total: int, reduce: str) -> list[Block]:
    """A block for each series, of `total` columns in all. Only the widest are reduced."""
    columns: dict[str, int] = {}
    for name in sorted(held, key=lambda name: held[name].info.width):
        share = (total - sum(columns.values())) // (len(held) - len(columns))
        columns[name] = min(held[name].info.width, max(1, share))
    return [
        Block(name, tuple(each.hops), "as is", scale, columns[name], reduce) for name, each in held.items()
    ]
