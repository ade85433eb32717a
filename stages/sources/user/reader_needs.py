"""The memory that the readers of the user's files need beside their batches."""

from typing import Any, NamedTuple

from hopstream.stages.sources.columns.selection import ColumnSelection
from hopstream.stages.sources.user.inputs import UserFiles
from hopstream.storage.machine.runtime import show_bytes


class ReaderNeeds(NamedTuple):
    memory: int
    advice: str  # what to save in place of the file that needs most


def reader_needs(inputs: UserFiles) -> ReaderNeeds:
    """The files are read one after another, so the one that needs most decides."""
    opened = [inputs.edges, inputs.features, inputs.row_ids, inputs.labels, inputs.split_table, inputs.kept]
    files = [f.table if isinstance(f, ColumnSelection) else f for f in (*opened, *inputs.splits.values())]
    largest: Any = max(files, key=lambda file: getattr(file, "reader_memory", 0))
    memory, advice = getattr(largest, "reader_memory", 0), getattr(largest, "reader_advice", "")
    if not (memory and advice):
        return ReaderNeeds(memory, "")
    return ReaderNeeds(memory, f"Reading {largest.name} takes {show_bytes(memory)} of that. {advice}")
