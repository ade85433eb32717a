"""`run`, `train` and `predict` together, as they are typed."""

import json
import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest
import zarr

import hopstream
from hopstream.storage.errors import InputError
from support.command_line import cli, predictions
from support.http_server import serving
from support.jobs import arguments, file_identities, write_graph

RLU = [
    "train.model=gamlp",
    "train.label_hops=2",
    "train.epochs=12",
    "train.rlu_epochs=[6,6]",
    "train.rlu_threshold=0.4",
    "train.hidden=16",
    "train.lr=0.05",
]
LABELS = np.arange(120) % 3


@pytest.fixture
def source(tmp_path):
    return write_graph(tmp_path / "graph")


def run(workdir, source, *words):
    cli("run", *arguments(source, workdir=workdir), "propagate.hops=2", "train.model=sgc", *words)
    return workdir / "hops.zarr"


def metrics(workdir):
    return json.loads((workdir / "metrics.json").read_text())


def classes(rows):
    return np.array([int(row["prediction"]) for row in rows])


@pytest.mark.parametrize(
    "model",
    [RLU, *([f"train.model={name}", "train.epochs=40"] for name in ("appnp", "ppnp", "mlp_ppr"))],
    ids=lambda words: words[0],
)
def test_models_that_need_the_graph_predict_as_they_scored(tmp_path, source, model):
    home, apart = tmp_path / "home", tmp_path / "apart"
    store = run(home, source, *model)
    rows, test = predictions(home), zarr.open_array(store / "split/test", mode="r")[:]
    assert np.mean(classes(rows)[test] == LABELS[test]) == metrics(home)["test"]["mean"] > 0.6
    cli("train", store, f"workdir={apart}", *model)
    assert predictions(apart) == rows
    cli("clean", home)
    assert predictions(home) == rows


def test_label_hops_that_disagree_are_refused_before_any_work(tmp_path, source):
    settings = {"train": {"model": "gamlp", "label_hops": 2}, "propagate": {"label_hops": 3}}
    with pytest.raises(InputError, match=r"train\.label_hops is 2, but propagate\.label_hops is 3"):
        hopstream.run(source=source, workdir=tmp_path / "run", **settings)
    assert not (tmp_path / "run").exists()


def test_gamlp_predicts_from_the_labels_it_was_given_not_the_stores(tmp_path, source):
    store = run(tmp_path / "home", source, "propagate.label_hops=2", "--until=propagate")
    np.save(tmp_path / "other.npy", (LABELS + 1) % 3)
    cli("train", store, f"workdir={tmp_path}/given", f"source.labels={tmp_path}/other.npy", *RLU)
    splits = {name: tmp_path / f"{name}.npy" for name in ("train", "valid", "test")}
    for name, path in splits.items():
        np.save(path, zarr.open_array(store / "split" / name, mode="r")[:])
    same = (
        source
        | {"labels": tmp_path / "other.npy"}
        | {f"splits.{name}": path for name, path in splits.items()}
    )
    run(tmp_path / "stored", same, f"propagate.like={tmp_path}/home", *RLU)
    assert predictions(tmp_path / "given") == predictions(tmp_path / "stored")
    later = write_graph(tmp_path / "later", nodes=90, seed=1)
    other = run(tmp_path / "like", later, f"propagate.like={tmp_path}/home", "--until=propagate")
    assert predictions(tmp_path / "given", "--store", other) == predictions(
        tmp_path / "stored", "--store", other
    )


@pytest.mark.parametrize("model", [["train.model=appnp", "train.epochs=40"], RLU], ids=["appnp", "gamlp"])
def test_a_new_graph_is_lent_to_the_model_that_scores_it(tmp_path, source, model):
    run(tmp_path / "home", source, *model)
    later = write_graph(tmp_path / "later", nodes=150, labelled=0.5, seed=1)
    store = run(tmp_path / "like", later, f"propagate.like={tmp_path}/home", "--until=propagate")
    assert np.mean(classes(predictions(tmp_path / "home", "--store", store)) == np.arange(150) % 3) > 0.7


@pytest.mark.parametrize("model", ["sign", "nafs"])
def test_a_model_of_several_stores_scores_a_new_graph(tmp_path, source, model):
    first, second = tmp_path / "first", tmp_path / "second"
    inward = run(second, source, "graph.direction=in", "--until=propagate")
    run(first, source, f"train.model={model}", f"train.extra_stores=[{inward}]", "train.lr=0.05")
    assert len(predictions(first)) == 120
    later = write_graph(tmp_path / "later", nodes=150, seed=1)
    del later["labels"]
    stores = [run(tmp_path / f"new-{old.name}", later, f"propagate.like={old}") for old in (first, second)]
    rows = predictions(first, *(f"--store={store}" for store in stores))
    assert np.mean(classes(rows) == np.arange(150) % 3) > 0.7
    written = hopstream.predict(first, tmp_path / "api.csv", store=stores)
    assert written.read_bytes() == (first / "predicted.csv").read_bytes()
    predict = ["predict", first, f"--output={written}", f"--store={stores[0]}"]
    assert "reads 2 store(s), not 1" in cli(*predict, status=2)
    assert f"propagate.like={second}," in cli(*predict, f"--store={stores[0]}", status=2)
    assert "Leave out `train.extra_stores" in cli(*predict, f"train.extra_stores={stores[1]}", status=2)


def test_like_reuses_the_scaling_and_predict_notices_other_columns(tmp_path, source):
    features, home = np.load(source["features"]), tmp_path / "home"

    def table(name, values, columns="abcdef"):
        np.savetxt(tmp_path / name, values, delimiter=",", header=",".join(columns), comments="")
        return source | {"features": tmp_path / name}

    run(home, table("x.csv", features), "source.features.standardize=true", "train.epochs=5")
    like = [f"propagate.like={home}", "--until=propagate"]
    store = run(tmp_path / "like", table("doubled.csv", 2 * features), *like)
    expected = (2 * features - features.mean(axis=0)) / features.std(axis=0)
    np.testing.assert_allclose(zarr.open_array(store / "hop_0", mode="r")[:], expected, atol=1e-5)
    assert len(predictions(home, "--store", store)) == 120
    turned = table("turned.csv", features[:, ::-1], "fedcba")
    store = run(tmp_path / "like", turned, *like)
    assert "in another order" in cli("predict", home, "--store", store, f"--output={home}/p.csv", status=2)
    run(tmp_path / "like", turned, *like, "source.features.columns=[a,b,c,d,e,f]")
    assert predictions(home, "--store", store) == predictions(home)
    unscaled = [*arguments(source, workdir=tmp_path / "like"), *like, "source.features.standardize=false"]
    assert "source.features.standardize is False, but" in cli("run", *unscaled, status=2)


@pytest.mark.parametrize("seed", [0, 5])
def test_a_copied_store_with_a_label_file_trains_as_a_run_does(tmp_path, source, seed):
    names = [f"node {number}" for number in np.random.default_rng(0).permutation(120)]
    edges = "".join(f"{names[a]},{names[b]}\n" for a, b in np.load(source["edges"]))
    (tmp_path / "edges.csv").write_text("src,dst\n" + edges)
    np.save(tmp_path / "ids.npy", names)
    labels = "".join(f"{name},{'abc'[label]}\n" for name, label in zip(names[:100], LABELS, strict=False))
    (tmp_path / "labels.csv").write_text("id,label\n" + labels)
    graph = {"edges": tmp_path / "edges.csv", "features": source["features"]}
    graph["features.id_file"] = tmp_path / "ids.npy"
    copy = shutil.copytree(run(tmp_path / "home", graph, "propagate.sigma=2"), tmp_path / "copy.zarr")
    before = file_identities(copy)
    given = [f"source.labels={tmp_path}/labels.csv", f"source.seed={seed}", "train.lr=0.05"]
    cli("train", copy, f"workdir={tmp_path}/apart", "train.model=sgc", *given)
    run(tmp_path / "home", graph, "propagate.sigma=2", *given)
    rows = predictions(tmp_path / "apart")
    assert rows == predictions(tmp_path / "home") and file_identities(copy) == before
    assert np.mean([row["prediction"] == "abc"[names.index(row["node_id"]) % 3] for row in rows]) > 0.7


@pytest.mark.parametrize("ours", [True, False])
def test_a_store_served_over_http(tmp_path, source, ours):
    store = run(tmp_path / "home", source, "train.epochs=10")
    words = ["train.model=sgc", "train.epochs=10"]
    if not ours:
        own, store = zarr.open_group(store, mode="r"), tmp_path / "theirs.zarr"
        group = zarr.create_group(store, zarr_format=2)
        for name, member in {"a": "hop_0", "b": "hop_1", "c": "hop_2", "y": "labels"}.items():
            group.create_array(name, data=own[member][:])
        words.append("train.arrays=[a,b,c]")
    files = {f"s.zarr/{p.relative_to(store)}": p.read_bytes() for p in store.rglob("*") if p.is_file()}
    with serving(files) as site:
        cli("train", f"{site.url}/s.zarr", f"workdir={tmp_path}/remote", *words)
        assert predictions(tmp_path / "remote") == predictions(tmp_path / "home")
        assert "cannot be opened" in cli("train", f"{site.url}/absent", f"workdir={tmp_path}/none", status=2)


# Saves after every epoch, and is killed while it writes its 16th checkpoint: in the second stage.
KILLED_RUN = """
import itertools, os, signal, torch
from hopstream.cli import main
from hopstream.training.learners import checkpoint

checkpoint.INTERVAL_SECONDS, checkpoint.TIME_SHARE = 0, float("inf")
save, saves = torch.save, itertools.count(1)

def save_or_die(state, file):
    save(state, file)
    if next(saves) == 16:
        os.kill(os.getpid(), signal.SIGKILL)

torch.save = save_or_die
main()
"""


def test_training_resumes_after_kill_9_to_the_same_model(tmp_path, source, caplog):
    words = [*RLU, "train.patience=0", "train.runs=2", "resources.threads=1", "propagate.hops=2"]
    run(tmp_path / "whole", source, *words)
    again = ["run", *arguments(source, workdir=tmp_path / "killed"), *words]
    killed = subprocess.run([sys.executable, "-c", KILLED_RUN, *again], capture_output=True, text=True)
    assert killed.returncode == -signal.SIGKILL, killed.stderr
    with caplog.at_level("INFO", "hopstream"):
        cli(*again)
    assert "Resuming run 1 after epoch 3" in caplog.text
    for name in ("history.json", "weights-2.npz"):
        whole, resumed = (tmp_path / folder / "models/gamlp" / name for folder in ("whole", "killed"))
        assert whole.read_bytes() == resumed.read_bytes()


def test_a_workdir_inside_the_store_is_refused_before_it_is_made(tmp_path):
    store = tmp_path / "x.zarr"
    store.mkdir()
    with pytest.raises(InputError, match="is inside the store"):
        hopstream.train(store, workdir=store / "run")
    assert not any(store.iterdir())
