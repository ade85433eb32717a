import json

import numpy as np
import pandas as pd
import pytest
import zarr

import hopstream
from hopstream.storage.errors import InputError
from hopstream.storage.labels import default_split
from hopstream.storage.labels.default_split import drawn_roles, roles_by_id
from hopstream.training.data.opening import open_store
from hopstream.training.data.targets import Labels, Targets, read_splits

LABELS = np.random.default_rng(0).choice(3, 3000, p=[0.7, 0.25, 0.05]).astype(np.int32)
IDS = 7 * np.arange(len(LABELS))


def roles(labels, ids, seed=0, pieces=7):
    batches = list(zip(np.array_split(labels, pieces), np.array_split(ids, pieces), strict=True))
    return np.concatenate(list(roles_by_id(lambda: batches, labels.max() + 1, seed)))


def test_each_class_is_split_exactly_whatever_the_order_or_the_type_of_ids():
    labels = np.r_[LABELS[:-6], 3, 4, 4, 6, 6, 6]
    found, order = roles(labels, IDS), np.random.default_rng(1).permutation(len(IDS))
    for label, size in enumerate(np.bincount(labels)):
        counts = np.bincount(found[labels == label], minlength=3)
        assert counts[:2].tolist() == [round(0.6 * size), round(0.2 * size)]
    assert (roles(labels[order], IDS[order].astype("T"), pieces=2) == found[order]).all()
    assert (roles(labels, IDS, seed=1) == found).mean() < 0.5


def test_classes_too_large_to_sort_get_nearly_the_same_split(monkeypatch):
    exact = roles(LABELS, IDS)
    monkeypatch.setattr(default_split, "MOST_SORTED_KEYS", 900)
    found = roles(LABELS, IDS)
    assert 0.95 < (found == exact).mean() < 1 and (found == exact)[LABELS == 2].all()


def stored_split(workdir, rows, **source):
    ids = [f"n{node}" for node in IDS]
    source["edges"] = pd.DataFrame({"source": ids, "target": np.roll(ids, 1)})
    source["labels"] = pd.DataFrame({"id": ids, "label": LABELS}).iloc[rows]
    hopstream.run(
        workdir=workdir,
        source=source | {"random_features": 1},
        propagate={"hops": 1, "method": "plain"},
        until="propagate",
        progress=False,
    )
    store = zarr.open_group(workdir / "hops.zarr", mode="r")
    return {name: set(store["node_id"][:][store[f"split/{name}"][:]]) for name in ("train", "valid", "test")}


def test_more_labels_leave_nearly_all_nodes_in_their_split(tmp_path, caplog):
    with caplog.at_level("INFO", "hopstream"):
        before = stored_split(tmp_path, np.arange(3000) % 10 > 0)
    assert "leaves 300 of 3,000 nodes unlabelled" in caplog.text
    after = stored_split(tmp_path, slice(None))
    assert not before["train"] & after["test"]
    assert sum(len(before[name] & after[name]) for name in before) > 0.98 * 2700


@pytest.mark.parametrize("cleaned", [False, True])
def test_a_split_that_an_earlier_release_stored_stays(tmp_path, monkeypatch, cleaned):
    def as_released(batches, classes, seed):
        return drawn_roles(lambda _: (labels for labels, _ in batches()), classes, seed)

    with monkeypatch.context() as patched:
        patched.setattr("hopstream.stages.targets.roles_by_id", as_released)
        before = stored_split(tmp_path, slice(None))
    [folder] = tmp_path.glob("cache/roles-*")
    stored = zarr.open_array(folder)[:]
    state = json.loads((tmp_path / "workdir.json").read_text())
    del state["source"]["earlier"]["splits"]
    (tmp_path / "workdir.json").write_text(json.dumps(state))
    if cleaned:
        hopstream.clean(tmp_path)
        assert not folder.exists()
    assert stored_split(tmp_path, slice(None)) == before
    assert (zarr.open_array(folder)[:] == stored).all()


def foreign_split(path, labels, **targets):
    group = zarr.open_group(path, mode="w")
    for name, values in {"hop_0": np.ones((len(IDS), 1)), "node_id": IDS, "labels": labels}.items():
        group.create_array(name, data=values)
    store = open_store(path)
    return read_splits(store, Targets(**targets), Labels(store))


def test_a_foreign_store_is_split_by_id_too(tmp_path):
    after = foreign_split(tmp_path / "s.zarr", LABELS)
    assert after["test"].tolist() == np.flatnonzero(roles(LABELS, IDS) == 2).tolist()
    before = foreign_split(tmp_path / "s.zarr", np.where(np.arange(len(IDS)) % 10, LABELS, -1))
    assert not set(before["train"]) & set(after["test"])
    drawn = next(drawn_roles(lambda _: [LABELS], 3, 0))
    assert (drawn[foreign_split(tmp_path / "s.zarr", LABELS, drawn=True)["test"]] == 2).all()


@pytest.mark.parametrize("labels", [LABELS - 1, np.stack([LABELS > 0, LABELS == 1], axis=1) * 2 - 1])
def test_minus_one_in_a_foreign_store_is_asked_about(tmp_path, labels):
    with pytest.raises(InputError, match=r"unknown=\[\].*the array itself as source\.labels"):
        foreign_split(tmp_path / "s.zarr", labels)
