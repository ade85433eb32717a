import csv
import json

import numpy as np
import pytest
import scipy.sparse
import zarr

import hopstream
from support import reference
from support.command_line import cli, predictions
from support.jobs import command
from support.ogb_archive import generated_graph, members, write_archive
from support.user_files import write


def run(workdir, *settings):
    cli("run", f"workdir={workdir}", "propagate.hops=1", "train.model=sgc", *settings)
    return zarr.open_group(workdir / "hops.zarr", mode="r")


def test_twitch_runs_as_it_is_and_matches_arrays(tmp_path, real_data):
    folder = real_data / "user-files" / "twitch-engb"
    features = np.zeros((7126, 3170), np.uint8)
    for node, indices in json.loads((folder / "ENGB.json").read_text()).items():
        features[int(node), indices] = 1
    np.save(tmp_path / "x.npy", features)
    np.save(tmp_path / "e.npy", np.loadtxt(folder / "ENGB_edges.csv", int, delimiter=",", skiprows=1))
    with (folder / "ENGB_target.csv").open() as file:
        mature = {int(row["new_id"]): row["mature"] == "True" for row in csv.DictReader(file)}
    np.save(tmp_path / "y.npy", [mature[node] for node in range(7126)])
    names = {"edges": "e", "features": "x", "labels": "y"}
    files = [f"source.{key}={tmp_path}/{name}.npy" for key, name in names.items()]
    arrays = run(tmp_path / "arrays", *files, "--until=propagate")
    config = write(
        tmp_path / "twitch.yaml",
        f"""
        source:
          edges: {folder}/ENGB_edges.csv
          features: {folder}/ENGB.json
          labels: {{path: {folder}/ENGB_target.csv, id: new_id, column: mature}}
        """,
    )
    done = command("run", config, "propagate.hops=1", "train.model=sgc", "train.epochs=10", cwd=tmp_path)
    assert done.returncode == 0 and "7,126 nodes, 35,324 edges" in done.stderr
    workdir = tmp_path / "runs/twitch"
    tables = zarr.open_group(workdir / "hops.zarr", mode="r")
    assert all(np.array_equal(tables[hop][:], arrays[hop][:]) for hop in ("hop_0", "hop_1"))
    assert dict(zip(tables["node_id"][:].tolist(), tables["labels"][:].tolist(), strict=True)) == mature
    predicted = {int(row["node_id"]): row["prediction"] for row in predictions(workdir)}
    test = tables["node_id"][:][tables["split/test"][:]].tolist()
    accuracy = np.mean([predicted[node] == str(mature[node]) for node in test])
    assert predicted.keys() == mature.keys()
    assert accuracy == json.loads((workdir / "metrics.json").read_text())["test"]["mean"]
    assert accuracy > 0.56  # the larger class is 0.546 of the nodes


def test_a_snap_file_gives_hops_under_its_own_ids(tmp_path, real_data):
    path = real_data / "user-files" / "snap-ca-grqc" / "ca-GrQc.txt"
    store = run(
        tmp_path / "work", f"source.edges={path}", "source.random_features=8", "propagate.method=plain"
    )
    ids, pairs = np.unique(np.loadtxt(path, int), return_inverse=True)
    assert store["node_id"][:].tolist() == ids.tolist() and len(ids) == 5242
    linked = scipy.sparse.csr_array((np.ones(len(pairs)), pairs.T)) + scipy.sparse.eye_array(5242) > 0
    scale = linked.sum(axis=1)[:, None] ** -0.5
    expected = scale * (linked @ (scale * store["hop_0"][:]))
    assert reference.relative_error(store["hop_1"][:], expected) < 1e-6


def test_ids_and_class_names_cannot_become_formulas(tmp_path):
    ids = [f"{mark}1+{number}" for mark in "=+-@" for number in range(5)]
    nodes = "".join(f"{node},{number % 2},{['=A1', '@B2'][number % 2]}\n" for number, node in enumerate(ids))
    write(tmp_path / "nodes.csv", "id,x,label\n" + nodes)
    write(tmp_path / "edges.csv", f"src,dst\n{ids[0]},{ids[2]}\n")
    files = [f"source.{key}={tmp_path}/nodes.csv" for key in ("features", "labels")]
    run(tmp_path / "work", f"source.edges={tmp_path}/edges.csv", *files)
    rows = predictions(tmp_path / "work")
    assert {row["node_id"]: row["prediction"] for row in rows} == {
        f"'{node}": ["'=A1", "'@B2"][number % 2] for number, node in enumerate(ids)
    }
    assert not any(cell.startswith(tuple("=+-@")) for row in rows for cell in (*row, *row.values()))


def test_a_multi_label_table_with_masks_in_an_npz(tmp_path):
    features = np.random.default_rng(0).normal(size=(90, 2))
    flags = (features > 0).astype(int)
    np.save(tmp_path / "x.npy", features)
    np.save(tmp_path / "e.npy", [[0, 1], [1, 2], [2, 3]])
    rows = [f"{node},{flags[node, 0]},{'' if node == 5 else flags[node, 1]}\n" for node in range(89, -1, -1)]
    write(tmp_path / "y.csv", "id,spam,bot\n" + "".join(rows))
    parts = np.arange(90) // 30
    np.savez(
        tmp_path / "s.npz", train_mask=parts == 0, val_idx=np.arange(30, 60), test=(parts == 2).astype("u1")
    )
    names = {"edges": "e.npy", "features": "x.npy", "labels": "y.csv", "splits": "s.npz"}
    files = [f"source.{key}={tmp_path}/{name}" for key, name in names.items()]
    store = run(tmp_path / "work", *files, "source.labels.columns=[spam,bot]")
    found = [
        [int(row[f"prediction_{task}"]) for task in ("spam", "bot")] for row in predictions(tmp_path / "work")
    ]
    assert np.mean(found == flags) > 0.85
    flags[5, 1] = -1
    assert np.array_equal(store["labels"][:], flags)
    for part, name in enumerate(("train", "valid", "test")):
        assert np.array_equal(store[f"split/{name}"][:], np.flatnonzero(parts == part))
    np.savez(tmp_path / "s.npz", train=[0], other=[1])
    assert "holds train, other" in cli(
        "run", f"workdir={tmp_path}/work", *files, "source.labels.column=bot", status=2
    )


@pytest.fixture
def named(tmp_path):
    """The settings of a named data set, and its number of nodes."""
    graph = generated_graph()
    write_archive(tmp_path / "data", members(graph))
    return ["source.dataset=papers100M", f"source.root={tmp_path}/data"], len(graph.labels)


def test_a_named_data_sets_new_features_are_chosen_and_scaled(tmp_path, named):
    words, nodes = named
    features = np.random.default_rng(0).normal(5, 3, (nodes, 4))
    np.save(tmp_path / "x.npy", features)
    words += [f"source.features={tmp_path}/x.npy", "--until=propagate"]
    chosen = ["source.features.columns=[3,0,1]", "source.features.exclude=[1]"]
    store = run(tmp_path / "work", *words, *chosen, "source.features.standardize=true")
    expected = ((features - features.mean(axis=0)) / features.std(axis=0))[:, [3, 0]]
    np.testing.assert_allclose(store["hop_0"][:], expected, atol=1e-5)
    assert hopstream.status(tmp_path / "work")["stages"][0]["state"] == "finished"
    for setting in (f"id_file={tmp_path}/x.npy", "id=name", "column=x", f"path={tmp_path}/x.csv"):
        refusal = cli("run", f"workdir={tmp_path}/work", *words, f"source.features.{setting}", status=2)
        assert "row i is node i" in refusal


def test_status_follows_a_named_data_sets_list_of_nodes(tmp_path, named):
    def states():
        return {stage["name"]: stage["state"] for stage in hopstream.status(tmp_path / "work")["stages"]}

    keep = write(tmp_path / "keep.txt", "5\n3\n")
    store = run(tmp_path / "work", *named[0], f"propagate.keep={keep}", "--until=propagate")
    assert store["node_id"][:].tolist() == [3, 5] and states()["hop 1"] == "finished"
    write(keep, "5\n3\n4\n")
    assert states() == {"source": "out of date"}
