"""Warns where new data's features or degrees are far from those that a model was trained on."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from hopstream.stages import drift, feature_sample
from hopstream.stages.sources.formats import words
from hopstream.storage.encoded_columns import OriginalColumn, original_columns
from hopstream.storage.node_types import TYPE_FEATURES
from hopstream.storage.preparation import Preparation
from hopstream.storage.rows import RowArray
from hopstream.storage.schema import PROJECTION

log = logging.getLogger("hopstream")

MOST_WARNINGS = 12
YEAR_SECONDS = 365 * 86_400
# A category that was seen this seldom may have got its column by chance.
RARE_COUNT = 12
# A change in so few rows is never beyond chance.
FEW_ROWS = 4


def warn_of_drift(trained: Preparation, new: Preparation) -> None:
    for finding in _degree_findings(trained.store.schema.graph, new.store.schema.graph):
        log.warning("The graph has drifted: %s.", finding)
    drifted = []
    for suffix, old_rows, new_rows, about in _features_to_compare(trained, new):
        if not len(old_rows):  # a saved file holds no features
            continue
        samples = _Samples.of(old_rows, new_rows, about)
        for title, column in _columns(about, old_rows.shape[1], samples.old.shape[1]):
            if findings := list(samples.findings(column)):
                drifted.append((title + suffix, findings))
    for title, findings in drifted[:MOST_WARNINGS]:
        log.warning("Column %s has drifted: %s.", title, "; ".join(findings))
    if others := [title for title, _ in drifted[MOST_WARNINGS:]]:
        listed = ", ".join(others[:50]) + ", ..." * (len(others) > 50)
        log.warning("%s more columns have drifted: %s.", f"{len(others):,}", listed)


def _features_to_compare(
    trained: Preparation, scored: Preparation
) -> Iterator[tuple[str, RowArray, RowArray, dict[str, Any]]]:
    """For each type: the end of its columns' titles, the trained and the new rows, and their description."""
    about = trained.store.schema.dataset
    if TYPE_FEATURES in about:
        for name, own in about[TYPE_FEATURES].items():
            if (old := _sample(trained, type=name)) and (new := _sample(scored, type=name)):
                yield f" of {name}", old, new, own
        return
    old, new = _as_read(trained), _as_read(scored)
    if old is None or new is None:
        old, new = trained.hop_0, scored.hop_0
        about = {} if trained.projection(PROJECTION) else about
    yield "", old, new, about


def _as_read(made: Preparation) -> RowArray | None:
    """Features that are neither reduced nor normalised by row, if there are any."""
    is_changed = made.projection(PROJECTION) or made.store.schema.propagation["normalize"] != "none"
    return _sample(made) or (None if is_changed else made.hop_0)


def _sample(made: Preparation, **of_type: str) -> RowArray | None:
    recipe = feature_sample.sample_recipe((made.store.schema.inputs.features or {}) | of_type)
    saved = made.workdir.find(feature_sample.KIND, recipe)
    return RowArray(saved.path) if saved else None


def _degree_findings(old: dict[str, Any], new: dict[str, Any]) -> Iterator[str]:
    before, now = (each["entries"] / each["nodes"] for each in (old, new))
    if drift.degrees_differ(old["degree_histogram"], new["degree_histogram"], now / max(before, 1e-9)):
        change = "denser" if now > before else "sparser"
        yield f"it is much {change}, with a mean degree of {now:,.1f} against {before:,.1f} in training"
        return
    before, now = (each["isolated"] / each["nodes"] for each in (old, new))
    if drift.share_rose(before, now, (old["nodes"], new["nodes"]), 1, drift.LARGE_GAP):
        yield f"{now:.0%} of the nodes have a degree of 0, against {before:.0%} in training"


def _columns(about: dict[str, Any], width: int, sampled: int) -> list[tuple[str, OriginalColumn]]:
    """The user's columns that lie within the first `sampled` features, each with its title for messages."""
    if encoded := original_columns(about):
        return [(words.show(each.name), each) for each in encoded if each.start < each.stop <= sampled]
    names = about.get("columns", ())
    titles = map(words.show, names) if len(names) == width else (f"{i} (from 0)" for i in range(width))
    return [
        (title, OriginalColumn(title, "number", i, i + 1, "", None, None))
        for i, title in zip(range(sampled), titles, strict=False)
    ]


@dataclass(frozen=True)
class _Samples:
    """(rows, features) of the trained data and of the new. `about` describes them."""

    old: np.ndarray
    new: np.ndarray
    about: dict[str, Any]

    @classmethod
    def of(cls, old: RowArray, new: RowArray, about: dict[str, Any]) -> "_Samples":
        """Rounded alike, so that equal values stay equal."""
        dtype = min(old.dtype, new.dtype, key=lambda each: each.itemsize)
        old_rows, new_rows = (
            np.concatenate(list(feature_sample.sampled_batches(rows))).astype(dtype).astype(np.float32, "F")
            for rows in (old, new)
        )
        return cls(old_rows, new_rows, about)

    @cached_property
    def _are_alike(self) -> np.ndarray:
        """The columns whose sorted values hardly differ. This spares a wide, sparse table most tests."""
        if len(self.old) != len(self.new) or len(self.old) < 50 * FEW_ROWS:
            return np.zeros(self.old.shape[1], bool)
        return np.count_nonzero(np.sort(self.old, axis=0) != np.sort(self.new, axis=0), axis=0) <= FEW_ROWS

    def findings(self, column: OriginalColumn) -> Iterator[str]:
        if column.width == 1 and self._are_alike[column.start]:
            return
        old_empty, new_empty = (_are_empty(rows, column) for rows in (self.old, self.new))
        if shares := self._rise(old_empty.mean(), new_empty.mean()):
            yield f"the share of empty cells is {shares}"
        valued = [i for i in range(column.start, column.stop) if i != column.empty]
        old, new = self.old[:, valued][~old_empty], self.new[:, valued][~new_empty]
        if not (len(old) and len(new) and valued):
            return
        if column.kind == "number":
            yield from self._of_number(old[:, 0], new[:, 0])
        elif column.kind == "date":
            yield from self._of_date(old[:, 0], new[:, 0], column.name)
        elif column.other is not None and (unseen := self._unseen(old, new, valued.index(column.other))):
            yield f"the share of values that were rare or unseen is {unseen}"
        elif any(drift.shift_of(*pair, self.old.shape[1]) for pair in zip(old.T, new.T, strict=True)):
            yield "its mix of values is far from that in training"

    def _of_number(self, old: np.ndarray, new: np.ndarray) -> Iterator[str]:
        if shift := drift.shift_of(old, new, self.old.shape[1]):
            yield f"its values are much {shift} than in training"
        elif shares := self._rise(*drift.shares_near_commonest(old, new), drift.LARGE_SHARE / 2):
            yield f"the share of cells near one value, as when empty ones are filled in, is {shares}"

    def _of_date(self, old: np.ndarray, new: np.ndarray, name: str) -> Iterator[str]:
        """Dates move on by themselves, so only a move of over a year counts."""
        state = next(each["state"] for each in self.about["encoders"]["columns"] if each["name"] == name)
        seconds = (np.median(new) - np.median(old)) * state["scale"]
        if abs(seconds) > YEAR_SECONDS and drift.shift_of(old, new, self.old.shape[1]):
            yield f"its dates are over a year {'later' if seconds > 0 else 'earlier'} than in training"

    def _unseen(self, old: np.ndarray, new: np.ndarray, other: int) -> str | None:
        counts = old[:, :other].sum(axis=0)
        by_chance = np.sqrt(counts[counts <= RARE_COUNT]).sum() / len(old)
        return self._rise(old[:, other].mean(), new[:, other].mean(), by_chance)

    def _rise(self, old: float, new: float, allowance: float = 0) -> str | None:
        sizes, large = (len(self.old), len(self.new)), drift.LARGE_SHARE + allowance
        has_risen = drift.share_rose(old, new, sizes, self.old.shape[1], large)
        return f"{new:.0%}, against {old:.0%} in training" if has_risen else None


def _are_empty(rows: np.ndarray, column: OriginalColumn) -> np.ndarray:
    """Without a column to mark it, an empty cell is all zeros. A number may be zero too."""
    if column.empty is not None:
        return rows[:, column.empty] > 0
    return np.logical_and(~rows[:, column.start : column.stop].any(axis=1), column.kind != "number")
