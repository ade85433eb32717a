"""The same inputs and settings name the same artefacts as in the release, or users' work would be redone."""

import json
from pathlib import Path

import numpy as np
import pytest

import hopstream
from support.releases import RELEASE, last_rows, read_json, stored_names, unpack

CASES = read_json(RELEASE / "recipes.json")


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inputs")
    unpack(RELEASE / "inputs.tar.xz", folder)
    return folder


def propagate(case):
    settings, workdir = CASES[case]["settings"], Path("runs", case)
    if like := settings["propagate"].get("like"):
        propagate(Path(like).name)
    if settings["source"].get("random_features"):  # only a workdir that the release began keeps its generator
        workdir.mkdir(parents=True)
        (workdir / "workdir.json").write_text(json.dumps({"format": 1, "settings": settings}))
    resources = {"device": "cpu", "threads": 1}
    hopstream.run(workdir=workdir, until="propagate", resources=resources, progress=False, **settings)
    return workdir


@pytest.mark.parametrize("case", CASES)
def test_recipes_fingerprints_and_hops_are_those_of_the_release(inputs, monkeypatch, case):
    monkeypatch.chdir(inputs)
    workdir = propagate(case)
    now, then = stored_names(workdir), CASES[case]
    for part in ("recipes", "inputs", "members", "propagation"):
        assert {key: now[part].get(key) for key in then[part]} == then[part]
    assert now["folders"] == then["folders"]
    with np.load("last_rows.npz") as pinned:
        tolerance = 2e-3 if pinned[case].dtype == np.float16 else 1e-5
        np.testing.assert_allclose(last_rows(workdir), pinned[case], tolerance, tolerance, strict=True)
