"""PyG's `Data` and `HeteroData` as `source` settings."""

import logging
from collections import Counter
from typing import Any

import numpy as np

from hopstream.storage.errors import InputError

log = logging.getLogger("hopstream")

PYG_SPLITS = {"train": "train_mask", "valid": "val_mask", "test": "test_mask"}


def source_of_data(data: Any, labelled_type: str | None = None) -> dict[str, Any]:
    if hasattr(data, "edge_types"):
        return _typed_source(data, labelled_type)
    if data.x is None or data.edge_index is None:
        raise InputError(
            "The Data object needs `x` and `edge_index`. Set both, or pass the arrays in `source`."
        )
    return {"edges": _edges(data), "features": data.x} | _targets(data)


def _typed_source(data: Any, labelled_type: str | None) -> dict[str, Any]:
    if lacking := [kind for kind in data.edge_types if "edge_index" not in data[kind]]:
        raise InputError(f"The relation {lacking[0]} has no `edge_index`. Set it, or delete the relation.")
    uses = Counter(name for _, name, _ in data.edge_types)
    joined = sorted({name for kind in data.edge_types for name in kind[::2]})
    if loose := sorted({*data.node_types} - {*joined}):
        log.warning("No relation joins the type(s) %s, which are left out.", ", ".join(loose))
    source: dict[str, Any] = {
        "nodes": {_key(name): _nodes(data[name]) for name in joined if name in data.node_types},
        "relations": {
            _key(kind[1] if uses[kind[1]] == 1 else "_".join(kind)): _edges(data[kind])
            | {"source_type": _key(kind[0]), "target_type": _key(kind[2])}
            for kind in data.edge_types
        },
    }
    labelled = [name for name in data.node_types if "y" in data[name] and labelled_type in (None, name)]
    if len(labelled) > 1:
        raise InputError(
            f"The types {', '.join(labelled)} all have `y`. Delete all but one, or pass "
            f'**{{"source.labelled_type": "{labelled[0]}"}} too.'
        )
    return source | ({"labelled_type": _key(labelled[0])} | _targets(data[labelled[0]]) if labelled else {})


def _key(name: str) -> str:
    return name.replace(".", "_")  # a dot would begin another setting


def _nodes(store: Any) -> dict[str, Any]:
    if "x" in store:
        return {"features": store.x}
    count = store.num_nodes if "num_nodes" in store else len(store.y) if "y" in store else None
    return {"ids": np.arange(count)} if count else {}


def _edges(store: Any) -> dict[str, Any]:
    # As (E, 2), which is also how an array of exactly two edges is read.
    edges, weights = {"path": store.edge_index.T, "first_id": 0}, getattr(store, "edge_weight", None)
    return edges if weights is None else edges | {"weight_file": weights}


def _targets(store: Any) -> dict[str, Any]:
    labels = {} if getattr(store, "y", None) is None else {"labels": store.y}
    splits = {name: getattr(store, mask) for name, mask in PYG_SPLITS.items() if hasattr(store, mask)}
    return labels | ({"splits": splits} if splits else {})
