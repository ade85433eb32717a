"""Which of a store's feature columns each column of the user's table became.

A data set's description holds `encoders: {version, columns}`. Each column is
`{name, kind, width, summary, marks, state, spelling}`.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple


class OriginalColumn(NamedTuple):
    name: str
    kind: str
    start: int  # its feature columns are start to stop - 1, before any `source.features.reduce`
    stop: int  # equal to `start` if the column was skipped
    summary: str
    empty: int | None  # the feature column that is 1 for an empty cell
    other: int | None  # the one that is 1 for a category's rare and unseen values

    @property
    def width(self) -> int:
        return self.stop - self.start


def original_columns(description: Mapping[str, Any]) -> list[OriginalColumn]:
    """Empty unless the features were encoded by `source.features.vectorize`."""
    found, start = [], 0
    for column in (description.get("encoders") or {}).get("columns", ()):
        stop = start + column["width"]
        marks = {mark: start + offset for mark, offset in column["marks"].items()}
        empty, other = marks.get("empty"), marks.get("other")
        found.append(
            OriginalColumn(column["name"], column["kind"], start, stop, column["summary"], empty, other)
        )
        start = stop
    return found
