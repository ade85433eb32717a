"""The cuts at which the edges give labels, and the periods into which dated labels are split."""

import math
from typing import NamedTuple, Self

import numpy as np

from hopstream.stages.sources.dated.files import DatedFiles
from hopstream.stages.sources.formats.values.times import TimeSurvey
from hopstream.stages.targets import TEST, TRAIN, VALID
from hopstream.stages.timeline import DAY, Clock
from hopstream.storage.errors import InputError
from hopstream.storage.labels.coding import NO_SPLIT
from hopstream.storage.store import SPLITS

MOST_CUTS = 24  # of each split; earlier ones add more cost than knowledge
# A table with more dates is split at these shares of its rows, and any other at its last two dates.
FEW_DATES, TABLE_SHARES = 10, (0.7, 0.85)
TOO_EARLY = "An example sees only what came before it: correct source.labels.time, or give the earlier edges."


class Calendar(NamedTuple):
    """The data's times are from `first` up to `end`. The other fields are the settings of their names."""

    clock: Clock
    first: float
    end: float
    span: float | None
    valid_from: float | None
    test_from: float | None

    @classmethod
    def of(cls, surveys: list[TimeSurvey], files: DatedFiles) -> Self:
        """Data that is dated by the day covers the whole of its last day."""
        first, last = min(each.first for each in surveys), max(each.last for each in surveys)
        if all(each.is_whole for each in surveys):
            end = last + (DAY if files.clock.has_dates else 1)
        else:
            end = math.floor(last) + 1 if files.clock.has_dates else last
        end = max(float(end), math.nextafter(last, math.inf))
        return cls(files.clock, first, end, files.span, *files.starts)

    def cuts(self) -> tuple[np.ndarray, np.ndarray]:
        """The ascending cuts and their roles. Each follows some event, and its span is complete."""
        span, end, show = self.span or 0.0, self.end, self.clock.show
        if self.clock.has_dates and span % DAY == 0:
            end = end // DAY * DAY
        steps = span * np.arange(MOST_CUTS + 2)
        if self.valid_from is None:
            cuts = (end - span - steps)[::-1]
        else:
            last = end if self.test_from is None else self.test_from
            valid, test = self.valid_from + steps[:-2], last + steps[:-2]
            cuts = np.concatenate([self.valid_from - steps[-2:0:-1], valid[valid + span <= last], test])
        cuts = cuts[(cuts > self.first) & (cuts + span <= end + 1e-9 * span)]
        data = f"the edges run from {show(self.first)} to {show(self.end)}"
        if span >= self.end - self.first:
            raise InputError(
                f"source.labels.ahead is {self.clock.show_span(span)}, which is longer than the data: "
                f"{data}. {self._shorter_span()}"
            )
        if self.valid_from is None and len(cuts) < len(SPLITS):
            raise InputError(
                f"source.labels.ahead is {self.clock.show_span(span)}, which gives too few cuts: {data}, so "
                f"there is room for {len(cuts)}, and training, validation and test need one each. "
                f"{self._shorter_span()}"
            )
        split = self._replace(valid_from=cuts[-2], test_from=cuts[-1]) if self.valid_from is None else self
        roles = split.roles(cuts)
        for role in (TRAIN, VALID) if self.test_from is None else (TRAIN, VALID, TEST):
            if role not in roles:
                raise InputError(
                    f"There are too few cuts: no span of {self.clock.show_span(span)} fits the "
                    f"{SPLITS[role]} period, as {data}. Move source.splits.valid_from or test_from, leave "
                    "them out, or shorten source.labels.ahead."
                )
        return cuts, roles

    def _shorter_span(self) -> str:
        longest = (self.end - self.first) / (len(SPLITS) + 1)
        whole = longest // DAY * DAY if self.clock.has_dates else math.floor(longest)
        return f"Set it to {self.clock.show_span(whole or longest)} or less, or give more data."

    def roles(self, dates: np.ndarray) -> np.ndarray:
        """Each date's index into `SPLITS`, or `NO_SPLIT`."""
        starts = [start for start in (self.valid_from, self.test_from) if start is not None]
        starts = starts or self._default_starts(dates)
        return self.kept_apart(dates, np.searchsorted(starts, dates, side="right").astype(np.int8))

    def kept_apart(self, dates: np.ndarray, roles: np.ndarray) -> np.ndarray:
        """`roles`, with `NO_SPLIT` where a date's span reaches into that of a later split's first date."""
        ends = dates + (self.span or 0) * (1 - 1e-9)
        for role in (VALID, TEST):
            begins = dates[roles == role].min(initial=np.inf)
            roles[(roles < role) & (dates < begins) & (ends > begins)] = NO_SPLIT
        return roles

    def _default_starts(self, dates: np.ndarray) -> list[float]:
        distinct, counts = np.unique(dates, return_counts=True)
        if len(distinct) < len(SPLITS):
            raise InputError(
                f"The labels have too few cuts: {' and '.join(map(self.clock.show, distinct))}. Training, "
                "validation and test need a date each. Add one, set source.splits.valid_from to go without a "
                "test, or keep the rows of one date, whose nodes are then split at random."
            )
        valid, test = len(distinct) - 2, len(distinct) - 1
        if len(distinct) > FEW_DATES:
            valid, test = np.searchsorted(
                counts.cumsum(), np.multiply(TABLE_SHARES, len(dates)), side="right"
            )
            valid = np.clip(valid, 1, len(distinct) - 2)
        return [distinct[valid], distinct[np.clip(test, valid + 1, len(distinct) - 1)]]
