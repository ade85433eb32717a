"""Files with several splits, and splits by date."""

from datetime import date, datetime

import numpy as np
import pyarrow as pa
import pytest

from hopstream.config.loading import load_settings, split_arguments
from hopstream.storage.errors import InputError
from support.label_files import column, ring, saved
from support.user_files import csv_text, load

NODES, FOLDS = 12, 10
SPLITS = ("train", "valid", "test")
ROLES = np.random.default_rng(0).permuted(np.tile(np.arange(NODES) % 3, (FOLDS, 1)), axis=1)
MASKS = {f"{name}_masks": role == ROLES for role, name in enumerate(("train", "val", "test"))}
FOLD_FILES = {
    "masks by row": MASKS,
    "masks by column": {name: masks.T for name, masks in MASKS.items()},
    "numbers by column": {name: masks.T.astype(np.uint8) for name, masks in MASKS.items()},
    "words": np.array(SPLITS)[ROLES.T],
}


def fold_splits(fold):
    return {name: np.flatnonzero(ROLES[fold] == role).tolist() for role, name in enumerate(SPLITS)}


@pytest.mark.parametrize("form", FOLD_FILES)
def test_the_fold_picks_one_of_several_splits(tmp_path, form):
    path = saved(tmp_path, FOLD_FILES[form])
    for fold in (0, 3, 9):
        assert ring(tmp_path, NODES, splits=path, fold=fold).splits == fold_splits(fold)
    with pytest.raises(InputError, match=r"holds 10 split.*source\.fold to one from 0 to 9"):
        ring(tmp_path, NODES, splits=path, fold=10)


def test_folds_may_be_lists_of_ids_beside_a_single_test_mask(tmp_path):
    train, valid = (np.array([fold_splits(fold)[name] for fold in (0, 1)]) for name in SPLITS[:2])
    files = {"train": train, "valid": valid.T, "test": ROLES[1] == 2}
    splits = {name: saved(tmp_path, values) for name, values in files.items()}
    assert ring(tmp_path, NODES, splits=splits, fold=1).splits == fold_splits(1)


def test_a_square_of_masks_is_refused(tmp_path):
    with pytest.raises(InputError, match="is square"):
        ring(tmp_path, FOLDS, splits=saved(tmp_path, {name: m[:, :FOLDS] for name, m in MASKS.items()}))


DAYS = [date(2023, 5, 20), date(2023, 12, 31), date(2024, 1, 1), date(2024, 6, 30), date(2024, 7, 1)]
PERIODS = {"valid_from": "2024-01-01", "test_from": "2024-07-01"}
BY_DATE = {"train": [0, 1], "valid": [2, 3], "test": [4]}


@pytest.mark.parametrize(
    "contents",
    [
        *(
            column((f"{day:{form}}" for day in DAYS), "on")
            for form in ("%F", "%d.%m.%Y", "%m/%d/%y", "%b %d, %Y")
        ),
        column((f"{day} 23:59:59" for day in DAYS), "on"),
        pa.table({"id": range(5), "on": DAYS}),
        pa.table({"on": [datetime(day.year, day.month, day.day, 9) for day in DAYS]}),
    ],
)
def test_a_split_begins_on_its_date(tmp_path, contents):
    assert ring(tmp_path, 5, splits={"path": saved(tmp_path, contents), **PERIODS}).splits == BY_DATE


def test_nodes_without_a_label_or_a_date_do_not_train(tmp_path, caplog):
    splits = {"path": saved(tmp_path, column([*DAYS, ""], "on")), **PERIODS}
    found = ring(tmp_path, 6, labels=saved(tmp_path, np.array([0, -1, 1, -1, -1, 2])), splits=splits)
    assert found.splits == {"train": [0], "valid": [2], "test": [4]}
    assert "no date for 1 labelled node" in caplog.text


def test_an_unclear_order_is_asked_about(tmp_path):
    splits = {"path": saved(tmp_path, column(["01/02/2024", "02/01/2024"], "on")), "valid_from": "2024-01-15"}
    with pytest.raises(InputError, match=r"source\.splits\.dates=day_first"):
        ring(tmp_path, 2, splits=splits)
    assert ring(tmp_path, 2, splits=splits | {"dates": "day_first"}).splits == {"train": [1], "valid": [0]}
    assert ring(tmp_path, 2, splits=splits | {"dates": "month_first"}).splits == {"train": [0], "valid": [1]}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({}, r"is not a split.*source\.splits\.valid_from"),
        ({"valid_from": "2020-01-01"}, "no labelled node before.*from 2023-05-20 to 2024-07-01"),
        (
            {"valid_from": "2024-02-01", "test_from": "2024-03-01"},
            "no labelled node in the validation period",
        ),
    ],
)
def test_dates_that_split_nothing_are_refused(tmp_path, settings, message):
    with pytest.raises(InputError, match=message):
        ring(tmp_path, 5, splits={"path": saved(tmp_path, column(DAYS, "on")), **settings})


@pytest.mark.parametrize(
    "words", ["valid_from=2024", "valid_from=01/02/2024", "test_from=2024-01-01", "valid_from=2024-13-01"]
)
def test_a_setting_that_is_no_date_or_out_of_order_is_refused(words):
    with pytest.raises(InputError, match=r"source\.splits.*(date such as|before `test_from`)"):
        load_settings(*split_arguments(["source.splits.path=a.csv", f"source.splits.{words}"]))


def test_the_dates_may_be_features_too(tmp_path):
    table = saved(
        tmp_path, csv_text([(node, day, node / 2) for node, day in enumerate(DAYS)], ["id", "on", "x"])
    )
    source = {
        "edges": saved(tmp_path, np.eye(3, 2, dtype=int)),
        "splits": {"path": table, "column": "on", **PERIODS},
    }
    assert load(tmp_path, features=table, **source).features == [[node / 2] for node in range(5)]
    encoded = load(tmp_path, features={"path": table, "vectorize": True}, **source)
    assert [each["name"] for each in encoded.data.description["encoders"]["columns"]] == ["on", "x"]
    assert encoded.splits == BY_DATE
