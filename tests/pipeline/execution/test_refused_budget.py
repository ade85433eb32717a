"""A refused budget names one figure that will do. Each command is a process of its own."""

import re

import numpy as np
import pandas as pd
import pytest

import hopstream
from support.jobs import command, write_graph


@pytest.mark.parametrize("budget", ["150MiB", "400MiB"], ids=["too small to read", "too small to train"])
def test_the_budget_that_a_refusal_names_is_not_refused(tmp_path, budget):
    edges, features, labels = map(np.load, write_graph(tmp_path, classes=12).values())
    pd.DataFrame(edges, columns=["source", "target"]).to_csv(tmp_path / "edges.csv", index=False)
    pd.DataFrame(features).add_prefix("x").assign(label=labels).rename_axis("id").to_csv(
        tmp_path / "nodes.csv"
    )
    words = ["run", "source.edges=edges.csv", "source.features=nodes.csv", "source.labels=nodes.csv"]
    words += [
        "workdir=run",
        "propagate.hops=1",
        "train.effort=quick",
        "train.epochs=1",
        "resources.device=cpu",
    ]
    refused = command(*words, f"resources.memory={budget}", cwd=tmp_path)
    assert refused.returncode == 2 and "train.model=sgc" in refused.stderr
    assert not list(tmp_path.glob("run/cache/hop-*")) and not list(tmp_path.glob("run/graph/*"))
    done = command(*words, re.search(r"resources.memory=\d+MiB", refused.stderr)[0], cwd=tmp_path)
    assert done.returncode == 0, done.stderr


def test_the_plan_names_both_ways_out_of_a_budget_too_small_for_the_default_model(tmp_path):
    job = {"workdir": tmp_path / "run", "source": write_graph(tmp_path), "resources": {"memory": "100MiB"}}
    assert re.search(
        r"Set resources.memory=\d+MiB or more. Or set train.model=sgc", hopstream.plan(**job)["refusal"]
    )
    assert "train.model" not in hopstream.plan(**job, train={"model": "sign"})["refusal"]


@pytest.mark.parametrize("is_dated", [False, True])
def test_a_lighter_model_is_not_advised_where_it_would_be_refused(tmp_path, is_dated):
    days = np.datetime64("2024-01-01") + np.arange(200)
    edges = pd.DataFrame({"source": np.arange(200) % 20, "target": np.arange(200) % 7})
    source = {"edges": edges, "labels": np.arange(20) % 2}  # without features
    if is_dated:
        source = {"edges": edges.assign(day=days), "labels": {"ahead": "14d"}, "random_features": 4}
    refusal = hopstream.plan(workdir=tmp_path, source=source, resources={"memory": "200MiB"})["refusal"]
    assert "Set resources.memory=" in refusal and "sgc" not in refusal
