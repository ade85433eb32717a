"""What an earlier release left in a workdir, noted when this one first opens a user's files there."""

from typing import Any, NamedTuple

from hopstream.storage.random_features import random_features_in
from hopstream.storage.workdir_view import WorkdirView

STATE_KEY = "source"


class EarlierWork(NamedTuple):
    graph: Any  # the recipe of its graph, if it got that far
    random_features: bool


def earlier_work(workdir: WorkdirView) -> EarlierWork:
    if noted := workdir.recall(STATE_KEY, "earlier"):
        return EarlierWork(**noted)
    state, store = workdir.state(), workdir.store()
    recipes = state.get("recipes", {})
    made = [recipes.get("features"), store and store.schema.inputs.features]
    asked = state.get("settings", {}).get("source", {}).get("random_features")
    graph = store.schema.inputs.graph if store else recipes.get("graph")
    work = EarlierWork(graph, bool(asked) or any(map(random_features_in, made)))
    workdir.remember(STATE_KEY, "earlier", work._asdict())
    return work
