"""The saved models, and the latest one's scores by class and by degree."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from hopstream.explaining.explainer import Explainer
from hopstream.explaining.output import Explanation
from hopstream.questions import summary_lines
from hopstream.reporting.report_data import ReportData, UnavailableError
from hopstream.reporting.series import path_in_words
from hopstream.steps.store_graph import graph_for
from hopstream.storage.artefact import fingerprint
from hopstream.storage.errors import HopstreamError, InputError
from hopstream.storage.labels.coding import ONE_CLASS, known
from hopstream.storage.machine.runtime import Runtime
from hopstream.storage.workdir import Workdir
from hopstream.storage.workdir_view import WorkdirView
from hopstream.training.data.matrices import sample_rows
from hopstream.training.data.store import is_url
from hopstream.training.data.targets import Labels, read_splits
from hopstream.training.fitting.baselines import NAMES, winning_baseline
from hopstream.training.fitting.problem import ModelSources
from hopstream.training.models.inputs import ModelInputs
from hopstream.training.models.spec import Shape
from hopstream.training.predicting.prediction import open_stores, predicted_classes, scoring
from hopstream.training.saved import model_folder
from hopstream.training.saved.provenance import keep_recorded_series
from hopstream.training.settings import TrainSettings
from hopstream.training.tasks import Task
from hopstream.training.tasks.metrics import reported_metric
from hopstream.training.tasks.warp import Warp

MOST_SCORED_ROWS = 250_000
MOST_SCORED_VALUES = 1 << 23


@dataclass(frozen=True)
class Model:
    name: str
    store: str
    description: dict[str, Any]
    metrics: dict[str, Any]
    history: dict[str, Any]
    doubt: str | None  # why its scores may not describe the store as it is now

    @property
    def settings(self) -> TrainSettings:
        return TrainSettings(**self.description["settings"])

    def summary(self, workdir: Path) -> str:
        return "\n".join(summary_lines(self.metrics, workdir))

    def baselines(self) -> list[tuple[str, dict[str, float], bool]]:
        """Each one's title, its scores by split, and whether it is the best and beats the model."""
        winner, scored = winning_baseline(self.metrics), self.metrics["baselines"]
        return [(NAMES[name].capitalize(), scores, name == winner) for name, scores in scored.items()]

    def paths(self) -> list[tuple[str, str, float]]:
        """Each path's name, its description and its own score, the best first."""
        made, metric = self.description["stores"][0]["series"], reported_metric(self.metrics["metric"])
        ranked = sorted(self.metrics["paths"].items(), key=lambda pair: -metric.merit(pair[1]))
        return [(name, path_in_words(made[name]["settings"]), score) for name, score in ranked]

    @property
    def amounts(self) -> list[Warp]:
        return [Warp(**warp) for warp in self.description["shape"].get("amounts") or ()]


class GroupScore(NamedTuple):
    name: str
    nodes: int
    score: float


@dataclass(frozen=True)
class Scored:
    """A sample of a split's `total` rows, with those unlabelled left out."""

    split: str
    total: int
    sampled: bool
    rows: np.ndarray
    labels: np.ndarray
    predicted: np.ndarray
    class_names: list[str] | None
    task: Task


def read_models(workdir: WorkdirView) -> tuple[list[Model], list[str]]:
    """The intact models, the latest first, and the names of the other folders."""
    models, damaged = [], []
    for path in workdir.model_folders():
        if (folder := model_folder.intact_model(path)) is None:
            damaged.append(path.name)
            continue
        description = model_folder.describe(folder)
        store = description["stores"][0]["location"] or str(workdir.store_path)
        metrics, history = (model_folder.read_part(folder, name) for name in ("metrics.json", "history.json"))
        models.append(Model(path.name, store, description, metrics, history, _doubt(store, description)))
    latest = latest_name(workdir)
    return sorted(models, key=lambda model: model.name != latest), damaged


def latest_name(workdir: WorkdirView) -> str | None:
    try:
        return model_folder.find_model(workdir, None).path.name
    except HopstreamError:
        return None


def _doubt(store: str, description: dict[str, Any]) -> str | None:
    settings = TrainSettings(**description["settings"])
    if any(is_url(str(location)) for location in (store, *settings.extra_stores)):
        return "It was trained on a remote store, which the report does not open."
    try:
        sources = ModelSources(store, settings)
        # Series that the store has gained since are no concern of the model's.
        keep_recorded_series(sources.store, description["stores"][0], store, sources.spec.labels_optional)
        recipe = sources.recipe() | {"hops": ModelInputs(sources.stores, sources.spec).identity}
    except HopstreamError as error:
        return f"Its hops cannot be read as they were. {error}"
    changed = {key for key, value in recipe.items() if description["recipe"].get(key) != fingerprint(value)}
    if changed & {"hops", "propagation"}:
        return "It is older than the hops: its scores are those of the earlier ones. Train it again."
    if changed & {"labels or splits", "label hops", "graph"}:
        return (
            "Its labels or splits are not the store's: they were given separately, or have changed since. "
            "`hopstream predict` writes its prediction for each node."
        )
    return None


def score_sample(model: Model, workdir: Workdir, runtime: Runtime) -> Scored:
    """Runs the latest model on the test split, or on validation if training scored no test."""
    store = ModelSources(model.store, model.settings).store
    if store.other_ids:
        raise UnavailableError("A model of links scores pairs, which have neither.")
    split = "test" if model.metrics["test"] else "valid"
    labels = Labels(store)
    rows = read_splits(store, None, labels)[split]
    total, task = len(rows), Shape(**model.description["shape"]).task
    most = min(MOST_SCORED_ROWS, MOST_SCORED_VALUES // (1 if labels.kind is ONE_CLASS else labels.classes))
    values = labels.take(rows := sample_rows(rows, most))
    rows, values = rows[known(values)], values[known(values)]
    graph = graph_for(model.settings, model.store, workdir, runtime)
    predicted = predicted_classes(workdir, rows, runtime, graph=graph)
    if (theirs := model.description["class_names"]) and labels.kind is ONE_CLASS:  # perhaps in another order
        names = labels.class_names or map(str, range(labels.classes))
        ours = {name: index for index, name in enumerate(names)}
        predicted = np.array([ours.get(name, -1) for name in theirs])[predicted]
    return Scored(split, total, total > most, rows, values, predicted, labels.class_names, task)


def whole_reasons(workdir: Workdir, runtime: Runtime) -> Explanation:
    """Of the latest model."""
    trained = model_folder.load_model(workdir)
    stores = open_stores(workdir, trained, ())
    graph = graph_for(trained.design.spec.settings, stores[0].location, workdir, runtime)
    with scoring(trained, stores, workdir, runtime, graph) as scorer:
        try:
            return Explainer(scorer).of_model()
        except InputError as error:
            raise UnavailableError(str(error)) from None


def by_class(scored: Scored) -> list[GroupScore]:
    """The task's `measure` for each class, task or target, with its count of nodes. Largest first."""
    sizes, hits, chances = scored.task.by_class(scored.labels, scored.predicted)
    names = scored.class_names or range(len(sizes))
    order = [index for index in np.argsort(-sizes, kind="stable").tolist() if chances[index]]
    return [GroupScore(str(names[i]), int(sizes[i]), float(hits[i] / chances[i])) for i in order]


def by_degree(scored: Scored, model: Model, data: ReportData) -> list[GroupScore]:
    """The task's `measure` for each power of two of neighbours."""
    if data.schema.question:
        raise UnavailableError("An example has no one degree, since its graph is its own.")
    if data.store is None or str(data.store.path) != model.store:
        raise UnavailableError("The model was trained on a store whose edges are not at hand.")
    nodes = data.kept().nodes_of(scored.rows)
    starts, stops = data.graph().csr.row_bounds(nodes)
    bins = np.frexp(stops - starts)[1]
    by_row = scored.task.by_row(scored.labels, scored.predicted)
    sizes, hits, chances = (np.bincount(bins, part) for part in by_row)
    used = np.flatnonzero(chances).tolist()
    return [GroupScore(degree_range(i), int(sizes[i]), float(hits[i] / chances[i])) for i in used]


def degree_range(power: int) -> str:
    return str(power) if power < 2 else f"{1 << power - 1:,}–{(1 << power) - 1:,}"
