"""A JSON object from node id to the indices of its active features, read a piece at a time."""

import json
import re
from collections.abc import Iterator
from typing import Any

from hopstream.stages.dataset import MAX_WIDTH, file_identity
from hopstream.stages.source_settings import FileSettings
from hopstream.stages.sources.formats import words
from hopstream.stages.sources.formats.tables import text
from hopstream.storage.errors import InputError

ENTRY = re.compile(r'\s*("(?:[^"\\]|\\.)*+")\s*:\s*(\[[\d\s,]*+\])\s*([,}])')

Entry = tuple[int, str, list[int]]


class JsonLists:
    """Opening one reads nothing."""

    def __init__(self, file: FileSettings) -> None:
        self.file, self.name = file, str(file.path)
        self.identity: Any = file_identity(file.path) | {"encoding": file.encoding, "shape": str(file.shape)}


def read_entries(file: FileSettings) -> Iterator[Entry]:
    """Each node's line number, id and indices."""
    with text.opened(file.path, file.encoding) as stream:
        held, line = stream.read(text.BLOCK_CHARACTERS), 1
        text.require_text(text.TextBlock(file.path, line, held))
        opening = re.match(r"\s*\{", held)
        position, closed = opening.end() if opening else 0, False
        line += held.count("\n", 0, position)
        while opening and not closed:
            if match := ENTRY.match(held, position):
                try:
                    name, indices = json.loads(match[1]), json.loads(match[2])
                except ValueError:
                    break
                yield line + held.count("\n", position, match.start(1)), name, indices
                line += held.count("\n", position, match.end())
                position, closed = match.end(), match[3] == "}"
            elif len(held) - position < text.MAX_LINE and (more := stream.read(text.BLOCK_CHARACTERS)):
                held, position = held[position:] + more, 0
                text.require_text(text.TextBlock(file.path, line, held))
            else:
                break
        if not closed or (held[position:] + stream.read(text.MAX_LINE)).strip():
            raise InputError(
                f"{file.path}, line {line:,}: cannot read {words.show(held[position : position + 60])}. Give "
                'one JSON object from ids to lists of feature indices, such as {"7": [0, 12]}.'
            )


def json_width(file: FileSettings) -> int:
    """The number of columns: as `shape` says, or else one more than the largest index."""
    width = longest = 0
    for line, name, indices in read_entries(file):
        longest = max(longest, len(indices))
        if (width := max(width, max(indices, default=-1) + 1)) > MAX_WIDTH:
            raise InputError(
                f"{file.path}, line {line:,}: node {words.show(name)} has the feature index {width - 1:,}, "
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
