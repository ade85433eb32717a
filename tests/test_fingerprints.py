"""The same inputs and settings name the same artefacts as in each release, or users' work would be redone."""

import json
from functools import cache
from pathlib import Path

import numpy as np
import pytest

import hopstream
from support import releases
from support.releases import PINNED_ROWS, name_of, restricted

CASES, SERIES = releases.pinned("recipes.json"), releases.pinned("series.json")


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    @cache
    def inputs(release):
        folder = tmp_path_factory.mktemp("inputs")
        releases.unpack(release / "inputs.tar.xz", folder)
        return folder

    return inputs


def propagate(release, case):
    settings, workdir = (CASES | SERIES)[release, case]["settings"], Path("runs", case)
    if like := settings["propagate"].get("like"):
        propagate(release, Path(like).name)
    if release.name == "0.1.0" and settings["source"].get("random_features"):
        workdir.mkdir(parents=True)  # only a workdir that this release began keeps its generator
        (workdir / "workdir.json").write_text(json.dumps({"format": 1, "settings": settings}))
    settings = releases.upgraded(settings) | {"resources": {"device": "cpu", "threads": 1}}
    hopstream.run(workdir=workdir, until="propagate", progress=False, **settings)
    return workdir


def assert_same_names(workdir, then):
    now = releases.stored_names(workdir)
    for part in ("recipes", "inputs", "members", "propagation"):
        assert {key: now[part].get(key) for key in then[part]} == then[part]
    assert now["folders"] == then["folders"]


def assert_close(now, then):
    tolerance = 2e-3 if then.dtype == np.float16 else 1e-5
    np.testing.assert_allclose(now, then, tolerance, tolerance, strict=True)


@pytest.mark.parametrize(("release", "case"), CASES, ids=name_of)
def test_recipes_fingerprints_and_hops_are_those_of_the_release(inputs, monkeypatch, release, case):
    monkeypatch.chdir(inputs(release))
    workdir = propagate(release, case)
    assert_same_names(workdir, CASES[release, case])
    with np.load("last_rows.npz") as pinned:
        assert_close(releases.last_rows(workdir), pinned[case])


@pytest.mark.parametrize(("release", "case"), SERIES, ids=name_of)
def test_every_kind_of_series_has_the_recipes_and_bits_of_the_release(inputs, monkeypatch, release, case):
    monkeypatch.chdir(inputs(release))
    workdir, then = propagate(release, case), SERIES[release, case]
    members = releases.hop_members(workdir)
    with np.load("series_rows.npz") as pinned:
        for member in then["bits"]:
            assert_close(members[member][-PINNED_ROWS:], pinned[f"{case}:{member}"])
    if releases.processor() == then["processor"]:
        assert {member: releases.digest(values) for member, values in members.items()} == then["bits"]
        assert restricted(releases.stored_names(workdir)["series"], then["series"]) == then["series"]
    elif "like" in case:
        return  # its recipes hold the digest of a projection, and so that one's last bits
    assert_same_names(workdir, then)
