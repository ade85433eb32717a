"""A trained model's folder: JSON and NumPy arrays under checksums, with nothing pickled."""

import io
import json
import zipfile
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from hopstream.storage import durable
from hopstream.storage.artefact import MANIFEST, Artefact
from hopstream.storage.errors import DamageError, InputError
from hopstream.storage.workdir import Workdir
from hopstream.storage.workdir_view import WorkdirView
from hopstream.training.data.scaling import Scaling
from hopstream.training.models.hyperparameters import Tuning
from hopstream.training.models.needs import Shape
from hopstream.training.settings import TrainSettings

FORMAT = 1
CHECKPOINT_FILE = "state.pt"


@dataclass(frozen=True)
class Design:
    """All that it takes to rebuild a model, but for its weights."""

    settings: TrainSettings
    tuning: Tuning
    shape: Shape
    label_hops: int
    scaling: Scaling | None


@dataclass(frozen=True)
class Trained:
    design: Design
    stages: list[dict[str, np.ndarray]]  # the weights of each stage; the last one classifies
    class_names: list[str] | None
    stores: list[dict[str, Any]]  # `location`, `hops`, `width` and `propagation` of each store read
    recipe: dict[str, Any]  # the settings, and a fingerprint of each other thing that it depends on
    # If the labels that were propagated are not the store's: the rows of each split, `train_labels`, and
    # the fingerprint of the `nodes` that those rows stand for.
    seeding: dict[str, np.ndarray] | None = None


def save_model(workdir: Workdir, trained: Trained, metrics: dict[str, Any], history: dict[str, Any]) -> None:
    design = trained.design
    final = workdir.models / design.settings.model
    if final.exists() and not any((final / name).exists() for name in (MANIFEST, "model.json")):
        raise InputError(f"{final} was not written by hopstream. Move it, or choose another workdir.")
    folder = Artefact(durable.temporary_name(final))
    description = {
        "format": FORMAT,
        "settings": design.settings.model_dump(mode="json"),
        "tuning": asdict(design.tuning),
        "shape": asdict(design.shape),
        "label_hops": design.label_hops,
        "stages": len(trained.stages),
        "class_names": trained.class_names,
        "stores": trained.stores,
        "recipe": trained.recipe,
    }
    for name, value in (("model", description), ("metrics", metrics), ("history", history)):
        folder.write(f"{name}.json", json.dumps(value, indent=None if name == "history" else 2).encode())
    arrays: dict[str, dict[str, Any]] = {f"weights-{i}": weights for i, weights in enumerate(trained.stages)}
    arrays |= {"scaling": vars(design.scaling)} if design.scaling else {}
    arrays |= {"seeding": trained.seeding} if trained.seeding else {}
    for name, values in arrays.items():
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


def label_hops_read(workdir: WorkdirView) -> set[int]:
    """The depths of the propagated labels that the workdir's models read from its own store."""
    models = filter(None, map(intact_model, workdir.model_folders()))
    return {each["label_hops"] for each in map(describe, models) if not each["stores"][0]["location"]} - {0}


def check_checkpoint(path: Path) -> None:
    """torch saves a ZIP archive with a CRC for each member, but does not test them when it loads."""
    try:
        with zipfile.ZipFile(path) as archive:
            intact = archive.testzip() is None
    except Exception:  # zipfile trusts its headers, so a damaged one can raise nearly anything
        intact = False
    if not intact:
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


def load_model(workdir: WorkdirView, model: str | None = None) -> Trained:
    folder = find_model(workdir, model)
    description = describe(folder)

    def arrays(name: str) -> dict[str, np.ndarray]:
        with np.load(io.BytesIO(folder.read(name).data), allow_pickle=False) as packed:
            return dict(packed)

    design = Design(
        TrainSettings(**description["settings"]),
        Tuning(**description["tuning"]),
        Shape(**description["shape"]),
        description["label_hops"],
        Scaling(**arrays("scaling.npz")) if "scaling.npz" in folder.blocks else None,
    )
    stages = [arrays(f"weights-{stage}.npz") for stage in range(description["stages"])]
    seeding = arrays("seeding.npz") if "seeding.npz" in folder.blocks else None
    return Trained(
        design, stages, description["class_names"], description["stores"], description["recipe"], seeding
    )
