"""A workdir under its lock: making, repairing and deleting its artefacts."""

import json
import logging
import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Self

import numpy as np

from hopstream.storage.artefact import Artefact, fingerprint_of
from hopstream.storage.errors import DamageError, InputError
from hopstream.storage.machine import durable, locking
from hopstream.storage.migration import migrate
from hopstream.storage.rows import RowArray
from hopstream.storage.store import HopStore
from hopstream.storage.workdir_view import LOCK, STATE, WorkdirView, is_model, not_ours

log = logging.getLogger("hopstream")

OUR_NAMES = ("hops.zarr", "graph", "cache", "arrays", "models", "metrics.json", "report.html")
INPUT_NAME = re.compile(r".+-[0-9a-f]{16}\.(npy|npz|parquet)")


Batches = Callable[[], Iterable[np.ndarray]]


class Workdir(WorkdirView):
    """Get one from `locked`."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.used: set[Path] = set()

    @classmethod
    @contextmanager
    def locked(cls, path: Path, tidy: bool = True) -> Iterator[Self]:
        """Lock the folder, creating it if need be, and tidy up after an interrupted command."""
        workdir = cls(path)
        workdir._require_usable()
        durable.make_folder(workdir.path)
        with locking.exclusive(workdir.path / LOCK):
            if tidy:
                workdir._tidy()
            migrate(workdir)
            yield workdir

    def _require_usable(self) -> None:
        self.state()  # refuses a foreign or newer workdir.json before anything is deleted
        if not (self.path / STATE).exists() and (reason := self._why_unusable()):
            raise InputError(f"{self.path} {reason}. Set workdir to another folder.")
        for folder in (self.graphs, self.cache):
            if folder.is_file():
                raise not_ours(folder)
        if self.scratch.is_symlink():
            raise InputError(
                f"{self.scratch} is a link, but each run deletes that folder. Remove the link; "
                "to use another disk, move the whole workdir."
            )

    def _tidy(self) -> None:
        """Complete the swaps, and delete the files, that interrupted commands left."""
        for incoming in filter(is_model, self.models.glob(".*.incoming")):
            durable.finish_swap(incoming.with_name(incoming.stem[1:]))
        durable.finish_swap(self.store_path)
        durable.remove_partials(self.path)
        for top in (self.graphs, self.cache, self.inputs, self.models, self.tuning):
            for folder, folders, files in os.walk(top):
                if any(map(durable.PARTIAL_NAME.fullmatch, folders + files)):
                    durable.remove_partials(Path(folder))
        durable.remove_folder(self.scratch)

    def _why_unusable(self) -> str | None:
        if self.path.is_file():
            return "is a file"
        if HopStore.is_ours(self.path):
            return "is a store, not a workdir"
        taken = next((name for name in OUR_NAMES if (self.path / name).exists()), None)
        return taken and f"is not a hopstream workdir, and its {taken} would be overwritten"

    def update_state(self, **changes: Any) -> None:
        durable.write_json(self.path / STATE, self.state() | changes, indent=None)

    def remember(self, section: str, key: str, value: Any) -> None:
        if self.recall(section, key) != value:
            self.update_state(**{section: self.state().get(section, {}) | {key: value}})

    def artefact(self, kind: str, recipe: Any) -> Artefact:
        """The artefact made from `recipe`: new, begun or finished. Damaged blocks are forgotten.

        It stays in the cache until a run ends without having asked for it.
        """
        own = self._own_path(kind, recipe)
        self.used.add(own)
        return self._without_damage(self._own_or_published(own), own)

    def _without_damage(self, path: Path, own: Path) -> Artefact:
        try:
            artefact = Artefact(path)
        except DamageError as error:
            log.warning("%s %s; redoing it.", error.path, error.problem)
            durable.remove_folder(own)
            return Artefact(own)
        damaged = {error.path: error.problem for error in artefact.damage()}
        for name in self.state().get("damaged", []):
            with suppress(ValueError):
                damaged |= _recheck(artefact, (self.path / name).relative_to(path).as_posix())
        if damaged:
            for file, problem in damaged.items():
                log.warning("%s %s; redoing it.", file, problem)
            if path != own:  # the published store stays as it is until its replacement is complete
                artefact.link_to(own)
                artefact = Artefact(own)
            artefact.reopen(without=[file.relative_to(path).as_posix() for file in damaged])
        return artefact

    def array(
        self, kind: str, recipe: Any, shape: tuple[int, ...], dtype: Any, batches: Batches, **metadata: Any
    ) -> RowArray:
        """The sealed array made from `recipe`. `batches` gives all its rows, if they are needed."""
        array = RowArray.create(self.artefact(kind, recipe).path, shape, dtype, **metadata)
        if not array.finished:
            array.fill(batches())
            array.seal()
        return array

    def flag_damage(self, errors: list[DamageError]) -> None:
        """Remember files whose damage shows only when they are read, so that the next run redoes them."""
        ours = (error.path for error in errors if self.path in error.path.parents)
        names = {str(path.relative_to(self.path)) for path in ours}
        self.update_state(damaged=sorted(names.union(self.state().get("damaged", []))))

    def is_flagged(self, folder: Path) -> bool:
        """Whether `flag_damage` was given a file in it."""
        return any(folder in (self.path / name).parents for name in self.state().get("damaged", []))

    def forget_flagged_blocks(self) -> None:
        """Remove flagged blocks from all cached artefacts, including those that this run will not open."""
        for folder in filter(self.is_flagged, self.artefact_folders()):
            self._without_damage(folder, folder)

    def discard(self, *paths: Path) -> None:
        """Delete artefacts, except members of the published store."""
        for path in paths:
            if path.parent in (self.cache, self.graphs):
                durable.remove_folder(path)

    def retain(self, kind: str, recipe: Any) -> bool:
        """Keep a finished artefact in the cache, even if the next store omits it. False if there is none."""
        if not self.has(kind, recipe):
            return False
        artefact, own = self.artefact(kind, recipe), self._own_path(kind, recipe)
        if artefact.path != own:
            artefact.link_to(own)
        return True

    def discard_unused(self) -> None:
        """Delete the artefacts that this command has not asked for."""
        self.discard(*set(self.artefact_folders()) - self.used)

    def discard_unused_inputs(self) -> None:
        """Delete the API's arrays, except those that the latest run's settings or the tuned config name."""
        named = json.dumps(self.state().get("settings"))
        with suppress(FileNotFoundError):
            named += self.tuned_config.read_text(errors="replace")
        for path in self.inputs.glob("*"):
            if INPUT_NAME.fullmatch(path.name) and path.name not in named:
                path.unlink()

    def discard_published(self) -> None:
        """Delete the cache's copies of the store's members."""
        store = self.store()
        published = set(store.members.values()) if store else set()
        self.discard(*(path for path in self.artefact_folders() if fingerprint_of(path) in published))


def _recheck(artefact: Artefact, name: str) -> dict[Path, str]:
    try:
        if name in artefact.blocks:
            artefact.checked_path(name)
    except DamageError as error:
        return {error.path: error.problem}
    return {}
