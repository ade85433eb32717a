"""What a workdir holds from earlier releases, which decides how its results stay current.

`earlier_work` only reads, so `plan`, `status` and `propagate.like` may call it. Taking a workdir's lock saves
the answer, before this release adds results that could not be told from the earlier ones.
"""

import json
from typing import Any, NamedTuple

from hopstream.storage.artefact import fingerprint
from hopstream.storage.schema import random_features_in
from hopstream.storage.workdir_view import WorkdirView

STATE_KEY, NOTE = "source", "earlier"


class EarlierWork(NamedTuple):
    graph: Any  # the recipe of the graph that 0.1.0 built
    random_features: bool  # whether 0.1.0 drew them, by position
    splits: list[str]  # the fingerprints of the splits that 0.1.0 or 0.2.0 stored
    trained: bool  # whether either trained here; a split that it drew for a store is saved nowhere
    named_series: bool  # whether 0.2.0 began any; its `auto` made the same ones at every size
    merged_types: bool  # whether 0.2.0 began a typed graph; it gave each type columns of its own


def earlier_work(workdir: WorkdirView) -> EarlierWork:
    noted = workdir.recall(STATE_KEY, NOTE) or {}  # 0.2.0 noted only the first two fields
    if noted.keys() == set(EarlierWork._fields):
        return EarlierWork(**noted)
    return _all_work(workdir)._replace(**noted)


def migrate(workdir: WorkdirView) -> None:
    workdir.remember(STATE_KEY, NOTE, earlier_work(workdir)._asdict())


def _all_work(workdir: WorkdirView) -> EarlierWork:
    state, store = workdir.state(), workdir.store()
    recipes, published = state.get("recipes", {}), store.schema.inputs if store else None
    features = [recipes.get("features"), published and published.features]
    asked = state.get("settings", {}).get("source", {}).get("random_features")
    splits = [folder.name.rpartition("-")[2] for folder in workdir.artefact_folders("roles")]
    return EarlierWork(
        graph=published.graph if published else recipes.get("graph"),
        random_features=bool(asked) or any(map(random_features_in, features)),
        splits=splits + ([fingerprint(published.targets)] if published else []),
        trained=bool(workdir.model_folders()) or any(workdir.cache.glob("checkpoint-*")),
        named_series=any(stage.startswith("series ") for stage in recipes),
        merged_types=any("types" in each.get("source.features", ()) for each in features if each),
    )


def unrecorded_contents(workdir: WorkdirView, kind: str, recipe: dict[str, Any], version: int) -> str | None:
    """A digest of what 0.1.0, which recorded none, converted some files to. `version` is today's."""
    if earlier := workdir.find(kind, recipe | {"conversion": 1}):
        return earlier.digest_with_info()
    results = json.dumps(workdir.state().get("recipes"), sort_keys=True)
    return "unknown" if version > 1 and json.dumps(recipe, sort_keys=True) in results else None
