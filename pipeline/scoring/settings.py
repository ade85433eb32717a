"""The settings under which new files give the hops that a saved model reads."""

import json
import logging
from copy import deepcopy
from functools import reduce
from pathlib import Path
from typing import Any

from hopstream.config.in_memory import GivenArrays
from hopstream.config.loading import as_overrides, load_settings
from hopstream.config.reuse import preparation_of
from hopstream.config.settings import Settings
from hopstream.execution.planner import source_of
from hopstream.stages.dataset import Source
from hopstream.stages.file_settings import EdgeFile, FeatureFile, GraphFile, LabelFile
from hopstream.stages.source_settings import SourceSettings
from hopstream.stages.sources import rereading
from hopstream.stages.sources.contents import PATH_KEYS, holds, input_paths, places
from hopstream.storage.errors import InputError
from hopstream.storage.machine import durable
from hopstream.storage.preparation import LATEST_READING, Preparation
from hopstream.storage.workdir_view import WorkdirView
from hopstream.training.saved.model_folder import SavedModel

log = logging.getLogger("hopstream")

GRAPH_FILES, TARGET_FILES = ("edges", "features"), ("labels", "splits")


def new_source(
    given: dict[str, Any],
    arrays: GivenArrays,
    like: Preparation,
    model: SavedModel,
    folder: Path,
    labels: LabelFile | None = None,
) -> tuple[Settings, Source]:
    """`given` are the settings that the user typed. `folder` is the workdir for new data."""
    durable.discard_if_unsafe(folder)
    new = without_targets(given.get("source", {}))
    merged = _merged(without_targets(like.reading["source"]), new, like.workdir)
    propagate = given.get("propagate", {}) | {"like": like.workdir.path}
    settings = load_settings(overrides=[{"workdir": folder, "source": merged, "propagate": propagate}])
    settings = arrays.saved(settings)
    files = _with_columns(settings.source, new, like).model_copy(update={"labels": labels} if labels else {})
    settings = settings.model_copy(update={"source": files, "train": model.design.spec.settings})
    settings, source = source_of(settings, like=like)
    rereading.require_trained_ids(source, like.reading["columns"], files_of(given["source"]))
    reading = {"source": as_overrides(settings)["source"], "columns": rereading.columns_read(source)}
    durable.make_folder(folder)
    (folder / LATEST_READING).write_text(json.dumps(reading))  # only this call reads it, so it is not synced
    return settings, source


def newer_labels(
    given: dict[str, Any], arrays: GivenArrays, settings: Settings, like: Preparation, kind: str
) -> SourceSettings | None:
    """The new data's `source` with the labels that were given. `kind` is as `source.labels.kind`."""
    if not (file := given["source"].get("labels")):
        return None
    trained = like.reading["source"].get("labels") or {}
    if trained and file.get("path"):
        trained = rereading.settings_that_apply(trained, file["path"])
    labels = trained | {"kind": kind} | file
    own = arrays.saved(load_settings(overrides=[{"workdir": settings.workdir, "source.labels": labels}]))
    assert own.source.labels is not None
    names = like.store.schema.dataset.get("label_columns", [])
    labels = rereading.with_label_columns(own.source.labels, file, names)
    return settings.source.model_copy(update={"labels": labels})


def rows_are_trained_nodes(given: dict[str, Any], source: SourceSettings, like: Preparation) -> bool:
    """For new data without ids: whether the user says so, or its edges or features are the trained ones."""
    new = files_of(given["source"])
    if any(file.get("id") == "row" or file.get("first_id") is not None for file in new.values()):
        return True
    trained, before = like.reading["source"], like.workdir.recall("store", "inputs") or {}
    paths = dict(input_paths(source.model_dump(exclude_unset=True)))

    def is_trained(key: str) -> bool:
        record = before.get(setting := f"source.{key}")
        return holds(paths[setting], record) if record and setting in paths else key not in new

    if source.dataset:
        return source.dataset == trained.get("dataset")
    features = [
        key for key in ("features", f"nodes.{source.labelled_type}.features") if f"source.{key}" in paths
    ]
    edges = [key for key in files_of(source.model_dump()) if key.startswith(("edges", "relations."))]
    return any(map(is_trained, features)) or all(map(is_trained, edges))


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
    lists = {
        key: file for key, file in files_of(new).items() if key.startswith("nodes.") and key.endswith(".ids")
    }
    if _has_types(trained) and (unknown := sorted(files_of(new).keys() - {*files_of(trained), *lists})):
        raise InputError(
            f"The model was trained without source.{unknown[0]}. Its files are: "
            f"{', '.join(f'source.{key}' for key in files_of(trained))}."
        )
    merged = deepcopy(trained | new | {key: trained[key] for key in ("nodes", "relations") if key in trained})
    for key, file in files_of(trained).items():
        if new.get(key, {}) is not None:
            changes = files_of(new).get(key, {})
            file = rereading.settings_that_apply(file, changes["path"]) if changes.get("path") else file
            reused = (each for each in PATH_KEYS if file.get(each) and each not in changes)
            paths = {each: _located(Path(file[each]), f"source.{key}.{each}", home) for each in reused}
            _put(merged, key, file | paths | changes)
    for key, file in lists.items():
        _put(merged, key, file)
    return merged


def _has_types(source: dict[str, Any]) -> bool:
    return bool(source.get("labelled_type") or source.get("relations"))


def files_of(source: dict[str, Any]) -> dict[str, Any]:
    """The settings of the edges, features and lists of ids, by their dotted keys."""
    files = {key: source.get(key) for key in GRAPH_FILES}
    files |= {f"relations.{name}": file for name, file in (source.get("relations") or {}).items()}
    for name, own in (source.get("nodes") or {}).items():
        files |= {f"nodes.{name}.{key}": file for key, file in (own or {}).items()}
    return {key: file for key, file in files.items() if file}


def _put(source: dict[str, Any], key: str, file: dict[str, Any]) -> None:
    *sections, last = key.split(".")
    reduce(lambda parent, name: parent.setdefault(name, {}), sections, source)[last] = file


def _located(path: Path, setting: str, home: WorkdirView) -> Path:
    """A trained file, where it was or else where it would be had it moved with the workdir."""
    earlier = home.state().get("settings", {}).get("workdir", home.path)
    setting = setting.removesuffix(".path")
    for place in places(path, earlier, home):
        log.info("%s is %s, as in training.", setting, place)
        return place
    raise InputError(f"The model was trained with {setting}={path}, which is gone. Give {setting} too.")


def _with_columns(source: SourceSettings, new: dict[str, Any], like: Preparation) -> SourceSettings:
    def alike(file: EdgeFile | FeatureFile) -> GraphFile:
        key = file.setting.removeprefix("source.")
        given, columns = files_of(new).get(key, ()), like.reading["columns"].get(key, {})
        if isinstance(file, EdgeFile):
            return rereading.with_edge_columns(file, given, columns)
        return rereading.with_feature_columns(file, given, columns, preparation_of(file, source, like))

    return source.with_files(alike)
