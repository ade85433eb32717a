"""Whether the `train` settings suit the kind of labels, and whether the labels leave anything to learn."""

import logging

import numpy as np

from hopstream.storage.errors import InputError
from hopstream.storage.labels.coding import known
from hopstream.training.data.store import Store
from hopstream.training.data.targets import Labels
from hopstream.training.models.spec import ModelSpec
from hopstream.training.settings import TrainSettings
from hopstream.training.tasks.metrics import METRICS

log = logging.getLogger("hopstream")


def require_suitable(settings: TrainSettings, amounts: bool) -> None:
    if settings.metric and METRICS[settings.metric].of_amounts != amounts:
        others = ", ".join(name for name, metric in METRICS.items() if metric.of_amounts == amounts)
        remedy = "" if amounts else ", or set source.labels.kind=number"
        raise InputError(
            f"train.metric is {settings.metric}, but the labels are {'amounts' if amounts else 'classes'}. "
            f"Choose one of {others}{remedy}."
        )
    for name in ("class_weight", "rlu_epochs"):
        if amounts and getattr(settings, name):
            raise InputError(f"train.{name} is for classes, but the labels are amounts. Unset it.")


def require_learnable(spec: ModelSpec, labels: Labels, splits: dict[str, np.ndarray], store: Store) -> None:
    if labels.multilabel and spec.rounds > 1:
        raise InputError(
            f"train.rlu_epochs needs one class a node, but {labels.name} is multi-label. Unset it."
        )
    values = labels.take(splits["train"])
    if len(unlabelled := splits["train"][~known(values)]):
        raise InputError(
            f"{len(unlabelled):,} training nodes have no label in {labels.name}, such as node "
            f"{store.ids(unlabelled[:1])[0]}. Label them, or take them out of the split."
        )
    if labels.amounts and len(empty := np.flatnonzero(np.isnan(values).all(axis=0))):
        name = labels.class_names[empty[0]] if labels.class_names else empty[0]
        raise InputError(
            f"No training node has an amount for {name} in {labels.name}. Leave that target out."
        )
    if len(values) < 2 or (values == values[0]).all():
        unknown = "" if labels.amounts else " (-1 means unknown, not a class)"
        raise InputError(
            f"Every training node has the same label in {labels.name}, so there is nothing to learn. "
            f"Check the labels{unknown} and the training split."
        )
    values = labels.take(splits["valid"])
    if not len(values := values[known(values)]):
        raise InputError(f"No validation node has a label in {labels.name}. Label some, or change the split.")
    if (values == values[0]).all():
        log.warning(
            "Every validation node has the same label, so the model that is chosen and calibrated on them "
            "may give no other. Change the split."
        )


def has_both_answers(labels: np.ndarray) -> bool:
    """Whether some task, or the choice between two classes, has a 0 and a 1."""
    return bool(((labels == 0).any(axis=0) & (labels == 1).any(axis=0)).any())


def require_runs_on_types(spec: ModelSpec) -> None:
    if spec.needs_every_row:
        what = spec.name if spec.needs_all_nodes else "train.smooth"
        remedy = "Choose auto, sign, gamlp or another model" if spec.needs_all_nodes else "Unset it"
        raise InputError(
            f"{what} needs a row for every node, but the store of a graph with types has only those of the "
            f"labelled type. {remedy}."
        )
