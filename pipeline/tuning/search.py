"""`tune`: a resumable search on validation data, which ends in a config to run."""

import logging
from collections import ChainMap
from functools import partial
from pathlib import Path
from typing import Any

import yaml

from hopstream.config.loading import as_overrides
from hopstream.config.settings import Settings
from hopstream.execution.planner import make_plan, source_of
from hopstream.execution.runner import repairing
from hopstream.jobs.job import Goal
from hopstream.jobs.recipes import Recipes
from hopstream.questions import question_of
from hopstream.series.schedule import Schedule
from hopstream.series.stage import Series
from hopstream.stages.dataset import Dataset, Source
from hopstream.stages.kernels.devices import require_device
from hopstream.steps.publish import GRAPH_KEYS
from hopstream.steps.train import training_libraries
from hopstream.storage.artefact import fingerprint
from hopstream.storage.errors import DamageError, DivergedError, InputError
from hopstream.storage.machine import durable
from hopstream.storage.machine.runtime import Runtime
from hopstream.storage.schema import projection_member
from hopstream.storage.workdir import Workdir
from hopstream.training.data.opening import open_store
from hopstream.training.fitting.problem import RECIPE_VERSION
from hopstream.training.models import spec_of
from hopstream.training.settings import LIGHTEST_MODEL
from hopstream.training.tasks.metrics import METRICS
from hopstream.tuning.space import Point, best_trial, next_point, search_space, searches
from hopstream.tuning.trials import Trials, TrialWorkdir
from hopstream.tuning.variants import (
    costliest_settings,
    is_deepened,
    searched_models,
    settings_at,
    tunes_itself,
)

log = logging.getLogger("hopstream")

FORMAT = 1
# Listed, so that a new setting does not rename old searches.
PROPAGATE_KEYS = {"method", "hops", "r", "sigma", "temperature", "local_attention", "global_attention"}
PROPAGATE_KEYS |= {"similarity", "renormalize", "residual", "normalize", "dtype", "label_hops"}
HEADER = b"# Written by `hopstream tune`, which replaces it each time. Copy it before you edit it.\n"


def tune_job(settings: Settings, runtime: Runtime) -> Path:
    """Search until `tune.trials` are done. Returns the config of the best."""
    if not question_of(settings).can_be_tuned:
        raise InputError("`tune` is for undated labels of nodes. Use `hopstream run`, which tunes itself.")
    settings = settings.light_by_default()  # the default model has nothing to tune
    resolved, source = source_of(settings)
    if tunes_itself(spec_of(settings.train)):
        raise InputError(
            f"train.model={settings.train.model} needs no tuning, since it makes its own choices on "
            "validation data. Use `hopstream run`, with train.effort=thorough to try more."
        )
    if not any(searches(resolved, name) for name in settings.tune.search):
        raise InputError(
            f"tune.search is [{', '.join(settings.tune.search)}], which leaves nothing to search with "
            "these settings. Add `head` to it."
        )
    with TrialWorkdir.locked(settings.workdir) as workdir:
        config = workdir.tuned_config
        if config.exists() and not config.read_bytes().startswith(HEADER.rstrip()):
            raise InputError(f"{config} was not written by hopstream. Move it, or choose another workdir.")
        require_device(runtime)
        dataset = _open(resolved, source, workdir, runtime)
        models = searched_models(resolved, source.sizes())
        trials = Trials(settings, models, dataset, workdir, runtime)
        record = workdir.tuning / f"{_search_name(resolved, dataset, workdir, models)}.json"
        search = _search(trials, record)
        best = best_trial(search["trials"], metric := METRICS[search["metric"]])
        _write_config(config, settings_at(settings, best["settings"]))
        trials.leave_for_run(best["settings"])
        workdir.discard_unused_inputs()
        durable.remove_folder(workdir.scratch)
    found, given = (metric.format(trial["valid"] or 0) for trial in (best, search["trials"][0]))
    message = "Best of %d trials: valid %s %s, against %s as given, with %s."
    log.info(message, len(search["trials"]), search["metric"], found, given, _shown(best["settings"]))
    return config


def _open(settings: Settings, source: Source, workdir: Workdir, runtime: Runtime) -> Dataset:
    """Refuses first if the largest trial would not fit."""
    if source.peek(workdir) is None:
        _require_room(settings, source, None, runtime)
    _require_room(settings, source, dataset := source.open(workdir, runtime), runtime)
    return dataset


def _require_room(settings: Settings, source: Source, dataset: Dataset | None, runtime: Runtime) -> None:
    largest = [costliest_settings(settings, model) for model in searched_models(settings, source.sizes())]
    propagates = any(searches(settings, name) for name in set(settings.tune.search) - {"head", "model"})
    refusals = []
    for trial in largest:
        others = [training_libraries(other) for other in largest if other is not trial]
        plan = make_plan(trial, source, dataset, runtime, Goal(), propagates, dict(ChainMap(*others)))
        refusals.append(plan.refusal())
    # The budget that the message asks for must do for every model.
    if refusal := max(filter(None, refusals), key=lambda each: getattr(each, "needed", 0), default=None):
        if is_deepened(settings):
            raise InputError(f"{refusal} Lowering tune.max_hops may also do.")
        raise refusal


def _search_name(settings: Settings, dataset: Dataset, workdir: Workdir, models: list[str]) -> str:
    """Changes with anything that would make the recorded scores wrong, or the next trial another."""
    recipes, train = Recipes(settings, dataset, workdir), settings.train
    extra = [open_store(store, train.arrays, train.hop_axis) for store in train.extra_stores]
    schedule = Schedule.of(recipes, Goal())
    series = [
        _identity(each, recipes) for each in schedule.series if each.info and each.info.is_from_settings
    ]
    optional = {"series": series, "other models": models[1:]}
    # Up to version 0.2.0 the lightest model was the default, and so was left out.
    unnamed = {"extra_stores"} | ({"model"} if train.model == LIGHTEST_MODEL else set())
    return fingerprint(
        {
            "versions": [FORMAT, RECIPE_VERSION],
            "inputs": [schedule.default.sigma.recipe(recipes), recipes.targets, recipes.kept],
            "extra stores": [[hop.identity for hop in store.hops] for store in extra],
            "graph": settings.graph.model_dump(mode="json", include=GRAPH_KEYS),
            "propagate": settings.propagate.model_dump(mode="json", include=PROPAGATE_KEYS),
            "train": train.model_dump(mode="json", exclude=unnamed, exclude_defaults=True),
            "tune": [settings.tune.seed, settings.tune.max_hops, sorted(set(settings.tune.search))],
            **{key: value for key, value in optional.items() if value},
        }
    )


def _identity(series: Series, recipes: Recipes) -> list[Any]:
    """Its name, its settings and the recipe of its projection."""
    table = projection_member(series.name)
    projection = {table: series.members[table].recipe(recipes)} if table in series.members else {}
    return [series.name, series.info and series.info.settings, projection]


def _search(trials: Trials, record: Path) -> dict[str, Any]:
    """The record of the search, saved after every trial."""
    tune, search = trials.given.tune, _resume_or_begin(trials, record)
    done, starts, metric = search["trials"], search["starts"], METRICS[search["metric"]]
    space = search_space(starts, trials.models[0], search["median_distance"], tune.max_hops)
    while len(done) < tune.trials:
        point = next_point(space, starts, done, metric, tune.seed)
        if repeated := next((trial for trial in done if trial["settings"] == point), None):
            log.info("Trial %d of %d repeats an earlier one.", len(done) + 1, tune.trials)
            done.append(repeated)
        else:
            trials.keep_only(point, best_trial(done, metric)["settings"])
            done.append({"settings": point, "valid": _attempt(trials, point, len(done) + 1)})
        durable.write_json(record, search)
    return search


def _resume_or_begin(trials: Trials, record: Path) -> dict[str, Any]:
    if record.exists():
        try:
            search = _read_record(record)
            log.info("Going on from the %d trials in %s.", len(search["trials"]), record)
            return search
        except DamageError as error:
            log.warning("%s %s; searching from the first trial.", error.path, error.problem)
    elif any(record.parent.glob("*.json")):
        log.info("The inputs or settings differ from those of earlier searches, so a new one begins.")
    starts, distance = repairing(trials.workdir, trials.starts)
    result = _score(trials, starts[0], 1)
    search = {"format": FORMAT, "metric": result["metric"], "median_distance": distance, "starts": starts}
    search["trials"] = [{"settings": starts[0], "valid": result["valid"]["mean"]}]
    durable.write_json(record, search)
    return search


def _read_record(record: Path) -> dict[str, Any]:
    with durable.parsing_json(record) as search:
        durable.require_format(search["format"], FORMAT, record)
        trials = [
            {"settings": dict(trial["settings"]), "valid": trial["valid"]} for trial in search["trials"]
        ]
        # Version 0.1.0 had one start, its first trial.
        starts = list(map(dict, search.get("starts", [trial["settings"] for trial in trials[:1]])))
        if not trials or any(trial["settings"].keys() not in map(dict.keys, starts) for trial in trials):
            raise DamageError(record, "lacks an entry")
        kept = {key: search[key] for key in ("format", "metric", "median_distance")}
        return kept | {"starts": starts, "trials": trials}


def _score(trials: Trials, point: Point, number: int) -> dict[str, Any]:
    result = repairing(trials.workdir, partial(trials.score, point))
    score, total = METRICS[result["metric"]].format(result["valid"]["mean"]), trials.given.tune.trials
    log.info("Trial %d of %d: valid %s %s with %s.", number, total, result["metric"], score, _shown(point))
    return result


def _attempt(trials: Trials, point: Point, number: int) -> float | None:
    """Only divergence is the point's fault. A refused budget or disk ends the search, which can resume."""
    try:
        return _score(trials, point, number)["valid"]["mean"]
    except DivergedError as error:
        log.warning("Trial %d failed with %s: %s", number, _shown(point), error)
        return None


def _shown(point: Point) -> str:
    return " ".join(
        f"{key}={value if isinstance(value, str) else format(value, 'g')}" for key, value in point.items()
    )


def _write_config(path: Path, settings: Settings) -> None:
    """Its paths are absolute, so that it runs from any folder."""
    values = {key: value for key, value in as_overrides(settings).items() if key != "tune"}
    with durable.replacing(path) as file:
        file.write(HEADER + yaml.safe_dump(values, sort_keys=False, allow_unicode=True).encode())
