"""The hop store: a plain Zarr v3 group of sealed row arrays, published atomically."""

from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from hopstream.storage.artefact import MANIFEST, Artefact, is_sealed
from hopstream.storage.errors import DamageError, InputError
from hopstream.storage.machine import durable
from hopstream.storage.rows import METADATA, RowArray
from hopstream.storage.schema import FEATURE_HOPS, StoreSchema

SPLITS = ("train", "valid", "test")


class HopStore:
    """A store that hopstream wrote."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with durable.parsing_json(path / METADATA) as metadata:
            self.schema = StoreSchema.from_attributes(metadata["attributes"]["hopstream"], path / METADATA)
        self.members = self.schema.members

    @staticmethod
    def is_ours(path: Path) -> bool:
        """Whether hopstream wrote the folder, finished or not."""
        with suppress(DamageError), durable.parsing_json(path / METADATA) as metadata:
            if "hopstream" in metadata["attributes"]:
                return True
        return is_sealed(path / FEATURE_HOPS.member(0))

    def array(self, name: str) -> RowArray:
        return RowArray(self._member_path(name))

    def artefact(self, name: str) -> Artefact:
        return Artefact(self._member_path(name))

    def _member_path(self, name: str) -> Path:
        if not is_sealed(self.path / name):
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


def require_intact(array: Path) -> None:
    """Check a member of one of our stores that is about to be read through zarr, which checks nothing."""
    # The deepest members are series/NAME/hop_K.
    if is_sealed(array) and any(map(HopStore.is_ours, array.parents[:3])):
        for error in Artefact(array).damage(thorough=True):
            raise error


def publish(path: Path, members: Mapping[str, Artefact], schema: StoreSchema) -> HopStore:
    """Replace the store at `path` by one of `members`, which are sealed arrays by name."""
    if path.exists() and not HopStore.is_ours(path):
        raise InputError(f"{path} was not written by hopstream. Move it, or choose another workdir.")
    added, temporary = _added_files(path, members), durable.temporary_name(path)
    for name, array in members.items():
        array.link_to(temporary / name)
    for file in added:
        _copy_user_file(path / file, temporary / file)
    for group in _groups(members):
        _write_group(temporary / group, _added_attributes(path / group))
    _write_group(temporary, _added_attributes(path) | {"hopstream": schema.to_attributes()})
    durable.swap_in(temporary, path)
    return HopStore(path)


def _groups(members: Iterable[str]) -> set[Path]:
    return {group for name in members for group in Path(name).parents} - {Path()}


def _write_group(folder: Path, attributes: dict[str, Any]) -> None:
    durable.write_json(folder / METADATA, {"zarr_format": 3, "node_type": "group", "attributes": attributes})


def _added_attributes(path: Path) -> dict[str, Any]:
    with suppress(DamageError), durable.parsing_json(path / METADATA) as metadata:
        return {key: value for key, value in metadata["attributes"].items() if key != "hopstream"}
    return {}


def _added_files(path: Path, members: Collection[str]) -> set[Path]:
    """What the user has put into the store beside our members, relative to it."""
    try:
        old = list(HopStore(path).members)
    except DamageError:  # the list of members is lost, so count every folder with a manifest
        old = [*members, *(str(file.parent.relative_to(path)) for file in path.rglob(MANIFEST))]
    ours = {*map(Path, old), *(group / METADATA for group in _groups(old) | {Path()})}
    files = (file.relative_to(path) for file in path.rglob("*") if file.is_file() or file.is_symlink())
    added = {file for file in files if ours.isdisjoint((file, *file.parents))}
    taken = added.union(*(file.parents for file in added))
    if clash := next((name for name in members if Path(name) in taken), None):
        raise InputError(f"{path / clash} was not written by hopstream, and would be overwritten. Rename it.")
    # Keep a group that has no members any more if it holds the user's arrays.
    return added | {group / METADATA for group in _groups(old) & taken if (path / group / METADATA).exists()}


def _copy_user_file(file: Path, target: Path) -> None:
    if file.is_symlink():
        durable.make_folder(target.parent)
        target.symlink_to(file.readlink())
    else:
        durable.link_or_copy(file, target)
