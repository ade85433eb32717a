"""Small generated graphs whose links can be predicted, and runs on them."""

import numpy as np
import pandas as pd

import hopstream

GROUP = 12


def grouped_edges(nodes=360, edges=1500, seed=0):
    """Nine in ten join two nodes of one group of `GROUP`. No pair comes twice, in either order."""
    random = np.random.default_rng(seed)
    sources = random.integers(nodes, size=edges)
    near = sources // GROUP * GROUP + random.integers(GROUP, size=edges)
    targets = np.where(random.random(edges) < 0.9, near, random.integers(nodes, size=edges))
    frame = pd.DataFrame({"source": sources, "target": targets})
    is_new = ~pd.DataFrame(np.sort(frame.to_numpy(), axis=1)).duplicated()
    return frame[is_new & (sources != targets)].reset_index(drop=True)


def named(edges, source="n", target="n"):
    return edges.assign(source=source + edges.source.astype(str), target=target + edges.target.astype(str))


def group_features(nodes=360, prefix="n"):
    """They tell a node's group, with some noise."""
    random = np.random.default_rng(1)
    values = random.normal(size=(nodes // GROUP + 1, 6))[np.arange(nodes) // GROUP]
    frame = pd.DataFrame(values + 0.1 * random.normal(size=values.shape), columns=list("abcdef"))
    return frame.assign(id=[f"{prefix}{node}" for node in range(nodes)])


def dated_edges(repeats):
    """Over 100 days. With `repeats`, some pairs meet again and again."""
    edges, random = grouped_edges(edges=2500), np.random.default_rng(2)
    edges = edges.iloc[random.integers(500, size=4000)] if repeats else edges
    days = pd.to_timedelta(random.integers(100, size=len(edges)), "D")
    return edges.assign(day=pd.Timestamp("2024-01-01") + days).reset_index(drop=True)


def train(workdir, source, labels=None, model="lightgbm", **settings):
    settings = {"train": {"model": model, "epochs": 30}, "resources": {"threads": 1}} | settings
    source = source | {"labels": {"kind": "links"} | (labels or {})}
    return hopstream.run(workdir=workdir, source=source, progress=False, **settings)


def predicted(workdir, **request):
    return pd.read_parquet(
        hopstream.predict(workdir, workdir / "predicted.parquet", progress=False, **request)
    )
