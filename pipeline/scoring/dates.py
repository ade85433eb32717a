"""The dates that a request asks about: those of its listed rows, that of `--at`, or the end of the data."""

import logging
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa

from hopstream.config.request import Request
from hopstream.stages.sources.formats.values.dates import read_dates
from hopstream.stages.sources.listed import DATE, Listed
from hopstream.stages.timeline import Clock, TimeSchema
from hopstream.storage.errors import InputError

log = logging.getLogger("hopstream")


def asked_dates(request: Request, listed: Listed | None, schema: TimeSchema, period: float) -> Any:
    """An array if the rows have dates, or else one float. Warns of one more than `period` after the data."""
    if listed and DATE in listed.columns:
        if request.at is not None:
            raise InputError(f"{listed.name} gives a date for each row. Leave out `--at`, or that column.")
        dates: Any = _times(listed.columns[DATE], schema.clock, listed.name)
    elif request.at is not None:
        dates = _times(np.array([request.time]), schema.clock, "--at").item()
    else:
        dates = schema.end
    if np.max(dates) > schema.end + period:
        log.warning(
            "The events end at %s, so as of %s every node seems to have been idle since. Give newer events.",
            *map(schema.clock.show, (schema.end, np.max(dates))),
        )
    return dates


def _times(given: np.ndarray, clock: Clock, name: str) -> np.ndarray:
    """Numbers are read as in the file of edges, where they may be Unix times or 20240131."""
    are_dates = given.dtype.kind == "M"
    if are_dates == clock.has_dates:
        return given.astype(np.int64) / 1e6 if are_dates else given
    if clock.has_dates:
        with suppress(InputError):
            times = read_dates(pa.array(whole := given.astype(np.int64)), None, str)
            return np.where(times == whole, given, times)  # seconds keep their fractions
    kinds = "dates, such as 2024-01-31" if clock.has_dates else "numbers"
    raise InputError(f"The model's times are {kinds}, but that of {name} is not. Give it likewise.")
