"""Named series in a workdir: resuming, reuse, tidiness and the store."""

import json
import multiprocessing
import random
import shutil
import signal

import numpy as np
import pytest
import xarray

import hopstream
from hopstream.stages.propagation.engine import hop as engine
from hopstream.storage.errors import DamageError, InputError
from hopstream.storage.store import require_intact
from hopstream.storage.workdir_view import WorkdirView
from hopstream.training.data.opening import open_store
from support.interruptions import FILE_OPERATIONS, break_at, kill
from support.jobs import file_identities, propagate, read_hops, same_bits, small_blocks
from support.series import (
    LABEL_SERIES,
    SERIES,
    arrays,
    differing,
    make_series,
    read_series,
    series_settings,
    source_of,
)


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return source_of(tmp_path_factory.mktemp("graph"), arrays())


@pytest.fixture(scope="module")
def finished(tmp_path_factory, source):
    workdir = tmp_path_factory.mktemp("finished") / "run"
    make_series(workdir, source, keep="splits")
    return workdir


@pytest.fixture
def workdir(tmp_path, finished):
    return shutil.copytree(finished, tmp_path / "run")


@pytest.fixture
def computed(monkeypatch):
    """The titles of the hops that are computed."""
    titles, compute = [], engine.compute_hop
    monkeypatch.setattr(
        engine, "compute_hop", lambda hop, *rest: (titles.append(hop.title), compute(hop, *rest))
    )
    return titles


def states(workdir):
    return {stage["name"]: stage["state"] for stage in hopstream.status(workdir)["stages"]}


def attributes(workdir):
    return json.loads((workdir / "hops.zarr/zarr.json").read_text())["attributes"]["hopstream"]


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("keep", ["all", "splits"])
def test_kills_at_random_points_end_in_the_same_bits(tmp_path, source, keep):
    workdir, chance, stopped_in = tmp_path / "stormy", random.Random(0), set()
    series = {name: SERIES[name] for name in ("reduced", "slabs", "sample-known")}
    series["reduced"] = {"components": 4}  # with NPA, so that it also derives σ

    def disturbed(operation):
        break_at(operation, kill, FILE_OPERATIONS, pytest.MonkeyPatch())
        make_series(workdir, source, series, keep=keep)

    with small_blocks(chunk_bytes=32768):
        calm = make_series(tmp_path / "calm", source, series, keep=keep)
        for attempt in range(100):
            operation = chance.randint(30, 130 + 20 * attempt)
            child = multiprocessing.get_context("fork").Process(target=disturbed, args=(operation,))
            child.start()
            child.join()
            if child.exitcode == 0:
                break
            assert child.exitcode == -signal.SIGKILL
            stopped_in.add(WorkdirView(workdir).state().get("running"))
            assert "out of date" not in [state for name, state in states(workdir).items() if "series" in name]
    assert not differing(read_series(workdir), calm) and attributes(workdir) == attributes(tmp_path / "calm")
    assert stopped_in >= {f"series {name}" for name in series}


def test_a_rerun_does_nothing_even_after_clean(workdir, source, computed):
    stages = {f"series {name}" for name in SERIES}
    hopstream.clean(workdir)
    before = file_identities(workdir / "hops.zarr")
    make_series(workdir, source, keep="splits")
    assert not computed and file_identities(workdir / "hops.zarr") == before
    assert stages <= {name for name, state in states(workdir).items() if state == "finished"}
    plan = hopstream.plan(
        workdir=workdir, source=source, propagate={"hops": 2, "keep": "splits", "series": SERIES}
    )
    assert stages <= {stage["name"] for stage in plan["stages"] if stage["finished"]}


def test_the_cache_keeps_no_hop_of_a_named_series(finished):
    view = WorkdirView(finished)
    assert len(view.artefact_folders("hop")) == 1  # the default series' last whole hop, to go on from
    assert not view.artefact_folders("neighbours", "norms")


def test_new_labels_redo_only_the_label_series(tmp_path, workdir, source, computed):
    labels = arrays()["labels"]
    labels[0] = 3
    np.save(tmp_path / "labels.npy", labels)
    make_series(workdir, source | {"labels": tmp_path / "labels.npy"}, keep="splits")
    redone = {title.partition(",")[0] for title in computed if title.startswith("series")}
    assert redone == {f"series {name}" for name in LABEL_SERIES}


@pytest.mark.parametrize("keep", ["all", "splits"])
def test_series_that_overlap_keep_each_others_hops(tmp_path, source, computed, keep):
    series = {"same": {}, "again": {}, "last": {"hops": 4, "stored_hops": [4]}, "near": {"method": "sample"}}
    found = make_series(tmp_path / "run", source, series, method="plain", keep=keep)
    assert not [title for title in computed if title.startswith(("hop", "series again"))]
    alone = propagate(tmp_path / "alone", source, method="plain", hops=4, keep=keep)
    assert same_bits(read_hops(tmp_path / "run"), alone[:3]) and same_bits(found["last/hop_4"], alone[4])
    assert all(same_bits(found[f"{name}/hop_{k}"], alone[k]) for name in ("same", "again") for k in range(3))


@pytest.mark.parametrize("keep", ["all", "splits"])
def test_label_series_with_other_folds_share_no_hop(tmp_path, keep):
    """For 40 classes, both take slabs of 20: one in six folds, and the sampled one in four."""
    source = source_of(tmp_path, arrays() | {"labels": np.arange(150) * 7 % 40})
    series = {"known": {"of": "labels"}, "near": {"of": "labels", "method": "sample"}}
    together = make_series(tmp_path / "together", source, series, keep=keep)
    known, near = (make_series(tmp_path / name, source, {name: series[name]}, keep=keep) for name in series)
    assert not differing(together, known | near)


def test_a_new_series_leaves_hops_that_are_not_yet_published(tmp_path, source, computed):
    propagate(tmp_path / "run", source, method="plain", hops=2)
    propagate(tmp_path / "run", source, method="plain", hops=0)  # hops 1 and 2 move to the cache
    computed.clear()
    make_series(tmp_path / "run", source, {"last": {"hops": 3, "stored_hops": [3]}}, method="plain")
    assert computed == ["series last, hop 3"]


@pytest.mark.parametrize("harm", ["missing", "changed"])
def test_damage_to_one_of_two_equal_members_is_repaired(workdir, source, finished, harm):
    for member in ("hop_0", "series/attention/hop_0"):
        chunk = workdir / "hops.zarr" / member / "c/0/0"
        size = chunk.stat().st_size
        chunk.unlink()
        if harm == "changed":
            chunk.write_bytes(bytes(size))
            assert hopstream.verify(workdir) == [chunk]
        assert not differing(make_series(workdir, source, keep="splits"), read_series(finished))
        assert hopstream.verify(workdir) == []


def test_a_damaged_series_is_refused_as_an_input(workdir):
    hop = workdir / "hops.zarr/series/known/hop_1"
    (hop / "c/0/0").unlink()
    with pytest.raises(DamageError):
        require_intact(hop)


def test_a_store_loses_the_series_that_are_no_longer_asked_for(workdir, source):
    assert attributes(workdir)["series"]
    propagate(workdir, source, hops=2, keep="splits")
    assert (attributes(workdir)["format"], attributes(workdir)["series"]) == (2, {})
    assert not (workdir / "hops.zarr/series").exists()


def test_series_open_in_dask_xarray_and_a_zip(tmp_path, finished):
    store, expected = finished / "hops.zarr", read_series(finished)["known/hop_2"]
    assert same_bits(hopstream.open_hop(finished, 2, series="known").compute(), expected)
    assert same_bits(xarray.open_zarr(store, group="series/known", consolidated=False).hop_2.values, expected)
    assert "hop_2" in hopstream.open_xarray(finished)
    zipped = open_store(shutil.make_archive(tmp_path / "store", "zip", store))
    assert same_bits(zipped.series["known"].hops[2].take(np.arange(len(expected))), expected)
    with pytest.raises(InputError, match=r"has hops \[1, 2, 3\] of known, not 0"):
        hopstream.open_hop(finished, 0, series="known")
    with pytest.raises(InputError, match="no series 'knwon', only default, "):
        hopstream.open_hop(finished, 1, series="knwon")


def test_like_reuses_sigma_and_the_projection(tmp_path, finished):
    given = arrays(seed=1)
    given["features"] *= 3
    other, theirs = source_of(tmp_path, given), read_series(finished)
    found = make_series(tmp_path / "run", other, {}, like=finished)
    assert series_settings(tmp_path / "run") == series_settings(finished)
    assert differing(found, theirs) == theirs.keys() - {"reduced/projection"}
    with pytest.raises(InputError, match=r"reduced\.components is 5, but propagate\.like has"):
        make_series(tmp_path / "run", other, {"reduced": {"components": 5}}, like=finished)


def test_a_series_of_hop_0_alone_derives_no_sigma(workdir, source):
    make_series(workdir, source, {"first": {"stored_hops": [0]}}, keep="splits")
    assert series_settings(workdir)["first"]["sigma"] == "auto"


def test_the_store_keeps_a_series_that_another_saved_model_reads(tmp_path, source):
    series = {"in": {"direction": "in"}, "unread": {"of": "degrees"}}
    common = {"workdir": tmp_path / "run", "source": source, "progress": False}
    hopstream.run(**common, propagate={"series": series}, train={"model": "sign", "epochs": 1})
    hopstream.run(**common, train={"model": "sgc", "epochs": 1})
    assert list(series_settings(tmp_path / "run")) == ["in"]
    assert hopstream.predict(tmp_path / "run", tmp_path / "out.csv", model="sign", progress=False).exists()
