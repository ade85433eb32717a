"""`auto` on stores that hold only the default series. tests/pipeline/test_auto.py has whole runs."""

import numpy as np
import pytest
import zarr

from hopstream.storage.errors import InputError
from hopstream.training.candidates.lineup import pair_lineup
from hopstream.training.fitting.summary import summary_lines
from hopstream.training.models import spec_of
from hopstream.training.models.spec import Shape
from hopstream.training.settings import TrainSettings
from hopstream.training.tasks import TASKS
from support.stores import predicted

AUTO = {"model": "auto", "effort": "quick", "epochs": 3, "lr": None}


@pytest.mark.parametrize(
    ("task", "shares", "metric"),
    [
        ("multiclass", [0.6, 0.4], "accuracy"),
        ("multiclass", [0.8, 0.2], "roc_auc"),
        ("multiclass", [0.97, 0.03], "average_precision"),
        ("multiclass", [0.5, 0.3, 0.2, 0], "accuracy"),
        ("multiclass", [0.9, 0.07, 0.03], "f1"),
        ("multilabel", [0.3, 0.2], "f1_micro"),
        ("multilabel", [0.05, 0.02], "average_precision"),
    ],
)
def test_the_metric_suits_the_balance_of_the_classes(task, shares, metric):
    assert TASKS[task].metric_for(np.array(shares)) == metric


def test_it_chooses_the_metric_unless_one_is_set_and_says_which(data, tmp_path, train):
    store = data.write(tmp_path / "s", labels=(data.hops[0][:, -1] > 0.8).astype(int))
    assert train(store, **AUTO, metric="f1")["metric"] == "f1"
    result = train(store, **AUTO)
    assert result["metric"] == "roc_auc" and summary_lines(result, tmp_path)[1].strip() == "test ROC-AUC"
    assert result["test"]["mean"] > 0.95


def test_a_class_that_training_lacks_is_only_missed(data, tmp_path, workdir, runtime, train):
    rows = data.splits["train"]
    train(data.write(tmp_path / "s", splits=data.splits | {"train": rows[data.labels[rows] != 1]}), **AUTO)
    classes, probabilities = predicted(workdir, runtime)
    assert np.isfinite(probabilities).all() and np.mean((classes == data.labels)[data.labels != 1]) > 0.7


def test_two_training_nodes_and_one_to_validate(data, tmp_path, workdir, runtime, train):
    first, second = (np.flatnonzero(data.labels == label) for label in (0, 1))
    splits = {"train": [first[0], second[0]], "valid": first[1:2], "test": second[1:2]}
    result = train(data.write(tmp_path / "s", splits=splits), **AUTO)
    assert list(result["metrics"]["valid"]) == ["accuracy", "f1", "f1_micro"]
    np.testing.assert_allclose(predicted(workdir, runtime)[1].sum(axis=1), 1, atol=1e-5)


def test_a_store_made_elsewhere_gives_the_same_model(data, tmp_path, workdir, runtime, train):
    assert train(data.write(tmp_path / "s"), **AUTO)["test"]["mean"] > 0.9
    expected, group = predicted(workdir, runtime)[1], zarr.create_group(tmp_path / "theirs.zarr")
    members = {f"hop_{k}": hop for k, hop in enumerate(data.hops)} | {"labels": data.labels}
    for name, values in (members | {f"split/{name}": rows for name, rows in data.splits.items()}).items():
        group.create_array(name, data=values)
    train(tmp_path / "theirs.zarr", **AUTO)
    assert np.array_equal(predicted(workdir, runtime)[1], expected)


def test_extra_stores_are_refused_not_ignored(data, tmp_path, train):
    with pytest.raises(InputError, match="auto reads one store"):
        train(data.write(tmp_path / "s"), **AUTO, extra_stores=[data.write(tmp_path / "t")])


def test_a_setting_of_null_is_the_default_for_pairs_too():
    def candidates(**settings):
        spec = spec_of(TrainSettings(**settings))
        return pair_lineup(spec, {}, spec.hyperparameters(100_000, 20), 100_000, Shape(1, 20, 2))

    assert candidates(hidden=None, epochs=None) == candidates() != candidates(hidden=256)
