"""What a saved model records of its stores, and whether it may score a store as that is now."""

import logging
from contextlib import suppress
from pathlib import Path
from typing import Any

from hopstream.storage.artefact import fingerprint
from hopstream.storage.errors import DamageError, InputError
from hopstream.storage.migration import earlier_work
from hopstream.storage.preparation import reading_of
from hopstream.storage.schema import BY_POSITION, DEFAULT_SERIES, SeriesInfo
from hopstream.storage.store import HopStore
from hopstream.storage.workdir_view import WorkdirView
from hopstream.training.data.matrices import Zeros
from hopstream.training.data.store import Store, StoredSeries
from hopstream.training.data.targets import targets_identity
from hopstream.training.models import spec_of
from hopstream.training.models.inputs import ModelInputs
from hopstream.training.saved.model_folder import SavedModel

log = logging.getLogger("hopstream")

# Of these a store records only a fingerprint, which would tell the user nothing.
DIGESTS = {
    "columns": "feature columns of other names or in another order (see source.features.columns)",
    "scaling": "features scaled or filled in by other figures",
    "projection": "other principal components (see source.features.reduce)",
    "type_features": "a type's features prepared in another way (see source.nodes)",
    "encoders": "columns encoded in another way (see source.features.vectorize)",
    "random_features": "random features of another seed, width or generator (see source.seed)",
}
INPUT_NAMES = {"features": "features", "graph": "edges", "targets": "labels or splits"}


def store_record(store: Store, own_location: Path) -> dict[str, Any]:
    """The workdir's own store is recorded without its location, so that the workdir can move."""
    return {
        "location": None if store.location == str(own_location) else store.location,
        "hops": len(store.hops) - 1,
        "width": store.width,
        "propagation": store.propagation,
        "weighted": store.schema and store.schema.weighted,
        "inputs": _input_marks(store),
    } | _preparation(store)


def _preparation(store: Store) -> dict[str, Any]:
    """How the user's files became the store's features."""
    home, about = WorkdirView.holding(store.location), store.schema.dataset if store.schema else {}
    encoders = {"encoders": about["encoders"]} if "encoders" in about else {}
    question = {"question": store.schema.question} if store.schema and store.schema.question else {}
    return encoders | question | ({"reading": reading_of(home)} if home else {})


def series_record(inputs: ModelInputs) -> dict[str, Any]:
    """What the first store's record gains if the model reads named series."""
    named = {name: each.info._asdict() for name, each in inputs.series.items() if name != DEFAULT_SERIES}
    return {"series": named} if named else {}


def keep_recorded_series(
    store: Store, record: dict[str, Any], trained_on: str, labels_optional: bool
) -> None:
    """Leave in `store` the series that a model was trained on, in their order. They must be made alike."""
    held = dict(store.series)
    store.series.clear()
    for name, info in record.get("series", {}).items():
        made = SeriesInfo(**info)
        lacks_labels = store.labels is None and made.of == "labels"
        if name in held and held[name].info == made:
            store.series[name] = held[name]
        elif lacks_labels and made.along and not labels_optional:
            log.warning(
                "There are no labels for %s. To predict such graphs, train with propagate.label_paths=false.",
                name,
            )
            zeros = Zeros(name, (store.rows, made.width), made.settings["dtype"])
            store.series[name] = StoredSeries(made, dict.fromkeys(made.hops, zeros))
        elif not (labels_optional and lacks_labels):
            cause = "has made in another way" if name in held else "lacks"
            remake = f"Make it with propagate.like={Path(trained_on).parent} and labels of the same classes"
            remedy = "Train it again" if store.location == trained_on else f"{remake}, or train again"
            raise InputError(f"The model reads the series {name}, which {store.location} {cause}. {remedy}.")


def inputs_of(model: SavedModel, stores: list[Store]) -> ModelInputs:
    """After `keep_recorded_series`, which may have let a store do without its label series."""
    settings = model.design.spec.settings
    present = tuple(name for name in settings.series if name == DEFAULT_SERIES or name in stores[0].series)
    return ModelInputs(stores, spec_of(settings.model_copy(update={"series": present})))


def _input_marks(store: Store) -> dict[str, str]:
    inputs = store.schema.inputs._asdict() if store.schema else {}
    return {name: fingerprint(inputs[name]) for name in INPUT_NAMES if name in inputs}


def require_made_alike(store: Store, record: dict[str, Any], trained_on: str) -> None:
    """`record` describes the store at `trained_on` as it was in training."""
    now, before = store.propagation, record["propagation"]
    differences = [f"{store.width} columns, not {record['width']}"] * (store.width != record["width"])
    if now is not None and before is not None:
        changed = [key for key in before | now if before.get(key) != now.get(key)]
        differences += [DIGESTS.get(key) or f"{key} {now.get(key)}, not {before.get(key)}" for key in changed]
        weighted = store.schema and store.schema.weighted
        if _was_weighted(record, trained_on) not in (None, weighted):
            has, had = ("with", "without") if weighted else ("without", "with")
            differences.append(f"edges {has} weights, not {had} (see source.edges.weight)")
    elif now != before:
        differences.append("only one of the two was made by hopstream")
    if not differences:
        _require_same_nodes(store, record, trained_on)
        return
    remedy = f"Make it with propagate.like={Path(trained_on).parent}"
    if before is None or store.location == trained_on:
        remedy = "Make it in the same way"
    raise InputError(
        f"{store.location} was not made like the store that the model was trained on: "
        f"{'; '.join(differences)}. {remedy}, or train again."
    )


def _require_same_nodes(store: Store, record: dict[str, Any], trained_on: str) -> None:
    """Random features drawn by position mean something only for the nodes that they were drawn for."""
    made = store.schema and store.schema.random_features
    if not (store.schema and made and made["generator"] == BY_POSITION):
        return
    graph, home = store.schema.inputs.graph, WorkdirView.holding(trained_on)
    theirs = home and home.store()
    if theirs and (before := theirs.schema.random_features) and before["seed"] != made["seed"]:
        raise InputError(
            f"{store.location} has random features of seed {made['seed']}, but the model was trained on "
            f"those of seed {before['seed']}. Make it with propagate.like={Path(trained_on).parent}."
        )
    known: list[Any] = [earlier_work(home).graph, theirs and theirs.schema.inputs.graph] if home else []
    if mark := record.get("inputs", {}).get("graph"):  # which version 0.1.0 did not record
        known = [each for each in (graph, *known) if fingerprint(each) == mark]
    trained = next(filter(None, known), None)
    if trained is None or _nodes_of(trained) != _nodes_of(graph):
        raise InputError(
            f"{store.location} {'has' if trained else 'may have'} other nodes than the model was trained on. "
            "Its random features are those of hopstream 0.1.0, which go by a node's position, so one new "
            "node changes those of the others. Train again in a new workdir, where they follow from the ids."
        )


def _nodes_of(graph: dict[str, Any]) -> Any:
    """A digest of the ids in a graph's recipe, or their count if they are the numbers from 0."""
    edges = graph["source.edges"]
    return (edges[0] if isinstance(edges, list) else edges).get("nodes", graph["nodes"])


def _was_weighted(record: dict[str, Any], trained_on: str) -> bool | None:
    """Version 0.1.0 did not record it, so its models go by their store, if that is still there."""
    if "weighted" in record:
        return record["weighted"]
    with suppress(DamageError, OSError):
        return HopStore(Path(trained_on)).schema.weighted
    return None


def require_current(model: SavedModel, stores: list[Store]) -> None:
    """Refuse the stores that a model was trained on if what it reads there has changed since."""
    design, store = model.design, stores[0]
    changed = {
        name
        for each, record in zip(stores, model.stores, strict=True)
        for name, mark in _input_marks(each).items()
        if record.get("inputs", {}).get(name) != mark
    }
    recorded = all(record.get("inputs") for record in model.stores)

    def differs(key: str, value: Any) -> bool:
        return model.recipe[key] != fingerprint(value)

    # Other kept rows change the hops' checksums but not their inputs; a touched file does the reverse.
    series = model.stores[0].get("series", {}).values()
    reads_labels = any(each["settings"]["of"] == "labels" for each in series)
    same_inputs = recorded and changed <= (set() if reads_labels else {"targets"})
    stale = not same_inputs and differs("hops", inputs_of(model, stores).identity)
    if design.spec.uses_graph:
        stale |= (
            "graph" in changed
            if recorded
            else differs("graph", store.schema and store.schema.inputs._asdict())
        )
    if design.label_hops and "seeding" not in model.arrays:
        stored = store.label_hops.get(design.label_hops)
        relabelled = not (recorded and changed <= {"features"})
        stale |= relabelled and differs("label hops", stored.identity if stored else None)
    if stale:
        names = " and ".join(INPUT_NAMES[name] for name in sorted(changed)) if recorded else "contents"
        raise InputError(
            f"The {names} of {store.location} have changed since {design.spec.name} was trained on it. "
            f"Train it again; or, to score the store as new data, give it as `--store {store.location}`."
        )
    if recorded and "targets" in changed and differs("labels or splits", targets_identity(store, None)):
        log.warning("The store's labels or splits have changed since %s was trained.", design.spec.name)
