"""`make papers100m` and the OGB presets, on generated archives in the true layouts."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import zarr

import hopstream
from hopstream.config.loading import load_settings
from hopstream.storage.errors import InputError
from support.http_server import serving
from support.ogb_archive import flipped, generated_graph, members, write_archive, zipped

CHECKOUT = Path(__file__).resolve().parents[3]
GRAPH = generated_graph()
ARCHIVE = zipped(members(GRAPH))


def make(folder, site):
    settings = f"workdir={folder}/run source.root={folder}/data source.url={site.url}/copy.zip"
    command = ["make", "papers100m", f"BIN={Path(sys.executable).parent}", f"ARGS={settings}"]
    return subprocess.run(command, cwd=CHECKOUT, stdin=subprocess.DEVNULL, capture_output=True, text=True)


def run(preset, folder, train=None, **source):
    return hopstream.run(preset, workdir=folder / "run", source={"root": folder, **source}, train=train or {})


def test_make_runs_to_a_score_through_a_dropped_connection(tmp_path):
    with serving({"copy.zip": ARCHIVE}, faults=["drop"]) as site:
        first = make(tmp_path, site)
        assert first.returncode == 0, first.stderr
        written = {path: path.stat().st_mtime_ns for path in (tmp_path / "run/hops.zarr").rglob("*")}
        assert make(tmp_path, site).returncode == 0
    assert site.starts == [0, len(ARCHIVE) // 2 - 1]
    assert {path: path.stat().st_mtime_ns for path in written} == written
    assert [path.name for path in (tmp_path / "data").iterdir()] == ["papers100M-bin.zip"]
    store = zarr.open_group(tmp_path / "run/hops.zarr", mode="r")
    kept = np.sort(np.concatenate(list(GRAPH.splits.values())))
    np.testing.assert_array_equal(store["node_id"][:], kept)
    np.testing.assert_array_equal(store["hop_0"][:], GRAPH.features[kept].astype(np.float16))
    assert store["hop_6"].shape == (len(kept), 16)
    assert json.loads((tmp_path / "run/metrics.json").read_text())["test"]["mean"] > 0.9


@pytest.mark.parametrize(
    ("served", "finding"),
    [(ARCHIVE[:-2000], "is truncated"), (flipped(ARCHIVE, 0.6), "is corrupt")],
    ids=["truncated", "corrupt"],
)
def test_make_names_a_damaged_archive(tmp_path, served, finding):
    with serving({"copy.zip": served}) as site:
        result = make(tmp_path, site)
    assert result.returncode != 0
    assert finding in " ".join(result.stderr.split()) and "Traceback" not in result.stderr
    assert not (tmp_path / "run/hops.zarr").exists()


def test_a_repaired_archive_gives_the_clean_features(tmp_path):
    path = write_archive(tmp_path, members(GRAPH))
    path.write_bytes(flipped(ARCHIVE, 0.8))
    with pytest.raises(InputError, match="corrupt"):
        run("papers100m", tmp_path)
    path.write_bytes(ARCHIVE)
    run("papers100m", tmp_path, {"epochs": 1})
    store = zarr.open_group(tmp_path / "run/hops.zarr", mode="r")
    np.testing.assert_array_equal(store["hop_0"][:], GRAPH.features[store["node_id"][:]].astype(np.float16))


def test_pipeline_yaml_is_the_preset():
    from_file, preset = load_settings(CHECKOUT / "pipeline.yaml"), load_settings("papers100m")
    for section in ("graph", "propagate", "train", "resources"):
        assert getattr(from_file, section) == getattr(preset, section)
    assert from_file.source.dataset == preset.source.dataset
    assert load_settings("papers100m-gamlp").propagate == preset.propagate


@pytest.mark.parametrize("preset", ["arxiv", "products", "mag", "proteins", "papers100m-gamlp"])
def test_every_preset_learns_its_generated_graph(tmp_path, preset):
    name = load_settings(preset).source.dataset
    graph = generated_graph(name)
    write_archive(tmp_path, members(graph, name), name)
    np.save(tmp_path / "mine.npy", graph.features)
    train = {"epochs": 30, "lr": 0.01}
    if preset == "papers100m-gamlp":
        train |= {"hidden": 32, "rlu_epochs": [20], "batch_size": 32}
    run(preset, tmp_path, train, features=tmp_path / "mine.npy" if preset == "proteins" else None)
    metrics = json.loads((tmp_path / "run/metrics.json").read_text())
    assert metrics["metric"] == ("roc_auc" if preset == "proteins" else "accuracy")
    assert metrics["test"]["mean"] > 0.8
