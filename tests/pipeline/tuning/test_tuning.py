import json
from collections import Counter

import numpy as np
import pytest
import yaml

import hopstream
from hopstream.stages.propagation.engine import hop as hop_module
from hopstream.storage.errors import BudgetError, DivergedError, InputError
from hopstream.training.models.lightgbm import Lightgbm
from hopstream.tuning import trials as tuning_trials
from support.communities import community_source


@pytest.fixture
def job(tmp_path):
    return {
        "source": community_source(tmp_path, 0.7),
        "workdir": tmp_path / "run",
        "propagate": {"hops": 1},
        "train": {"model": "sgc", "epochs": 8},
        "resources": {"threads": 1, "device": "cpu"},
        "progress": False,
    }


@pytest.fixture
def computed(monkeypatch):
    """The rule and title of every hop that is computed."""
    hops, compute = [], hop_module.compute_hop

    def counting(hop, *arguments, **keywords):
        hops.append((hop.rule, hop.title))
        return compute(hop, *arguments, **keywords)

    monkeypatch.setattr(hop_module, "compute_hop", counting)
    return hops


def tune(job, trials, search=None, **changes):
    settings = {"trials": trials, "max_hops": 3} | ({} if search is None else {"search": search})
    return hopstream.tune(**job | changes, tune=settings)


def trials_of(workdir):
    (record,) = (workdir / "tune").glob("*.json")
    return json.loads(record.read_text())["trials"]


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_the_config_gives_the_best_score_from_any_folder(job, tmp_path, monkeypatch, computed):
    monkeypatch.chdir(tmp_path)
    relative = job["source"] | {"edges": "edges.npy"}
    config = tune(job, 15, source=relative, workdir="run")
    trials = trials_of(job["workdir"])
    assert len(trials) == 15
    assert max(Counter(computed).values()) == 1
    assert len({rule for rule, _ in computed}) == 2

    computed.clear()
    monkeypatch.chdir(job["workdir"] / "cache")
    metrics = hopstream.run(config, progress=False).metrics
    assert metrics["valid"]["mean"] == max(trial["valid"] for trial in trials) > trials[0]["valid"]
    assert not computed


@pytest.mark.parametrize("keep", ["all", "splits"])
def test_a_finished_run_is_the_first_trial_and_is_left_alone(job, keep, computed):
    job["propagate"] = {"hops": 2, "keep": keep}
    metrics, workdir = hopstream.run(**job).metrics, job["workdir"]
    before = contents(workdir)
    computed.clear()
    tune(job, 1)
    assert not computed
    tune(job, 7)
    assert trials_of(workdir)[0]["valid"] == metrics["valid"]["mean"]
    assert before.items() <= contents(workdir).items()


def test_an_interrupted_search_ends_as_an_unbroken_one(job, tmp_path, monkeypatch):
    tune(job, 12, workdir=tmp_path / "unbroken")
    evaluate, calls = tuning_trials.evaluate_on_validation, []

    def stopping(*arguments, **keywords):
        calls.append(1)
        if len(calls) == 7:
            raise KeyboardInterrupt
        return evaluate(*arguments, **keywords)

    monkeypatch.setattr(tuning_trials, "evaluate_on_validation", stopping)
    with pytest.raises(KeyboardInterrupt):
        tune(job, 9)
    tune(job, 12)
    assert len(calls) == 13
    assert trials_of(job["workdir"]) == trials_of(tmp_path / "unbroken")


def test_at_most_two_sets_of_hops_are_on_disk(job, monkeypatch):
    counts = []

    def scoring(store, settings, workdir, *arguments, **keywords):
        counts.append(len(list(workdir.cache.glob("*hop-*"))))
        return {"metric": "accuracy", "valid": {"mean": 0.5}}

    monkeypatch.setattr(tuning_trials, "evaluate_on_validation", scoring)
    tune(job, 22)
    assert len({trial["settings"]["propagate.sigma"] for trial in trials_of(job["workdir"])}) == 4
    assert max(counts) <= 1 + 2 * 3
    assert len(list((job["workdir"] / "cache").glob("*hop-*"))) == 2


def test_changed_labels_begin_a_new_search_in_which_test_labels_play_no_part(job):
    tune(job, 3)
    labels, test = np.load(job["source"]["labels"]), np.load(job["source"]["splits"]["test"])
    labels[test] = 0
    np.save(job["source"]["labels"], labels)
    tune(job, 3)
    first, second = (record.read_text() for record in (job["workdir"] / "tune").glob("*.json"))
    assert first == second


@pytest.mark.parametrize(
    ("changes", "searched"),
    [
        ({"propagate": {"method": "plain"}}, "hops lr weight_decay"),
        ({"search": ["sigma"]}, "sigma"),
        (
            {"train": {"model": "s2gc", "epochs": 2, "hops": 1}},
            "sigma temperature hops lr weight_decay alpha",
        ),
        ({"train": {"model": "appnp", "epochs": 2}}, "lr weight_decay hidden dropout alpha"),
        ({"train": {"model": "gamlp", "epochs": 2, "label_hops": 2}, "search": ["hops"]}, "hops"),
    ],
)
def test_only_what_matters_is_searched(job, changes, searched):
    config = tune(job, 2, **changes)
    trials = trials_of(job["workdir"])
    assert [key.split(".")[1] for key in trials[1]["settings"]] == searched.split()
    assert hopstream.run(config, progress=False).metrics["valid"]["mean"] == max(t["valid"] for t in trials)


def test_sigma_and_temperature_stay_those_of_a_like_workdir(job, tmp_path):
    hopstream.run(**job | {"workdir": tmp_path / "earlier"}, until="propagate")
    config = tune(job, 6, propagate={"like": tmp_path / "earlier"})
    assert yaml.safe_load(config.read_text())["propagate"].keys() == {"like", "hops"}


def test_a_failed_trial_is_recorded_and_the_search_goes_on(job, monkeypatch):
    scores = iter([0.5, None, 0.4])

    def scoring(*arguments, **keywords):
        if (score := next(scores)) is None:
            raise DivergedError("Training diverged.")
        return {"metric": "accuracy", "valid": {"mean": score}}

    monkeypatch.setattr(tuning_trials, "evaluate_on_validation", scoring)
    tune(job, 3)
    assert [trial["valid"] for trial in trials_of(job["workdir"])] == [0.5, None, 0.4]


def test_refusals(job):
    with pytest.raises(InputError, match=r"Set source\.labels"):
        tune(job, 2, source={key: job["source"][key] for key in ("edges", "features")})
    with pytest.raises(InputError, match="nothing to search"):
        tune(job, 2, ["sigma"], propagate={"method": "plain"})
    (job["workdir"] / "tuned.yaml").write_text("mine")
    with pytest.raises(InputError, match="not written by hopstream"):
        tune(job, 2)
    assert (job["workdir"] / "tuned.yaml").read_text() == "mine"


def test_auto_is_said_to_need_no_tuning(job):
    with pytest.raises(InputError, match="auto needs no tuning"):
        tune(job, 2, train={"model": "auto"})
    assert not job["workdir"].exists()


EVERYTHING = ["method", "model", "sigma", "temperature", "hops", "head"]


def scored_by(monkeypatch, score):
    """Replaces training by a function of the `train` settings, and lists those that it is given."""
    seen = []

    def scoring(store, settings, *arguments, **keywords):
        seen.append(settings)
        return {"metric": "accuracy", "valid": {"mean": score(settings)}}

    monkeypatch.setattr(tuning_trials, "evaluate_on_validation", scoring)
    return seen


def test_a_search_of_methods_and_models_resumes_and_keeps_their_settings_apart(job, tmp_path, monkeypatch):
    job["train"] = {"epochs": 8, "lr": 1e-5, "input_dropout": 0.1}
    seen = scored_by(monkeypatch, lambda train: 0.5 * (train.model == "lightgbm") + train.lr / 10)
    tune(job, 16, EVERYTHING, workdir=tmp_path / "unbroken")
    for count in (4, 12, 16):
        config = tune(job, count, EVERYTHING)
    trials = trials_of(job["workdir"])
    assert trials == trials_of(tmp_path / "unbroken")

    points = [trial["settings"] for trial in trials]
    assert [(point["propagate.method"], point["train.model"]) for point in points[:6]] == [
        (method, model) for method in ("npa", "plain") for model in ("sgc", "sign", "lightgbm")
    ]
    for point in points:
        assert ("propagate.sigma" in point) == (point["propagate.method"] == "npa")
        assert ("train.hidden" in point) == (point["train.model"] == "sign")
    for train in seen:
        low, high = {"sgc": (1e-6, 1e-4), "sign": (1e-4, 1e-2), "lightgbm": (1e-2, 1)}[train.model]
        assert low <= train.lr <= high
        assert train.epochs == (8 if train.model == "sgc" else None)
    assert yaml.safe_load(config.read_text())["train"].keys() == {"model", "lr", "weight_decay"}


@pytest.mark.parametrize(
    ("train", "models"),
    [
        ({"model": "mlp"}, "mlp sgc sign lightgbm"),
        ({"model": "sign", "series": ["default", "near"]}, "sign lightgbm"),
        ({"model": "lightgbm", "series": ["known"]}, "lightgbm"),
    ],
)
def test_only_models_that_can_run_are_tried_and_none_twice(job, monkeypatch, train, models):
    seen = scored_by(monkeypatch, lambda train: 0.5)
    series = {"near": {"method": "plain"}, "known": {"of": "labels"}}
    tune(job, 6, ["model"], train=train, propagate={"hops": 1, "series": series})
    assert [train.model for train in seen] == models.split()


def test_another_method_and_model_win_and_their_config_gives_their_score(job, computed):
    job["train"] = {"epochs": 1, "lr": 1e-9}
    job["propagate"] |= {"sigma": 0.01}
    config = tune(job, 6, ["method", "model"])
    best = max(trials_of(job["workdir"]), key=lambda trial: trial["valid"])
    assert best["settings"]["propagate.method"] == "plain"
    assert best["settings"]["train.model"] != "sgc"
    assert hopstream.run(config, progress=False).metrics["valid"]["mean"] == best["valid"]
    assert len(computed) == 2


def test_the_budget_must_hold_every_model(job, monkeypatch):
    scored_by(monkeypatch, lambda train: 0.5)
    monkeypatch.setattr(Lightgbm, "working_bytes", lambda *_: 1 << 50)
    tune(job, 1, ["head"])
    with pytest.raises(BudgetError, match="train stage"):
        tune(job, 1, ["model"])


@pytest.mark.parametrize("keep", ["all", "splits"])
def test_named_series_are_computed_once_and_name_the_search(job, keep, computed):
    series = {"inward": {"direction": "in"}, "known": {"of": "labels", "stored_hops": [2]}}
    job["propagate"] = {"hops": 2, "keep": keep, "series": series}
    job["train"] = {"model": "lightgbm", "epochs": 10, "weight_decay": 0}
    config = tune(job, 7)
    trials = trials_of(job["workdir"])
    assert sum(title.startswith("series") for _, title in computed) == 4
    assert all(0.01 <= trial["settings"]["train.weight_decay"] <= 100 for trial in trials[1:])

    computed.clear()
    assert hopstream.run(config, progress=False).metrics["valid"]["mean"] == max(t["valid"] for t in trials)
    assert not computed
    series["inward"]["r"] = 0
    tune(job, 1)
    assert len(list((job["workdir"] / "tune").glob("*.json"))) == 2


def test_trials_are_scored_after_smoothing_and_calibration_and_leave_no_predictions(job):
    job["train"] |= {"smooth": True, "calibrate": True}
    config = tune(job, 2, ["head"])
    assert not list((job["workdir"] / "cache").glob("pagerank-*"))
    best = max(trial["valid"] for trial in trials_of(job["workdir"]))
    assert hopstream.run(config, progress=False).metrics["valid"]["mean"] == best
