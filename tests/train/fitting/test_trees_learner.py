import lightgbm
import numpy as np
import pytest

from hopstream.storage.machine import durable
from hopstream.training.candidates import path
from hopstream.training.data import table
from hopstream.training.models import neural
from hopstream.training.predicting.prediction import predicted_classes
from hopstream.training.saved.model_folder import load_model
from support.stores import learnt_bits

TREES = {"model": "lightgbm", "epochs": 40, "lr": 0.1}


def saved_trees(workdir):
    arrays = load_model(workdir).arrays["trees"]  # loading refuses pickles
    texts = (text.tobytes().decode() for name, text in arrays.items() if name.startswith("state:trees"))
    return [lightgbm.Booster(model_str=text) for text in texts]


def test_it_is_as_good_as_plain_lightgbm_and_predicts_as_it_scored(data, tmp_path, workdir, runtime, train):
    result = train(data.write(tmp_path / "s"), **TREES)
    inputs, rows, test = np.hstack(data.hops), data.splits["train"], data.splits["test"]
    parameters = {"objective": "multiclass", "num_class": data.labels.max() + 1, "verbosity": -1}
    plain = lightgbm.train(parameters, lightgbm.Dataset(inputs[rows], data.labels[rows]), 40)
    plain_score = np.mean(plain.predict(inputs[test]).argmax(axis=1) == data.labels[test])
    assert result["test"]["mean"] >= plain_score - 0.02 > 0.9
    assert np.mean(predicted_classes(workdir, test, runtime) == data.labels[test]) == result["test"]["mean"]
    assert {file.suffix for file in (workdir.models / "lightgbm").iterdir()} == {".json", ".npz"}


def test_select_last_keeps_every_round(data, tmp_path, workdir, train):
    train(data.write(tmp_path / "s"), **TREES | {"epochs": 35, "select": "last", "patience": 10})
    assert [booster.current_iteration() for booster in saved_trees(workdir)] == [10, 10, 10, 5]


def test_an_unknown_label_is_not_learnt_as_a_no(data, tmp_path, train):
    labels, rows = np.eye(3, dtype=int)[data.labels], data.splits["train"]
    labels[rows[np.arange(len(rows)) % 3 > 0], 1] = -1
    assert train(data.write(tmp_path / "s", labels=labels), **TREES, metric="f1")["test"]["mean"] > 0.9


@pytest.mark.filterwarnings("error")
def test_two_classes_take_one_tree_a_round_and_warn_of_nothing(data, tmp_path, workdir, train):
    assert train(data.write(tmp_path / "s", labels=data.labels // 2), **TREES)["test"]["mean"] > 0.9
    assert saved_trees(workdir)[0].num_trees() == 10


def test_class_weights_find_a_rare_class(data, tmp_path, workdir, runtime, train):
    rows, rare = data.splits["train"], np.flatnonzero(data.labels == 2)
    kept = np.setdiff1d(rows, np.intersect1d(rows, rare)[5:])
    store, recall = data.write(tmp_path / "s", splits=data.splits | {"train": kept}), []
    for weights in (None, "balanced"):
        train(store, **TREES | {"epochs": 10}, class_weight=weights, hops=1)
        recall.append(np.mean(predicted_classes(workdir, rare, runtime) == 2))
    assert recall[1] > recall[0] + 0.1


@pytest.mark.parametrize("varying_rows", [0, 1])
def test_features_that_allow_no_split_give_the_commonest_class(varying_rows, data, tmp_path, train):
    hop = np.ones((400, 3), np.float32)
    hop[data.splits["train"][:varying_rows]] = 2
    result = train(data.write(tmp_path / "s", hops=[hop]), **TREES)
    assert result["test"]["mean"] == result["baselines"]["majority"]["test"]


def test_interruptions_and_a_table_on_disk_change_no_bit(data, tmp_path, workdir, train, monkeypatch):
    store, settings = data.write(tmp_path / "s"), TREES | {"select": "last"}
    expected = train(store, **settings), learnt_bits(workdir)
    durable.remove_folder(workdir.models)
    save = path.Progress.save

    def save_and_stop(progress, file):
        save(progress, file)
        if progress.latest and file.name == "trees.npz":
            raise KeyboardInterrupt

    monkeypatch.setattr(path, "SAVE_SECONDS", -1)
    monkeypatch.setattr(path.Progress, "save", save_and_stop)
    monkeypatch.setattr(neural, "fits_in_memory", lambda *_: False)
    monkeypatch.setattr(table.MemoryTable, "read", None)
    for _ in range(4):
        with pytest.raises(KeyboardInterrupt):
            train(store, **settings)
    assert (train(store, **settings), learnt_bits(workdir)) == expected
    assert not workdir.artefact_folders()
