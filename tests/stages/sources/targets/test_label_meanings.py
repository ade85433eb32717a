"""Labels that could be misread: -1, two spellings, names, dates, and which column holds them."""

import numpy as np
import pyarrow as pa
import pytest

from hopstream.storage.errors import InputError
from support.label_files import column, labels_of, ring, saved
from support.user_files import csv_text

NODES = 24
SCALE = np.arange(NODES) % 3 - 1
SIGNS = np.random.default_rng(0).choice([-1, 1], (NODES, 3))
FORMS = [np.array, lambda values: np.array(values, float), lambda values: np.array(values, str), column]


def with_ids(rows, *names):
    return csv_text([(node, *row) for node, row in enumerate(rows)], ["id", *names])


@pytest.mark.parametrize("form", FORMS)
def test_minus_one_beside_0_and_1_is_asked_about(tmp_path, form):
    with pytest.raises(InputError, match=r"unknown=\[\] if it is a class, or .*unknown=\[-1\]"):
        labels_of(tmp_path, NODES, form(SCALE))
    assert labels_of(tmp_path, NODES, form(SCALE), unknown=[]) == ((SCALE + 1).tolist(), ["-1", "0", "1"])
    assert labels_of(tmp_path, NODES, form(SCALE), unknown=[-1]) == (SCALE.tolist(), None)


@pytest.mark.parametrize("form", FORMS)
def test_minus_one_is_unlabelled_beside_three_classes_or_given_splits(tmp_path, form):
    four = np.arange(NODES) % 4 - 1
    assert labels_of(tmp_path, NODES, form(four)) == (four.tolist(), None)
    labels = saved(tmp_path, form(SCALE))
    splits = {"train": saved(tmp_path, np.array([1, 2])), "valid": saved(tmp_path, np.array([4, 5]))}
    assert len(ring(tmp_path, NODES, labels=labels, splits=splits).labels) == 16
    with pytest.raises(InputError, match=r"node 0 of the train split has no label.*unknown=\[\]"):
        ring(tmp_path, NODES, labels=labels, splits=splits | {"train": saved(tmp_path, np.array([0, 1]))})


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("kind", ["auto", "class"])
def test_minus_one_is_a_class_on_a_scale_from_minus_two(tmp_path, form, kind):
    classes = np.arange(NODES) % 5
    expected = classes.tolist(), ["-2", "-1", "0", "1", "2"]
    assert labels_of(tmp_path, NODES, form(classes - 2), kind=kind) == expected


@pytest.mark.parametrize("kind", ["auto", "multilabel"])
@pytest.mark.parametrize("in_table", [False, True])
def test_tasks_coded_minus_one_and_one_are_asked_about(tmp_path, kind, in_table):
    contents, settings = (with_ids(SIGNS, *"abc"), {"columns": list("abc")}) if in_table else (SIGNS, {})
    with pytest.raises(InputError, match=r"has 1 but never 0.*unknown=\[\]"):
        labels_of(tmp_path, NODES, contents, kind=kind, **settings)
    assert labels_of(tmp_path, NODES, contents, kind=kind, unknown=[], **settings)[0] == (SIGNS > 0).tolist()


def test_tasks_whose_no_is_an_empty_cell_or_that_mix_codings_are_refused(tmp_path):
    with pytest.raises(InputError, match="Write 0 for no"):
        labels_of(tmp_path, NODES, with_ids(np.where(SIGNS > 0, "1", ""), *"abc"), columns=list("abc"))
    mixed = np.tile(SIGNS, (4, 1)).clip([0, -1, 0])
    with pytest.raises(InputError, match=r"task 1 .* never 0"):
        labels_of(tmp_path, len(mixed), mixed)
    assert labels_of(tmp_path, len(mixed), mixed, unknown=[-1])[0] == mixed.tolist()


@pytest.mark.parametrize("code", [-100, -999])
def test_a_code_for_a_missing_label_gets_a_warning(tmp_path, caplog, code):
    contents = column(np.where(SCALE < 0, code, SCALE))
    assert labels_of(tmp_path, NODES, contents, unknown=[code]) == (SCALE.tolist(), None)
    assert "as a class" not in caplog.text
    assert labels_of(tmp_path, NODES, contents)[1] == [str(code), "0", "1"]
    assert f"{code} is read as a class" in caplog.text


def test_booleans_beside_0_and_1_are_two_classes(tmp_path):
    contents = column(["True", "0", "1", "false", "1.0", ""])
    assert labels_of(tmp_path, 6, contents) == ([1, 0, 1, 0, 1, -1], ["False", "True"])
    with pytest.raises(InputError, match="as 0 and 1, and as No and Yes"):
        labels_of(tmp_path, 4, column(["Yes", "0", "1", "No"]))


def test_a_class_for_every_node_is_refused(tmp_path):
    contents = with_ids([(f"Book {node}", "ab"[node % 2]) for node in range(NODES)], "Label", "shelf")
    with pytest.raises(InputError, match=r"every node has a class of its own.*source\.labels\.column"):
        labels_of(tmp_path, NODES, contents)
    assert labels_of(tmp_path, NODES, contents, column="shelf")[1] == ["a", "b"]


@pytest.mark.parametrize("settings", [{}, {"column": "churned"}, {"column": "churned", "kind": "number"}])
@pytest.mark.parametrize(("name", "times"), [("month", (1, 2)), ("seen", ("2024-01-01", "2024-02-01"))])
def test_labels_at_several_dates_name_the_column_of_dates(tmp_path, settings, name, times):
    rows = [(node, time, (node + i) % 2) for i, time in enumerate(times) for node in range(NODES)]
    with pytest.raises(InputError, match=f"column '{name}' seems to say as of when") as raised:
        labels_of(tmp_path, NODES, csv_text(rows, ["id", name, "churned"]), **settings)
    assert "multilabel" not in str(raised.value)


def test_the_last_column_is_the_labels_if_no_other_could_be(tmp_path):
    rows = [(node / 7, node % 2) for node in range(NODES)]
    data = ring(tmp_path, NODES, labels=saved(tmp_path, with_ids(rows, "amount", "fraud"))).data
    assert data.description == {"label_columns": ["fraud"], "split": "random"}
    with pytest.raises(InputError, match=r"unclear which column.*likeliest: 'member'"):
        labels_of(tmp_path, NODES, with_ids([row[::-1] for row in rows], "member", "price"))


def test_the_ids_are_the_only_column_that_names_the_nodes(tmp_path):
    rows = [(9000 + node, node % 2 == 1, node < 5, node) for node in reversed(range(NODES))]
    contents = csv_text(rows, ["id", "mature", "partner", "new_id"])
    with pytest.raises(InputError, match=r"^[^\n]*The likeliest: 'mature', 'partner'\."):
        labels_of(tmp_path, NODES, contents)
    assert labels_of(tmp_path, NODES, contents, column="mature")[0] == [0, 1] * 12
    with pytest.raises(InputError, match="name a node that is not in"):
        labels_of(tmp_path, NODES, contents, column="mature", id="id")


def test_the_description_says_how_the_split_was_made_and_whether_classes_were_text(tmp_path):
    days = [f"2024-01-{node + 1:02}" for node in range(NODES)]
    table = {"id": range(NODES), "label": ["1", "2"] * 12, "day": days, "split": ["train", "valid"] * 12}
    path = saved(tmp_path, pa.table(table))
    found = ring(tmp_path, NODES, labels=path, splits=path).data.description
    assert found == {"label_columns": ["label"], "split": "given", "text_classes": True}
    dated = {"path": path, "column": "day", "valid_from": "2024-01-15"}
    found = ring(tmp_path, NODES, labels=saved(tmp_path, column([1, 2] * 12)), splits=dated).data.description
    assert found == {"label_columns": ["label"], "split": "date"}
