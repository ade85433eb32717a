"""`propagate.like`: make this graph's hops the way another workdir's were made."""

from pathlib import Path
from typing import Any

from hopstream.config.settings import Settings
from hopstream.stages.dataset import Description
from hopstream.stages.settings import GraphSettings, PropagateSettings
from hopstream.stages.source_settings import SourceSettings
from hopstream.storage.errors import InputError
from hopstream.storage.random_features import random_features_of
from hopstream.storage.rows import RowArray
from hopstream.storage.schema import FEATURE_HOPS, PROJECTION
from hopstream.storage.store import HopStore
from hopstream.storage.workdir_view import WorkdirView


def apply_like_settings(settings: Settings) -> tuple[Settings, Description]:
    """The settings with the other workdir's filled in, and the description of its data set."""
    if (like := settings.propagate.like) is None:
        return settings, {}
    store = WorkdirView.existing(like).store()
    if store is None:
        raise InputError(f"propagate.like: {like} has no finished hops. Finish that run first.")
    theirs = store.schema.propagation
    sections: dict[str, Any] = {}
    for section, model in (("graph", GraphSettings), ("propagate", PropagateSettings)):
        given = getattr(settings, section).model_dump(exclude_unset=True)
        adopted = {key: value for key, value in theirs.items() if key in model.model_fields}
        for key, value in adopted.items():
            if given.get(key, value) not in (value, "auto"):
                raise _conflict(f"{section}.{key}", given[key], like, value)
        defaults: dict[str, Any] = {"hops": store.schema.hops} if section == "propagate" else {}
        if section == "propagate" and (held := store.schema.series):
            paths = [tuple(info.along) for info in held.values() if info.along]
            defaults |= {"paths": tuple(dict.fromkeys(paths))} if paths else {}
            adopted["series"] = {name: info.settings for name, info in held.items() if not info.along}
            adopted["series"] |= given.get("series", {})
        sections[section] = model(**defaults | given | adopted)
    scaling = store.schema.dataset.get("scaling")
    if not settings.source.is_typed:  # each type's reader finds its own in the description
        sections["source"] = _reduced_alike(_scaled_alike(settings.source, scaling, like), store, like)
    if "ones" in (store.schema.inputs.features or {}).get("source.features", ()):
        sections["source"] = without_features(settings.source)
    description = store.schema.dataset
    if generated := random_features_of(store.schema):
        sections["source"] = _generated_alike(settings.source, generated)
        description = description | {"random_features": generated}
    sections["source"] = _encoded_alike(sections.get("source", settings.source))
    return settings.model_copy(update=sections), description


def member_of_like(settings: Settings, member: str) -> RowArray | None:
    """That array of the store of `propagate.like`, if there is one."""
    store = WorkdirView(like).store() if (like := settings.propagate.like) else None
    return store.array(member) if store and member in store.members else None


def without_features(source: SourceSettings) -> SourceSettings:
    """The source with a column of ones, unless it has features."""
    has_some = source.dataset or source.has_features or source.random_features is not None
    return source if has_some else source.model_copy(update={"random_features": 0})


def _generated_alike(source: SourceSettings, generated: dict[str, int]) -> SourceSettings:
    if source.dataset or source.features:
        return source
    adopted = {"random_features": generated["width"]} if source.random_features is None else {}
    adopted |= {} if "seed" in source.model_fields_set else {"seed": generated["seed"]}
    return source.model_copy(update=adopted)


def _encoded_alike(source: SourceSettings) -> SourceSettings:
    """The other workdir's encoders are applied if it has any. New cells never decide to fit others."""

    def decided(owner: Any) -> Any:
        if owner.features is None or owner.features.encodes is not None:
            return owner
        return owner.model_copy(update={"features": owner.features.model_copy(update={"vectorize": False})})

    nodes = {name: decided(each) for name, each in source.nodes.items()}
    return decided(source).model_copy(update={"nodes": nodes} if nodes else {})


def _scaled_alike(source: SourceSettings, scaling: dict[str, Any] | None, like: Path) -> SourceSettings:
    file, standardize = source.features, bool(scaling and scaling["standardize"])
    if file is None:
        return source
    if "standardize" in file.model_fields_set and file.standardize != standardize:
        raise _conflict("source.features.standardize", file.standardize, like, standardize)
    adopted: dict[str, Any] = {"standardize": standardize}
    if scaling and not standardize and "empty" not in file.model_fields_set:
        adopted["empty"] = "mean"  # without `standardize`, a scaling is stored only for `empty: mean`
    return source.model_copy(update={"features": file.model_copy(update=adopted)})


def _reduced_alike(source: SourceSettings, store: HopStore, like: Path) -> SourceSettings:
    """The other workdir's projection, or its lack of one, takes the place of `reduce`."""
    if source.features is None or (asked := source.features.reduce) is None:
        return source
    width, is_reduced = store.array(FEATURE_HOPS.member(0)).shape[1], PROJECTION in store.members
    if asked < width or (is_reduced and asked > width):
        raise _conflict("source.features.reduce", asked, like, width if is_reduced else "none")
    return source.model_copy(update={"features": source.features.model_copy(update={"reduce": None})})


def _conflict(key: str, ours: Any, like: Path, theirs: Any) -> InputError:
    return InputError(
        f"{key} is {ours}, but propagate.like={like} was made with {theirs}. "
        "Leave one of the two settings out."
    )
