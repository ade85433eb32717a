"""`hopstream export`."""

import numpy as np
import pandas as pd
import pytest
import zarr

import hopstream
from hopstream.execution import export
from hopstream.storage.errors import InputError
from support.command_line import cli
from support.jobs import small_blocks, write_graph


@pytest.fixture(scope="module", params=["numbers", "text"])
def workdir(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("export")
    source = write_graph(folder)
    if request.param == "text":
        ids = np.array([f"né{node}" for node in range(120)])
        source["edges"] = ids[np.load(source["edges"])]
        source["features"] = {"path": source["features"], "id_file": ids}
    propagate = {"hops": 2, "dtype": "float16", "series": {"mean": {"method": "plain", "r": 0}}}
    with small_blocks():
        hopstream.run(
            workdir=folder / "run", source=source, propagate=propagate, until="propagate", progress=False
        )
    return folder / "run"


@pytest.fixture
def store(workdir, monkeypatch):
    monkeypatch.setattr(export, "BATCH_BYTES", 1000)
    return zarr.open_group(workdir / "hops.zarr", mode="r")


def test_parquet_has_a_column_for_each_hop(workdir, store, tmp_path):
    cli("export", workdir, "--hops", "0,2", "--series", "default,mean", "--output", tmp_path / "hops.parquet")
    frame = pd.read_parquet(tmp_path / "hops.parquet")
    assert list(frame) == ["node_id", "hop_0", "hop_2", "mean_hop_0", "mean_hop_2"]
    assert frame.node_id.tolist() == store["node_id"][:].tolist()
    assert (np.stack(frame.hop_2) == store["hop_2"][:]).all()
    assert (np.stack(frame.mean_hop_2) == store["series/mean/hop_2"][:]).all()


def test_npy_has_the_hops_side_by_side_and_the_ids_beside_it(workdir, store, tmp_path):
    output, rows = tmp_path / "hops.npy", store["split/test"][:]
    hopstream.export(workdir, output, progress=False)
    assert (np.load(output) == np.hstack([store[f"hop_{hop}"][:] for hop in range(3)])).all()
    hopstream.export(workdir / "hops.zarr", output, hops=1, split="test", progress=False)
    assert (np.load(output) == store["hop_1"][:][rows]).all()
    assert np.load(tmp_path / "hops.ids.npy").tolist() == store["node_id"][:][rows].tolist()


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("a.npy", {"hops": 3}, "no hop 3. Choose among 0, 1, 2"),
        ("a.npy", {"series": "other"}, "Choose among default, mean"),
        ("a.npy", {"split": "rest"}, "Choose among train, valid, test"),
        ("a.csv", {}, r"\.parquet or \.npy"),
        ("mine.npy", {}, "exists and is not an export"),
    ],
)
def test_a_mistake_writes_nothing(workdir, tmp_path, name, options, message):
    np.save(tmp_path / "mine.npy", [7])
    with pytest.raises(InputError, match=message):
        hopstream.export(workdir, tmp_path / name, progress=False, **options)
    assert [np.load(path).tolist() for path in tmp_path.iterdir()] == [[7]]


def test_the_columns_keep_their_names(tmp_path):
    features = pd.DataFrame({"views": [1.0, 2, 4], "plan": ["a", "b", "a"], "place": [[0.5, 1]] * 3})
    edges, names = (
        np.array([[0, 1], [1, 2]]),
        ["views", "plan=a", "plan=b", "plan_other", "place_0", "place_1"],
    )
    for columns, expected in ((["views", "place"], [names[0], *names[4:]]), (list(features), names)):
        source = {"edges": edges, "features": {"path": features[columns], "id": "row"}}
        workdir = hopstream.run(workdir=tmp_path / "run", source=source, progress=False).workdir
        assert hopstream.open_xarray(workdir).feature.values.tolist() == expected
    assert hopstream.open_xarray(workdir).hop_0.sel(feature="plan=b").values.tolist() == [0, 1, 0]
    at_1 = [f"{name}_hop1" for name in names]
    lists = pd.read_parquet(hopstream.export(workdir, tmp_path / "lists.parquet", hops=1, progress=False))
    cli("export", workdir, "--hops", "1", "--named", "--output", tmp_path / "named.parquet")
    named = pd.read_parquet(tmp_path / "named.parquet").set_index("node_id")
    assert list(named) == lists.attrs["hop_1"] == at_1 and (named.to_numpy() == np.stack(lists.hop_1)).all()
    hopstream.export(workdir, tmp_path / "hops.npy", hops=1, progress=False)
    assert np.load(tmp_path / "hops.columns.npy").tolist() == at_1


def test_two_columns_of_one_name_are_refused(tmp_path):
    features = {"path": pd.DataFrame({"x": [1.0, 2, 4], "mean_x": [0.0, 1, 3]}), "id": "row"}
    source, series = {"edges": np.array([[0, 1], [1, 2]]), "features": features}, {"mean": {"r": 0}}
    hopstream.run(workdir=tmp_path / "run", source=source, propagate={"series": series}, progress=False)
    with pytest.raises(InputError, match="Two series have a column called mean_x_hop0"):
        hopstream.export(tmp_path / "run", tmp_path / "a.parquet", series=["default", "mean"], named=True)
