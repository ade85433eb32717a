"""A graph that names no types is read as one type and one relation."""

import numpy as np
import pytest

import hopstream
from hopstream.stages.source_settings import SourceSettings
from hopstream.stages.sources.formats.tables.table import Table
from hopstream.stages.sources.source import FileSource
from hopstream.storage.errors import InputError
from hopstream.storage.store import HopStore
from hopstream.storage.workdir import Workdir
from support.user_files import RUNTIME, csv_text, read_whole, saved, write

FOLLOWS = [("ann", "bob", 2), ("cy", "ann", 0.5), ("bob", "cy", 1)]
PEOPLE = "id,age\ncy,27\nann,31\nbob,45\n"


def opened(folder, **settings):
    with Workdir.locked(folder / "work") as workdir:
        return FileSource(SourceSettings(**settings)).open(workdir, RUNTIME)


def shop(folder, orders="customer,product\nann,1\nbob,2\n", relation=None, **features):
    ends = {"source_type": "customer", "target_type": "product"}
    products = write(folder / "products.csv", "id,price,made\n1,2.5,01/02/2024\n2,,02/03/2024\n")
    return {
        "relations": {
            "bought": {"path": write(folder / "source.edges.csv", orders), **ends, **(relation or {})}
        },
        "nodes": {"product": {"features": {"path": products, **features}}},
        "labelled_type": "customer",
    }


@pytest.mark.parametrize("types", [{}, {"source_type": "person", "target_type": "person"}])
def test_edges_within_one_type_are_read_once(tmp_path, monkeypatch, types):
    edges = write(tmp_path / "e.csv", csv_text(FOLLOWS, ["source", "target", "weight"]))
    passes, batches = [], Table.batches
    monkeypatch.setattr(Table, "batches", lambda table, at: passes.append(table.name) or batches(table, at))
    data = opened(tmp_path, edges={"path": edges, **types}, features=write(tmp_path / "x.csv", PEOPLE))
    assert passes.count(str(edges)) == 1
    assert [each.tolist() for each in next(data.edges.batches(0, 9))] == [[0, 2, 1], [1, 0, 2], [2, 0.5, 1]]
    assert read_whole(data.features).tolist() == [[31], [45], [27]]


def test_numbered_arrays_are_read_in_place(tmp_path):
    opened(
        tmp_path, edges=saved(tmp_path / "e.npy", [(0, 1)] * 4), features=saved(tmp_path / "x.npy", np.eye(3))
    )
    assert not list((tmp_path / "work").glob("cache/*"))


@pytest.mark.parametrize(
    ("features", "key"),
    [
        ({"kinds": {"price": "money"}}, "kinds"),
        ({"kinds": {"size": "number"}}, "kinds"),
        ({"vectorize": False}, "exclude"),
        ({"vectorize": False, "exclude": ["made"]}, "empty"),
        ({"kinds": {"made": "date"}}, "dates"),
        ({"id": "id", "columns": ["id"]}, "columns"),
    ],
)
def test_messages_name_a_types_own_settings(tmp_path, features, key):
    with pytest.raises(InputError, match=f"source.nodes.product.features.{key}") as refusal:
        opened(tmp_path, **shop(tmp_path, **features))
    assert "source.features" not in str(refusal.value)


@pytest.mark.parametrize(
    ("orders", "relation", "key"),
    [
        ("customer,product,weight\nann,1,-2\n", {}, "weight"),
        ("customer,product,how\nann,1,\n", {"type": "how"}, "type"),
        ("customer,product\nann,1\n", {"weight_file": "e.npy"}, "weight"),
    ],
)
def test_messages_name_a_relations_own_settings_and_leave_its_path_alone(
    tmp_path, monkeypatch, orders, relation, key
):
    monkeypatch.chdir(tmp_path)
    saved("e.npy", [1.0])
    with pytest.raises(InputError, match=rf"source\.edges\.csv.*source\.relations\.bought\.{key}"):
        opened(tmp_path, **shop(tmp_path, orders, relation, exclude=["made"]))


def test_like_takes_over_each_types_scaling(tmp_path):
    def hop_0(name, features, **propagate):
        source = shop(tmp_path) | {"nodes": {"customer": {"features": features}}}
        settings = {"propagate": {"hops": 1, "method": "plain", **propagate}, "train": {"model": "sgc"}}
        hopstream.run(workdir=tmp_path / name, source=source, until="propagate", progress=False, **settings)
        return HopStore(tmp_path / name / "hops.zarr").array("hop_0").read_rows().ravel().tolist()

    first = write(tmp_path / "first.csv", "id,age\nann,30\nbob,50\n")
    assert hop_0("first", {"path": first, "standardize": True}) == [-1, 1]
    later = write(tmp_path / "later.csv", "id,age\nann,40\nbob,70\n")
    assert hop_0("later", later, like=tmp_path / "first") == [0, 3]
    with pytest.raises(InputError, match=r"source.nodes.customer.features.standardize is False"):
        hop_0("other", {"path": later, "standardize": False}, like=tmp_path / "first")
