"""Training on a store. torch is loaded only once there is something to train."""

import logging
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from hopstream.storage.artefact import fingerprint
from hopstream.storage.errors import DamageError, InputError
from hopstream.storage.machine import durable
from hopstream.storage.machine.runtime import Runtime, settled_bytes
from hopstream.storage.workdir import Workdir
from hopstream.storage.workdir_view import WorkdirView
from hopstream.training.data.targets import Labels, Targets
from hopstream.training.fitting.adjusted_learner import make_learner
from hopstream.training.fitting.assessment import assess
from hopstream.training.fitting.baselines import baseline_scores, beaten_in_words, path_scores
from hopstream.training.fitting.learner import Learner, Predictor
from hopstream.training.fitting.problem import ModelSources, Problem
from hopstream.training.fitting.summary import summary_facts
from hopstream.training.graph_access import GraphAccess
from hopstream.training.saved import model_folder
from hopstream.training.saved.provenance import series_record, store_record
from hopstream.training.settings import TrainSettings

log = logging.getLogger("hopstream")

HISTORY_FORMAT = 1
# From the fitted model and its result so far, the entries of metrics.json to add or replace.
Review = Callable[[Problem, Predictor, dict[str, Any]], dict[str, Any]]


def train_store(
    store: str | Path,
    settings: TrainSettings,
    workdir: Workdir,
    runtime: Runtime,
    *,
    targets: Targets | None = None,
    graph: GraphAccess | None = None,
    review: Review | None = None,
) -> dict[str, Any]:
    """Train if need be, save the best run's model and `metrics.json`, and return the latter.

    The caller holds the workdir's lock.
    """
    sources = ModelSources(store, settings, targets)
    if sources.store.other_ids and review is None:  # a score on these rows would not be that of a ranking
        raise InputError(
            f"{sources.store.location} holds pairs that were sampled to learn links. Train on them with "
            "`hopstream run` in their workdir."
        )
    recipe = sources.recipe()
    result, change = _saved_result(sources, recipe, workdir)
    if result is None:
        if change:
            log.info("Training %s again: %s.", settings.model, change)
        result = _train(Problem(sources, graph, on_test=True), recipe, workdir, runtime, review)
    if workdir.latest_metrics() != result:
        durable.write_json(workdir.metrics, result)
    workdir.discard(*workdir.artefact_folders(f"checkpoint-{settings.model}", "shuffled"))
    if warning := beaten_in_words(result):
        log.warning("%s", warning)
    return result


def is_trained(store: str | Path, settings: TrainSettings, workdir: WorkdirView) -> bool:
    """Whether `train_store` would have nothing to do."""
    try:
        sources = ModelSources(store, settings)
    except (InputError, DamageError):
        return False
    result, _ = _saved_result(sources, sources.recipe(), workdir)
    # A workdir that has moved still names the store's old place.
    return result is not None and result == (workdir.latest_metrics() or {}) | {"store": result["store"]}


def evaluate_on_validation(
    store: str | Path,
    settings: TrainSettings,
    workdir: Workdir,
    runtime: Runtime,
    *,
    graph: GraphAccess | None = None,
    on_test: bool = False,
) -> dict[str, Any]:
    """The scores that `train_store` would give, saving nothing. `test` is None unless `on_test`."""
    problem = Problem(ModelSources(store, settings), graph, on_test)
    problem.require_memory(runtime)
    runs = _learner(problem, workdir, runtime).fit(problem, None).runs
    workdir.discard(*workdir.artefact_folders("shuffled"))
    return _result(problem, runs)


def _learner(problem: Problem, workdir: Workdir, runtime: Runtime) -> Learner:
    return make_learner(problem.design, problem.sources.inputs, workdir, runtime, problem.graph)


def _train(
    problem: Problem, recipe: dict[str, Any], workdir: Workdir, runtime: Runtime, review: Review | None
) -> dict[str, Any]:
    problem.require_memory(runtime)  # before torch is loaded
    sources, baselines = problem.sources, baseline_scores(problem, workdir, runtime)
    paths = path_scores(problem, workdir, runtime)
    checkpoints = workdir.artefact(f"checkpoint-{problem.settings.model}", recipe).path
    runs, arrays, notes = _learner(problem, workdir, runtime).fit(problem, checkpoints)
    stores = [store_record(store, workdir.store_path) for store in sources.stores]
    stores[0] |= series_record(sources.inputs)
    marks = {key: value if key == "settings" else fingerprint(value) for key, value in recipe.items()}
    model = model_folder.SavedModel(problem.design, arrays, problem.labels.class_names, stores, marks)
    settled_bytes()  # gives back the rows that fitting held
    with _learner(problem, workdir, runtime).restored(model, sources.store) as predictor:
        assessed = {split: assess(problem, predictor, split) for split in problem.scored}
        metrics = {split: each.metrics for split, each in assessed.items()}
        last = assessed[problem.scored[-1]]
        result = _result(problem, runs) | {"summary": summary_facts(problem, last), "metrics": metrics}
        result |= notes | ({"paths": paths} if paths else {})
        result["baselines"] = baselines | notes.get("baselines", {})
        result |= review(problem, predictor, result) if review else {}
    history: dict[str, Any] = _history(problem, runs) | {"curves": last.curves}
    if problem.settings.refit:
        whole = problem.on_all_labels()
        refitted = _learner(whole, workdir, runtime).refit(whole, arrays, runs[history["best_run"]])
        scored = {model_folder.SCORED + name: each for name, each in arrays.items()}
        model, result["refit"] = replace(model, arrays=arrays | refitted | scored), len(whole.splits["train"])
    for store in sources.stores:
        store.require_unchanged()
    model_folder.save_model(workdir, model, result, history)
    return result


def _result(problem: Problem, runs: list[dict[str, Any]]) -> dict[str, Any]:
    result = {"model": problem.settings.model, "store": problem.sources.store.location}
    scores = {split: _over_runs([run["scores"][split] for run in runs]) for split in problem.scored}
    return result | {"metric": problem.metric_name, "valid": scores["valid"], "test": scores.get("test")}


def _over_runs(scores: list[float]) -> dict[str, Any]:
    return {"mean": float(np.mean(scores)), "std": float(np.std(scores)), "runs": scores}


def _history(problem: Problem, runs: list[dict[str, Any]]) -> dict[str, Any]:
    """Each run's curves, with its rounds end to end. Epochs count from 1."""
    listed = []
    for run in runs:
        rounds = run.get("stages", [])
        lengths = [len(each["train_loss"]) for each in rounds]
        curves = {key: [value for each in rounds for value in each[key]] for key in ("train_loss", "valid")}
        chosen = sum(lengths[:-1]) + rounds[-1]["epoch"] if rounds else None
        listed.append({"seed": run["seed"], "best_epoch": chosen, "stage_epochs": lengths, **curves})
    best = max(range(len(runs)), key=lambda run: problem.metric.merit(runs[run]["scores"]["valid"]))
    return {"format": HISTORY_FORMAT, "metric": problem.metric_name, "best_run": best, "runs": listed}


def _saved_result(
    sources: ModelSources, recipe: dict[str, Any], workdir: WorkdirView
) -> tuple[dict[str, Any] | None, str | None]:
    """The saved model's scores if it is current, or else what has changed."""
    path = workdir.models / sources.settings.model
    folder = model_folder.intact_model(path)
    if folder is None:
        return None, f"{path} is damaged" if path.exists() else None
    description = model_folder.describe(folder)
    before, now = description["recipe"], recipe["settings"]
    changed = [f"train.{k}" for k in before["settings"] | now if before["settings"].get(k) != now.get(k)]
    changed = changed or [
        f"the {key}" for key in recipe if key != "settings" and before.get(key) != fingerprint(recipe[key])
    ]
    if not changed and _has_other_classes(sources, description):
        changed = ["the classes"]
    if changed:
        return None, f"{' and '.join(changed)} changed"
    return model_folder.read_part(folder, "metrics.json") | {"store": sources.store.location}, None


def _has_other_classes(sources: ModelSources, description: dict[str, Any]) -> bool:
    """Version 0.1.0 took the text labels of a store made elsewhere as spelled, with NA as a class."""
    stored, given = sources.store.labels, sources.targets and sources.targets.labels is not None
    if given or stored is None or stored.dtype.kind not in "OSTU":
        return False
    labels = Labels(sources.store)
    before, now = description["class_names"], labels.class_names or map(str, range(labels.classes))
    return before is not None and set(before) != set(now)
