"""Amounts as labels, and how they are told from classes."""

import numpy as np
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from hopstream.stages.source_settings import SourceSettings
from hopstream.stages.sources.store_targets import store_ids, targets_for_store
from hopstream.storage.errors import InputError
from hopstream.storage.labels.label_text import look_like_amounts
from hopstream.storage.workdir import Workdir
from support.label_files import column, labels_of, saved
from support.user_files import RUNTIME, load, read_whole

NAN = np.nan
SPEND = [[1655.25], [-1], [0], [NAN]]
BOTH_SETTINGS = r"source\.labels\.kind=number.*source\.labels\.kind=class"


@pytest.mark.parametrize(
    ("contents", "settings", "names"),
    [
        (column([1655.25, -1, 0, ""], "spend"), {}, ["spend"]),
        (column(["$1,655.25", "($1.00)", "$0.00", "N/A"], "spend"), {}, ["spend"]),
        ("id;spend\n0;1.655,25 €\n1;-1,00 €\n2;0\n", {}, ["spend"]),
        (column([1655.25, -1, 0, "withheld"]), {"unknown": ["withheld"]}, ["label"]),
        (column([1655.25, -1, 0, "-999.0"]), {"unknown": [-999]}, ["label"]),
        ("0,1655.25\n1,-1\n2,0\n", {}, None),
        (pa.table({"id": [3, 2, 1, 0], "spend": [None, 0, -1, 1655.25]}), {}, ["spend"]),
        (np.array([1655.25, -1, 0, NAN], np.float32), {}, None),
        (np.array([[1655.25], [-1], [0], [-999]]), {"unknown": [-999]}, None),
        (np.array(["$1,655.25", "-1", "0", ""]), {}, None),
    ],
)
def test_one_target(tmp_path, contents, settings, names):
    amounts, found = labels_of(tmp_path, 4, contents, kind="number", **settings)
    assert_array_equal(amounts, SPEND)
    assert found == names


def test_several_targets_may_each_be_unknown(tmp_path):
    expected = [[1.5, NAN], [-1, 0.061], [NAN, NAN]]
    table = "id,spend,age,rate\n1,-1,40,6.1%\n0,1.5,50,\n0,1.5,50,\n"
    amounts, names = labels_of(tmp_path, 3, table, kind="number", columns=["spend", "rate"])
    assert_array_equal(amounts, expected)
    assert names == ["spend", "rate"]
    assert_array_equal(labels_of(tmp_path, 3, np.array(expected), kind="number")[0], expected)


def test_an_array_of_amounts_follows_the_id_file_exactly(tmp_path):
    features = {"path": saved(tmp_path, np.ones((3, 1))), "id_file": saved(tmp_path, np.array([9, 5, 7]))}
    labels = {"path": saved(tmp_path, np.array([-1, 2**40 + 0.1, NAN])), "kind": "number"}
    edges = saved(tmp_path, np.array([[9, 5], [5, 7], [7, 9]]))
    data = load(tmp_path, edges=edges, features=features, labels=labels).data
    assert_array_equal(read_whole(data.labels), [[2**40 + 0.1], [NAN], [-1]])


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        ("id,y\n0,1\n1,inf\n2,3\n", "line 3, column 'y'"),
        ("id,y\n0,1\n1,1e999\n2,3\n", "line 3, column 'y'.*infinite"),
        ("id,y\n0,1\n1,lots\n2,3\n3,4\n", "line 3, column 'y'.*not a number"),
        ("id,y\n0,1\n0,2\n", "line 3.*another label"),
        ("id,label\n0,\n1,NA\n", "no amount"),
        ("id,a,b\n0,1.5,2\n1,3,4\n", "source.labels.columns"),
        (np.array([1, 2, -np.inf, 4]), "row 2 .*infinite"),
        (np.full(4, NAN), "no amount"),
    ],
)
def test_bad_amounts_are_named(tmp_path, contents, message):
    with pytest.raises(InputError, match=message):
        labels_of(tmp_path, 4, contents, kind="number")


@pytest.mark.parametrize("as_file", [column, np.array])
@pytest.mark.parametrize(
    "values",
    [
        [125 + 5 * (node % 21) for node in range(30)],
        [node % 21 + 0.5 for node in range(30)],
        [f"${node % 21},655.25" for node in range(1, 31)],
        [f"{node % 21}%" for node in range(30)],
    ],
)
def test_amounts_become_classes_only_when_asked(tmp_path, as_file, values):
    with pytest.raises(InputError, match=BOTH_SETTINGS):
        labels_of(tmp_path, 30, as_file(values))
    classes, names = labels_of(tmp_path, 30, as_file(values), kind="class")
    assert [names[index] for index in classes] == list(map(str, values))


@pytest.mark.parametrize("contents", ["id,a,b\n0,1,$5\n1,0,$7\n", "id,a,b\n0,1,5\n1,0,7\n", np.eye(4) * 2.5])
def test_several_columns_of_amounts_name_the_setting(tmp_path, contents):
    with pytest.raises(InputError, match=r"source\.labels\.kind=number"):
        labels_of(tmp_path, 4, contents, columns=["a", "b"])


@pytest.mark.parametrize("as_file", [column, np.array])
def test_cohorts_coded_by_year_stay_classes(tmp_path, as_file):
    assert labels_of(tmp_path, 8, as_file([2019, 2021, 2020, 2022] * 2)) == (
        [0, 2, 1, 3] * 2,
        ["2019", "2020", "2021", "2022"],
    )


def test_class_ids_are_told_from_whole_amounts():
    random = np.random.default_rng(0)
    classes = [
        np.arange(4),
        np.array([10, 20, 30, 40, 50]),
        np.arange(30) % 20,
        random.integers(172, size=250),
        random.integers(1, 5001, size=6000),
        np.minimum(random.zipf(1.3, 2000), 172),
        random.choice(10**5, 60)[random.integers(60, size=5000)],
    ]
    amounts = [
        np.arange(500),
        random.integers(100, size=30),
        random.integers(18, 90, size=500),
        5 * np.rint(random.normal(38, 8, 200)),
        np.rint(random.lognormal(5, 2, 100_000)),
        np.rint(random.normal(0, 50, 5000)),
    ]
    verdicts = [look_like_amounts(np.unique(y).astype(int).tolist(), len(y)) for y in (*classes, *amounts)]
    assert verdicts == [False] * len(classes) + [True] * len(amounts)


def test_amounts_for_a_store(tmp_path):
    labels = {"path": saved(tmp_path, "id,spend\nc,-1\na,3\n"), "kind": "number"}
    with Workdir.locked(tmp_path / "work") as workdir:
        ids = store_ids(3, np.array(["b", "a", "c"]).take)
        amounts, _, names = targets_for_store(SourceSettings(labels=labels), ids, [], workdir, RUNTIME)
    assert_array_equal(amounts, np.array([[NAN], [3], [-1]]), strict=True)
    assert names == ["spend"]
