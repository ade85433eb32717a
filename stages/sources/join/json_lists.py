"""A JSON object from node id to the indices of its active features, read a piece at a time."""

import json
import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from hopstream.stages.dataset import MAX_WIDTH
from hopstream.stages.source_settings import FileSettings
from hopstream.stages.sources.formats import text, words
from hopstream.stages.sources.join.listing import Batch, Listing
from hopstream.storage.errors import InputError

ENTRY = re.compile(r'\s*("(?:[^"\\]|\\.)*+")\s*:\s*(\[[\d\s,]*+\])\s*([,}])')
BATCH_VALUES = 1 << 19

Entry = tuple[int, str, list[int]]


def _entries(file: FileSettings) -> Iterator[Entry]:
    """Line, id and indices."""
    with text.opened(file.path, file.encoding) as stream:
        held, line = stream.read(text.BLOCK_CHARACTERS), 1
        text.require_text(text.Block(file.path, line, held))
        opening = re.match(r"\s*\{", held)
        position, closed = opening.end() if opening else 0, False
        line += held.count("\n", 0, position)
        while opening and not closed:
            if match := ENTRY.match(held, position):
                try:
                    entry = (
                        line + held.count("\n", position, match.start(1)),
                        json.loads(match[1]),
                        json.loads(match[2]),
                    )
                except ValueError:
                    break
                yield entry
                line += held.count("\n", position, match.end())
                position, closed = match.end(), match[3] == "}"
            elif len(held) - position < text.MAX_LINE and (more := stream.read(text.BLOCK_CHARACTERS)):
                held, position = held[position:] + more, 0
                text.require_text(text.Block(file.path, line, held))
            else:
                break
        if not closed or (held[position:] + stream.read(text.MAX_LINE)).strip():
            raise InputError(
                f"{file.path}, line {line:,}: cannot read {words.show(held[position : position + 60])}. Give "
                'one JSON object from ids to lists of feature indices, such as {"7": [0, 12]}.'
            )


def json_width(file: FileSettings) -> int:
    """One more than the largest index."""
    width = longest = 0
    for line, name, indices in _entries(file):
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
    return width


def json_listing(file: FileSettings, width: int | None) -> Listing:
    """Rows of 0 and 1, or only the ids if no `width` is given."""

    def batch(entries: list[Entry]) -> Batch:
        values: Any = None
        if width is not None:
            values = np.zeros((len(entries), width), np.uint8)
            for row, (_, _, indices) in zip(values, entries, strict=True):
                row[indices] = 1
        ids = pa.array([name for _, name, _ in entries], pa.string())
        return Batch([ids], values, lambda row: f"{file.path}, line {entries[row][0]:,}")

    def tasks() -> Iterator[Callable[[], Batch]]:
        entries, size = [], 0
        for entry in _entries(file):
            entries.append(entry)
            if (size := size + 32 + 4 * len(entry[2]) + (width or 0) // 8) > BATCH_VALUES:
                yield partial(batch, entries)
                entries, size = [], 0
        yield partial(batch, entries)

    return Listing(str(file.path), tasks, max(1, file.path.stat().st_size // 100))
