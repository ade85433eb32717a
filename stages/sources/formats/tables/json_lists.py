"""A JSON object from node id to the indices of its active features, read a piece at a time."""

import re
from collections.abc import Iterator
from typing import IO, Any

from hopstream.stages.dataset import MAX_WIDTH, file_identity
from hopstream.stages.file_settings import FileSettings
from hopstream.stages.sources.formats import FORMATS, words
from hopstream.stages.sources.formats.tables import text
from hopstream.storage.errors import InputError
from hopstream.storage.machine.file_system import paths_in

# ijson's memory grows with the square of the nesting. So it is given little text at a time, and no more
# once an entry has more brackets than its id would explain.
PIECE_CHARACTERS, MOST_BRACKETS = 2048, 256
SHAPE = 'Give one JSON object from ids to lists of feature indices, such as {"7": [0, 12]}.'

Entry = tuple[str, list[int]]


def holds_lists(file: FileSettings) -> bool:
    """Whether features in this file would be such lists. JSON that lists records is a table."""
    path = paths_in(file.path)[0]
    if not (is_json := FORMATS["json table"].matches(path)) or not path.is_file():
        return is_json
    with text.opened(path, file.encoding) as stream:
        return not re.match(r"\s*\[\s*\{", stream.read(PIECE_CHARACTERS))


class JsonLists:
    """Opening one reads nothing."""

    def __init__(self, file: FileSettings) -> None:
        self.file, self.name = file, str(file.path)
        parts = list(map(file_identity, paths_in(file.path)))
        whole = {"parts": parts, "bytes": sum(part["bytes"] for part in parts)} if parts[1:] else parts[0]
        self.identity: Any = whole | {"encoding": file.encoding, "shape": str(file.shape)}


def read_entries(file: FileSettings) -> Iterator[Entry]:
    for path in paths_in(file.path):
        yield from _entries_of_part(file.model_copy(update={"path": path}))


def _entries_of_part(file: FileSettings) -> Iterator[Entry]:
    import ijson

    name, length, brackets = None, 0, 0

    def pieces(stream: IO[str]) -> Iterator[bytes]:
        nonlocal length, brackets
        while (
            length < text.MAX_LINE and brackets < MOST_BRACKETS and (piece := stream.read(PIECE_CHARACTERS))
        ):
            length, brackets = length + len(piece), brackets + piece.count("[") + piece.count("{")
            yield piece.encode()

    with text.opened(file.path, file.encoding) as stream:
        try:
            # Without `use_float`, a number of thousands of digits crashes ijson.
            for name, indices in ijson.kvitems(ijson.from_iter(pieces(stream)), "", use_float=True):
                if not (isinstance(indices, list) and all(type(i) is int and i >= 0 for i in indices)):
                    raise InputError(f"{file.path}: cannot read node {words.show(name)}. {SHAPE}")
                yield name, indices
                length = brackets = 0
        except ijson.JSONError:
            if name is not None:
                raise InputError(
                    f"{file.path}: cannot read on after node {words.show(name)}. {SHAPE}"
                ) from None
    if name is None:
        raise InputError(f"{file.path}: cannot read its first node. {SHAPE}")


def json_width(file: FileSettings) -> int:
    """The number of columns: as `shape` says, or else one more than the largest index."""
    width = longest = 0
    for name, indices in read_entries(file):
        longest = max(longest, len(indices))
        if (width := max(width, max(indices, default=-1) + 1)) > MAX_WIDTH:
            raise InputError(
                f"{file.path}: node {words.show(name)} has the feature index {width - 1:,}, "
                f"but the limit is {MAX_WIDTH:,} columns. Number the features from 0."
            )
    if width == 2 < longest:
        raise InputError(
            f"{file.path} lists only 0 and 1, which look like values, but JSON must list the indices that "
            "are 1. Write those, or save the values as a table or an .npy."
        )
    if file.shape and file.shape[-1] < width:
        raise InputError(f"{file.path} has the index {width - 1:,}. Raise its `shape`.")
    return file.shape[-1] if file.shape else width
