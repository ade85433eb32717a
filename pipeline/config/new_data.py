"""The settings under which new files give the hops that a saved model reads."""

import logging
import os
from pathlib import Path
from typing import Any

from hopstream.config.in_memory import PLACEHOLDER_FOLDER, GivenArrays
from hopstream.config.loading import load_settings
from hopstream.config.settings import Settings
from hopstream.stages.source_settings import SourceSettings
from hopstream.stages.sources.formats.table import find_parts
from hopstream.stages.sources.user import rereading
from hopstream.storage.errors import InputError
from hopstream.storage.store import HopStore
from hopstream.storage.workdir_view import WorkdirView

log = logging.getLogger("hopstream")

GRAPH_FILES, TARGET_FILES = ("edges", "features"), ("labels", "splits")
PATH_KEYS = ("path", "weight_file", "id_file")


def new_data_settings(
    given: dict[str, Any], arrays: GivenArrays, reading: dict[str, Any], home: WorkdirView, workdir: Path
) -> Settings:
    """`given` are the user's typed settings, and `reading` says how the store of `home` read its files."""
    new = without_targets(given.get("source", {}))
    source = _merged(without_targets(reading["source"]), new, home)
    propagate = given.get("propagate", {}) | {"like": home.path}
    settings = arrays.saved(
        load_settings(overrides=[{"workdir": workdir, "source": source, "propagate": propagate}])
    )
    with_columns = _with_columns(settings.source, new, reading["columns"], HopStore(home.store_path))
    return settings.model_copy(update={"source": with_columns})


def check_targets(given: dict[str, Any], reading: dict[str, Any], propagates_labels: bool) -> None:
    """Labels and splits are never read from new data, so refuse any that would be expected to count."""
    for name in TARGET_FILES:
        if not (file := given.get("source", {}).get(name)) or _is_trained(file, reading["source"].get(name)):
            continue
        if propagates_labels:
            raise InputError(
                f"source.{name} cannot be given to predict: the model propagates the labels that it was "
                "trained on, matched by id. Leave it out; or, to use newer labels, train on them with "
                "`hopstream run`."
            )
        log.warning("source.%s is not read, since the model needs no labels to predict.", name)


def _is_trained(given: Any, trained: Any) -> bool:
    if isinstance(given, dict):
        return isinstance(trained, dict) and all(_is_trained(given[key], trained.get(key)) for key in given)
    if isinstance(given, Path) and trained:  # an array in memory is named by its contents
        return given in (Path(trained), PLACEHOLDER_FOLDER / Path(trained).name)
    return given == trained


def without_targets(source: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in source.items() if key not in (*TARGET_FILES, "fold")}


def _merged(trained: dict[str, Any], new: dict[str, Any], home: WorkdirView) -> dict[str, Any]:
    if new.get("features") and trained.get("random_features") is not None:
        raise InputError("The model was trained on a graph without features. Leave source.features out.")
    if new.get("dataset"):
        trained = trained | dict.fromkeys(("edges", "url"))
    elif new.get("edges") and trained.get("dataset"):
        if not (new.get("features") or trained.get("features")):
            raise InputError(f"The model was trained on {trained['dataset']}. Give source.features too.")
        trained = trained | dict.fromkeys(("dataset", "url"))
    merged = trained | new
    for name in GRAPH_FILES:
        if (file := trained.get(name)) and (changes := new.get(name, {})) is not None:
            file = rereading.settings_that_apply(file, changes["path"]) if changes.get("path") else file
            reused = (key for key in PATH_KEYS if file.get(key) and key not in changes)
            paths = {key: _located(Path(file[key]), f"source.{name}.{key}", home) for key in reused}
            merged[name] = file | paths | changes
    return merged


def _located(path: Path, setting: str, home: WorkdirView) -> Path:
    """A trained file, where it was or else where it would be had it moved with the workdir."""
    earlier, setting = (
        home.state().get("settings", {}).get("workdir", home.path),
        setting.removesuffix(".path"),
    )
    for place in (path, Path(os.path.normpath(home.path / os.path.relpath(path, earlier)))):
        try:
            find_parts(place)
        except InputError:
            continue
        log.info("%s is %s, as in training.", setting, place)
        return place
    raise InputError(f"The model was trained with {setting}={path}, which is gone. Give {setting} too.")


def _with_columns(
    source: SourceSettings, new: dict[str, Any], read: dict[str, Any], trained: HopStore
) -> SourceSettings:
    edges, features = source.edges, source.features
    if edges:
        edges = rereading.with_edge_columns(edges, new.get("edges", ()), read.get("edges", {}))
    if features:
        keys, about = new.get("features", ()), trained.schema.dataset
        features = rereading.with_feature_columns(features, keys, read.get("features", {}), about)
    return source.model_copy(update={"edges": edges, "features": features})
