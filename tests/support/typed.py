"""A small generated graph of papers, authors, venues and cities, and its paths in SciPy."""

import numpy as np
import pandas as pd
import scipy.sparse

COUNTS = {"paper": 150, "author": 210, "city": 7, "venue": 12}
ENDS = {
    "cites": ("paper", "paper"),
    "writes": ("author", "paper"),
    "at": ("paper", "venue"),
    "lives": ("author", "city"),
}
CLASSES = 3
SPLITS = {"train": np.arange(90), "valid": np.arange(90, 120), "test": np.arange(120, 140)}


def generated(seed=0):
    """Edges, their weights, features and labels. Only `writes` has weights, and edges follow the classes."""
    random, edges = np.random.default_rng(seed), {}
    for name, (source, target) in ENDS.items():
        count = 3 * COUNTS[source]
        pairs = np.column_stack(
            [np.arange(count) % COUNTS[source], random.integers(COUNTS[target], size=count)]
        )
        alike = pairs[:, 1] // CLASSES * CLASSES + pairs[:, 0] % CLASSES
        pairs[:, 1] = np.where((random.random(count) < 0.85) & (alike < COUNTS[target]), alike, pairs[:, 1])
        edges[name] = np.vstack([pairs, [[0, 0], [1, 1], [0, 0]]])  # the diagonal, and a repeat
    labels = np.arange(COUNTS["paper"]) % CLASSES
    features = {
        "paper": random.normal(size=(COUNTS["paper"], 5)) + np.eye(CLASSES, 5)[labels],
        "venue": random.normal(size=(COUNTS["venue"], 2)),
    }
    weights = {"writes": random.integers(1, 5, len(edges["writes"])).astype(np.float32)}
    return edges, weights, {name: values.astype(np.float32) for name, values in features.items()}, labels


EDGES, WEIGHTS, FEATURES, LABELS = generated()


def write_arrays(folder, labels=LABELS):
    """The `source` settings."""

    def saved(name, values):
        np.save(folder / name, values)
        return folder / f"{name}.npy"

    folder.mkdir(parents=True, exist_ok=True)
    relations = {
        name: {"path": saved(name, EDGES[name]), "source_type": source, "target_type": target}
        for name, (source, target) in ENDS.items()
    }
    relations["writes"]["weight_file"] = saved("weights", WEIGHTS["writes"])
    return {
        "nodes": {name: {"features": saved(name, values)} for name, values in FEATURES.items()},
        "relations": relations,
        "labelled_type": "paper",
        "labels": saved("labels", labels),
        "splits": {name: saved(name, nodes) for name, nodes in SPLITS.items()},
    }


def adjacency(relation, near):
    """Rows of the type `near`. A repeated pair keeps its largest weight."""
    source, target = ENDS[relation]
    dense = np.zeros((COUNTS[source], COUNTS[target]))
    np.maximum.at(dense, tuple(EDGES[relation].T), WEIGHTS.get(relation, 1))
    dense = np.maximum(dense, dense.T) if source == target else dense if near == source else dense.T
    return scipy.sparse.csr_array(dense), target if near == source else source


def row_means(matrix):
    return scipy.sparse.diags_array(1 / np.maximum(matrix.sum(axis=1), 1e-30)) @ matrix


def path_operator(relations):
    """The matrix that takes means along the path, and the type at its far end."""
    operator, here = scipy.sparse.eye_array(COUNTS["paper"]), "paper"
    for relation in relations:
        step, here = adjacency(relation, here)
        operator = operator @ row_means(step)
    return operator, here


def write_shop(folder, customers=400, products=60, seed=0):
    """Customers buy mostly from the department that their label names. Both kinds of id count from 1."""
    random = np.random.default_rng(seed)
    buyer = np.repeat(np.arange(customers), 5)
    department = np.where(random.random(len(buyer)) < 0.8, buyer % 3, random.integers(3, size=len(buyer)))
    bought = 3 * random.integers(products // 3, size=len(buyer)) + department
    names = np.array(["garden", "kitchen", "toys"])
    tables = {
        "orders": {
            "order_id": np.arange(len(buyer)) + 5000,
            "product_id": bought + 1,
            "customer_id": buyer + 1,
            "kind": np.where(random.random(len(buyer)) < 0.2, "returned", "kept"),
        },
        "products": {
            "product_id": np.arange(products) + 1,
            "department": names[np.arange(products) % 3],
            "price": np.round(10 + np.arange(products) % 7 * 1.5, 2),
        },
        "customers": {"customer_id": np.arange(customers) + 1, "segment": names[np.arange(customers) % 3]},
    }
    folder.mkdir(parents=True, exist_ok=True)
    for name, columns in tables.items():
        pd.DataFrame(columns).to_csv(folder / f"{name}.csv", index=False)
    return {
        "edges": {"path": folder / "orders.csv", "source_type": "customer", "target_type": "product"},
        "nodes": {"product": {"features": {"path": folder / "products.csv", "vectorize": True}}},
        "labelled_type": "customer",
        "labels": folder / "customers.csv",
    }
