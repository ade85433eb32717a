"""Notices contents that changed while their identity stayed the same.

Recipes know a file by its name, size and time, and a converted table by the file that it came from. For
each identity, the workdir records the first contents that it saw. Those keep the plain identity, and any
other contents add their digest to it, so that whatever is made from them gets another name.
"""

import hashlib
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import xxhash

from hopstream.stages.dataset import file_identity
from hopstream.stages.file_settings import FileSettings
from hopstream.stages.source_settings import SourceSettings
from hopstream.stages.sources.formats.tables.table import find_parts
from hopstream.storage.artefact import fingerprint
from hopstream.storage.workdir import Workdir
from hopstream.storage.workdir_view import WorkdirView

STATE_KEY, DIGESTS_KEY = "first_contents", "file_digests"
SAMPLE_PIECES, PIECE_BYTES = 256, 16 << 10


def first_contents(workdir: WorkdirView, identity: Any, digest: Callable[[], str]) -> str:
    """The contents first seen under `identity`. If none are recorded yet, `digest` gives them."""
    first = workdir.recall(STATE_KEY, fingerprint(identity)) or digest()
    workdir.remember(STATE_KEY, fingerprint(identity), first)
    return first


def revised_identity(identity: Any, **digests: str) -> Any:
    """`identity` with the digests added. A list stays a list, as `StoreSchema.weighted` relies on."""
    if isinstance(identity, list):
        return [revised_identity(identity[0], **digests), *identity[1:]]
    return identity | digests


class RevisedStream:
    """Rows or edges whose identity includes a sample of their files."""

    def __init__(self, stream: Any, sample: str) -> None:
        self._stream, self.identity = stream, revised_identity(stream.identity, sample=sample)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


class Input(NamedTuple):
    key: str  # of its setting
    field: str  # of the `Dataset` that it goes into
    files: list[FileSettings | Path | None]


def source_inputs(settings: SourceSettings, keep: Path | None) -> Iterator[Input]:
    for edges in filter(None, (settings.edges, *settings.relations.values())):
        yield Input(edges.setting, "edges", [edges, edges.weight_file])
    for features in settings.feature_files:
        yield Input(features.setting, "features", [features, features.id_file])
    yield Input("ids", "ids", [each.ids for each in settings.nodes.values()])
    yield from target_inputs(settings, keep)


def target_inputs(settings: SourceSettings, keep: Path | None) -> Iterator[Input]:
    yield Input("labels", "labels", [settings.label_file])
    if splits := settings.splits:
        yield Input("splits", "splits", [splits.combined(), *splits.separate().values()])
    yield Input("kept", "kept", [keep])


def replaced_inputs(inputs: Iterable[Input], workdir: WorkdirView) -> dict[str, str]:
    """A digest of each input whose files only share their name, size and time with those first seen."""
    replaced = {}
    for key, field, given in inputs:
        if not (files := [part for file in given if file for part in find_parts(_location(file))]):
            continue
        identity, sample = [field, [file_identity(file) for file in files]], _sample(files)
        is_replaced = first_contents(workdir, identity, partial(str, sample)) != sample
        if (whole := _edit_outside_sample(workdir, [identity, sample], files)) or is_replaced:
            replaced[key.removeprefix("source.")] = whole or sample
    return replaced


def _edit_outside_sample(workdir: WorkdirView, identity: Any, files: list[Path]) -> str | None:
    """A digest of every byte, if they differ from those first seen with the same sample."""
    key = fingerprint(identity)
    noted, whole = workdir.recall(DIGESTS_KEY, key) or (None, None)
    is_small = sum(file.stat().st_size for file in files) <= SAMPLE_PIECES * PIECE_BYTES
    if is_small or not (noted or isinstance(workdir, Workdir)):
        return None
    if noted != (stamp := fingerprint(list(map(file_stamp, files)))):
        whole = fingerprint(list(map(file_digest, files)))
        workdir.remember(DIGESTS_KEY, key, [stamp, whole])
    return None if first_contents(workdir, identity, partial(str, whole)) == whole else whole


def file_stamp(file: Path) -> tuple[int, ...]:
    """No copy or edit keeps all of these."""
    status = file.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def file_digest(file: Path) -> str:
    """Of every byte. A process reads a file for this only once, unless it changes."""
    return _digest(file, file_stamp(file))


@lru_cache(4096)
def _digest(file: Path, stamp: tuple[int, ...]) -> str:
    with file.open("rb") as opened:
        return hashlib.file_digest(opened, xxhash.xxh3_64).hexdigest()


def _location(file: FileSettings | Path) -> Path:
    if isinstance(file, Path):
        return file
    return file.path / file.key if file.key and (file.path / file.key).is_dir() else file.path


def _sample(files: list[Path]) -> str:
    """A digest of evenly spaced pieces of the files laid end to end: of every byte, up to 4 MiB."""
    ends = np.cumsum([file.stat().st_size for file in files])
    total, digest = int(ends[-1]), xxhash.xxh3_64()
    if total <= SAMPLE_PIECES * PIECE_BYTES:
        for file in files:
            digest.update(file.read_bytes())
        return digest.hexdigest()
    for piece in range(SAMPLE_PIECES):
        start = piece * (total - PIECE_BYTES) // (SAMPLE_PIECES - 1)
        index = int(np.searchsorted(ends, start, side="right"))
        with files[index].open("rb") as opened:
            opened.seek(start - int(ends[index - 1] if index else 0))
            digest.update(opened.read(PIECE_BYTES))
    return digest.hexdigest()
