import json
from collections import Counter

import numpy as np
import pytest
import yaml

import hopstream
from hopstream.stages.propagation.engine import hop as hop_module
from hopstream.storage.errors import DivergedError, InputError
from hopstream.tuning import trials as tuning_trials
from support.communities import community_source


@pytest.fixture
def job(tmp_path):
    return {
        "source": community_source(tmp_path, 0.7),
        "workdir": tmp_path / "run",
        "propagate": {"hops": 1},
        "train": {"epochs": 8},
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
