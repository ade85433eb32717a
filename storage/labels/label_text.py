"""What the text of labels shows: how a reader sees it, and whether it holds amounts or several labels."""

import math
import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Sequence

# A zero-width joiner or non-joiner between such letters shapes them, as in Persian and in emoji.
_JOINED_LETTERS = re.compile(r"(?<=[^\0-\u05ff])([\u200c\u200d])(?=[^\0-\u05ff])")
_UNIT = r"[A-Z]{0,3}[$¢£¥฿\u20a0-\u20c0]|%|USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|SEK|NOK|DKK|PLN|kr\.?|zł|Kč"
_DIGITS = r"[-+(]?(\d[\d.,' ]*|\.\d+)"
_GROUPED = r"[1-9]\d{0,2}([,.' ]\d{3})+([.,]\d+)?|\.\d+|\d+\.\d+"
WRITTEN_AMOUNT = re.compile(rf"[-+(]?(({_UNIT}) ?{_DIGITS}|{_DIGITS}({_UNIT})|{_GROUPED})\)?")
LIST = re.compile(r"\[.*\]|\{.*\}|\(['\"].*\)|\(\)|set\(\)", re.DOTALL)
# For each separator, how many of a cell's parts must also turn up elsewhere for the cell to look joined.
SEPARATORS = {"|": 1, ";": 1, ",": 2, "/": 2, "+": 2, " ": 2}


def visible(text: str) -> str:
    """The text as a reader sees it: in one Unicode form, with single plain spaces and nothing invisible."""
    text = " ".join(text.split())
    if text.isascii() and text.isprintable():
        return text
    pieces = _JOINED_LETTERS.split(text)
    for i in range(0, len(pieces), 2):
        pieces[i] = "".join(sign for sign in pieces[i] if unicodedata.category(sign) not in ("Cc", "Cf"))
    return unicodedata.normalize("NFC", " ".join("".join(pieces).split()))


def look_like_amounts(numbers: Sequence[int], nodes: int) -> bool:
    """Whether these distinct whole numbers, ascending, are too many to be the classes of so many nodes.

    Class ids start near 0 and leave few gaps, so more of them are believed than of other numbers.
    """
    count, span = len(numbers), numbers[-1] + 1
    if not 0 <= numbers[0] <= 1 + count // 20 or count < span / 4:
        return count > min(100, max(6, 2 * math.sqrt(nodes)))
    return count > (max(20, 0.9 * nodes) if count >= 0.9 * span else max(10, nodes * 2 / 3))


def look_like_lists(names: Collection[str]) -> bool:
    return all(map(LIST.fullmatch, names)) and any(re.search(r"[,'\"]|\d \d", name) for name in names)


def find_joined(names: Collection[str]) -> tuple[str, str] | None:
    """A separator that seems to stand between several labels, and a name that shows it.

    Joined labels also turn up alone or at other positions. The parts of `Salem, OR` do not.
    """
    for separator, needed in SEPARATORS.items():
        parts = {name: [part.strip() for part in name.split(separator)] for name in names}
        positions = defaultdict(set)
        for items in parts.values():
            for position, item in enumerate(items):
                positions[item].add((position, len(items)))
        several = [name for name in names if len(parts[name]) > 1]
        joined = [name for name in several if sum(len(positions[p]) > 1 for p in parts[name] if p) >= needed]
        if 2 * len(joined) > len(several):
            return separator, joined[0]
    return None
