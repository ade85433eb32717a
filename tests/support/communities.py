"""A small generated graph whose edges follow its three classes as closely as is asked."""

import numpy as np

CLASSES = 3


def community_source(folder, homophily, nodes=300, seed=0):
    """Saves the graph and returns its `source` settings. Homophily 0 is chance, and 1 is always."""
    random = np.random.default_rng(seed)
    labels = np.arange(nodes) % CLASSES
    sources = random.integers(nodes, size=8 * nodes)
    agrees = random.random(len(sources)) < 1 / CLASSES + homophily * (1 - 1 / CLASSES)
    classes = (labels[sources] + np.where(agrees, 0, random.integers(1, CLASSES, len(sources)))) % CLASSES
    targets = CLASSES * random.integers(nodes // CLASSES, size=len(sources)) + classes
    features = random.normal(size=(nodes, 8)) + 0.7 * np.eye(CLASSES, 8)[labels]
    train, valid, test = np.split(random.permutation(nodes), [nodes // 2, 4 * nodes // 5])

    def saved(name, values):
        np.save(folder / f"{name}.npy", values)
        return folder / f"{name}.npy"

    return {
        "edges": saved("edges", np.column_stack([sources, targets])),
        "features": saved("features", features.astype(np.float32)),
        "labels": saved("labels", labels),
        "splits": {
            "train": saved("train", train),
            "valid": saved("valid", valid),
            "test": saved("test", test),
        },
    }
