"""What the user's files held when a run read them, so that a later command can tell if they were replaced."""

import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from hopstream.stages.dataset import file_identity
from hopstream.stages.source_settings import SourceSettings
from hopstream.stages.sources.formats.tables.table import find_parts
from hopstream.stages.sources.join.revisions import file_digest, file_stamp
from hopstream.storage.artefact import fingerprint
from hopstream.storage.errors import InputError
from hopstream.storage.workdir import Workdir
from hopstream.storage.workdir_view import WorkdirView

PATH_KEYS = ("path", "weight_file", "id_file")

Contents = dict[str, str]  # `path`, `workdir`, and fingerprints: `identity`, `stamp` and `digest`


def input_paths(source: Mapping[str, Any], setting: str = "source") -> Iterator[tuple[str, Path]]:
    """Each file or folder that the `source` settings name, after its setting."""
    for key, value in source.items():
        if isinstance(value, Mapping):
            yield from input_paths(value, f"{setting}.{key}")
        elif key == "path" and value:
            member = Path(value, source.get("key") or "")
            yield setting, member if member.is_dir() else Path(value)
        elif key in PATH_KEYS and value and not setting.endswith(".kinds"):
            yield f"{setting}.{key}", Path(value)


def record_contents(source: SourceSettings, workdir: Workdir) -> dict[str, Contents]:
    before, paths = workdir.state().get("inputs", {}), input_paths(source.model_dump(exclude_unset=True))
    found = ((setting, _contents(path, before.get(setting, {}))) for setting, path in paths)
    record = {setting: each | {"workdir": str(workdir.path)} for setting, each in found if each}
    workdir.update_state(inputs=record)
    return record


def require_inputs_unchanged(workdir: WorkdirView, remedy: str) -> None:
    """Refuse if a file behind the workdir's store now holds something else. It may be gone."""
    for setting, before in (workdir.recall("store", "inputs") or {}).items():
        paths = places(Path(before["path"]), before["workdir"], workdir)
        if paths and not any(holds(path, before) for path in paths):
            raise InputError(
                f"{paths[0]} ({setting}) has changed since {workdir.store_path} was made from it. {remedy}"
            )


def places(path: Path, earlier_workdir: str | Path, workdir: WorkdirView) -> list[Path]:
    """Those that exist of where an input was, and where it would be had it moved with the workdir."""
    moved = Path(os.path.normpath(workdir.path / os.path.relpath(path, earlier_workdir)))
    return [place for place in dict.fromkeys((path, moved)) if _parts(place)]


def holds(path: Path, before: Contents) -> bool:
    return "digest" in before and _contents(path, before).get("digest") == before["digest"]


def identity_of(path: Path) -> str:
    """A fingerprint of the files' names, sizes and times, which moving keeps."""
    return fingerprint(list(map(file_identity, _parts(path))))


def _contents(path: Path, before: Contents) -> Contents:
    if not (files := _parts(path)):
        return {}
    stamp = fingerprint(list(map(file_stamp, files)))
    digest = before["digest"] if before.get("stamp") == stamp else fingerprint(list(map(file_digest, files)))
    return {"path": str(path), "identity": identity_of(path), "stamp": stamp, "digest": digest}


def _parts(path: Path) -> list[Path]:
    with suppress(InputError, PermissionError):
        return find_parts(path)
    return []
