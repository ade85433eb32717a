"""The workdir of a job that names none: runs/NAME, or runs/NAME-2 and so on if that is another project's."""

import logging
import os
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

import yaml

from hopstream.stages.sources.contents import identity_of, input_paths
from hopstream.storage.errors import InputError
from hopstream.storage.workdir_view import WorkdirView

log = logging.getLogger("hopstream")

# Whether a workdir holds this project's work; None if it holds nobody's.
Test = Callable[[WorkdirView], bool | None]


def workdir_for_source(source: Mapping[str, Any], name: str | None) -> Path:
    """`name` is the config's, if there is one."""
    file = source.get("edges") or next(iter((source.get("relations") or {}).values()), None)
    stem = re.sub(r"[*?\[\]{}]", "", Path((file or {}).get("path") or "").name.split(".")[0])
    if not (file or source.get("dataset")):
        return Path("runs", name or "graph").absolute()
    return _first_fitting(name or source.get("dataset") or stem or "graph", partial(_is_of, source, not name))


def store_name(store: str) -> str:
    """The name of the workdir for training on it. Every store of ours is called hops.zarr."""
    path = Path(location := store if "://" in store else os.path.abspath(store))

    def is_of_store(workdir: WorkdirView) -> bool | None:
        if not (metrics := workdir.latest_metrics()):
            return None
        before = metrics["store"]
        return before == location or not ("://" in before or Path(before).exists())  # or it has moved

    name = f"{path.parent.name}-hops" if path.name == "hops.zarr" else path.stem
    return _first_fitting(name, is_of_store).name


def _first_fitting(name: str, is_ours: Test) -> Path:
    first = Path("runs", name).absolute()
    others = (path for path in first.parent.glob("*") if re.fullmatch(rf"{re.escape(name)}-\d+", path.name))
    verdicts = {path: is_ours(WorkdirView(path)) for path in (first, *sorted(others))}
    if own := next(filter(verdicts.get, verdicts), None):
        return own
    if verdicts[first] is None:
        return first
    numbered = (first.with_name(f"{name}-{number}") for number in count(2))
    free = next(path for path in numbered if verdicts.get(path) is None)
    message = "%s holds the work of other inputs, so this job uses %s. To replace that work, set workdir."
    log.warning(message, first, free)
    return free


def _is_of(source: Mapping[str, Any], named_by_edges: bool, workdir: WorkdirView) -> bool | None:
    """A project may change its files and add others, but it keeps to its folders, and to its arrays."""
    if not (before := _latest_settings(workdir)):
        return False if workdir.latest_metrics() else None
    if before["source"].get("dataset") != source.get("dataset"):
        return False
    paths, home = dict(input_paths(source)), Path(before.get("workdir", workdir.path))

    def continues(setting: str, old: Path) -> bool:
        new = paths.get(setting)
        if old.parent == home / workdir.inputs.name:  # an array, named by its contents
            return new is not None and new.name == old.name
        if new is None:
            return True
        if named_by_edges and setting == "source.edges" and new.name != old.name:
            return False
        moved = os.path.normpath(workdir.path / os.path.relpath(old.parent, home))
        if new.parent in (old.parent, Path(moved)):
            return True
        recorded = workdir.recall("inputs", setting)  # earlier releases kept no record
        return recorded["identity"] == identity_of(new) if recorded else not old.parent.exists()

    return all(continues(setting, old) for setting, old in input_paths(before["source"]))


def _latest_settings(workdir: WorkdirView) -> dict[str, Any] | None:
    """The settings of its latest run, or else of its search."""
    with suppress(OSError, InputError, yaml.YAMLError):
        settings = workdir.state().get("settings") or yaml.safe_load(workdir.tuned_config.read_bytes())
        return settings if isinstance(settings, dict) and "source" in settings else None
    return None
