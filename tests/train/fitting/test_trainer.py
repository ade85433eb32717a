import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
import zarr

from hopstream.storage.errors import DamageError, InputError
from hopstream.storage.machine import durable
from hopstream.training.data import gathering, matrices, table
from hopstream.training.data.opening import open_store
from hopstream.training.data.targets import Targets
from hopstream.training.fitting.trainer import evaluate_on_validation, is_trained, train_store
from hopstream.training.learners import checkpoint
from hopstream.training.learners.ensemble_learner import EnsembleLearner
from hopstream.training.models import neural
from hopstream.training.predicting.prediction import predicted_classes
from hopstream.training.saved.model_folder import load_model
from hopstream.training.settings import TrainSettings
from hopstream.training.tasks.multiclass import Multiclass
from support.stores import predict

RLU = {
    "model": "gamlp",
    "label_hops": 2,
    "epochs": 4,
    "rlu_epochs": [3, 3],
    "rlu_threshold": 0.4,
    "residual": True,
}


def outcome(workdir):
    weights = [value.tobytes() for stage in load_model(workdir).arrays.values() for value in stage.values()]
    return weights, workdir.metrics.read_text(), next(workdir.models.glob("*/history.json")).read_text()


@pytest.mark.parametrize("model", ["sgc", "s2gc", "gbp", "nafs", "sign", "gamlp", "appnp", "ppnp", "mlp_ppr"])
def test_defaults_learn_from_tiny_hops_and_the_saved_model_scores_the_same(
    model, data, tmp_path, workdir, runtime, train
):
    store = data.write(tmp_path / "s", hops=[hop * np.float32(1e-6) for hop in data.hops])
    result = train(store, data.graph, model=model, epochs=60, hidden=None, lr=None)
    assert result["test"]["mean"] > 0.78  # the features alone give about 0.68
    rows = data.splits["test"][::-1]
    chosen = predicted_classes(workdir, rows, runtime, graph=data.graph)
    assert (chosen == data.labels[rows]).mean() == result["test"]["mean"]


def test_appnp_with_wide_features_does_not_shrink_to_the_largest_class(data, tmp_path, train):
    """Most nodes are of one class here, and 756 of the 768 columns are noise."""
    noise = np.random.default_rng(0).normal(size=(400, 756)).astype(np.float32)
    store = data.write(tmp_path / "s", hops=[np.hstack([hop, noise]) for hop in data.hops])
    labels = Targets(labels=np.minimum(data.labels, 1))
    result = train(store, data.graph, labels, model="appnp", epochs=150, hidden=None, lr=None)
    assert result["valid"]["mean"] > 0.8  # the largest class has about 0.67


@pytest.mark.parametrize("settings", [{"model": "mlp"}, RLU])
def test_streaming_from_disk_gives_the_same_bits(settings, data, tmp_path, workdir, train, monkeypatch):
    store = data.write(tmp_path / "s")
    monkeypatch.setattr(neural, "WINDOW_BYTES", 4096)
    train(store, data.graph, batch_size=50, **settings)
    expected = outcome(workdir)
    durable.remove_folder(workdir.models)
    monkeypatch.setattr(neural, "fits_in_memory", lambda *_: False)
    monkeypatch.setattr(table.MemoryTable, "read", None)
    train(store, data.graph, batch_size=50, **settings)
    assert outcome(workdir) == expected
    assert not workdir.artefact_folders()


@pytest.mark.parametrize("damaged", [False, True])
def test_interrupted_gathering_goes_on_unless_damaged(damaged, data, tmp_path, workdir, runtime, monkeypatch):
    hop, layout = open_store(data.write(tmp_path / "s")).hops[1], table.TableOrder(data.splits, 50)
    take, read = hop.take, []

    def take_but_for_the_fourth(rows):
        read.append(len(rows))
        if len(read) == 4:
            raise KeyboardInterrupt
        return take(rows)

    monkeypatch.setattr(hop, "take", take_but_for_the_fourth)
    monkeypatch.setattr(matrices, "piece_rows", lambda *_: 50)
    monkeypatch.setattr(gathering, "SAVE_SECONDS", 0)
    with pytest.raises(KeyboardInterrupt):
        table.DiskTable(hop, layout, runtime, 0, workdir)
    if damaged:
        draft = next(workdir.cache.glob("shuffled-*/draft.bin"))
        draft.write_bytes(draft.read_bytes()[::-1])
    gathered = table.DiskTable(hop, layout, runtime, 0, workdir)
    np.testing.assert_array_equal(gathered.read(0, 400), data.hops[1][layout.rows])
    assert sum(read[4:]) == (400 if damaged else 250)


def test_windows_mix_rows_that_are_sorted_by_class():
    layout = table.TableOrder({"train": np.arange(100_000)}, 2000)
    windows = layout.windows(["train"], np.random.default_rng(0))
    rows = [np.concatenate([layout.rows[low:high] for low, high in blocks]) for blocks in windows]
    assert all(abs((window < 50_000).mean() - 0.5) < 0.05 for window in rows)
    assert np.array_equal(np.sort(np.concatenate(rows)), np.arange(100_000))


@pytest.mark.parametrize("settings", [{"model": "mlp", "epochs": 6}, RLU, {"model": "appnp", "epochs": 6}])
def test_interrupted_training_resumes_to_the_same_bits(settings, data, tmp_path, workdir, train, monkeypatch):
    store, settings = data.write(tmp_path / "s"), settings | {"runs": 2, "batch_size": 100}
    train(store, data.graph, **settings)
    expected = outcome(workdir)
    durable.remove_folder(workdir.models)
    offer, epochs = checkpoint.Checkpoint.save_if_due, []

    def stop_often(self, state):
        epochs.append(1)
        if len(epochs) % 5 == 0:
            self.due = 0
            offer(self, state)
            raise KeyboardInterrupt

    monkeypatch.setattr(checkpoint.Checkpoint, "save_if_due", stop_often)
    total = sum(len(run["valid"]) for run in json.loads(expected[2])["runs"])
    for _ in range(total // 5):
        with pytest.raises(KeyboardInterrupt):
            train(store, data.graph, **settings)
    train(store, data.graph, **settings)
    assert (outcome(workdir), len(epochs)) == (expected, total)


def test_a_rerun_loads_no_torch_and_a_change_is_noticed(data, tmp_path, workdir, train):
    store = data.write(tmp_path / "s")
    train(store, epochs=2, hidden=None, lr=None)
    script = (
        "import sys, pathlib; from hopstream.training.fitting.trainer import *;"
        "settings = TrainSettings(model='sgc', epochs=2);"
        "train_store(sys.argv[1], settings, Workdir(Path(sys.argv[2])), Runtime(1));"
        "assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script, store, workdir.path], check=True)
    assert is_trained(store, TrainSettings(model="sgc", epochs=2), workdir)
    assert not is_trained(store, TrainSettings(model="sgc", epochs=3), workdir)
    assert not is_trained(
        data.write(store, labels=data.labels[::-1]), TrainSettings(model="sgc", epochs=2), workdir
    )


def test_held_out_labels_never_enter_training(data, tmp_path, workdir, runtime, train):
    result = train(data.write(tmp_path / "a"), data.graph, select="last", **RLU)
    weights, seeds, test = outcome(workdir)[0], data.graph.seeds_seen, data.splits["test"]
    assert not seeds[0][test].any() and seeds[1][test].any()
    chosen = predicted_classes(workdir, test, runtime, graph=data.graph)
    assert (chosen == data.labels[test]).mean() == result["test"]["mean"]
    scrambled = (data.labels + 1) % 3
    scrambled[data.splits["train"]] = data.labels[data.splits["train"]]
    train(data.write(tmp_path / "b", labels=scrambled), data.graph, select="last", **RLU)
    assert outcome(workdir)[0] == weights


def test_stored_label_hops_are_not_used_with_other_splits(data, tmp_path, workdir, train):
    store = data.write(tmp_path / "s", label_hops={2: data.label_hop(2)})
    train(store, model="gamlp", epochs=1)
    assert load_model(workdir).design.label_hops == 2
    with pytest.raises(InputError, match="label_hop_2 made from these"):
        train(store, targets=Targets(splits=data.splits), model="gamlp", label_hops=2)


def test_gamlp_leaves_its_label_head_out_on_a_store_without_labels(data, tmp_path, workdir, runtime, train):
    # Far from zero, so that a row of zeros is unlike any that the label head was trained on.
    train(data.write(tmp_path / "s", label_hops={2: data.label_hop(2) + 5}), model="gamlp", lr=0.01)
    predict(
        workdir, tmp_path / "p.zarr", runtime, stores=[data.write(tmp_path / "new", labels=None, splits=None)]
    )
    assert (zarr.open_array(tmp_path / "p.zarr/prediction")[:] == data.labels).mean() > 0.8


def test_a_budget_that_was_accepted_is_not_refused_for_the_refit(
    data, tmp_path, workdir, runtime, monkeypatch
):
    def hold_the_whole_budget(*_):
        monkeypatch.setattr("hopstream.storage.machine.runtime.settled_bytes", lambda: runtime.memory)
        return {}

    store, settings = data.write(tmp_path / "s"), TrainSettings(model="sgc", epochs=2, refit=True)
    assert train_store(store, settings, workdir, runtime, review=hold_the_whole_budget)["refit"] == 400


@pytest.mark.parametrize("model", ["sgc", "auto"])
def test_a_full_batch_stays_full_in_the_refit(data, tmp_path, workdir, runtime, monkeypatch, model):
    sizes, loss = [], Multiclass.loss
    monkeypatch.setattr(Multiclass, "loss", lambda *given: sizes.append(len(given[1])) or loss(*given))
    monkeypatch.setattr(EnsembleLearner, "_weights", lambda _, __, all_: np.full(len(all_), 1 / len(all_)))
    settings = TrainSettings(model=model, effort="quick", epochs=2, batch_size="full", refit=True)
    assert train_store(data.write(tmp_path / "s"), settings, workdir, runtime)["refit"] == max(sizes) == 400


def test_validation_only_matches_training_and_saves_nothing(data, tmp_path, workdir, runtime, train):
    store = data.write(tmp_path / "s")
    result = evaluate_on_validation(store, TrainSettings(model="sgc", epochs=15, lr=0.03), workdir, runtime)
    assert result["test"] is None and not workdir.models.exists()
    assert result["valid"] == train(store)["valid"]


def test_multilabel_with_unknowns_and_no_test_split(data, tmp_path, train):
    labels = np.eye(3, dtype=int)[data.labels]
    labels[::7, 1] = -1
    store = data.write(tmp_path / "s", labels=labels, splits=data.splits | {"test": np.empty(0)})
    result = train(store, metric="roc_auc", class_weight="balanced", epochs=40)
    assert result["valid"]["mean"] > 0.9 and result["test"] is None


def test_a_validation_split_of_one_class_is_warned_of(data, tmp_path, train, caplog):
    valid = data.splits["valid"]
    train(
        data.write(tmp_path / "s", splits=data.splits | {"valid": valid[data.labels[valid] == 0]}), epochs=1
    )
    assert "Every validation node has the same label" in caplog.text


def test_balanced_weights_find_a_rare_class(data, tmp_path, workdir, runtime, train):
    rows = data.splits["train"]
    rare = np.flatnonzero(data.labels == 2)
    kept = np.setdiff1d(rows, np.intersect1d(rows, rare)[5:])
    store, recall = data.write(tmp_path / "s", splits=data.splits | {"train": kept}), []
    for weights in (None, "balanced", [1, 1, 13]):
        train(store, class_weight=weights, select="last", epochs=100, hops=1)
        recall.append((predicted_classes(workdir, rare, runtime) == 2).mean())
    assert min(recall[1:]) > recall[0] + 0.1


def test_mlp_ppr_finds_the_classes_that_are_rare_in_training(data, tmp_path, train):
    rows = data.splits["train"]
    kept = rows[(data.labels[rows] == 0) | (np.arange(len(rows)) % 4 == 0)]
    store = data.write(tmp_path / "s", splits=data.splits | {"train": kept})
    assert train(store, data.graph, model="mlp_ppr", epochs=40)["test"]["mean"] > 0.85


def test_several_stores_must_share_their_rows(data, tmp_path, workdir, train):
    store = data.write(tmp_path / "a")
    other = data.write(tmp_path / "b", hops=[data.hops[0], -data.hops[1]])
    train(store, model="sign", extra_stores=[other], epochs=1)
    assert load_model(workdir).design.shape.blocks == 4
    with pytest.raises(InputError, match="Row 0 is node 1"):
        train(store, model="nafs", extra_stores=[data.write(other, ids=np.arange(1, 401))])


def test_refusals_name_the_cause(data, tmp_path, workdir, runtime, train, monkeypatch):
    store = data.write(tmp_path / "s")
    for message, settings in {
        "needs the graph": {"model": "appnp"},
        "ends at hop 2": {"hops": 3},
        "0 for every training node": {"class_weight": [0, 0, 0]},
        "share 100 rows": {"targets": Targets(splits=data.splits | {"test": data.splits["valid"]})},
        "have no label": {"targets": Targets(labels=np.where(data.labels == 1, -1, data.labels))},
    }.items():
        with pytest.raises(InputError, match=message):
            train(store, **settings)
    with pytest.raises(InputError, match=r"Set resources\.memory="):
        evaluate_on_validation(store, TrainSettings(model="sgc"), workdir, replace(runtime, memory=1 << 28))
    with pytest.raises(InputError, match="CUDA devices"):
        evaluate_on_validation(
            store,
            TrainSettings(model="sgc"),
            workdir,
            replace(runtime, device=f"cuda:{torch.cuda.device_count()}"),
        )
    monkeypatch.setattr(data.graph, "entries", 10**10)
    with pytest.raises(InputError, match="mlp_ppr"):
        train(store, data.graph, model="appnp")
    (store / "hop_2/c/0/0").unlink()
    with pytest.raises(DamageError, match="hop_2/c/0/0 is missing"):
        train(store)
    (store / "hop_1/manifest.json").unlink()
    with pytest.raises(InputError, match="unfinished"):
        train(store)


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")
@pytest.mark.parametrize("model", ["sgc", "gamlp", "appnp"])
def test_training_on_a_gpu(model, data, tmp_path, workdir, runtime, monkeypatch):
    monkeypatch.setattr(neural, "WINDOW_BYTES", 4096)
    settings, store = TrainSettings(model=model, epochs=60, batch_size=50), data.write(tmp_path / "s")
    result = evaluate_on_validation(
        store, settings, workdir, replace(runtime, device="cuda"), graph=data.graph
    )
    assert result["valid"]["mean"] > 0.85
