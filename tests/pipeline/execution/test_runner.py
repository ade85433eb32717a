import json
import logging
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
import zarr

import hopstream
from hopstream.execution import planner
from hopstream.storage.workdir import Workdir
from support.jobs import (
    SGC,
    arguments,
    command,
    file_identities,
    propagate,
    read_hops,
    same_bits,
    save,
    write_graph,
)


@pytest.fixture
def source(tmp_path):
    return write_graph(tmp_path / "graph")


@pytest.fixture
def workdir(tmp_path):
    return tmp_path / "run"


def rewritten(workdir, change):
    """The store's members, and `graph`, whose data `change` wrote again."""
    before = file_identities(workdir, "[0-9]*")
    change()
    fresh = [
        path.relative_to(workdir).parts
        for key, path in file_identities(workdir, "[0-9]*").items()
        if key not in before
    ]
    return {parts[1] if parts[0] == "hops.zarr" else parts[0] for parts in fresh} - {"cache"}


@pytest.mark.parametrize(("name", "published"), [("cora", 83.0), ("citeseer", 73.6)])
def test_published_accuracy(real_data, workdir, name, published):
    result = hopstream.run(
        name, workdir=workdir, source={"root": real_data / "planetoid"}, train={"runs": 10}
    )
    assert 100 * result.metrics["test"]["mean"] == pytest.approx(published, abs=0.5)


@pytest.mark.parametrize("masks", [False, True])
def test_the_plan_counts_the_kept_rows(tmp_path, workdir, masks):
    source = write_graph(tmp_path, nodes=4000, edges=4000, labelled=0.01)
    labelled = np.load(source["labels"]) >= 0
    if masks:
        labelled[2000:] = False
        early = np.arange(4000) < 1000
        source["splits"] = save(tmp_path, train=labelled & early, valid=labelled & ~early)
    stages = hopstream.plan(workdir=workdir, source=source, propagate={"keep": "splits"}, train=SGC)["stages"]
    assert stages[-2]["detail"].endswith(f"about {labelled.sum()} rows")


@pytest.mark.parametrize("cleaned", [False, True])
def test_the_plan_shows_the_hops_that_raising_hops_computes_again(tmp_path, workdir, cleaned):
    source = write_graph(tmp_path, nodes=2000, edges=4000, labelled=0.01)
    settings = {"keep": "splits", "sigma": 1}
    propagate(workdir, source, hops=4, **settings)
    if cleaned:
        hopstream.clean(workdir)
    Workdir(workdir).update_state(measured={})
    plan = hopstream.plan(workdir=workdir, source=source, propagate=settings | {"hops": 5}, train=SGC)
    propagate(workdir, source, hops=5, **settings)
    to_do = {stage["name"] for stage in plan["stages"] if not stage["finished"]} - {"source", "train"}
    assert to_do == Workdir(workdir).state()["measured"].keys()
    assert "hop 4" in to_do and ("hop 1" in to_do) == cleaned


def test_the_commands_from_start_to_finish(tmp_path, source, workdir):
    settings = [*arguments(source, workdir=workdir), "train.model=sgc"]
    assert json.loads(command("plan", *settings, "--json").stdout)["nodes"] == 120
    assert not workdir.exists()
    done = command("run", *settings, "--verbose")
    assert done.returncode == 0 and "σ = " in done.stderr and "120 nodes, 500 edges" in done.stderr
    metrics = json.loads((workdir / "metrics.json").read_text())
    assert metrics["test"]["mean"] > 0.7 and f"{100 * metrics['test']['mean']:.1f} ± " in done.stdout
    assert {
        stage["state"] for stage in json.loads(command("status", workdir, "--json").stdout)["stages"]
    } == {"finished"}
    assert "hop 3" in command("status", workdir).stdout and "finished" in command("plan", *settings).stdout
    assert command("verify", workdir).returncode == command("clean", workdir).returncode == 0
    assert rewritten(workdir, lambda: command("run", *settings)) == set()
    shutil.copytree(workdir / "hops.zarr", tmp_path / "copy.zarr")
    assert command("train", "copy.zarr", "train.model=mlp", cwd=tmp_path).returncode == 0
    assert (tmp_path / "runs/copy/models/mlp").is_dir()


def test_the_cpu_stages_and_a_finished_run_load_no_torch(source, workdir):
    def loaded(until):
        paths = {name: str(path) for name, path in source.items()}
        script = "import hopstream, sys"
        script += f"; hopstream.run(workdir={str(workdir)!r}, source={paths}, train={SGC}, {until=})"
        script += "; print(*sorted({'torch', 'numba', 'pyarrow'} & set(sys.modules)))"
        done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
        return done.stdout.splitlines()[-1].split()  # after the summary

    assert loaded("propagate") == ["numba"]
    hopstream.run(workdir=workdir, source=source, train=SGC)
    assert loaded("train") == []


@pytest.mark.parametrize(
    ("change", "redone", "reason"),
    [
        ({}, set(), ""),
        ({"resources": {"threads": 1, "memory": "64GiB"}}, set(), ""),
        ({"hops": 4}, {"hop_3", "hop_4"}, ""),
        ({"temperature": 2}, {"hop_1", "hop_2"}, "propagate.temperature changed from 10.0 to 2.0"),
        ({"graph": {"self_loops": "none"}}, {"hop_1", "hop_2"}, "graph.self_loops changed from one to none"),
        (
            {"graph": {"direction": "in"}},
            {"graph", "hop_1", "hop_2"},
            "graph.direction changed from both to in",
        ),
        ({"normalize": "l2"}, {"hop_0", "hop_1", "hop_2"}, "propagate.normalize changed from none to l2"),
    ],
)
def test_a_changed_setting_redoes_just_what_depends_on_it(
    tmp_path, source, workdir, caplog, change, redone, reason
):
    caplog.set_level(logging.INFO, "hopstream")
    propagate(workdir, source, hops=2, sigma=2)
    settings = {"hops": 2, "sigma": 2} | change
    assert rewritten(workdir, lambda: propagate(workdir, source, **settings)) == redone
    assert reason in caplog.text
    assert same_bits(read_hops(workdir), propagate(tmp_path / "fresh", source, **settings))


def test_changed_inputs_redo_just_what_depends_on_them(source, workdir, caplog):
    caplog.set_level(logging.INFO, "hopstream")
    propagate(workdir, source, hops=1)
    np.save(source["labels"], (np.load(source["labels"]) + 1) % 3)
    assert rewritten(workdir, lambda: propagate(workdir, source, hops=1)) == {"labels", "split"}
    np.save(source["features"], 2 * np.load(source["features"]))
    states = {stage["name"]: stage["state"] for stage in hopstream.status(workdir)["stages"]}
    assert states == {
        "graph": "finished",
        "features": "out of date",
        "hop 1": "out of date",
        "train": "not started",
    }
    assert rewritten(workdir, lambda: propagate(workdir, source, hops=1)) == {"hop_0", "hop_1"}
    assert "source.features changed" in caplog.text


def test_lowering_hops_loses_nothing(source, workdir):
    hopstream.run(workdir=workdir, source=source, propagate={"hops": 3}, train=SGC)
    before = file_identities(workdir / "hops.zarr/hop_3/c")
    hopstream.run(workdir=workdir, source=source, propagate={"hops": 1}, train=SGC)
    assert len(read_hops(workdir)) == 2
    propagate(workdir, source, hops=3)
    assert file_identities(workdir / "hops.zarr/hop_3/c") == before


def test_a_moved_workdir_is_still_finished(tmp_path, source, workdir):
    propagate(workdir, source)
    moved = workdir.rename(tmp_path / "moved")
    assert rewritten(moved, lambda: propagate(moved, source)) == set()
    assert {stage["state"] for stage in hopstream.status(moved)["stages"][:-1]} == {"finished"}


def test_a_busy_workdir_is_refused(source, workdir):
    with Workdir.locked(workdir):
        refused = command("run", *arguments(source, workdir=workdir))
        assert hopstream.status(workdir)["running"]
    assert refused.returncode == 2 and "is busy" in refused.stderr


def test_files_we_did_not_make_are_left_alone(tmp_path, source, workdir):
    with pytest.raises(hopstream.InputError, match="its graph would be overwritten"):
        propagate(tmp_path, source)
    propagate(workdir, source)
    theirs = [workdir / name for name in ("notes.txt", "cache/notes.txt", "hops.zarr/mine/notes.txt")]
    for path in theirs:
        path.parent.mkdir(exist_ok=True)
        path.write_text("mine")
    hopstream.run(workdir=workdir, source=source, propagate={"hops": 1}, train=SGC)
    hopstream.clean(workdir)
    assert [path.read_text() for path in theirs] == ["mine"] * 3


def test_what_the_user_adds_to_the_store_is_carried_over(source, workdir):
    propagate(workdir, source, hops=2)
    store = zarr.open_group(workdir / "hops.zarr", mode="a")
    store["split/holdout"] = np.arange(3)
    store.attrs["owner"] = store["split"].attrs["owner"] = "me"
    shutil.copytree(workdir / "hops.zarr/hop_2", workdir / "hops.zarr/saved")
    (workdir / "hops.zarr/linked").symlink_to("saved")
    saved = store["saved"][:]
    propagate(workdir, source | {"labels": None}, hops=1)
    zarr.open_group(workdir / "hops.zarr", mode="a")["labels"] = np.arange(120)
    propagate(workdir, source | {"labels": None}, hops=0)
    with pytest.raises(hopstream.InputError, match=r"hops\.zarr/labels was not written by hopstream"):
        propagate(workdir, source)
    store = zarr.open_group(workdir / "hops.zarr", mode="r")
    assert set(store) == {"hop_0", "node_id", "labels", "saved", "linked", "split"}
    assert list(store["split"]) == ["holdout"] and store["split/holdout"][:].tolist() == [0, 1, 2]
    assert store.attrs["owner"] == store["split"].attrs["owner"] == "me"
    assert same_bits(store["saved"][:], saved) and store["labels"][-1] == 119


@pytest.mark.parametrize(("name", "message"), [("hops.zarr", "is a store"), ("workdir.json", "is a file")])
def test_a_store_or_a_file_is_no_workdir(source, workdir, name, message):
    propagate(workdir, source, hops=0)
    before = file_identities(workdir)
    with pytest.raises(hopstream.InputError, match=message):
        propagate(workdir / name, source)
    assert file_identities(workdir) == before


def test_links_in_the_workdir_are_never_followed_to_delete(tmp_path, source, workdir):
    first = propagate(workdir, source, hops=1)
    (tmp_path / "elsewhere").mkdir()
    (workdir / "hops.zarr").symlink_to((workdir / "hops.zarr").rename(tmp_path / "elsewhere/hops.zarr"))
    assert len(propagate(workdir, source, hops=2)) == 3
    hopstream.clean(workdir)
    (workdir / ".hopstream-scratch").symlink_to(tmp_path / "elsewhere")
    with pytest.raises(hopstream.InputError, match="scratch is a link"):
        propagate(workdir, source)
    assert same_bits(read_hops(tmp_path / "elsewhere"), first) and not list(workdir.glob(".*.partial"))


def test_status_and_verify_report_on_a_read_only_workdir(source, workdir, monkeypatch):
    propagate(workdir, source, hops=1)
    (workdir / ".lock").unlink(missing_ok=True)
    (lost := workdir / "hops.zarr/zarr.json").unlink()
    before = file_identities(workdir)
    monkeypatch.setattr(os, "access", lambda path, mode: mode != os.W_OK)  # permissions do not bind root
    assert hopstream.status(workdir)["damaged"] == [str(lost)]
    assert hopstream.verify(workdir) == [lost]
    assert file_identities(workdir) == before


def test_default_splits_are_stratified(tmp_path, workdir):
    source = write_graph(tmp_path, nodes=300)
    propagate(workdir, source, hops=0)
    store = zarr.open_group(workdir / "hops.zarr", mode="r")
    splits = [store[f"split/{name}"][:] for name in ("train", "valid", "test")]
    assert [np.bincount(store["labels"][:][rows]).tolist() for rows in splits] == [
        [60] * 3,
        [20] * 3,
        [20] * 3,
    ]
    assert len(np.unique(np.concatenate(splits))) == 300


def test_like_scores_next_weeks_graph_with_this_weeks_model(tmp_path, source, workdir):
    hopstream.run(workdir=workdir, source=source, propagate={"temperature": 3, "hops": 2}, train=SGC)
    later = write_graph(tmp_path / "later", nodes=150, seed=1)
    labels = np.load(later.pop("labels"))
    like = hopstream.run(workdir=tmp_path / "like", source=later, propagate={"like": workdir})
    hopstream.predict(workdir, tmp_path / "scores.csv", store=like.store)
    predicted = np.loadtxt(tmp_path / "scores.csv", delimiter=",", skiprows=1, usecols=1)
    assert np.mean(predicted == labels) > 0.7
    unlike = hopstream.run(workdir=tmp_path / "unlike", source=later, propagate={"hops": 2})
    with pytest.raises(hopstream.InputError, match=r"propagate\.like"):
        hopstream.predict(workdir, tmp_path / "scores.csv", store=unlike.store)
    with pytest.raises(hopstream.InputError, match=r"propagate\.temperature is 5\.0, but"):
        hopstream.run(workdir=tmp_path / "like", source=later, propagate={"like": workdir, "temperature": 5})


@pytest.mark.parametrize(
    "train",
    [
        {"model": "appnp"},
        {"model": "mlp_ppr"},
        {"model": "gamlp", "label_hops": 2, "rlu_epochs": [30], "hidden": 16},
    ],
    ids=lambda train: train["model"],
)
def test_models_that_need_the_graph_are_lent_it(tmp_path, workdir, train):
    keep = "splits" if train["model"] == "gamlp" else "all"
    source = write_graph(tmp_path / "larger", nodes=480, edges=2000)
    settings = {"workdir": workdir, "source": source, "propagate": {"hops": 1, "keep": keep}}
    assert hopstream.run(**settings, train={"epochs": 60, **train}).metrics["test"]["mean"] > 0.7
    assert len(hopstream.predict(workdir, tmp_path / "out.csv").read_text().splitlines()) == 481
    shutil.copytree(workdir / "hops.zarr", tmp_path / "copy.zarr")
    with pytest.raises(hopstream.InputError, match="graph"):
        hopstream.train(tmp_path / "copy.zarr", workdir=tmp_path / "bare", train=train)


def edited(values, place, value, dtype=None):
    values = values.astype(dtype or values.dtype)
    values[place] = value
    return values


BAD_INPUTS = {
    "id out of range": ("edges", lambda v: edited(v, (17, 1), 120), r"edges\.npy: edge 17 .* names node 120"),
    "negative id": ("edges", lambda v: edited(v, (4, 0), -1), r"edges\.npy: edge 4 .* names node -1"),
    "row counts": ("labels", lambda v: v[:-1], r"labels\.npy has 119 rows.* 120"),
    "NaN": ("features", lambda v: edited(v, (9, 2), np.nan), r"features\.npy: row 9, column 2 .* nan"),
    "infinity": ("features", lambda v: edited(v, (9, 2), -np.inf), r"row 9, column 2 .* -inf.* finite"),
    "float16": ("features", lambda v: edited(v, (9, 2), 7e4), r"row 9, column 2 .* propagate\.dtype=float32"),
    "overlap": ("test", lambda v: edited(v, 0, 3), r"Node 3 is in both .*train\.npy.*test\.npy"),
    "split id": ("valid", lambda v: edited(v, 2, 500), r"valid\.npy: entry 2 .* names node 500"),
    "unlabelled": ("labels", lambda v: edited(v, 5, -1), r"train\.npy: node 5 .* no label in .*labels\.npy"),
    "fraction": ("labels", lambda v: edited(v, 5, 0.5, float), r"labels\.npy, row 5 .*0\.5.*kind=number"),
}


@pytest.mark.parametrize("case", BAD_INPUTS)
def test_bad_input_is_named_and_leaves_results_whole(tmp_path, source, workdir, case):
    splits = save(tmp_path, train=np.arange(60), valid=np.arange(60, 90), test=np.arange(90, 120))
    good = propagate(workdir, source | {"splits": splits}, dtype="float16")
    name, spoil, message = BAD_INPUTS[case]
    np.save((source | splits)[name], spoil(np.load((source | splits)[name])))
    with pytest.raises(hopstream.InputError, match=message):
        propagate(workdir, source | {"splits": splits}, dtype="float16")
    assert same_bits(read_hops(workdir), good) and hopstream.verify(workdir) == []


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["run", "cora", "propagate.hop=3"], "Did you mean propagate.hops?"),
        (["run"], "No graph is given"),
        (["run", "source.edges=absent.npy", "source.features=absent.npy"], "absent.npy does not exist"),
        (["status", "."], "not a hopstream workdir"),
    ],
)
def test_bad_usage_is_one_line_and_status_2(tmp_path, words, message):
    done = command(*words, cwd=tmp_path)
    assert (done.returncode, done.stderr.count("\n"), message in done.stderr) == (2, 1, True), done.stderr


def test_too_small_a_budget_is_refused_with_one_that_will_do(source, workdir):
    settings = [*arguments(source, workdir=workdir), "--until", "propagate"]
    refused = command("run", *settings, "resources.memory=100MiB")
    assert refused.returncode == 2 and not (workdir / "graph").exists()
    enough = next(word for word in refused.stderr.split() if word.startswith("resources.memory="))
    assert command("run", *settings, enough).returncode == 0


def test_too_little_disk_is_refused_before_any_work(source, workdir, monkeypatch):
    usage = shutil.disk_usage(".")
    monkeypatch.setattr(planner.shutil, "disk_usage", lambda folder: usage._replace(free=1000))
    with pytest.raises(hopstream.InputError, match=r"more on the disk of .* set propagate\.dtype=float16"):
        propagate(workdir, source)
    assert not (workdir / "graph").exists()
    plan = hopstream.plan("papers100m", workdir=workdir, source={"root": workdir})
    assert plan["refusal"].endswith("move workdir or source.root to a larger disk.")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"train": SGC | {"hops": 4}}, "train.hops is 4, but propagate.hops is 3"),
        ({"train": {"model": "appnp"}, "propagate": {"keep": "splits"}}, "Set propagate.keep=all"),
        ({"train": {"model": "sign", "extra_stores": ["absent.zarr"]}}, "Check train.extra_stores"),
        ({"resources": {"device": "cuda:999"}}, "cuda:999 is not available"),
    ],
)
def test_a_run_that_cannot_end_is_refused_before_any_work(source, workdir, settings, message):
    assert message in hopstream.plan(workdir=workdir, source=source, **settings)["refusal"]
    with pytest.raises(hopstream.InputError, match=message):
        hopstream.run(workdir=workdir, source=source, **settings)
    assert not (workdir / "graph").exists()


def test_papers100m_fits_a_workstation(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    plan = hopstream.plan("papers100m", resources={"memory": "16GiB"})
    assert 130e9 < plan["peak_disk"] <= 150e9 and plan["peak_memory"] <= 16 << 30
    assert not list(tmp_path.iterdir())
