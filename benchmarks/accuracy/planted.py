"""Generated graphs in which one known cause decides the labels."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse
from scipy.sparse.csgraph import shortest_path

COLUMNS, CAUSE = ["age", "visits", "spend", "rating", "tenure", "returns"], "spend"
FIRST_PRODUCT = 1_000_000
# A cause decides a node if it lies this many standard deviations from where the label changes.
DECISIVE, NOISE = 0.5, 0.2


class Planted(NamedTuple):
    """`decided` are node ids. `edges` has the ids of every type, which all differ."""

    source: dict[str, Any]
    column: str | None
    distance: int | None  # None: any
    decided: np.ndarray
    edges: pd.DataFrame

    def is_cause(self, reason: Any) -> bool:
        if self.column is None:
            return "label" in reason.text
        return (reason.column, reason.distance) == (self.column, self.distance)

    def distances(self, node: int) -> pd.Series:
        """From `node`, by id."""
        ids, ends = np.unique(self.edges.to_numpy(), return_inverse=True)
        linked = _linked(ends.reshape(-1, 2), len(ids))
        return pd.Series(shortest_path(linked, unweighted=True, indices=np.searchsorted(ids, node)), ids)


def _linked(pairs: np.ndarray, nodes: int) -> scipy.sparse.csr_array:
    listed = scipy.sparse.coo_array((np.ones(len(pairs)), pairs.T), (nodes, nodes))
    return ((listed + listed.T) > 0).astype(np.float64).tocsr()


def _table(ids: np.ndarray, names: list[str], random: np.random.Generator) -> pd.DataFrame:
    """Each column has its own unit."""
    values = (random.normal(size=(len(ids), len(names))) + 4) * 3.0 ** np.arange(len(names))
    return pd.DataFrame(values.round(2), pd.Index(ids, name="id"), names)


def _saved(folder: Path, **tables: pd.DataFrame) -> dict[str, Any]:
    folder.mkdir(parents=True, exist_ok=True)
    for name, table in tables.items():
        table.to_csv(folder / f"{name}.csv", index=table.index.name == "id")
    return {name: folder / f"{name}.csv" for name in tables}


def _pairs(nodes: int, degree: int, random: np.random.Generator) -> np.ndarray:
    """Every node has an edge, and none is a loop."""
    sources = np.arange(nodes * degree // 2) % nodes
    return np.column_stack([sources, (sources + random.integers(1, nodes, len(sources))) % nodes])


def _labels(signal: np.ndarray, ids: np.ndarray) -> tuple[pd.DataFrame, np.ndarray]:
    standard = (signal - signal.mean()) / signal.std()
    noisy = standard + np.random.default_rng(9).normal(0, NOISE, len(ids))
    return pd.DataFrame({"churned": noisy > 0}, pd.Index(ids, name="id")), ids[np.abs(standard) > DECISIVE]


def column_at(distance: int, folder: Path, nodes: int, extra_columns: int = 0) -> Planted:
    """The label is whether the mean of one column is high, over the nodes at exactly this distance."""
    random, ids = np.random.default_rng(distance), 7 + 3 * np.arange(nodes)
    pairs, features = _pairs(nodes, 6, random), _table(ids, COLUMNS, random)
    noise = pd.DataFrame(random.normal(size=(nodes, extra_columns)).round(2), features.index)
    features = features.join(noise.add_prefix("extra_"))
    ring = within = scipy.sparse.eye_array(nodes, format="csr")
    for _ in range(distance):
        wider = ((within + within @ _linked(pairs, nodes)) > 0).astype(np.float64)
        ring, within = wider - within, wider
    labels, decided = _labels(ring @ features[CAUSE].to_numpy() / ring.sum(axis=1), ids)
    edges = pd.DataFrame(ids[pairs], columns=["source", "target"])
    return Planted(
        _saved(folder, edges=edges, features=features, labels=labels), CAUSE, distance, decided, edges
    )


def known_labels(folder: Path, nodes: int) -> Planted:
    """Nine in ten edges join nodes of one class, and the columns are noise."""
    random, ids = np.random.default_rng(3), 7 + 3 * np.arange(nodes)
    pairs, classes = _pairs(nodes, 10, random), np.arange(nodes) % 2
    pairs[:, 1] ^= (classes[pairs[:, 0]] != classes[pairs[:, 1]]) != (random.random(len(pairs)) < 0.1)
    pairs = pairs[pairs[:, 0] != pairs[:, 1]]
    linked = _linked(pairs, nodes)
    agreement = 1 - np.abs(linked @ classes / linked.sum(axis=1) - classes)
    edges = pd.DataFrame(ids[pairs], columns=["source", "target"])
    labels = pd.DataFrame({"team": np.array(["red", "blue"])[classes]}, pd.Index(ids, name="id"))
    source = _saved(folder, edges=edges, features=_table(ids, COLUMNS, random), labels=labels)
    return Planted(source, None, None, ids[agreement > 0.75], edges)


def other_type(folder: Path, nodes: int) -> Planted:
    """The label is whether the products that a customer bought have a high mean price."""
    random, ids = np.random.default_rng(4), 7 + 3 * np.arange(nodes)
    products = _table(FIRST_PRODUCT + np.arange(nodes // 2), ["weight", "price", "stock"], random)
    bought = {"customer": ids.repeat(4), "product": random.choice(products.index, 4 * nodes)}
    orders = pd.DataFrame(bought).drop_duplicates()
    prices = products.price[orders["product"]].groupby(orders.customer.to_numpy()).mean()
    labels, decided = _labels(prices.to_numpy(), ids)
    files = _saved(
        folder, orders=orders, customers=_table(ids, COLUMNS, random), products=products, labels=labels
    )
    source = {
        "nodes": {"customer": {"features": files["customers"]}, "product": {"features": files["products"]}},
        "relations": {
            "bought": {"path": files["orders"], "source_type": "customer", "target_type": "product"}
        },
        "labelled_type": "customer",
        "labels": files["labels"],
    }
    return Planted(source, "price", 1, decided, orders)


CAUSES: dict[str, Callable[..., Planted]] = {
    "Own column": partial(column_at, 0),
    "Neighbours' column": partial(column_at, 1),
    "A column at distance 2": partial(column_at, 2),
    "Known labels": known_labels,
    "A column of another type": other_type,
}
