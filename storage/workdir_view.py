"""The folder of one job, for reading: its results, and its artefacts named by fingerprint."""

import re
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, Self

from hopstream.storage.artefact import MANIFEST, Artefact, fingerprint, fingerprint_of, is_sealed
from hopstream.storage.errors import DamageError, InputError
from hopstream.storage.machine import durable, locking
from hopstream.storage.rows import METADATA
from hopstream.storage.store import HopStore

FORMAT = 1
STATE = "workdir.json"
STORE = "hops.zarr"
LOCK = ".lock"
PREVIOUS = "previous"
ARTEFACT_NAME = re.compile(r"(?P<kind>.+)-[0-9a-f]{16}")
# How our files are told from a user's own under the same name.
METRICS_KEYS = {"model", "store", "metric", "valid"}
MODEL_FILES = (MANIFEST, "model.json", "metrics.json", "history.json")


class WorkdirView:
    """Never writes, so it needs no lock and may look at a workdir that another command is using."""

    def __init__(self, path: Path) -> None:
        self.path = path.absolute()
        self.store_path = self.path / STORE
        self.graphs = self.path / "graph"
        self.cache = self.path / "cache"
        self.new_data = self.cache / "new-data"  # a workdir of its own, for the latest files that were scored
        self.scratch = self.path / ".hopstream-scratch"  # deleted whole, so it has no ordinary name
        self.inputs = self.path / "arrays"  # given to the Python API
        self.models = self.path / "models"
        self.previous = self.models / PREVIOUS  # a workdir without data, of the model that was last replaced
        self.metrics = self.path / "metrics.json"
        self.report = self.path / "report.html"
        self.tuning = self.path / "tune"
        self.tuned_config = self.path / "tuned.yaml"
        self._parsed: dict[str, tuple[bytes, Any]] = {}

    @classmethod
    def existing(cls, path: Path) -> Self:
        if path.is_file():
            raise InputError(f"{path} is not a hopstream workdir, but a file. Give the folder of the run.")
        if not path.exists():
            raise InputError(f"{path} is not a hopstream workdir: it does not exist. Check the path.")
        if not (path / STATE).is_file():
            raise InputError(f"{path} is not a hopstream workdir: it has no {STATE}. Check the path.")
        return cls(path)

    @classmethod
    def holding(cls, store: str | Path) -> Self | None:
        """The workdir that made a store, if the store still lies in it."""
        home = Path(store).parent
        return cls(home) if (home / STATE).is_file() and HopStore.is_ours(Path(store)) else None

    def busy(self) -> bool:
        return locking.is_locked(self.path / LOCK)

    def _parsed_once(self, name: str, parse: Callable[[], Any]) -> Any:
        """`parse` runs only if the file's bytes have changed. Its result is shared, so do not alter it."""
        if (contents := durable.contents_of(f"{self.path}/{name}")) is None:
            return None
        if (last := self._parsed.get(name)) is None or last[0] != contents:
            last = self._parsed[name] = contents, parse()
        return last[1]

    def state(self) -> dict[str, Any]:
        return self._parsed_once(STATE, self._read_state) or {"format": FORMAT}

    def _read_state(self) -> dict[str, Any]:
        try:
            with durable.parsing_json(self.path / STATE) as state:
                durable.require_format(state["format"], FORMAT, self.path)
                return state
        except DamageError as error:  # it cannot be rebuilt: it records which input files were verified
            raise InputError(
                f"{error.path} {error.problem}. Restore it from a copy, or set workdir to another folder."
            ) from None

    def recall(self, section: str, key: str) -> Any:
        return self.state().get(section, {}).get(key)

    def remember(self, section: str, key: str, value: Any) -> None:
        """Does nothing here. `Workdir` saves `value` for `recall`."""

    def store(self) -> HopStore | None:
        """The published store, unless there is none or its description is unreadable."""
        with suppress(DamageError):
            return self._parsed_once(f"{STORE}/{METADATA}", partial(HopStore, self.store_path))
        return None

    def locate(self, kind: str, recipe: Any) -> Path:
        """Where the artefact made from `recipe` is or will be."""
        return self._own_or_published(self._own_path(kind, recipe))

    def _own_or_published(self, own: Path) -> Path:
        if not own.exists() and (store := self.store()):
            wanted = fingerprint_of(own)
            for name, member in store.members.items():
                if member == wanted and is_sealed(store.path / name):
                    return store.path / name
        return own

    def _own_path(self, kind: str, recipe: Any) -> Path:
        return (self.graphs if kind == "graph" else self.cache) / f"{kind}-{fingerprint(recipe)}"

    def has(self, kind: str, recipe: Any) -> bool:
        """Whether the artefact is finished, without looking for damage."""
        return is_sealed(self.locate(kind, recipe))

    def find(self, kind: str, recipe: Any) -> Artefact | None:
        """The artefact if it is finished. Damage shows only when it is read."""
        return Artefact(path) if is_sealed(path := self.locate(kind, recipe)) else None

    def info(self, kind: str, recipe: Any) -> dict[str, Any]:
        """What the artefact was sealed with. Empty until then, or if it is damaged: a run then redoes it."""
        with suppress(DamageError):
            return Artefact(self.locate(kind, recipe)).info
        return {}

    def artefact_folders(self, *kinds: str) -> list[Path]:
        """The folders of all artefacts, finished or not, or only of those of the given `kinds`."""
        found = []
        for top in (self.cache, self.graphs):
            names = filter(None, map(ARTEFACT_NAME.fullmatch, sorted(durable.names_in(top))))
            found += [top / name.string for name in names if not kinds or name["kind"] in kinds]
        return list(filter(Path.is_dir, found))

    def model_folders(self) -> list[Path]:
        return sorted(path for path in self.models.glob("[!.]*") if is_model(path))

    def latest_metrics(self) -> dict[str, Any] | None:
        """`metrics.json`, if hopstream wrote it."""
        with suppress(DamageError, IsADirectoryError), durable.parsing_json(self.metrics) as metrics:
            return metrics if metrics.keys() >= METRICS_KEYS else None
        return None

    def require_room_for(self, model: str) -> None:
        """Refuse if saving a model of this name would replace anything of the user's."""
        if self.metrics.exists() and not self.latest_metrics():
            raise not_ours(self.metrics)
        if self.models.is_file():
            raise not_ours(self.models)
        if (folder := self.models / model).is_file() or (any(folder.glob("*")) and not is_model(folder)):
            raise not_ours(folder)


def is_model(folder: Path) -> bool:
    """One file may be missing, so that a damaged model is still replaced."""
    return sum(not (folder / name).exists() for name in MODEL_FILES) <= 1


def not_ours(path: Path) -> InputError:
    return InputError(f"{path} was not written by hopstream. Move it, or choose another workdir.")


def finished_store(path: Path) -> HopStore:
    """The store at `path`, or that of the workdir there. Refuses a missing chunk, which Zarr reads as NaN."""
    path = path if HopStore.is_ours(path) else WorkdirView(path).store_path
    if not HopStore.is_ours(path):
        raise InputError(
            f"{path.parent} is neither a hop store nor a workdir with one. Finish the run first."
        )
    store = HopStore(path)
    if damage := store.damage():
        raise damage[0]
    return store
