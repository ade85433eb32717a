"""A small graph, runs with named series on it, and those series from dense matrices."""

import numpy as np
import zarr

from hopstream.stages.sampling import node_draws
from support import reference
from support.jobs import propagate, save

NODES, ISOLATED = 150, 5
TRAIN, VALID, TEST = np.arange(0, NODES, 6), np.arange(1, NODES, 30), np.arange(2, NODES, 30)
# One of each way in which a series is made.
SERIES = {
    "attention": {"direction": "in", "hops": 3, "stored_hops": [0, 3]},
    "reduced": {"components": 4, "method": "plain", "dtype": "float16"},
    "sample": {"method": "sample", "sampled_columns": 3, "direction": "out"},
    "degrees": {"of": "degrees"},
    "known": {"of": "labels", "hops": 3},
    "slabs": {"of": "labels", "folds": 32, "r": 0.5, "self_loops": "one"},
    "unseen": {"of": "labels", "folds": 1},
    "sample-known": {"of": "labels", "method": "sample", "hops": 3},
}
LABEL_SERIES = [name for name, settings in SERIES.items() if settings.get("of") == "labels"]


def arrays(seed=0, width=70):
    """Five classes, a hub, repeats, self loops, and isolated nodes at the end."""
    random = np.random.default_rng(seed)
    edges = random.integers(NODES - ISOLATED, size=(300, 2))
    edges[:30, 0], edges[30:33] = 0, [[6, 6], [12, 18], [12, 18]]
    features = random.normal(size=(NODES, width)).astype(np.float32)
    return {"edges": edges, "features": features, "labels": np.arange(NODES) % 5}


def source_of(folder, given):
    return save(folder, **given) | {"splits": save(folder, train=TRAIN, valid=VALID, test=TEST)}


def make_series(workdir, source, series=SERIES, **settings):
    propagate(workdir, source, **{"hops": 2, "series": series} | settings)
    return read_series(workdir)


def read_series(workdir):
    """The members of `series` as zarr reads them, by NAME/MEMBER."""
    group = zarr.open_group(workdir / "hops.zarr/series", mode="r")
    return {name: each[:] for name, each in group.members(max_depth=1) if isinstance(each, zarr.Array)}


def series_settings(workdir):
    listed = zarr.open_group(workdir / "hops.zarr", mode="r").attrs["hopstream"].get("series", {})
    return {name: info["settings"] for name, info in listed.items()}


def differing(left, right):
    assert left.keys() == right.keys()
    return {name for name in left if left[name].tobytes() != right[name].tobytes()}


def visible_labels(hot, folds):
    """(reader, node, class): the training labels that each reader's rows are made from."""
    training = np.isin(np.arange(NODES), TRAIN)
    if folds == 1:
        return ~training[:, None, None] * (hot * training[:, None])
    fold = (folds * node_draws(np.arange(NODES), purpose=0)).astype(int)
    shares = np.where(training[:, None], fold[:, None] != fold, 1 - 1 / folds)
    return (shares * training)[:, :, None] * hot


def label_hop(operator, hot, folds, hop):
    return np.einsum("ij,ijc->ic", np.linalg.matrix_power(operator, hop), visible_labels(hot, folds))


def mean_operator(edges, weights=None, direction="both"):
    return reference.normalised(reference.adjacency(NODES, edges, weights, direction, "none"), r=0)
