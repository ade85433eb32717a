"""From labels as users write them (numbers, booleans or names) to class indices."""

import logging
import re
import unicodedata
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from hopstream.storage.errors import InputError
from hopstream.storage.labels.coding import MAX_CLASSES
from hopstream.storage.labels.label_text import (
    WRITTEN_AMOUNT,
    find_joined,
    look_like_amounts,
    look_like_lists,
    visible,
)

log = logging.getLogger("hopstream")

# Among numbers or booleans these mean unlabelled. Among names they may be classes: NA for North America.
AMBIGUOUS_LABELS = ("na", "n/a", "#n/a", "nan", "null", "<na>", "\\n", "?")
# A comma may be a decimal point, except in a form such as 1,000, which could mean one or a thousand.
NUMBER = re.compile(r"[-+]?\d+(?!,\d{3}$)([.,]\d*)?([eE][-+]?\d{1,2})?")
PADDED = re.compile(r"0\d+")
# Statistics packages write these for a missing value, and PyTorch ignores a target of -100.
SENTINELS = {-9, -99, -100, -999, -9999}
# Ways of writing no and yes.
ANSWERS = ({"false", "true"}, {"0", "1"}, {"no", "yes"}, {"n", "y"}, {"f", "t"})
MINUS_ONE = (
    "has the labels -1, 0 and 1, and -1 may be a class or mean unlabelled. Set source.labels.unknown=[] if "
    "it is a class, or source.labels.unknown=[-1] if it is not."
)
AMOUNTS_OR_CLASSES = (
    "Set source.labels.kind=number to predict amounts, or source.labels.kind=class if each value is a class."
)


def are_indices(numbers: Sequence[float]) -> bool:
    """Whether classes with these distinct numbers, ascending, keep them as their indices.

    Otherwise the numbers become names, so that no class is made up. A few gaps are taken for rare classes.
    """
    whole = all(isinstance(number, int) for number in numbers)
    return whole and numbers[0] == 0 and 0.9 * (numbers[-1] + 1) <= len(numbers) and numbers[-1] < MAX_CLASSES


class Classes:
    """Codes labels in two passes: `codes` numbers each distinct text, and `settle` gives their classes.

    `name` names the input in messages. `unknown` lists the values that mean unlabelled. Unless `certain`,
    labels that look like amounts, or like several labels in one cell, are refused.
    """

    def __init__(self, name: str, unknown: tuple[Any, ...] | None = None, certain: bool = False) -> None:
        self.name, self.certain = name, certain
        self.unknown = None if unknown is None else {_value(visible(str(value))) for value in unknown}
        self.spellings: dict[str, int] = {}
        self.places: dict[str, str] = {}  # where each kind of label was first seen, for messages
        self.labelled_rows = 0

    @property
    def has_doubtful_minus_one(self) -> bool:
        """Whether the labels may be two classes and unlabelled nodes, or a scale of three."""
        return self.unknown is None and self._values() == {-1, 0, 1}

    def _values(self) -> set[Any]:
        return {_value(spelling) for spelling in self.spellings if spelling.lower() not in AMBIGUOUS_LABELS}

    def codes(self, spellings: list[str], indices: np.ndarray, place: Callable[[int], str]) -> np.ndarray:
        """(rows,) int32 codes of `spellings[indices]`, -1 if unlabelled. `place` names a row in errors."""
        codes, blank = np.full(len(spellings), -1, np.int32), np.ones(len(spellings), bool)
        for index, spelling in enumerate(map(visible, spellings)):
            if spelling and _value(spelling) not in (self.unknown or ()):
                codes[index] = self.spellings.setdefault(spelling, len(self.spellings))
                if (kind := _kind(spelling)) not in self.places:
                    row = int(np.argmax(indices == index))
                    self.places[kind] = f"{place(row)} has the label {spelling[:80]!r}"
                blank[index] = kind == "ambiguous"
        if len(self.spellings) > MAX_CLASSES:
            raise InputError(
                f"{self.name} has more than the limit of {MAX_CLASSES:,} classes. Check "
                "source.labels.column, or set source.labels.kind=number if it holds amounts."
            )
        self.labelled_rows += len(indices) - int(blank[indices].sum())
        return codes[indices]

    def settle(self) -> tuple[np.ndarray, list[str] | None]:
        """The class of each code, and the classes' names unless they are 0, 1, ...

        The array ends with an extra -1, so that indexing it with code -1 gives class -1.
        """
        kinds = [_kind(spelling) for spelling in self.spellings]
        padded = any(map(PADDED.fullmatch, self.spellings))  # codes such as 01 and 001
        if not self.certain:
            self._refuse_amounts(kinds, padded)
            self._refuse_own_names(kinds)
            self._refuse_mixed_answers()
            self.refuse_several_in_a_cell("source.labels.kind=class")
        self._require_one_kind(kinds)
        numbers = {value for value in self._values() if not isinstance(value, str)}
        negative = self.unknown is not None or min(numbers, default=0) < -1  # whether -1 is a class
        named = "name" in kinds or padded
        named |= "boolean" in kinds and not numbers <= {0, 1, *([] if negative else [-1])}
        meanings = [self._meaning(spelling, named, negative) for spelling in self.spellings]
        ordered = sorted({meaning for meaning in meanings if meaning is not None})
        if not ordered:
            raise InputError(
                f"{self.name} labels no node. Check source.labels.column, or leave the labels out."
            )
        if ordered == [1] and None in meanings and -1 in map(_value, self.spellings):
            raise InputError(
                f"{self.name} has only the labels -1 and 1, and -1 means unlabelled. If it is a class, set "
                "source.labels.unknown=[]."
            )
        if "boolean" in kinds and not named:
            ordered = [False, True]
        elif not named and (are_indices(ordered) or ordered == [1]):  # 1 alone is the second of two classes
            return np.array([-1 if m is None else m for m in (*meanings, None)], np.int32), None
        if named:
            self._warn_of_similar_names(ordered)
        elif self.unknown is None and not self.certain:
            self._warn_of_sentinel(ordered)
        index = {meaning: position for position, meaning in enumerate(ordered)}
        return np.array([index.get(m, -1) for m in (*meanings, None)], np.int32), list(map(str, ordered))

    def _refuse_amounts(self, kinds: list[str], padded: bool) -> None:
        labels = [
            spelling for spelling, kind in zip(self.spellings, kinds, strict=True) if kind != "ambiguous"
        ]
        whole = sorted({value for value in map(_value, labels) if isinstance(value, int)})
        written = [
            label
            for label in labels
            if _kind(label) == "fraction" or (_kind(label) == "name" and WRITTEN_AMOUNT.fullmatch(label))
        ]
        if len(written) + kinds.count("whole") <= 0.8 * len(labels):
            return
        if written:
            shown = self.places[_kind(written[0])]
            joined = " If it holds several labels, set source.labels.separator=','." * ("," in written[0])
            raise InputError(
                f"{shown}, which is no class but looks like an amount. {AMOUNTS_OR_CLASSES}{joined}"
            )
        if not padded and look_like_amounts(whole, self.labelled_rows):
            raise InputError(
                f"{self.name} has {len(whole):,} different numbers from {whole[0]:,} to {whole[-1]:,} on "
                f"{self.labelled_rows:,} nodes, which look like amounts. {AMOUNTS_OR_CLASSES}"
            )

    def _refuse_own_names(self, kinds: list[str]) -> None:
        if (names := kinds.count("name")) >= max(10, 0.9 * self.labelled_rows):
            raise InputError(
                f"{self.name} has {names:,} different labels on {self.labelled_rows:,} nodes, so nearly "
                f"every node has a class of its own: {self.places['name']}. Set source.labels.column to the "
                "column of the classes, or source.labels.kind=class if these are."
            )

    def _refuse_mixed_answers(self) -> None:
        """Booleans beside 0 and 1 are read as one."""
        spelled = {str(value).lower(): value for value in self._values() - {-1}}
        used = [pair for pair in ANSWERS if pair <= spelled.keys()]
        if len(used) > 1 and used != list(ANSWERS[:2]) and spelled.keys() == set().union(*used):
            ways = ", and as ".join(" and ".join(str(spelled[w]) for w in sorted(pair)) for pair in used)
            raise InputError(
                f"{self.name} writes its labels as {ways}. Spell them one way, or set "
                "source.labels.kind=class if each is a class."
            )

    def refuse_several_in_a_cell(self, otherwise: str) -> None:
        """`otherwise` is the setting that keeps each cell whole."""
        names = [spelling for spelling in self.spellings if _kind(spelling) != "ambiguous"]
        if "name" in self.places and look_like_lists(names):
            raise InputError(
                f"{self.places['name']}, a list. Set source.labels.kind=multilabel for several labels a "
                f"node, or {otherwise} if each list is one label."
            )
        if found := find_joined(names):
            separator, name = found
            raise InputError(
                f"{self.name} has the label {name[:80]!r}, which looks like several. Set "
                f"source.labels.separator={separator!r} to read them so, or {otherwise} if it is one label."
            )

    def _warn_of_similar_names(self, names: list[str]) -> None:
        first: dict[str, str] = {}
        for name in names:
            similar = first.setdefault(unicodedata.normalize("NFKC", name).casefold().rstrip("."), name)
            if similar != name:
                message = "%s: the labels %r and %r are separate classes. If they are one, spell them alike."
                log.warning(message, self.name, similar[:80], name[:80])
                return

    def _warn_of_sentinel(self, numbers: list[Any]) -> None:
        if numbers[0] in SENTINELS and min(numbers[1:], default=0) >= -1:
            message = "%s: %d is read as a class. If it means unlabelled, list it in source.labels.unknown."
            log.warning(message, self.name, numbers[0])

    def _require_one_kind(self, kinds: list[str]) -> None:
        if self.unknown is not None or "name" not in kinds:
            return
        if "ambiguous" in kinds:
            raise InputError(
                f"{self.places['ambiguous']}, which may be a class or mean unlabelled. Set "
                "source.labels.unknown to the values that mean unlabelled, such as [NA], or to []."
            )
        if kinds.count("name") == 1 and kinds.count("whole") + kinds.count("boolean") > 1:
            raise InputError(
                f"{self.places['name']}, among numbers or booleans. Correct it, list it in "
                "source.labels.unknown if it means unlabelled, or set that to [] if it is a class."
            )

    def _meaning(self, spelling: str, named: bool, negative: bool) -> Any:
        kind = _kind(spelling)
        if named:
            return None if kind == "ambiguous" and self.unknown is None else spelling
        if kind == "ambiguous":
            return -1 if negative and _value(spelling) == -1 else None
        if kind == "boolean":
            return spelling.lower() == "true"
        return _value(spelling)


def known_amounts(values: np.ndarray, unknown: tuple[Any, ...] | None) -> np.ndarray:
    """Amounts as float64, with NaN for the numbers that mean unlabelled."""
    numbers = [number for value in unknown or () if not isinstance(number := _value(str(value)), str)]
    unlabelled = np.isin(values, np.array(numbers, values.dtype if values.dtype.kind == "f" else None))
    return np.where(unlabelled, np.nan, values.astype(np.float64))


def spellings_of(values: np.ndarray) -> tuple[list[str], np.ndarray]:
    """The distinct values of an array as text, and each value's place among them. NaN and None are blank."""
    if values.dtype.kind == "O":
        values = np.array([_spelling(value) for value in values.flat], np.dtypes.StringDType())
    distinct, indices = np.unique(values.reshape(-1), return_inverse=True)
    return [_spelling(value) for value in distinct.tolist()], indices


def _spelling(value: Any) -> str:
    if isinstance(value, float):
        return "" if value != value else f"{value:.17g}"
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return "" if value is None else str(value)


def _value(spelling: str) -> int | float | str:
    """A number however it is written, or else the spelling."""
    if len(spelling) >= 40 or not NUMBER.fullmatch(spelling):
        return spelling
    if spelling.lstrip("+-").isdigit():
        return int(spelling)
    number = float(spelling.replace(",", "."))
    return int(number) if number.is_integer() else number


def _kind(spelling: str) -> str:
    value = _value(spelling)
    if spelling.lower() in AMBIGUOUS_LABELS or value == -1:
        return "ambiguous"
    if spelling.lower() in ("true", "false"):
        return "boolean"
    return {int: "whole", float: "fraction", str: "name"}[type(value)]
