"""Which of a store's feature columns each column of the user's table became.

A data set's description holds `encoders: {version, columns: [{name, kind, width, summary, state}]}`.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple


class OriginalColumn(NamedTuple):
    name: str
    kind: str
    start: int  # its feature columns are start to stop - 1, before any `source.features.reduce`
    stop: int  # equal to `start` if the column was skipped
    summary: str


def original_columns(description: Mapping[str, Any]) -> list[OriginalColumn]:
    """Empty unless the features were encoded by `source.features.vectorize`."""
    found, start = [], 0
    for column in (description.get("encoders") or {}).get("columns", ()):
        stop = start + column["width"]
        found.append(OriginalColumn(column["name"], column["kind"], start, stop, column["summary"]))
        start = stop
    return found
