"""Sequences of commands that must not end in a stale, leaked or lost result."""

import json
import os
import shutil

import numpy as np
import pandas as pd
import pytest
import zarr

import hopstream
from hopstream import DamageError, InputError
from hopstream.stages.sources.features import rows as table_features
from hopstream.stages.sources.join import blocks
from hopstream.storage.machine.runtime import too_little_memory
from hopstream.training import HopDataset, Targets
from hopstream.training.learners import checkpoint
from hopstream.training.learners import epochs as fitting
from hopstream.tuning import trials as tuning_trials
from support.command_line import cli, predictions
from support.http_server import serving
from support.jobs import arguments, file_identities, read_hops, save, write_graph

QUICK = {"model": "sgc", "epochs": 8, "hidden": 8, "lr": 0.05}
LABELS = np.arange(120) % 3


@pytest.fixture
def source(tmp_path):
    return write_graph(tmp_path / "graph")


@pytest.fixture
def workdir(tmp_path):
    return tmp_path / "work"


def run(workdir, source, model="sgc", until="train", **propagate):
    propagate = {"hops": 2, "sigma": 2} | propagate
    return hopstream.run(
        workdir=workdir, source=source, propagate=propagate, train=QUICK | {"model": model}, until=until
    )


def hop_files(workdir):
    return file_identities(workdir / "hops.zarr", "0").keys()


def as_tables(source, folder):
    folder.mkdir()
    pd.DataFrame(np.load(source["edges"]), columns=["src", "dst"]).to_csv(folder / "edges.csv", index=False)
    frame = pd.DataFrame(np.load(source["features"]), columns=list("abcdef"))
    frame.to_csv(folder / "features.csv", index_label="id", float_format="%+.3f")
    pd.Series(np.load(source["labels"]), name="label").to_csv(folder / "labels.csv", index_label="id")
    return {name: folder / f"{name}.csv" for name in ("edges", "features", "labels")}


def flip_a_byte(path):
    """As a failing disk does it: the size and the time stay."""
    status, contents = path.stat(), bytearray(path.read_bytes())
    contents[len(contents) // 2] ^= 0x10
    path.write_bytes(contents)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


@pytest.mark.parametrize(
    ("model", "changed", "named"),
    [("sgc", "features", "features"), ("appnp", "edges", "edges"), ("gamlp", "labels", "labels or splits")],
)
def test_a_model_refuses_its_store_once_that_has_changed(source, workdir, model, changed, named):
    run(workdir, source, model)
    np.save(source[changed], np.roll(np.load(source[changed]), 1))
    store = run(workdir, source, model, "propagate").store
    with pytest.raises(InputError, match=f"The {named} of .* have changed since {model} was trained"):
        hopstream.predict(workdir, workdir / "p.csv")
    assert len(predictions(workdir, "--store", store)) == 120


def test_a_model_scores_more_rows_and_hops_of_the_same_inputs(tmp_path, workdir):
    source = write_graph(tmp_path / "graph", labelled=0.5)
    run(workdir, source, keep="splits")
    before = predictions(workdir)
    run(workdir, source, until="propagate", hops=3)
    after = predictions(workdir)
    assert len(after) == 120 > len(before)
    assert [row["prediction"] for row in before] == [
        after[int(row["node_id"])]["prediction"] for row in before
    ]


@pytest.mark.parametrize("part", ["edges", "features", "labels"])
@pytest.mark.parametrize("tables", [False, True])
def test_another_file_of_the_same_name_size_and_time_is_noticed(tmp_path, source, workdir, part, tables):
    values = np.load(source[part])
    shuffled = np.column_stack([values[:, 0], values[::-1, 1]]) if part == "edges" else values[::-1]
    other = source | save(tmp_path / "other", **{part: shuffled})
    if tables:
        source, other = as_tables(source, tmp_path / "first"), as_tables(other, tmp_path / "second")
    for path in (*source.values(), *other.values()):
        os.utime(path, (1e9, 1e9))
    assert source[part].stat().st_size == other[part].stat().st_size
    run(workdir, source)
    first = predictions(workdir)
    run(workdir, other)
    run(tmp_path / "fresh", other)
    assert predictions(workdir) == predictions(tmp_path / "fresh") != first

    before = hop_files(workdir)
    moved = shutil.copytree(other[part].parent, tmp_path / "moved")
    run(workdir, other | {part: moved / other[part].name})
    assert hop_files(workdir) == before
    run(workdir, source)
    assert predictions(workdir) == first


@pytest.mark.parametrize("layout", ["named", "renamed file", "headerless"])
def test_a_feature_column_is_refused_as_the_label(tmp_path, source, workdir, layout):
    frame = pd.DataFrame(np.load(source["features"]), columns=list("abcdef")).assign(churned=LABELS)
    table = tmp_path / "nodes.csv"
    frame.to_csv(table, index=False, header=layout != "headerless")
    features = {"path": table, "id": "row", "standardize": True}
    store = run(workdir, {"edges": source["edges"], "features": features}).store
    if layout == "renamed file":
        table = shutil.copy(table, tmp_path / "labels.csv")
    labels = {"path": table, "id": "row", "column": 6}
    with pytest.raises(InputError, match="is one of the store's features"):
        hopstream.train(store, workdir=tmp_path / "model", source={"labels": labels})
    run(workdir, {"edges": source["edges"], "features": features | {"exclude": [6]}})
    assert hopstream.train(store, workdir=tmp_path / "model", source={"labels": labels}, train=QUICK).metrics


def test_a_moved_workdir_is_still_trained(tmp_path, source, workdir):
    run(workdir, source)
    stages = hopstream.status(workdir.rename(tmp_path / "moved"))["stages"]
    assert stages[-1] == {"name": "train", "state": "finished", "detail": ""}


def test_another_model_leaves_gamlp_its_label_hops(source, workdir):
    run(workdir, source, "gamlp")
    before = predictions(workdir)
    run(workdir, source, "sgc")
    hopstream.clean(workdir)
    assert "label_hop_9" in zarr.open_group(workdir / "hops.zarr", mode="r")
    assert predictions(workdir, "--model=gamlp") == before


def test_weights_on_only_one_side_are_refused(tmp_path, source, workdir, caplog):
    run(workdir, source)
    weights = save(tmp_path, weights=np.linspace(1, 9, 500))["weights"]
    weighted = source | {"edges": {"path": source["edges"], "weight_file": weights}}
    store = run(tmp_path / "like", weighted, like=workdir).store
    assert "has edge weights" in caplog.text
    with pytest.raises(InputError, match="edges with weights, not without"):
        hopstream.predict(workdir, tmp_path / "p.csv", store=store)
    with pytest.raises(InputError, match="edges without weights, not with"):
        hopstream.predict(tmp_path / "like", tmp_path / "p.csv", store=workdir / "hops.zarr")


@pytest.mark.parametrize("history", ["recorded", "cleaned", "of 0.1.0"])
def test_a_new_conversion_redoes_only_what_it_changes(tmp_path, source, workdir, monkeypatch, history):
    tables = as_tables(source, tmp_path / "tables")
    run(workdir, tables, method="plain")
    hops, files, graph = read_hops(workdir), hop_files(workdir), file_identities(workdir / "graph")
    if history == "cleaned":
        hopstream.clean(workdir)
    if history == "of 0.1.0":
        state = json.loads((workdir / "workdir.json").read_text())
        del state["first_contents"]
        (workdir / "workdir.json").write_text(json.dumps(state))
    monkeypatch.setattr(blocks, "CONVERSION", blocks.CONVERSION + 1)
    run(workdir, tables, method="plain")
    assert hop_files(workdir) == files

    numbers = table_features.numbers
    monkeypatch.setattr(table_features, "numbers", lambda *arguments: 2 * numbers(*arguments))
    monkeypatch.setattr(blocks, "CONVERSION", blocks.CONVERSION + 1)
    run(workdir, tables, method="plain")
    assert np.array_equal(read_hops(workdir), 2 * hops) and file_identities(workdir / "graph") == graph


@pytest.mark.parametrize("victim", ["hop_2/c/0/0", "labels/c/0", "split/train/c/0", "hop_2/zarr.json"])
def test_damage_behind_a_url_is_refused(tmp_path, workdir, victim):
    store = run(workdir, write_graph(tmp_path / "graph", labelled=0.5), until="propagate").store
    flip_a_byte(store / victim)
    files = {f"s.zarr/{p.relative_to(store)}": p.read_bytes() for p in store.rglob("*") if p.is_file()}
    with serving(files) as site, pytest.raises(hopstream.HopstreamError, match=f"{victim} does not match"):
        hopstream.train(f"{site.url}/s.zarr", workdir=tmp_path / "remote", train=QUICK)


def test_a_damaged_hop_is_refused_as_an_array_of_its_own(tmp_path, source, workdir):
    hop = run(workdir, source, until="propagate").store / "hop_2"
    flip_a_byte(hop / "c/0/0")
    with pytest.raises(DamageError):
        run(tmp_path / "next", source | {"features": hop})
    with pytest.raises(DamageError):
        hopstream.train(hop, workdir=tmp_path / "model", source={"labels": source["labels"]})


def test_a_damaged_checkpoint_is_named_and_not_resumed(tmp_path, source, workdir, monkeypatch, caplog):
    monkeypatch.setattr(checkpoint, "INTERVAL_SECONDS", 0)
    train_epoch = fitting.EpochLoop._train_epoch

    def stopping(fit, seed):
        if seed[-1] == 4:
            raise KeyboardInterrupt
        return train_epoch(fit, seed)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(fitting.EpochLoop, "_train_epoch", stopping)
        run(workdir, source, "sign")
    (state,) = workdir.glob("cache/checkpoint-*/state.pt")
    flip_a_byte(state)
    assert hopstream.verify(workdir) == [state]
    run(workdir, source, "sign")
    run(tmp_path / "fresh", source, "sign")
    assert "is damaged" in caplog.text and predictions(workdir) == predictions(tmp_path / "fresh")


@pytest.mark.parametrize("harm", ["none", "manifest", "block"])
def test_train_and_report_leave_another_workdir_as_it_is(tmp_path, source, workdir, harm):
    store = run(workdir, source, until="propagate").store
    train = {"workdir": tmp_path / "apart", "train": QUICK | {"model": "appnp"}}
    hopstream.train(store, **train)
    (columns,) = workdir.glob("graph/*/columns/0")
    if harm != "none":
        (columns if harm == "block" else columns.parents[1] / "manifest.json").write_text("{")
        with pytest.raises(DamageError):
            hopstream.train(store, **train | {"workdir": tmp_path / "again"})
    before = file_identities(workdir)
    assert columns.exists() and (columns.parents[1] / "manifest.json").exists()
    hopstream.report(tmp_path / "apart")
    assert file_identities(workdir) == before


def test_a_store_that_is_replaced_while_it_is_read_is_noticed(source, workdir):
    dataset = HopDataset(run(workdir, source, until="propagate").store)
    dataset[0]
    run(workdir, source, until="propagate", sigma=0.5)
    with pytest.raises(DamageError, match="does not match its checksum"):
        dataset[1]


@pytest.mark.parametrize(
    ("spellings", "names", "codes"),
    [
        ([" cat", "cat ", "dog", ""], ["cat", "dog"], [0, 0, 1, -1]),
        (["10", "2", "NA", "2.0"], ["2", "10"], [1, 0, -1, 0]),
        (["0", "1", "2", "nan", "-1"], None, [0, 1, 2, -1, -1]),
        (["true", "FALSE", "True", "?"], ["False", "True"], [1, 0, 1, -1]),
    ],
)
def test_labels_are_coded_alike_wherever_they_come_from(tmp_path, source, workdir, spellings, names, codes):
    words = np.resize(spellings, 120)
    store = run(workdir, source | save(tmp_path, labels=words), until="propagate").store
    foreign = zarr.create_group(tmp_path / "foreign.zarr")
    foreign.create_array("x", data=np.load(source["features"]))
    foreign.create_array("y", shape=words.shape, dtype=str)[:] = words
    for dataset in (
        HopDataset(store),
        HopDataset(tmp_path / "foreign.zarr"),
        HopDataset(store, targets=Targets(words.astype(object))),
    ):
        assert (dataset.class_names, dataset.labels.tolist()) == (names, np.resize(codes, 120).tolist())


def test_na_among_a_foreign_stores_class_names_is_refused_with_advice_that_works(tmp_path, source):
    store = tmp_path / "foreign.zarr"
    group = zarr.create_group(store)
    group.create_array("x", data=np.load(source["features"]))
    group.create_array("y", shape=(120,), dtype=str)[:] = np.array(["cat", "dog", "NA"])[LABELS]
    group.create_array("split", shape=(120,), dtype=str)[:] = np.repeat(["Training ", "dev", "unused"], 40)
    with pytest.raises(InputError, match=r"'NA', which may be a class.*the array itself as source\.labels"):
        hopstream.train(store, workdir=tmp_path / "model")
    labels = {"path": store, "key": "y", "unknown": []}
    hopstream.train(store, workdir=tmp_path / "model", source={"labels": labels}, train=QUICK)
    assert "probability_NA" in predictions(tmp_path / "model")[0]


def test_a_foreign_stores_labels_and_masks_are_read_in_batches(tmp_path, monkeypatch):
    rows, sizes = 600_000, []
    group = zarr.create_group(tmp_path / "foreign.zarr")
    group.create_array("x", data=np.zeros((rows, 1), np.float32))
    group.create_array("y", data=np.arange(rows) % 2.0)
    for offset, name in enumerate(("train", "valid")):
        group.create_array(f"{name}_mask", data=np.arange(rows) % 999 == offset)
    select = zarr.Array.get_orthogonal_selection

    def recording(array, *arguments, **options):
        sizes.append(len(values := select(array, *arguments, **options)))
        return values

    monkeypatch.setattr(zarr.Array, "get_orthogonal_selection", recording)
    dataset = HopDataset(tmp_path / "foreign.zarr", "valid")
    assert dataset.labels.tolist() == (np.arange(1, rows, 999) % 2).tolist() and 0 < max(sizes) < rows / 2


def tune(workdir, source, trials):
    search = {"trials": trials, "search": ["head"]}
    hopstream.tune(workdir=workdir, source=source, train=QUICK, tune=search)
    (record,) = workdir.glob("tune/*.json")
    return record, json.loads(record.read_text())["trials"]


def test_a_refused_budget_stops_a_search_and_is_no_trial(source, workdir, monkeypatch):
    def refusing(*arguments, **options):
        raise too_little_memory("training", 2 << 30, 1 << 30)

    tune(workdir, source, 1)
    with monkeypatch.context() as patch, pytest.raises(InputError, match=r"Set resources\.memory"):
        patch.setattr(tuning_trials, "evaluate_on_validation", refusing)
        tune(workdir, source, 3)
    assert all(trial["valid"] for trial in tune(workdir, source, 3)[1])


@pytest.mark.parametrize("cut", [lambda text: text[:40], lambda text: text.replace('"valid"', '"other"')])
def test_a_cut_tuning_record_is_searched_again(source, workdir, cut):
    record, trials = tune(workdir, source, 2)
    record.write_text(cut(record.read_text()))
    assert tune(workdir, source, 2)[1] == trials


def test_the_epochs_printed_are_those_that_were_run(source, workdir, monkeypatch, caplog):
    monkeypatch.setattr("hopstream.execution.display.NOTABLE_SECONDS", 0)
    train = ["train.model=sgc", "train.patience=3", "train.lr=0.5"]
    cli("run", *arguments(source, workdir=workdir), *train, "--verbose")
    epochs = len(json.loads((workdir / "models/sgc/history.json").read_text())["runs"][0]["valid"])
    assert epochs < 500 and f"Training sgc: {epochs} epochs" in caplog.text


def test_arrays_of_earlier_calls_and_partial_files_are_removed(tmp_path, source, workdir):
    arrays = {name: np.load(path) for name, path in source.items()}
    run(workdir, arrays)
    (workdir / "arrays/mine.npy").touch()
    folders = [workdir / name for name in ("arrays", "models", "tune", "cache/hop-0123456789abcdef/c/0")]
    for folder in folders:
        folder.mkdir(parents=True, exist_ok=True)
        (folder / ".0.0123456789ab.partial").touch()
    (tmp_path / ".p.csv.0123456789ab.partial").touch()
    store = run(workdir, arrays | {"features": 2 * arrays["features"]}, until="propagate").store
    hopstream.train(store, workdir=workdir, source={"labels": (LABELS + 1) % 3}, train=QUICK)
    hopstream.predict(workdir, tmp_path / "p.csv")
    names = sorted(path.name.partition("-")[0] for path in (workdir / "arrays").iterdir())
    assert names == ["edges", "features", "labels", "mine.npy"] and not list(tmp_path.rglob("*.partial"))
    assert hopstream.status(workdir)["stages"][0]["state"] == "finished"


@pytest.mark.parametrize(
    ("file", "keys", "has_checksum"),
    [
        ("hops.zarr/hop_2/manifest.json", ["blocks", "c/0/0"], True),
        ("hops.zarr/hop_2/manifest.json", ["blocks", "c/0/0"], False),
        ("hops.zarr/hop_1/manifest.json", ["blocks", "zarr.json"], False),
        ("hops.zarr/hop_1/manifest.json", ["info", "statistics"], True),
        ("hops.zarr/zarr.json", ["attributes", "hopstream", "propagation", "r"], True),
        ("hops.zarr/zarr.json", ["attributes", "hopstream", "members", "hop_1"], True),
        ("graph/*/columns/../manifest.json", ["info", "part_entries"], True),
        ("graph/*/columns/../manifest.json", ["blocks", "columns/0"], False),
        ("models/sgc/manifest.json", ["blocks", "scaling.npz"], False),
    ],
)
def test_a_manifest_that_lacks_an_entry_is_named_and_repaired(source, workdir, file, keys, has_checksum):
    run(workdir, source)
    before, (path,) = predictions(workdir), workdir.glob(file)
    inner = contents = json.loads(path.read_text())
    for key in keys[:-1]:
        inner = inner[key]
    del inner[keys[-1]]
    if not has_checksum:  # as version 0.1.0 wrote it
        del contents["checksum"]
    path.write_text(json.dumps(contents))
    assert hopstream.verify(workdir)
    run(workdir, source)
    assert hopstream.verify(workdir) == [] and predictions(workdir) == before
