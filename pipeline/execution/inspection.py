"""`status`, `verify` and `clean`."""

import os
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any

from hopstream.config.loading import load_settings
from hopstream.execution.planner import source_of
from hopstream.jobs.job import Goal
from hopstream.jobs.recipes import Recipes
from hopstream.questions import is_published, steps_for
from hopstream.stages import feature_sample
from hopstream.stages.graph.build import graph_pieces
from hopstream.steps.step import State
from hopstream.storage.artefact import Artefact
from hopstream.storage.errors import DamageError, InputError
from hopstream.storage.machine import durable
from hopstream.storage.machine.file_system import folder_bytes
from hopstream.storage.machine.runtime import Progress
from hopstream.storage.store import HopStore
from hopstream.storage.workdir import Workdir
from hopstream.storage.workdir_view import STATE, WorkdirView
from hopstream.training.saved.model_folder import CHECKPOINT_FILE, check_checkpoint


def workdir_status(workdir: WorkdirView) -> dict[str, Any]:
    state, busy = workdir.state(), workdir.busy()
    states = _stage_states(workdir, state["settings"]) if "settings" in state else {}
    if busy and state.get("running") in states:
        states[state["running"]] = states[state["running"]]._replace(state="running")
    store = workdir.store()
    damaged = set() if busy else {str(error.path) for error in _evident_damage(workdir.store_path)}
    return {
        "workdir": str(workdir.path),
        "running": busy,
        "stages": [{"name": name, **each._asdict()} for name, each in states.items()],
        "damaged": sorted(damaged | {str(workdir.path / name) for name in state.get("damaged", [])}),
        "store": store and str(store.path),
        "models": [path.name for path in workdir.model_folders()],
    }


def _evident_damage(store_path: Path) -> list[DamageError]:
    try:
        return HopStore(store_path).damage() if HopStore.is_ours(store_path) else []
    except DamageError as error:
        return [error]


def _stage_states(workdir: WorkdirView, given: dict[str, Any]) -> dict[str, State]:
    """`given` names no model only if version 0.2.0 or earlier recorded it, whose default was the lightest."""
    try:
        settings, source = source_of(load_settings(overrides=[given]).light_by_default())
        dataset = source.peek(workdir)
    except InputError as error:
        return {"source": State("unavailable", str(error))}
    if dataset is None:
        reason = (
            "the input has changed or moved, or is still to be read, as tables are after `hopstream clean`"
        )
        return {"source": State("out of date", reason)}
    recipes, steps = Recipes(settings, dataset, workdir), steps_for(settings, Goal())
    published = is_published(recipes, Goal())
    return {name: state for step in steps for name, state in step.states(recipes, published).items()}


def find_damage(path: Path, progress: Progress) -> list[DamageError]:
    """Check every checksum under a workdir or store. The workdir remembers what failed, for the next run."""
    path = path.absolute()
    is_workdir = (path / STATE).is_file()
    if not is_workdir and not HopStore.is_ours(path):
        raise InputError(f"{path} is neither a workdir nor a store written by hopstream. Check the path.")
    if not is_workdir and not (path.parent / STATE).is_file():
        return _check(path, [], progress)
    home = path if is_workdir else path.parent
    with Workdir.locked(home) if os.access(home, os.W_OK) else nullcontext(WorkdirView(home)) as workdir:
        others = [*workdir.artefact_folders(), *workdir.model_folders()] if is_workdir else []
        damage = _check(workdir.store_path if is_workdir else path, others, progress)
        for checkpoint in workdir.cache.glob(f"*/{CHECKPOINT_FILE}") if is_workdir else ():
            try:
                check_checkpoint(checkpoint)
            except DamageError as error:
                damage.append(error)
        if damage and isinstance(workdir, Workdir):
            workdir.flag_damage(damage)
        if is_workdir and (workdir.previous / STATE).is_file():
            damage += _previous_damage(workdir.previous, progress)
    return damage


def _previous_damage(path: Path, progress: Progress) -> list[DamageError]:
    previous, remedy = WorkdirView(path), f"No run makes it again: restore or delete {path}."
    found = _check(previous.store_path, previous.model_folders(), progress)
    return [DamageError(error.path, f"{error.problem}. {remedy}") for error in found]


def _check(store_path: Path, folders: list[Path], progress: Progress) -> list[DamageError]:
    damage: list[DamageError] = []
    openers = [partial(Artefact, folder) for folder in folders]
    try:
        if store_path.exists():
            store = HopStore(store_path)
            damage += store.group_damage()
            openers += [partial(store.artefact, name) for name in store.members]
    except DamageError as error:
        damage.append(error)
    with progress("verify", len(openers), "arrays") as advance:
        for opener in openers:
            try:
                damage += opener().damage(thorough=True)
            except DamageError as error:
                damage.append(error)
            advance(1)
    return damage


def clean_workdir(view: WorkdirView) -> int:
    """Returns the bytes freed. The current graph stays, and a derived σ and the sample of the features."""
    with Workdir.locked(view.path) as workdir:
        before = folder_bytes(workdir.path)
        store = workdir.store()
        graphs = [workdir.state().get("recipes", {}).get("graph")]
        graphs += [store.schema.inputs.graph] if store else []
        current = {workdir.locate("graph", piece) for graph in graphs for piece in graph_pieces(graph)}
        small = set(workdir.artefact_folders("sigma", feature_sample.KIND))
        workdir.discard(*set(workdir.artefact_folders()) - current - small)
        if (workdir.new_data / STATE).exists():
            durable.remove_folder(workdir.new_data)
        workdir.discard_unused_inputs()
        return max(0, before - folder_bytes(workdir.path))
