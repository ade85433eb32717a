"""The hop store: a plain Zarr v3 group of sealed row arrays, published in one step."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from hopstream.storage import durable
from hopstream.storage.artefact import MANIFEST, Artefact
from hopstream.storage.errors import DamageError, InputError
from hopstream.storage.rows import METADATA, RowArray

FORMAT = 1
SPLITS = ("train", "valid", "test")


class HopStore:
    """A store that hopstream wrote.

    `description` is the group's `hopstream` attribute: `format`, `members` (name to fingerprint), `hops`,
    `propagation` (the resolved settings that decide the hops' values), `inputs` and `dataset`.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        with durable.parsing_json(path / METADATA) as metadata:
            self.description: dict[str, Any] = metadata["attributes"]["hopstream"]
            durable.require_format(self.description["format"], FORMAT, path)
            self.members: dict[str, str] = self.description["members"]

    @staticmethod
    def is_ours(path: Path) -> bool:
        """Whether hopstream wrote the folder, finished or not."""
        with suppress(DamageError), durable.parsing_json(path / METADATA) as metadata:
            if "hopstream" in metadata["attributes"]:
                return True
        return (path / "hop_0" / MANIFEST).exists()

    def array(self, name: str) -> RowArray:
        return RowArray(self._member_path(name))

    def artefact(self, name: str) -> Artefact:
        return Artefact(self._member_path(name))

    def _member_path(self, name: str) -> Path:
        if not (self.path / name / MANIFEST).exists():
            raise DamageError(self.path / name / MANIFEST, "is missing, so the store is incomplete")
        return self.path / name

    def damage(self, thorough: bool = False) -> list[DamageError]:
        found = self.group_damage()
        for name in self.members:
            try:
                found += self.artefact(name).damage(thorough)
            except DamageError as error:
                found.append(error)
        return found

    def group_damage(self) -> list[DamageError]:
        """Lost metadata of the groups that hold members. Publishing again restores it."""
        found = []
        for path in (self.path / group / METADATA for group in _groups(self.members)):
            try:
                with durable.parsing_json(path) as metadata:
                    if metadata["node_type"] != "group":
                        raise DamageError(path, "does not describe a group")
            except DamageError as error:
                found.append(error)
        return found


def publish(path: Path, members: Mapping[str, tuple[str, Artefact]], description: dict[str, Any]) -> HopStore:
    """Replace the store at `path` by one of `members`, each a fingerprint and a sealed array."""
    if path.exists() and not HopStore.is_ours(path):
        raise InputError(f"{path} was not written by hopstream. Move it, or choose another workdir.")
    staged = durable.temporary_name(path)
    for name, (_, array) in members.items():
        array.link_to(staged / name)
    for group in _groups(members):
        _write_group(staged / group, {})
    listing = {name: mark for name, (mark, _) in members.items()}
    _write_group(staged, {"hopstream": {"format": FORMAT, "members": listing, **description}})
    if path.exists():
        _carry_over_additions(path, staged)
    durable.swap_in(staged, path)
    return HopStore(path)


def _groups(members: Iterable[str]) -> set[Path]:
    return {Path(name).parent for name in members} - {Path()}


def _write_group(folder: Path, attributes: dict[str, Any]) -> None:
    durable.write_json(folder / METADATA, {"zarr_format": 3, "node_type": "group", "attributes": attributes})


def _carry_over_additions(old: Path, new: Path) -> None:
    """Keep whatever the user has put into the store beside our members."""
    for entry in old.iterdir():
        ours = entry.name in (METADATA, "split", "labels", "node_id") or (entry / MANIFEST).exists()
        if ours or (new / entry.name).exists():
            continue
        for file in entry.rglob("*") if entry.is_dir() else [entry]:
            if file.is_file():
                durable.link_or_copy(file, new / file.relative_to(old))
