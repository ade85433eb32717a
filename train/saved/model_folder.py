"""A trained model's folder: JSON and NumPy arrays under checksums, with nothing pickled."""

import io
import json
import zipfile
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from hopstream.storage.artefact import MANIFEST, Artefact
from hopstream.storage.errors import DamageError, InputError
from hopstream.storage.machine import durable
from hopstream.storage.workdir import Workdir
from hopstream.storage.workdir_view import WorkdirView, not_ours
from hopstream.training.models import spec_of
from hopstream.training.models.spec import Design, Shape
from hopstream.training.settings import TrainSettings

# Format 2 adds amounts, and blocks of several widths.
FORMAT = 2
CHECKPOINT_FILE = "state.pt"
# Begins the names of the arrays that a model had before it was fitted again.
SCORED = "scored-"
# Named arrays, by the .npz file that holds them.
Arrays = dict[str, dict[str, Any]]


@dataclass(frozen=True)
class SavedModel:
    design: Design
    arrays: Arrays
    class_names: list[str] | None
    stores: list[dict[str, Any]]  # `provenance.store_record` of each store read
    recipe: dict[str, Any]  # the settings, and a fingerprint of each other thing that it depends on
    positive: int = 1  # of two classes, the one that is to be found
    metrics: dict[str, Any] = field(default_factory=dict)  # as metrics.json
    ready: dict[Any, Any] = field(default_factory=dict, init=False, compare=False)  # kept between requests

    def as_scored(self) -> "SavedModel":
        """The model whose scores are reported: before `train.refit`, which learns from the test nodes too."""
        scored = {name.removeprefix(SCORED): v for name, v in self.arrays.items() if name.startswith(SCORED)}
        return replace(self, arrays=scored or self.arrays)

    def without_scored(self) -> "SavedModel":
        return replace(
            self, arrays={name: v for name, v in self.arrays.items() if not name.startswith(SCORED)}
        )


def save_model(workdir: Workdir, model: SavedModel, metrics: dict[str, Any], history: dict[str, Any]) -> None:
    design = model.design
    final = workdir.models / design.spec.settings.model
    if final.exists() and not any((final / name).exists() for name in (MANIFEST, "model.json")):
        raise not_ours(final)
    folder = Artefact(durable.temporary_name(final))
    description = {
        "format": FORMAT,
        "settings": design.spec.settings.model_dump(mode="json"),
        "tuning": design.hyperparameters,
        "shape": asdict(design.shape),
        "label_hops": design.label_hops,
        "stages": design.spec.rounds,
        "class_names": model.class_names,
        "stores": model.stores,
        "recipe": model.recipe,
    }
    for name, value in (("model", description), ("metrics", metrics), ("history", history)):
        folder.write(f"{name}.json", json.dumps(value, indent=None if name == "history" else 2).encode())
    for name, values in model.arrays.items():
        packed = io.BytesIO()
        np.savez(packed, **values)
        folder.write(f"{name}.npz", np.frombuffer(packed.getbuffer(), np.uint8))
    folder.seal()
    durable.swap_in(folder.path, final)


def read_part(folder: Artefact, name: str) -> Any:
    return json.loads(folder.read(name).tobytes())


def describe(folder: Artefact) -> dict[str, Any]:
    description = read_part(folder, "model.json")
    durable.require_format(description["format"], FORMAT, folder.path)
    return description


def intact_model(path: Path) -> Artefact | None:
    try:
        folder = Artefact(path)
    except DamageError:
        return None
    return folder if folder.finished and not folder.damage(thorough=True) else None


def _models_of_own_store(workdir: WorkdirView) -> list[dict[str, Any]]:
    models = map(describe, filter(None, map(intact_model, workdir.model_folders())))
    return [each for each in models if not each["stores"][0]["location"]]


def label_hops_read(workdir: WorkdirView) -> set[int]:
    """The depths of the propagated labels that the workdir's models read from its own store."""
    return {each["label_hops"] for each in _models_of_own_store(workdir)} - {0}


def series_read(workdir: WorkdirView, but_for: str) -> dict[str, dict[str, Any]]:
    """The settings of the named series that the workdir's other models read from its own store."""
    others = (each for each in _models_of_own_store(workdir) if each["settings"]["model"] != but_for)
    return {
        name: info["settings"]
        for each in others
        for name, info in each["stores"][0].get("series", {}).items()
    }


def is_intact_zip(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            return archive.testzip() is None
    except Exception:  # zipfile trusts its headers, so a damaged one can raise nearly anything
        return False


def check_checkpoint(path: Path) -> None:
    """torch saves a ZIP archive with a CRC for each member, but does not test them when it loads."""
    if not is_intact_zip(path):
        raise DamageError(path, "does not match its checksums")


def find_model(workdir: WorkdirView, model: str | None) -> Artefact:
    """The named model's folder, or else that of the latest training."""
    if model is None and workdir.metrics.exists():
        with durable.parsing_json(workdir.metrics) as latest:
            model = latest["model"]
    found = [path.name for path in workdir.model_folders()]
    if model not in found:
        advice = f"Choose one of {', '.join(found)}" if found else "Train one with `hopstream run` first"
        raise InputError(f"{workdir.path} has no trained {model + ' ' if model else ''}model. {advice}.")
    return Artefact(workdir.models / str(model))


def load_model(workdir: WorkdirView, model: str | None = None) -> SavedModel:
    folder = find_model(workdir, model)
    description = describe(folder)

    def arrays(name: str) -> dict[str, np.ndarray]:
        with np.load(io.BytesIO(folder.read(name).data), allow_pickle=False) as packed:
            return dict(packed)

    spec, shape = spec_of(TrainSettings(**description["settings"])), Shape(**description["shape"])
    design = Design(spec, description["tuning"], shape, description["label_hops"])
    learnt = {name.removesuffix(".npz"): arrays(name) for name in folder.blocks if name.endswith(".npz")}
    positive = read_part(folder, "history.json").get("curves", {}).get("ranked_class", 1)
    class_names, stores, recipe = (description[key] for key in ("class_names", "stores", "recipe"))
    return SavedModel(
        design, learnt, class_names, stores, recipe, positive, read_part(folder, "metrics.json")
    )
