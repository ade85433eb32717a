"""`propagate.like`: make this graph's hops the way another workdir's were made."""

from functools import partial
from pathlib import Path
from typing import Any

from hopstream.config.settings import Settings
from hopstream.stages.file_settings import FeatureFile, GraphFile
from hopstream.stages.settings import GraphSettings, PropagateSettings
from hopstream.stages.source_settings import SourceSettings
from hopstream.storage.errors import InputError
from hopstream.storage.preparation import FeaturePreparation, Preparation


def apply_like_settings(
    settings: Settings, like: Preparation | None = None
) -> tuple[Settings, Preparation | None]:
    """The settings with the other workdir's filled in, and its preparation, unless that is given."""
    if (path := settings.propagate.like) is None:
        return settings, None
    like = like or Preparation.of(path)
    store = like.store
    theirs = store.schema.propagation
    sections: dict[str, Any] = {}
    for section, model in (("graph", GraphSettings), ("propagate", PropagateSettings)):
        given = getattr(settings, section).model_dump(exclude_unset=True)
        adopted = {key: value for key, value in theirs.items() if key in model.model_fields}
        for key, value in adopted.items():
            if given.get(key, value) not in (value, "auto"):
                raise _conflict(f"{section}.{key}", given[key], path, value)
        defaults: dict[str, Any] = {"hops": store.schema.hops} if section == "propagate" else {}
        if section == "propagate" and (held := store.schema.series):
            paths = [tuple(info.along) for info in held.values() if info.along]
            defaults |= {"paths": tuple(dict.fromkeys(paths))} if paths else {}
            adopted["series"] = {name: info.settings for name, info in held.items() if info.is_from_settings}
            adopted["series"] |= given.get("series", {})
        sections[section] = model(**defaults | given | adopted)
    source = settings.source.with_files(partial(_prepared_alike, settings.source, like))
    if "ones" in (store.schema.inputs.features or {}).get("source.features", ()):
        source = without_features(source)
    if generated := like.features().random_features:
        source = _generated_alike(source, generated)
    return settings.model_copy(update=sections | {"source": source}), like


def preparation_of(file: FeatureFile, source: SourceSettings, like: Preparation) -> FeaturePreparation:
    """How the other workdir prepared the features of this file's type."""
    owners = (name for name, own in source.nodes.items() if own.features is file)
    return like.features(next(owners, like.types.labelled if source.is_typed and like.types else None))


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


def _prepared_alike(source: SourceSettings, like: Preparation, file: GraphFile) -> GraphFile:
    if not isinstance(file, FeatureFile):
        return file
    theirs, path = preparation_of(file, source, like), like.workdir.path
    standardize = bool(theirs.scaling and theirs.scaling["standardize"])
    if "standardize" in file.model_fields_set and file.standardize != standardize:
        raise _conflict(f"{file.setting}.standardize", file.standardize, path, standardize)
    adopted: dict[str, Any] = {"standardize": standardize}
    if theirs.scaling and not standardize and "empty" not in file.model_fields_set:
        adopted["empty"] = "mean"  # without `standardize`, a scaling is stored only for `empty: mean`
    if asked := file.reduce:  # their projection, or their lack of one, takes its place
        if asked < theirs.width or (theirs.projection and asked > theirs.width):
            made_with = theirs.width if theirs.projection else "none"
            raise _conflict(f"{file.setting}.reduce", asked, path, made_with)
        adopted["reduce"] = None
    if file.encodes is None:  # only their encoders are applied, whatever the new cells hold
        adopted["vectorize"] = False
    return file.model_copy(update=adopted)


def _conflict(key: str, ours: Any, like: Path, theirs: Any) -> InputError:
    return InputError(
        f"{key} is {ours}, but propagate.like={like} was made with {theirs}. "
        "Leave one of the two settings out."
    )
