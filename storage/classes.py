"""From labels as users write them (numbers, booleans or names) to class indices."""

import logging
import re
import unicodedata
from collections.abc import Callable
from typing import Any

import numpy as np

from hopstream.storage.errors import InputError
from hopstream.storage.labels import MAX_CLASSES

log = logging.getLogger("hopstream")

# Among numbers or booleans these mean unlabelled. Among names they may be classes: NA for North America.
AMBIGUOUS_LABELS = ("na", "n/a", "#n/a", "nan", "null", "<na>", "\\n", "?")
# A comma may be a decimal point, except in a form such as 1,000, which could mean one or a thousand.
NUMBER = re.compile(r"[-+]?\d+(?!,\d{3}$)([.,]\d*)?([eE][-+]?\d{1,2})?")
PADDED = re.compile(r"0\d+")


class Classes:
    """Codes labels in two passes: `codes` numbers each distinct text, and `settle` gives their classes.

    `name` names the input in messages. `unknown` lists the values that mean unlabelled.
    """

    def __init__(self, name: str, unknown: tuple[Any, ...] | None = None) -> None:
        self.name = name
        self.unknown = None if unknown is None else {_value(str(value)) for value in unknown}
        self.spellings: dict[str, int] = {}
        self.places: dict[str, str] = {}  # where each kind of label was first seen, for messages

    def codes(self, spellings: list[str], indices: np.ndarray, place: Callable[[int], str]) -> np.ndarray:
        """(rows,) int32 codes of `spellings[indices]`, -1 if unlabelled. `place` names a row in errors."""
        codes = np.full(len(spellings), -1, np.int32)
        for index, spelling in enumerate(unicodedata.normalize("NFC", word.strip()) for word in spellings):
            if spelling and _value(spelling) not in (self.unknown or ()):
                codes[index] = self.spellings.setdefault(spelling, len(self.spellings))
                if (kind := _kind(spelling)) not in self.places:
                    row = int(np.argmax(indices == index))
                    self.places[kind] = f"{place(row)} has the label {spelling[:80]!r}"
        if len(self.spellings) > MAX_CLASSES:
            raise InputError(
                f"{self.name} has more than the limit of {MAX_CLASSES:,} classes. Check source.labels.column."
            )
        return codes[indices]

    def settle(self) -> tuple[np.ndarray, list[str] | None]:
        """The class of each code, and the classes' names unless they are 0, 1, ...

        The array ends with an extra -1, so that indexing it with code -1 gives class -1.
        """
        kinds = [_kind(spelling) for spelling in self.spellings]
        self._require_one_kind(kinds)
        padded = any(map(PADDED.fullmatch, self.spellings))  # codes such as 01 and 001
        named = "name" in kinds or padded or {"whole", "boolean"} <= set(kinds)
        meanings = [self._meaning(spelling, named) for spelling in self.spellings]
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
        elif not named and ordered[0] >= 0 and ordered[-1] < min(MAX_CLASSES, 2 * len(ordered) + 2):
            return np.array([-1 if m is None else m for m in (*meanings, None)], np.int32), None
        if named:
            self._warn_of_similar_names(ordered)
        index = {meaning: position for position, meaning in enumerate(ordered)}
        return np.array([index.get(m, -1) for m in (*meanings, None)], np.int32), list(map(str, ordered))

    def _warn_of_similar_names(self, names: list[str]) -> None:
        first: dict[str, str] = {}
        for name in names:
            similar = first.setdefault(unicodedata.normalize("NFKC", name).casefold().rstrip("."), name)
            if similar != name:
                message = "%s: the labels %r and %r are separate classes. If they are one, spell them alike."
                log.warning(message, self.name, similar[:80], name[:80])
                return

    def _require_one_kind(self, kinds: list[str]) -> None:
        if "fraction" in kinds and "name" not in kinds:
            raise InputError(f"{self.places['fraction']}, which is no class. Use whole numbers or names.")
        if self.unknown is not None or "name" not in kinds:
            return
        if all(re.fullmatch(r"\[.*\]", name) for name in self.spellings) and "," in "".join(self.spellings):
            raise InputError(
                f"{self.places['name']}, a list. For several labels a node, give a column of 0 and 1 for "
                "each in source.labels.columns. If each list is one class, set source.labels.unknown=[]."
            )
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

    def _meaning(self, spelling: str, named: bool) -> Any:
        kind = _kind(spelling)
        if named:
            return None if kind == "ambiguous" and self.unknown is None else spelling
        if kind == "ambiguous":
            return -1 if self.unknown is not None and _value(spelling) == -1 else None
        if kind == "boolean":
            return spelling.lower() == "true"
        return _value(spelling)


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
