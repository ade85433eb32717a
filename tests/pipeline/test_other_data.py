"""`predict` and `export` when the data is not what the model was trained on."""

import re
import shutil

import numpy as np
import pandas as pd
import pytest

import hopstream
from hopstream import InputError
from hopstream.scoring import new_data
from hopstream.storage.store import HopStore
from support import typed
from support.jobs import save, write_graph

SGC, GAMLP = {"model": "sgc", "epochs": 3}, {"model": "gamlp", "epochs": 2, "hidden": 8, "label_hops": 2}


def trained(folder, source, train=SGC):
    settings = {"source": source, "train": train, "propagate": {"hops": 2}}
    return hopstream.run(workdir=folder / "run", progress=False, **settings).workdir


def scores(workdir, **options):
    return hopstream.predict(workdir, workdir / "scores.csv", progress=False, **options).read_text()


def labels_used(workdir, **source):
    scores(workdir, source=source)
    return "labels" in HopStore(workdir / "cache/new-data/hops.zarr").members


def test_another_graph_of_arrays_gets_no_old_label_unless_its_rows_are_the_same(tmp_path, caplog):
    old, new = write_graph(tmp_path / "old"), write_graph(tmp_path / "new", seed=1)
    workdir = trained(tmp_path, old, GAMLP)
    assert not labels_used(workdir, edges=new["edges"], features=new["features"])
    assert "source.features.id=row" in caplog.text
    assert labels_used(workdir, edges=new["edges"], features={"path": new["features"], "id": "row"})
    assert labels_used(workdir, edges=new["edges"])
    assert labels_used(workdir, edges=np.load(old["edges"]), features=new["features"])
    shutil.copytree(tmp_path / "new", tmp_path / "old", dirs_exist_ok=True)
    assert not labels_used(workdir, edges=old["edges"])


def test_nor_does_another_typed_graph_of_arrays(tmp_path):
    workdir = trained(tmp_path, typed.write_arrays(tmp_path / "old"), {"model": "sign", "epochs": 1})
    edges, _, features, _ = typed.generated(seed=1)
    new = save(tmp_path / "new", paper=features["paper"], cites=edges["cites"])
    relations = {"cites": new["cites"]}
    assert not labels_used(workdir, relations=relations, nodes={"paper": {"features": new["paper"]}})
    assert labels_used(workdir, relations=relations)


def test_newer_labels_without_ids_follow_the_features_rows(tmp_path):
    source = write_graph(tmp_path)
    workdir, features = trained(tmp_path, source, GAMLP), np.load(source["features"])
    labels, order = np.roll(np.load(source["labels"]), 1), np.arange(120)[::-1]
    expected = scores(workdir, source={"labels": labels})
    new = save(tmp_path / "new", features=features[order], ids=order, labels=labels[order])
    listed = {"path": new["features"], "id_file": new["ids"]}
    assert scores(workdir, source={"features": listed, "labels": new["labels"]}) == expected
    table = pd.DataFrame(features).add_prefix("x").assign(id=range(120))[::-1]
    with pytest.raises(InputError, match="not in the order of their ids"):
        scores(workdir, source={"features": table, "labels": new["labels"]})


def test_the_columns_of_json_records_are_matched_by_name(tmp_path):
    source = write_graph(tmp_path)
    table = pd.DataFrame(np.load(source["features"])).add_prefix("x").assign(id=range(120))
    table.to_json(tmp_path / "old.json", orient="records")
    table.iloc[:, ::-1].to_json(tmp_path / "new.json", orient="records")
    workdir = trained(tmp_path, source | {"features": tmp_path / "old.json"})
    assert scores(workdir, source={"features": tmp_path / "new.json"}) == scores(workdir)


def test_a_table_without_the_trained_id_column_is_refused(tmp_path):
    source = write_graph(tmp_path)
    table = pd.DataFrame(np.load(source["features"])).add_prefix("x").assign(id=range(120))
    table[::-1].to_csv(tmp_path / "nodes.csv", index=False)
    labels = pd.DataFrame({"id": range(120), "label": np.load(source["labels"])})
    workdir = trained(tmp_path, source | {"features": tmp_path / "nodes.csv", "labels": labels})
    with pytest.raises(InputError, match=r"lacks the column 'id'.*source\.features\.id=row"):
        scores(workdir, source={"features": table[::-1].drop(columns="id").reset_index(drop=True)})
    expected = scores(workdir, source={"features": table})
    assert scores(workdir, source={"features": table.rename(columns={"id": "node_id"})}) == expected
    assert scores(workdir, source={"features": {"path": table.drop(columns="id"), "id": "row"}}) == expected


@pytest.mark.parametrize("name", ["edges", "features", "labels"])
def test_a_replaced_input_is_refused_but_a_copied_moved_or_deleted_one_is_not(tmp_path, name):
    source = write_graph(tmp_path / "project")
    expected = scores(trained(tmp_path / "project", source))
    project = (tmp_path / "project").rename(tmp_path / "moved")
    workdir, file = project / "run", project / source[name].name
    values = np.load(file)
    np.save(file, values)
    assert scores(workdir) == expected
    np.save(file, np.ascontiguousarray(values[::-1]))
    with pytest.raises(InputError, match=rf"\(source\.{name}\) has changed.*hopstream run"):
        scores(workdir)
    with pytest.raises(InputError, match="has changed"):
        hopstream.export(workdir, tmp_path / "hops.npy")
    assert scores(workdir, store=workdir / "hops.zarr") == expected
    assert hopstream.export(workdir / "hops.zarr", tmp_path / "hops.npy").exists()
    file.unlink()
    assert scores(workdir) == expected


def test_a_small_budget_is_refused_before_the_hops_with_one_that_will_do(tmp_path, monkeypatch):
    workdir, new = trained(tmp_path, write_graph(tmp_path)), write_graph(tmp_path / "new", seed=1)
    source = {"edges": new["edges"], "features": new["features"]}
    with monkeypatch.context() as patch, pytest.raises(InputError, match="predicting needs") as refusal:
        patch.delattr(new_data, "run_source")
        scores(workdir, source=source, resources={"memory": "128MiB"})
    enough = re.search(r"resources\.memory=(\d+MiB)", str(refusal.value))[1]
    assert scores(workdir, source=source, resources={"memory": enough}).count("\n") == 121
