import csv
import pickle
import shutil

import fsspec
import numpy as np
import pyarrow.parquet
import pytest
import zarr
from torch.utils.data import DataLoader

from hopstream.storage.errors import DamageError, InputError
from hopstream.training import HopDataset, Targets
from hopstream.training.data.foreign import ZarrMatrix
from hopstream.training.data.opening import open_store
from support.stores import predict


def foreign_group(path, data, zarr_format=3, **layout):
    group = zarr.create_group(path, zarr_format=zarr_format)
    for name, hop in zip(("x", "x2", "x10"), data.hops, strict=True):
        group.create_array(name, data=hop, **layout)
    group.create_array("y", data=data.labels[:, None].astype(np.float32))
    for name, rows in zip(("train", "val", "test"), data.splits.values(), strict=True):
        group.create_array(f"{name}_mask", data=np.isin(np.arange(400), rows))
    return path


@pytest.mark.parametrize(
    "layout", [{"zarr_format": 2, "chunks": (70, 5)}, {"chunks": (50, 6), "shards": (200, 12)}]
)
def test_a_foreign_group_trains_like_ours_and_is_left_alone(layout, data, tmp_path, train):
    store = foreign_group(tmp_path / "f", data, **layout)
    before = {path: path.stat().st_mtime_ns for path in store.rglob("*")}
    assert train(store, model="gbp")["test"] == train(data.write(tmp_path / "s"), model="gbp")["test"]
    assert before == {path: path.stat().st_mtime_ns for path in store.rglob("*")}


def test_one_array_may_name_each_rows_split(data, tmp_path, train):
    words = np.full(400, "", np.dtypes.StringDType())
    for word, rows in zip(("Train", "val", "test"), data.splits.values(), strict=True):
        words[rows] = word
    group = zarr.create_group(tmp_path / "f")
    for name, values in {"x": data.hops[-1], "y": data.labels, "split": words}.items():
        group[name] = values
    assert train(tmp_path / "f")["test"] == train(data.write(tmp_path / "s"))["test"]
    for message, values in {
        "in words": np.arange(400) % 3,
        "'tset' is not a split": np.full(400, "tset", words.dtype),
    }.items():
        group["split"] = values
        with pytest.raises(InputError, match=message):
            train(tmp_path / "f")


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_one_array_of_three_dimensions(axis, data, tmp_path):
    zarr.create_array(tmp_path / "f", data=np.stack(data.hops, axis))
    if axis == 2:
        with pytest.raises(InputError, match="hop_axis"):
            open_store(tmp_path / "f")
    store, rows = open_store(tmp_path / "f", hop_axis=2 if axis == 2 else None), np.array([3, 9, 200])
    np.testing.assert_array_equal([hop.take(rows) for hop in store.hops], np.array(data.hops)[:, rows])


def test_an_array_that_may_be_hop_0_is_not_passed_over(data, tmp_path):
    store = foreign_group(tmp_path / "f", data)
    zarr.open_group(store).create_array("position", data=data.hops[0][:, :2])
    assert len(open_store(store).hops) == 3
    zarr.open_group(store).create_array("features", data=data.hops[0])
    with pytest.raises(InputError, match=r"unclear which arrays .*features, position, x, x10, x2"):
        open_store(store)


def test_the_conventions_of_xarray(data, tmp_path):
    group, labels = zarr.create_group(tmp_path / "f"), data.labels.astype(np.uint8)
    labels[5] = 255
    hops = group.create_array("h", data=np.stack(data.hops), dimension_names=["hop", "paper", "feature"])
    group.create_array("paper", data=np.arange(400) + 1000)
    group.create_array("label", data=labels, attributes={"_FillValue": 255})
    assert open_store(tmp_path / "f").ids(np.array([3])).tolist() == [1003]
    dataset = HopDataset(tmp_path / "f")
    assert (dataset.classes, dataset.labels[5]) == (3, -1)
    hops.attrs["scale_factor"] = 0.01
    with pytest.raises(InputError, match="is packed"):
        open_store(tmp_path / "f")


def test_a_zipped_store_trains_like_its_folder(data, tmp_path, train):
    store = foreign_group(tmp_path / "f", data)
    assert train(shutil.make_archive(store, "zip", store))["test"] == train(store)["test"]


def test_a_workdir_given_as_a_store_is_named_as_one(workdir):
    with pytest.raises(InputError, match=r"is a workdir. Give its store, .*hops.zarr"):
        open_store(workdir.path)


def test_a_lone_array_takes_named_labels_and_refuses_nan(data, tmp_path, train):
    array = zarr.create_array(tmp_path / "f", data=data.hops[2])
    targets = Targets(labels=np.array(["a", "b", "c"])[data.labels])
    assert train(tmp_path / "f", targets=targets)["test"]["mean"] > 0.85
    array[17, 4] = np.nan
    with pytest.raises(InputError, match="row 17, column 4"):
        train(tmp_path / "f", targets=targets)


def test_a_foreign_store_that_changes_while_it_is_gathered_is_refused(data, tmp_path, train, monkeypatch):
    store, take = foreign_group(tmp_path / "f", data), ZarrMatrix.take

    def take_and_rewrite(matrix, rows):
        if matrix.name.endswith("x10"):
            zarr.open_array(store / "x10")[:200] = 0
        return take(matrix, rows)

    monkeypatch.setattr(ZarrMatrix, "take", take_and_rewrite)
    with pytest.raises(InputError, match="x10 changed while"):
        train(store)


def test_our_store_behind_a_url_is_still_checked(data, tmp_path, train):
    store, url = data.write(tmp_path / "s"), f"memory://{tmp_path.name}/s"
    system = fsspec.filesystem("memory")
    system.put(str(store), url, recursive=True)
    assert train(url)["test"] == train(store, epochs=15, seed=0, patience=99)["test"]
    system.rm(f"{url}/node_id/c/0")
    with pytest.raises(DamageError, match="node_id/c/0 is missing"):
        open_store(url).ids(np.arange(400))


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("ours", [True, False])
def test_the_dataset_works_with_workers(ours, data, tmp_path):
    store = data.write(tmp_path / "s") if ours else foreign_group(tmp_path / "f", data)
    dataset, rows = HopDataset(store, "valid", hops=[0, 2]), data.splits["valid"][::-1]
    batches = list(DataLoader(dataset, 32, sampler=range(99, -1, -1), num_workers=2))
    np.testing.assert_array_equal(np.concatenate([x for x, _ in batches]), np.stack(data.hops[::2], 1)[rows])
    np.testing.assert_array_equal(np.concatenate([y for _, y in batches]), data.labels[rows])
    assert pickle.loads(pickle.dumps(dataset))[0][0].equal(batches[-1][0][-1])


def test_predictions_agree_in_every_format_and_hold_no_formula(data, tmp_path, workdir, runtime, train):
    ids, names = [f"=A{row}" for row in range(400)], ["@x", 'a,"b"', "é"]
    train(data.write(tmp_path / "s", class_names=names))
    fresh = data.write(tmp_path / "new", labels=None, splits=None, ids=ids, hops=[*data.hops, data.hops[0]])
    for suffix in ("csv", "parquet", "zarr", "zarr"):
        predict(workdir, tmp_path / f"p.{suffix}", runtime, stores=[fresh], embeddings=True)
    group, columns = zarr.open_group(tmp_path / "p.zarr"), pyarrow.parquet.read_table(tmp_path / "p.parquet")
    with (tmp_path / "p.csv").open(encoding="utf-8", newline="") as file:
        lines = list(csv.DictReader(file))
    chosen = [names[index] for index in group["prediction"][:]]
    assert (group["prediction"][:] == data.labels).mean() > 0.85
    assert columns["node_id"].to_pylist() == group["node_id"][:].tolist() == ids
    assert columns["prediction"].to_pylist() == chosen
    assert [(line["node_id"], line["prediction"]) for line in lines] == [
        (f"'{node}", name.replace("@", "'@")) for node, name in zip(ids, chosen, strict=True)
    ]
    np.testing.assert_allclose(
        [float(line["probability_é"]) for line in lines], group["probability"][:, 2], 1e-6
    )
    np.testing.assert_array_equal(group["embedding"][:], data.hops[2])


@pytest.mark.filterwarnings("ignore::zarr.errors.UnstableSpecificationWarning")
@pytest.mark.parametrize(
    ("stored", "second"),
    [
        (np.char.encode([f"é{row}" for row in range(400)]), "é1"),
        (np.arange(400, dtype=">i8"), 1),
        (np.arange(400) + 123456789.0, 123456790.0),
    ],
)
def test_foreign_ids_come_out_as_they_went_in(stored, second, data, tmp_path, workdir, runtime, train):
    store = foreign_group(tmp_path / "f", data, zarr_format=2)
    zarr.open_group(store).create_array("node_id", data=stored)
    train(store, epochs=1)
    for suffix in ("csv", "parquet", "zarr"):
        predict(workdir, tmp_path / f"p.{suffix}", runtime)
    assert (tmp_path / "p.csv").read_text(encoding="utf-8").splitlines()[2].startswith(f"{second},")
    assert pyarrow.parquet.read_table(tmp_path / "p.parquet")["node_id"][1].as_py() == second
    assert zarr.open_array(tmp_path / "p.zarr/node_id")[:].tolist()[1] == second


@pytest.mark.parametrize("name", ["p.csv", "p.parquet"])
def test_predict_replaces_only_predictions(name, data, tmp_path, workdir, runtime, train):
    train(data.write(tmp_path / "s"), epochs=1)
    output = tmp_path / name
    pyarrow.parquet.write_table(pyarrow.table({"node_id": [0], "label": [1]}), output)
    for content in (output.read_bytes(), b"node_id,label\n0,1\n"):
        output.write_bytes(content)
        with pytest.raises(InputError, match="does not hold predictions"):
            predict(workdir, output, runtime)
        assert output.read_bytes() == content
    output.write_bytes(b"")
    predict(workdir, output, runtime)
    size = output.stat().st_size
    predict(workdir, output, runtime, embeddings=True)
    assert output.stat().st_size > size > 0


def test_predict_refuses_a_store_made_another_way(data, tmp_path, workdir, runtime, train):
    store = data.write(tmp_path / "s")
    train(store, epochs=1)
    for message, changes in {
        "method npa, not plain": {"propagation": {"method": "npa"}},
        "5 columns, not 12": {"hops": [hop[:, :5] for hop in data.hops]},
        "ends at hop 1": {"hops": data.hops[:2]},
    }.items():
        with pytest.raises(InputError, match=message):
            predict(workdir, tmp_path / "p.csv", runtime, stores=[data.write(tmp_path / "new", **changes)])
    with pytest.raises(InputError, match="does not hold predictions"):
        predict(workdir, data.write(tmp_path / "other.zarr"), runtime)


def test_a_foreign_store_gives_repeated_rows_as_asked(data, tmp_path):
    """A refit reads its validation rows twice. Here the repeats are as many as the gaps."""
    hop, rows = open_store(foreign_group(tmp_path / "f", data)).hops[0], np.array([3, 3, 5, 6])
    np.testing.assert_array_equal(hop.take(rows), data.hops[0][rows])


@pytest.mark.parametrize("form", ["idx_{}", "split_idx/{}", "{}_ids", "{}_nodes"])
def test_a_foreign_split_is_found_under_its_usual_names(form, data, tmp_path):
    group = zarr.create_group(tmp_path / "f")
    splits = {form.format(name): rows for name, rows in data.splits.items()}
    for name, values in ({"x": data.hops[0], "y": data.labels} | splits).items():
        group.create_array(name, data=values)
    np.testing.assert_array_equal(HopDataset(tmp_path / "f", "test").rows, data.splits["test"])


def test_doubtful_labels_of_a_foreign_store_are_named(data, tmp_path, caplog):
    group = zarr.create_group(tmp_path / "f")
    group["x"] = data.hops[0]
    for message, labels in {
        "kind=number": data.hops[0][:, 0],
        "no class with three labelled nodes": np.arange(400),
        "has shape": np.zeros((400, 0), int),
    }.items():
        group["y"] = labels
        with pytest.raises(InputError, match=message):
            HopDataset(tmp_path / "f", "train")
    assert not caplog.text
    group["y"] = np.where(np.arange(400) < 50, 255, data.labels).astype(np.uint8)
    HopDataset(tmp_path / "f", "train")
    assert "labels up to 255" in caplog.text
