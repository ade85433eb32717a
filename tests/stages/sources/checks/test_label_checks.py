"""Columns that give the labels away, rows in an unclear order, and several faults at once."""

import numpy as np
import pandas as pd
import pytest

import hopstream
from hopstream.stages.sources.checks import leaks
from hopstream.storage.errors import InputError
from support.label_files import saved
from support.user_files import load

NODES = 400
RANDOM = np.random.default_rng(0)
NOISE = RANDOM.normal(size=NODES)
LEFT = np.arange(NODES) >= 300  # sorted, as exports often are
KIND = RANDOM.integers(5, size=NODES)
PRICE = np.exp(RANDOM.normal(4, 1, NODES)).round(2)
RING = pd.DataFrame({"source": np.arange(NODES), "target": np.roll(np.arange(NODES), 1)})
NUMBERED = np.array([f"x{node}" for node in range(NODES)])


def csv(folder, **columns):
    return saved(folder, pd.DataFrame(columns).to_csv(index=False))


def opened(folder, labels, suspect, label_settings=None, **settings):
    table = csv(folder, id=range(NODES), age=NOISE, suspect=suspect, label=labels)
    features = {"path": table, "vectorize": True, **settings}
    return load(
        folder, edges=csv(folder, **RING), features=features, labels={"path": table, **(label_settings or {})}
    )


@pytest.mark.parametrize(
    ("labels", "suspect"),
    [
        pytest.param(LEFT, LEFT * 1, id="copy"),
        pytest.param(KIND, np.array(list("edcba"))[KIND], id="renamed"),
        pytest.param(LEFT, np.where(LEFT, NUMBERED, ""), id="text for one class"),
        pytest.param(LEFT, np.where(LEFT & (NOISE > -0.7), "price", ""), id="for most of one class"),
        pytest.param(KIND, np.where(KIND == 2, PRICE, np.nan), id="for one of five classes"),
        pytest.param(LEFT, np.where(LEFT, PRICE, 0), id="refund"),
        pytest.param(PRICE > 90, PRICE, id="threshold"),
    ],
)
def test_a_column_that_gives_the_classes_away_is_asked_about(tmp_path, labels, suspect):
    with pytest.raises(InputError, match=r"column 'suspect' gives the labels away.*features\.columns"):
        opened(tmp_path, labels, suspect)


@pytest.mark.parametrize("suspect", [PRICE * 1.2, np.log(PRICE), [f"${each:,.2f}" for each in PRICE]])
def test_a_column_that_gives_the_amounts_away_is_asked_about(tmp_path, suspect):
    with pytest.raises(InputError, match="column 'suspect' gives the labels away"):
        opened(tmp_path, PRICE, suspect, {"kind": "number"})


def test_a_copy_of_one_task_is_found_in_a_sample(tmp_path, monkeypatch):
    monkeypatch.setattr(leaks, "MOST_ROWS", 100)
    features = csv(tmp_path, id=range(NODES)[::-1], age=NOISE, suspect=LEFT[::-1] * 3)
    with pytest.raises(InputError, match="column 'suspect' gives the labels away"):
        labels = csv(tmp_path, id=range(NODES), a=KIND % 2, b=LEFT * 1)
        load(
            tmp_path,
            edges=csv(tmp_path, **RING),
            features=features,
            labels={"path": labels, "columns": ["a", "b"]},
        )


@pytest.mark.parametrize(
    "settings", [{"exclude": ["suspect"]}, {"columns": ["age", "suspect"]}, {"kinds": {"suspect": "skip"}}]
)
def test_naming_the_column_settles_it(tmp_path, settings):
    assert len(opened(tmp_path, LEFT, LEFT * 1, **settings).labels) == NODES


@pytest.mark.parametrize(
    ("labels", "suspect", "kind"),
    [
        pytest.param(LEFT, 4 * LEFT + NOISE, "auto", id="strong number"),
        pytest.param(LEFT, LEFT ^ (np.arange(NODES) % 50 == 0), "auto", id="strong flag"),
        pytest.param(LEFT, 5000 + 3 * np.arange(NODES), "auto", id="serial number"),
        pytest.param(LEFT, NUMBERED, "auto", id="names"),
        pytest.param(LEFT, np.where(NOISE > 1, np.nan, 1.5), "auto", id="tied"),
        pytest.param(LEFT, np.ones(NODES), "auto", id="constant"),
        pytest.param(LEFT, np.where(np.arange(NODES) < 40, 1, np.nan), "auto", id="seldom filled"),
        pytest.param(np.where(np.arange(NODES) % 10, "", LEFT), LEFT, "auto", id="few labels"),
        pytest.param(PRICE, PRICE * (1 + NOISE / 20), "number", id="strong amount"),
        pytest.param(np.sort(PRICE), np.arange(NODES), "number", id="numbered after sorting"),
    ],
)
def test_other_columns_raise_no_question(tmp_path, labels, suspect, kind):
    assert opened(tmp_path, labels, suspect, {"kind": kind}).data.labels


def propagate(folder, **source):
    settings = {"propagate": {"hops": 1, "method": "plain"}, "progress": False}
    return hopstream.run(workdir=folder / "run", source=source, until="features", **settings)


def test_rows_without_ids_beside_a_shuffled_table_are_asked_about(tmp_path):
    shuffled = csv(tmp_path, id=np.random.default_rng(1).permutation(NODES), age=NOISE)
    files = {"edges": csv(tmp_path, **RING), "features": shuffled}
    labels, train, valid = saved(tmp_path, KIND), saved(tmp_path, ~LEFT), csv(tmp_path, valid=LEFT * 1)
    settings = r"source\.labels\.id=row and source\.splits\.train\.id=row and source\.splits\.valid\.id=row"
    with pytest.raises(InputError, match=f"not in the order of their ids.*{settings}"):
        load(tmp_path, **files, labels=labels, splits={"train": train, "valid": valid})
    with pytest.raises(InputError, match=r"set source\.splits\.id=row"):
        load(tmp_path, **files, splits=saved(tmp_path, {"train_mask": ~LEFT, "val_mask": LEFT}))
    splits = {"train": {"path": train, "id": "row"}, "valid": {"path": valid, "id": "row"}}
    found = load(tmp_path, **files, labels={"path": labels, "id": "row"}, splits=splits)
    assert found.labels == dict(enumerate(KIND)) and found.splits["valid"] == list(range(300, NODES))


def test_labels_without_ids_beside_a_frame_are_asked_about_only_if_it_is_shuffled(tmp_path):
    frame = pd.DataFrame({"age": NOISE}).rename_axis("id")
    propagate(tmp_path, edges=RING, features=frame, labels=KIND)
    with pytest.raises(InputError, match="not in the order of their ids"):
        propagate(tmp_path, edges=RING, features=frame[::-1], labels=KIND)


def faults_of(folder, **source):
    with pytest.raises(InputError) as raised:
        propagate(folder, **source)
    return str(raised.value).split("\n- ")[1:] or [str(raised.value)]


def assert_faults(found, *expected):
    assert [sum(each in fault for fault in found) for each in expected] == [1] * len(found), found


def test_one_refusal_names_the_faults_of_every_file(tmp_path):
    found = faults_of(
        tmp_path,
        edges=csv(tmp_path, source=[0, 1, 2], target=[1, 2, 999]),
        features=csv(tmp_path, id=[*range(NODES), 7], age=[*NOISE, 1]),
        labels=csv(tmp_path, id=[0, 1, 2, 888], label=["a", "b", "NA", "a"]),
        splits=csv(tmp_path, id=[0, 1], split=["train", "holdout"]),
    )
    assert_faults(found, "'999'", "'7'", "'888'", "'NA'", "'holdout'")


def test_a_file_that_cannot_be_opened_hides_no_fault_of_another(tmp_path):
    features = csv(tmp_path, id=range(NODES), age=NOISE, copy=LEFT * 1)
    source = {"edges": csv(tmp_path, **RING), "features": features}
    labels = csv(tmp_path, id=range(NODES), label=LEFT)
    unclear = {"path": source["edges"], "source": "buyer"}
    assert_faults(faults_of(tmp_path, **source | {"edges": unclear}, labels=labels), "'buyer'", "'copy'")
    missing = {"edges": tmp_path / "a.csv", "features": features, "labels": tmp_path / "b.csv"}
    assert_faults(faults_of(tmp_path, **missing), "a.csv", "b.csv")
    shared = csv(tmp_path, id=range(NODES - 1), a=KIND[1:], b=np.where(LEFT, "1", "")[1:])
    found = faults_of(tmp_path, edges=source["edges"], features=shared, labels=shared)
    assert_faults(found, "unclear which column holds the labels", "'399'")


def test_one_refusal_names_the_faults_of_every_type_and_relation(tmp_path):
    def relation(other, **columns):
        return {"path": csv(tmp_path, **columns), "source_type": "customer", "target_type": other}

    found = faults_of(
        tmp_path,
        labelled_type="customer",
        relations={
            "bought": relation("product", source=["c0", "c1"], target=["p0", "p9"]),
            "visited": relation("shop", source=["c0"], target=["s0"]) | {"weight": "minutes"},
        },
        nodes={
            "customer": {"features": csv(tmp_path, id=["c0", "c1"], age=[1, 2])},
            "product": {
                "features": csv(
                    tmp_path, id=["p0", "p1", "p1"], size=[1.5, 2.5, 3.5], mass=[0.5, 0.2, 0.1], age=[1, 2, 3]
                )
            },
        },
        labels=csv(tmp_path, id=["c0", "c1", "c7"], label=[0, 1, 0]),
    )
    assert_faults(found, "'p9'", "'minutes'", "'p1'", "'c7'")
