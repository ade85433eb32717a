"""Labels from the edges ahead of each cut, and from tables with dates."""

import numpy as np
import pandas as pd
import pytest

from hopstream.stages.source_settings import SourceSettings
from hopstream.stages.sources.dated import cut_labels
from hopstream.storage.errors import InputError
from hopstream.storage.machine.runtime import Runtime
from support.events import orders, read_dated, saved, typed

SPAN, END = pd.Timedelta("14D"), pd.Timestamp("2024-04-10")
ANSWERS = {
    "any": lambda events: len(events) > 0,
    "none": lambda events: len(events) == 0,
    "count": len,
    "amount": lambda events: events.amount.sum(),
}


def dates_of(examples):
    """Each split's different dates."""
    dates = examples.reset_index(names=["id", "date"]).groupby("split").date
    return {split: sorted(set(own.astype(str))) for split, own in dates}


@pytest.mark.parametrize("of", ANSWERS)
def test_labels_ahead_equal_a_plain_reference(tmp_path, of):
    frame = orders(count=200)
    read = read_dated(tmp_path, edges=typed(saved(tmp_path, frame)), labels={"ahead": "2w", "of": of})
    expected = {
        (customer, cut): [
            ANSWERS[of](own[(own.day >= start) & (own.day < start + SPAN)]) for start in (cut, cut - SPAN)
        ]
        for customer, own in frame.groupby("customer")
        for cut in (END - SPAN * back for back in range(7, 0, -1))
        if own.day.min() < cut
    }
    assert list(read.examples.index) == list(expected)
    np.testing.assert_allclose(
        read.examples[["label", "previous"]], np.array(list(expected.values()), float), 1e-6
    )
    assert [dates_of(read.examples)[split] for split in ("valid", "test")] == [["2024-03-13"], ["2024-03-27"]]
    assert read.data.amounts == (of in ("count", "amount")) and read.data.labels is None


def test_labels_ahead_do_not_depend_on_how_many_nodes_fit(tmp_path, monkeypatch):
    settings = {"edges": typed(saved(tmp_path, orders())), "labels": {"ahead": "14d", "of": "amount"}}
    whole, working = read_dated(tmp_path, **settings), Runtime.working_memory

    def least_for_labels(runtime, task, least, *others):
        return least if task == "making the labels" else working(runtime, task, least, *others)

    monkeypatch.setattr(cut_labels, "BATCH_NODES", 7)
    monkeypatch.setattr(Runtime, "working_memory", least_for_labels)
    pd.testing.assert_frame_equal(read_dated(tmp_path, **settings).examples, whole.examples)


def test_given_dates_place_the_cuts_and_no_span_reaches_into_the_next_split(tmp_path):
    splits = {"valid_from": "2024-02-01", "test_from": "2024-03-05"}
    read = read_dated(
        tmp_path, edges=typed(saved(tmp_path, orders())), labels={"ahead": "14d"}, splits=splits
    )
    assert dates_of(read.examples) == {
        "train": ["2024-01-04", "2024-01-18"],
        "valid": ["2024-02-01", "2024-02-15"],
        "test": ["2024-03-05", "2024-03-19"],
    }


def test_times_may_be_numbers_and_either_end_of_one_type_counts(tmp_path):
    frame = pd.DataFrame(
        {"src": [1, 1, 2, 3, 1, 2], "dst": [2, 1, 3, 1, 3, 2], "time": [0, 12, 15, 20, 29, 39]}
    )
    read = read_dated(tmp_path, edges=saved(tmp_path, frame), labels={"ahead": 10, "of": "count"})
    assert read.examples.label.to_dict() == {
        **{(1, 10): 1, (1, 20): 2, (1, 30): 0},
        **{(2, 10): 1, (2, 20): 0, (2, 30): 1},
        **{(3, 20): 2, (3, 30): 0},
    }


def test_a_stray_late_date_does_not_become_the_test(tmp_path):
    frame = orders()
    frame.loc[5, "day"] = END + SPAN * 1.5
    with pytest.raises(InputError, match=r"hardly any edge from 2024-04-18 .* correct the latest"):
        read_dated(tmp_path, edges=typed(saved(tmp_path, frame)), labels={"ahead": "14d"})


def label_table(days=("2024-02-01", "2024-02-10", "2024-03-01", "2024-04-01")):
    rows = [(day, f"c{node}", (node + place) % 2) for place, day in enumerate(days) for node in range(10, 20)]
    return pd.DataFrame(rows, columns=["as_of", "customer", "left"]).sample(frac=1, random_state=0)


def read_table(folder, table, labels=(), **settings):
    labels = {"path": saved(folder, table, "labels.csv"), "time": "as_of"} | dict(labels)
    edges = typed(saved(folder, orders()))
    return read_dated(folder, edges=edges, labelled_type="customer", labels=labels, **settings).examples


def test_a_table_gives_each_node_s_labels_in_the_order_of_their_dates(tmp_path, caplog):
    table = label_table()
    examples = read_table(tmp_path, pd.concat([table, table[:3], table[:2].assign(as_of=None)]))
    assert examples.label.tolist() == table.sort_values(["customer", "as_of"]).left.tolist()
    assert examples.previous["c11"].tolist() == [-1, 1, 0, 1]
    assert examples.split["c11"].tolist() == ["train", "train", "valid", "test"]
    assert "2 of 45 rows have no date" in caplog.text


def test_labels_whose_dates_may_flatter_are_warned_of(tmp_path, caplog):
    read_table(tmp_path, label_table())
    assert "flatters" not in caplog.text
    read_table(tmp_path, label_table(["2025-02-01"]))
    assert "the data ends on 2024-04-10, so every example sees all of it" in caplog.text
    read_table(tmp_path, label_table(["2024-01-03"]))
    later = (orders().groupby("customer").day.min()[label_table().customer.unique()] >= "2024-01-03").sum()
    assert f"{later} of the 10 labels are of nodes that are first seen only later" in caplog.text


def test_two_kinds_of_node_without_types_are_warned_of(tmp_path, caplog):
    edges = {"path": saved(tmp_path, orders()), "source": "customer", "target": "product"}
    read_dated(tmp_path, edges=edges, labels={"ahead": "14d"})
    assert "both are predicted and scored" in caplog.text


def test_a_table_s_stated_span_keeps_training_labels_out_of_validation(tmp_path):
    examples = read_table(tmp_path, label_table(), {"ahead": "28d"}, splits={"valid_from": "2024-03-01"})
    assert dates_of(examples) == {"train": ["2024-02-01"], "valid": ["2024-03-01", "2024-04-01"]}


def test_a_table_may_give_each_row_s_split(tmp_path):
    table = label_table().assign(split=lambda rows: np.where(rows.as_of < "2024-02-05", "train", "valid"))
    examples = read_table(tmp_path, table, splits=tmp_path / "labels.csv")
    assert examples.split["c11"].tolist() == ["train", "valid", "valid", "valid"]


@pytest.mark.parametrize("time", ["as_of", "2024-02-01"])
def test_labels_of_one_date_are_split_by_node(tmp_path, time):
    examples = read_table(
        tmp_path, label_table(["2024-02-01"]), {"time": time, "id": "customer", "column": "left"}
    )
    assert examples.split.value_counts().to_dict() == {"train": 6, "valid": 2, "test": 2}


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (label_table(["2020-01-01", "2020-02-01", "2020-03-01"]), "dated before any event: up to 2020-03-01"),
        (
            label_table(["2020-01-01", "2024-02-01", "2024-03-01"]),
            "10 training labels are dated before any event",
        ),
        (label_table(["2024-02-01", "2024-03-01"]), "too few cuts: 2024-02-01 and 2024-03-01"),
        (label_table(["01/02/2024", "01/03/2024", "01/04/2024"]), r"source\.labels\.dates=day_first"),
        (pd.concat([label_table(), label_table()[:1].assign(left=2)]), "has two labels as of 2024"),
    ],
)
def test_a_bad_table_is_refused(tmp_path, table, message):
    with pytest.raises(InputError, match=message):
        read_table(tmp_path, table)


@pytest.mark.parametrize(
    ("labels", "splits", "message"),
    [
        ({"ahead": "200d"}, None, "longer than the data: the edges run from 2024-01-01 .* 25 days or less"),
        ({"ahead": "40d"}, None, "too few cuts.*room for 2"),
        ({"ahead": "14d"}, {"valid_from": "2024-01-10"}, "too few cuts: no span of 14 days fits the train"),
        ({"ahead": 14}, None, "the times are dates. Give a unit: 14d"),
        ({"ahead": "14d", "of": "price"}, None, "any, none, count, or a column"),
        ({"ahead": "14d", "of": "channel"}, None, "column 'channel'"),
        ({"ahead": "14d", "relation": "returns"}, None, r"source\.labels\.relation .* one of edges"),
    ],
)
def test_labels_that_cannot_be_made_are_refused(tmp_path, labels, splits, message):
    with pytest.raises(InputError, match=message):
        read_dated(tmp_path, edges=typed(saved(tmp_path, orders())), labels=labels, splits=splits)


@pytest.mark.parametrize(
    "labels",
    [
        {"ahead": "3m"},
        {"ahead": "0d"},
        {"of": "count"},
        {"path": "a.csv", "ahead": "7d"},
        {"kind": "links", "path": "a.csv"},
    ],
)
def test_settings_that_contradict_each_other_are_refused(labels):
    with pytest.raises(ValueError, match="labels"):
        SourceSettings(labels=labels)


@pytest.mark.parametrize("labels", [{"kind": "links"}, {"ahead": "7d", "relation": "order"}])
def test_of_several_relations_that_of_the_labels_is_asked_for(tmp_path, labels):
    relations = dict.fromkeys(["orders", "returns"], typed("orders.csv"))
    with pytest.raises(InputError, match=r"source\.labels\.relation .* one of orders, returns"):
        read_dated(tmp_path, relations=relations, labels=labels)


def test_the_labelled_type_is_saved_as_that_of_the_sources():
    source = SourceSettings(edges=typed("orders.csv"), labels={"ahead": "7d"})
    assert source.model_dump(exclude_unset=True)["labelled_type"] == "customer"


def test_a_stated_span_also_keeps_given_splits_apart(tmp_path):
    table = label_table().assign(split=lambda rows: np.where(rows.as_of < "2024-03-01", "train", "valid"))
    examples = read_table(tmp_path, table, {"ahead": "28d"}, splits=tmp_path / "labels.csv")
    assert dates_of(examples) == {"train": ["2024-02-01"], "valid": ["2024-03-01", "2024-04-01"]}


def test_labels_with_a_time_of_day_beside_edges_without_are_warned_of(tmp_path, caplog):
    read_table(tmp_path, label_table(["2024-02-01 09:30"]))
    assert "orders.csv is dated by the day" in caplog.text
