import csv
import json
import subprocess
import sys

import numpy as np
import zarr


def hopstream(*arguments):
    done = subprocess.run([sys.executable, "-m", "hopstream", *map(str, arguments)], capture_output=True)
    assert done.returncode == 0, done.stderr.decode()


def run(workdir, *settings):
    hopstream("run", f"workdir={workdir}", "propagate.hops=1", *settings)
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
    tables = run(
        tmp_path / "tables",
        f"source.edges={folder}/ENGB_edges.csv",
        f"source.features={folder}/ENGB.json",
        f"source.labels={folder}/ENGB_target.csv",
        "source.labels.id=new_id",
        "source.labels.column=mature",
        "--until=propagate",
    )
    assert np.array_equal(tables["hop_1"][:], arrays["hop_1"][:])
    assert dict(zip(tables["node_id"][:].tolist(), tables["labels"][:].tolist(), strict=True)) == mature


def test_a_snap_file_gives_hops_under_its_own_ids(tmp_path, real_data):
    path = real_data / "user-files" / "snap-ca-grqc" / "ca-GrQc.txt"
    store = run(tmp_path / "work", f"source.edges={path}", "source.random_features=8")
    assert store["node_id"][:].tolist() == np.unique(np.loadtxt(path, int)).tolist()
    assert store["hop_1"].shape == (5242, 8)
