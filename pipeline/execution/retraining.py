"""Keeps the model that a run replaces, with all that it needs to score new data."""

import pkgutil
from contextlib import suppress
from pathlib import Path

from hopstream.questions import recorded_question
from hopstream.storage.artefact import fingerprint
from hopstream.storage.errors import HopstreamError
from hopstream.storage.machine import durable
from hopstream.storage.machine.runtime import Runtime
from hopstream.storage.workdir import Workdir
from hopstream.storage.workdir_view import WorkdirView
from hopstream.training.fitting.summary import COMPARISON
from hopstream.training.predicting.portable import has_own_labels, is_stripped, strip
from hopstream.training.saved.model_folder import load_model


def set_aside(workdir: Workdir, name: str | None) -> None:
    """Call before the store changes. If it has already, the copy from before that stays."""
    with suppress(HopstreamError):  # there is no such model, or it is damaged or out of date
        model, store = load_model(workdir, name), workdir.store()
        if store and not model.stores[0]["location"] and has_own_labels(model, store):
            strip(workdir, model, staged := durable.temporary_name(_outgoing(workdir)), with_labels=True)
            durable.swap_in(staged, _outgoing(workdir))


def keep_replaced(workdir: Workdir, runtime: Runtime) -> None:
    """Call after training. If that replaced what was set aside, this becomes the previous model."""
    outgoing, previous = WorkdirView(_outgoing(workdir)), WorkdirView(workdir.previous)
    if not outgoing.path.exists():
        return
    with suppress(HopstreamError):
        new, old = load_model(workdir), load_model(outgoing)
        is_replaced = new.metrics["model"] == old.metrics["model"] and new.recipe != old.recipe
        if is_replaced and (not previous.path.exists() or is_stripped(previous)):
            question = recorded_question(new.metrics)
            comparison = {"reason": "each is tested on edges of its own"}
            if question is not recorded_question(old.metrics):
                comparison = {"reason": "it predicts other labels"}
            elif comparer := question.comparer:
                with Workdir.locked(outgoing.path) as earlier:
                    comparison = pkgutil.resolve_name(comparer)(workdir, new, earlier, old, runtime).result()
            durable.write_json(
                outgoing.path / COMPARISON, comparison | {"of": fingerprint(new.metrics["valid"])}
            )
            durable.swap_in(outgoing.path, previous.path)
    durable.remove_folder(outgoing.path)


def _outgoing(workdir: WorkdirView) -> Path:
    return workdir.models / ".outgoing"
