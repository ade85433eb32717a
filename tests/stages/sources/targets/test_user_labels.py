"""Classes and tasks, in the forms that people save them."""

import gzip
import json

import numpy as np
import pyarrow as pa
import pytest

from hopstream.stages.source_settings import SourceSettings
from hopstream.stages.sources.formats.tables import json_table
from hopstream.stages.sources.source import FileSource
from hopstream.storage.errors import InputError
from support.label_files import column, labels_of, saved
from support.user_files import csv_text

CLASSES = [0, 1, 2, 1, 0, 2, 2, 1]
NAMES = ["food", "fuel", "hotel"]
ONE_HOT = np.eye(3, dtype=int)[CLASSES]
TASKS = [[1, 0, 0], [1, 1, 0], [0, 1, 0], [0, 1, 1], [0, 0, 1], [1, 0, 1], [1, 1, 1], [0, 1, 0]]
SETS = [[name for name, has in zip(NAMES, row, strict=True) if has] for row in TASKS]
NODES = len(CLASSES)


@pytest.mark.parametrize(
    ("contents", "names"),
    [
        (ONE_HOT, None),
        (ONE_HOT.astype(bool), None),
        (ONE_HOT.astype(np.float32), None),
        (csv_text([(node, *row) for node, row in enumerate(ONE_HOT)], ["id", *NAMES]), NAMES),
        (column(ONE_HOT.tolist()), None),
    ],
)
def test_one_hot_labels_are_one_class_a_node(tmp_path, contents, names):
    assert labels_of(tmp_path, NODES, contents) == (CLASSES, names)
    assert labels_of(tmp_path, NODES, contents, kind="multilabel")[0] == ONE_HOT.tolist()


def test_a_row_of_zeros_among_one_hot_rows_is_asked_about(tmp_path):
    flags = np.vstack([ONE_HOT, [0, 0, 0]])
    with pytest.raises(InputError, match=r"none for 1\..*kind=class.*kind=multilabel"):
        labels_of(tmp_path, NODES + 1, flags)
    assert labels_of(tmp_path, NODES + 1, flags, kind="class")[0] == [*CLASSES, -1]
    assert labels_of(tmp_path, NODES, np.array(TASKS))[0] == TASKS


@pytest.mark.parametrize("separator", ["|", ";", ", ", " | ", "/"])
def test_joined_labels_are_asked_about_and_then_read(tmp_path, separator):
    contents = column(map(separator.join, SETS))
    with pytest.raises(InputError, match=rf"source\.labels\.separator='\{separator.strip()}'"):
        labels_of(tmp_path, NODES, contents)
    assert labels_of(tmp_path, NODES, contents, separator=separator.strip()) == (TASKS, NAMES)
    assert len(labels_of(tmp_path, NODES, contents, kind="class")[1]) == 7


def test_a_name_may_hold_a_separator(tmp_path):
    places = ["Salem, OR", "Bend, OR", "Yuma, AZ"]
    assert labels_of(tmp_path, NODES, column(places[i] for i in CLASSES))[1] == sorted(places)


@pytest.mark.parametrize(
    "contents",
    [
        csv_text([(node, name) for node, names in enumerate(SETS) for name in names], ["id", "label"]),
        column(SETS),
        pa.table({"id": range(NODES), "label": SETS}),
    ],
    ids=["long form", "lists as text", "lists"],
)
def test_several_labels_are_read_under_the_setting_that_the_refusal_names(tmp_path, contents):
    with pytest.raises(InputError, match=r"source\.labels\.kind=multilabel"):
        labels_of(tmp_path, NODES, contents)
    assert labels_of(tmp_path, NODES, contents, kind="multilabel") == (TASKS, NAMES)


@pytest.mark.parametrize("as_file", [np.array, lambda values: np.array(values, float), column])
@pytest.mark.parametrize("numbers", [(1, 2, 3), (0, 2, 5), (10, 20, 30)])
def test_no_class_is_made_up(tmp_path, as_file, numbers):
    contents = as_file([numbers[i] for i in CLASSES])
    assert labels_of(tmp_path, NODES, contents) == (CLASSES, list(map(str, numbers)))


@pytest.mark.parametrize("as_file", [np.array, column])
@pytest.mark.parametrize(
    "spelling", ["low\u00a0risk", "low risk\u200b", "\ufefflow risk", "low  risk ", "lo\u00adw risk\u200e"]
)
def test_what_cannot_be_seen_makes_no_class(tmp_path, as_file, spelling):
    contents = as_file(["high risk", "low risk", spelling, "high risk"])
    assert labels_of(tmp_path, 4, contents) == ([0, 1, 1, 0], ["high risk", "low risk"])


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (dict(reversed(list(enumerate(CLASSES)))), (CLASSES, None)),
        ({node: NAMES[i] for node, i in enumerate(CLASSES)} | {0: None}, ([-1, *CLASSES[1:]], NAMES)),
        (CLASSES, (CLASSES, None)),
        (list(enumerate(CLASSES)), (CLASSES, None)),
        ([{"label": NAMES[i], "id": node} for node, i in enumerate(CLASSES)], (CLASSES, NAMES)),
        (dict(enumerate(TASKS)), (TASKS, None)),
    ],
)
@pytest.mark.parametrize("indent", [None, 2])
def test_labels_in_json(tmp_path, value, expected, indent):
    assert labels_of(tmp_path, NODES, json.dumps(value, indent=indent), "json") == expected


def test_long_compressed_json_is_read_to_its_end(tmp_path, monkeypatch):
    monkeypatch.setattr(json_table, "HEAD_CHARACTERS", 200)
    monkeypatch.setattr(json_table, "BATCH_ROWS", 7)
    contents = gzip.compress(json.dumps(dict(enumerate(SETS * 9))).encode())
    assert labels_of(tmp_path, 9 * NODES, contents, "json.gz", kind="multilabel") == (TASKS * 9, NAMES)


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        ('{"0": 1, "1": 0, "0": 0}', "entry 3: node '0' already has another label"),
        ('{"label": {"0": 1, "1": 0}}', "entry 1 is nested.*Save one object"),
        ('{"0": 1,}', "cannot be read as a JSON table.*line 1"),
        ("3", "a single value"),
    ],
)
def test_other_json_is_refused(tmp_path, contents, message):
    with pytest.raises(InputError, match=message):
        labels_of(tmp_path, 2, contents, "json")


def test_the_memory_for_json_is_known_without_reading_it(tmp_path):
    labels = saved(tmp_path, json.dumps(dict.fromkeys(range(50_000), 1))[:-9], "json")
    settings = SourceSettings(
        edges=saved(tmp_path, np.eye(3, 2, dtype=int)), random_features=1, labels=labels
    )
    sizes = FileSource(settings).sizes()
    assert sizes.reader_memory > 20 * labels.stat().st_size and "Parquet" in sizes.reader_advice
