"""A model apart from its data: in a workdir whose store has no rows, and in one file that holds that."""

import json
import tempfile
import zipfile
from dataclasses import replace
from pathlib import Path
from typing import Any

from hopstream.storage.artefact import Artefact, fingerprint
from hopstream.storage.errors import HopstreamError, InputError
from hopstream.storage.machine import durable
from hopstream.storage.migration import STATE_KEY
from hopstream.storage.preparation import Preparation
from hopstream.storage.rows import RowArray
from hopstream.storage.schema import DATES, LABELS, NODE_IDS, is_projection, split_member
from hopstream.storage.store import SPLITS, HopStore, publish
from hopstream.storage.workdir import Workdir
from hopstream.storage.workdir_view import LOCK, WorkdirView
from hopstream.training.data.opening import open_store
from hopstream.training.data.targets import targets_identity
from hopstream.training.predicting.prediction import location_of, open_stores
from hopstream.training.saved.model_folder import SavedModel, is_intact_zip, load_model, save_model

FORMAT = 1
HEADER = "hopstream.json"
# In the state of a workdir that `strip` made.
STRIPPED = "stripped"
LABEL_MEMBERS = (NODE_IDS, DATES, LABELS, *map(split_member, SPLITS))


def is_stripped(workdir: WorkdirView) -> bool:
    return STRIPPED in workdir.state()


def has_own_labels(model: SavedModel, store: HopStore) -> bool:
    """Whether the store's labels and splits are those that the model was trained on."""
    return model.recipe["labels or splits"] == fingerprint(targets_identity(open_store(store.path), None))


def trained_preparation(workdir: WorkdirView, model: SavedModel) -> Preparation:
    """How the store that a model was trained on was made."""
    location = location_of(model.stores[0], workdir)
    by_hand = "Make each store for the new data yourself, and give it with `--store`."
    if len(model.stores) > 1:
        raise InputError(f"The model reads {len(model.stores)} stores (train.extra_stores). {by_hand}")
    if (home := WorkdirView.holding(location)) is None:
        raise InputError(f"No workdir holds {location}, so it is unknown how that was made. {by_hand}")
    try:
        if not is_stripped(home):
            open_stores(workdir, model, ())
    except InputError as error:
        raise InputError(
            f"New data is prepared as {location} was, but that store has been made again since "
            f"{model.design.spec.name} was trained. Repeat the `hopstream run` that trained it."
        ) from error
    like = Preparation.of(home.path)
    return replace(like, reading=model.stores[0].get("reading") or like.reading)


def strip(workdir: WorkdirView, model: SavedModel, target: Path, with_labels: bool) -> None:
    """Make `target` a workdir that can only score new data. It has the ids and labels if `with_labels`."""
    like = trained_preparation(workdir, model)
    with Workdir.locked(target) as copy:
        members: dict[str, Artefact] = {}
        for number, name in enumerate(like.store.members):
            array = like.store.array(name)
            if not (is_projection(name) or (with_labels and name in LABEL_MEMBERS)):
                shape = (0, *array.shape[1:])
                array = RowArray.create(copy.scratch / str(number), shape, array.dtype, array.dimensions)
                array.seal()
            members[name] = array
        publish(copy.store_path, members, like.store.schema)
        durable.remove_folder(copy.scratch)
        own = replace(model, stores=[model.stores[0] | {"location": None}]).without_scored()
        save_model(copy, own, model.metrics, {"curves": {"ranked_class": model.positive}})
        durable.write_json(copy.metrics, model.metrics)
        store = {"reading": like.reading, "inputs": like.workdir.recall("store", "inputs")}
        earlier = like.workdir.state().get(STATE_KEY, {})
        copy.update_state(store=store, **{STATE_KEY: earlier, STRIPPED: True})


def save_file(workdir: WorkdirView, model: SavedModel, output: Path, with_labels: bool) -> None:
    if output.exists() and not (output.is_file() and (_header(output) or not output.stat().st_size)):
        raise InputError(f"{output} exists and is not a saved model. Choose another output.")
    durable.remove_partials(output.parent, output.name)
    with tempfile.TemporaryDirectory() as folder:
        strip(workdir, model, Path(folder), with_labels)
        with durable.replacing(output) as file, zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr(HEADER, json.dumps({"format": FORMAT, "holds_labels": with_labels}))
            for path in sorted(Path(folder).rglob("*")):
                if path.is_file() and path.name != LOCK:
                    archive.write(path, path.relative_to(folder))


def unpack_file(path: Path, folder: Path, model: str | None) -> WorkdirView:
    """The workdir in a saved file, put into the empty `folder`, with every checksum verified.

    `model` is the name that the user has asked for, if any.
    """
    damaged = InputError(
        f"{path} is not a saved model, or is damaged. Copy it again, or save it again with `hopstream save`."
    )
    if not (header := _header(path)):
        raise damaged
    durable.require_format(header["format"], FORMAT, path)
    if not is_intact_zip(path):
        raise damaged
    with zipfile.ZipFile(path) as archive:
        archive.extractall(folder)
    workdir = WorkdirView(folder)
    store = workdir.store()
    if not (store and is_stripped(workdir) and workdir.latest_metrics()) or store.damage():
        raise damaged
    try:
        held = load_model(workdir).metrics["model"]
    except HopstreamError as error:
        raise InputError(f"{path} cannot be loaded: {error}") from None
    if model not in (None, held):
        raise InputError(f"{path} holds only the model {held}, not {model}. Leave `--model` out.")
    return workdir


def _header(path: Path) -> dict[str, Any] | None:
    with path.open("rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                header = json.loads(archive.read(HEADER))
                return header if isinstance(header["format"], int) else None
        except Exception:  # zipfile trusts its headers, so a damaged one can raise nearly anything
            return None
