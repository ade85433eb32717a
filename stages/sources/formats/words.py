"""The column names and cell values that readers recognise."""

import re

from hopstream.storage.labels.splits import SPLIT_WORDS

IDS = ("id", "nodeid", "node", "nodeidx", "vertex", "vertexid", "nid")
ROW_INDEXES = ("unnamed0", "indexlevel0", "level0", "nulldaskindex", "index", "idx")
_DIRECTIONS = (
    ("source", "target"),
    ("src", "dst"),
    ("src", "dest"),
    ("src", "tgt"),
    ("source", "destination"),
    ("from", "to"),
)
DIRECTED = tuple(
    (start + noun, end + noun) for noun in ("", "id", "node", "nodeid") for start, end in _DIRECTIONS
)
ENDPOINTS = (*DIRECTED, ("startid", "endid"), ("node1", "node2"), ("id1", "id2"), ("u", "v"))
# A first row of two of these names the ends of edges, though it does not say which is the source.
END_ROLES = {"follower", "followee", "followed", "following", "user", "friend", "item", "customer", "product"}
WEIGHTS = ("weight", "weights", "edgeweight")
LABELS = ("label", "labels", "class", "classlabel", "target")
SPLITS = ("split", "splits", "subset", "partition")
MASKS = tuple(word + "mask" for word in SPLIT_WORDS)
COLUMN_NAMES = {*IDS, *ROW_INDEXES, *WEIGHTS, *LABELS, *SPLITS, *MASKS, *sum(ENDPOINTS[:-1], ())}

MISSING = ("", "na", "n/a", "#n/a", "nan", "null", "<na>", "\\n")
# As programs write a missing value among text, where Na and Nan may be names.
PLACEHOLDERS = (
    *("", "NULL", "Null", "null", "(null)", "\\N", "None", "undefined", "-"),
    *("NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "NAN", "nan"),
)
TRUE, FALSE = ("true", "yes"), ("false", "no")

# What pandas and numpy.savetxt make of an integer that has passed through a float.
WHOLE_FLOAT = r"-?(0|[1-9]\d*)[.,]0+|-?\d\.\d{16,}e\+\d\d"
# With thousands separators, and perhaps an accountant's brackets.
GROUPED_NUMBER = r"[-+(]?[1-9]\d{0,2}([\s,]\d{3})+([.,]\d+)?\)?"

TOTALS = (
    "(sub-?)?tota(l|ls|le|li|les|is|ux|al|lt)|eindtotaal|gesamt(summe|ergebnis|betrag)?|insgesamt|ergebnis|"
    "summe|sum|suma|summa|somme|somma|soma|razem|ogółem|łącznie|celkem|összesen|végösszeg|yhteensä|i alt|"
    "toplam|jumlah|tổng|итого?|всего|сумма|разом|σύνολο|المجموع|الإجمالي|कुल|รวม|合計|合计|总计|總計|総計|小計|小计|합계|총계"
)
STATISTICS = (
    "all|overall|averages?|avg|mean|median|count|min|max|minimum|maximum|std|stdev|mittelwert|durchschnitt|"
    "moyenne|promedio|m[eé]dia|gemiddelde|średnia|среднее|ortalama|平均値?|平均值|평균"
)
# Such as Total, Grand Total, Total général, Total (30 shops) or Average:
SUMMARY = rf"(?i)^[(*= ]*((.+ )?({TOTALS})|({TOTALS})[ :].*|(grand )?({STATISTICS}))[):.* ]*$"

# Neo4j, Neptune and RecBole put a type after a column's name: weight:double, user_id:token.
_TYPE = re.compile(
    r"(?i)(?<=\w):(int|long|short|byte|float|double|bool|boolean|char|string|token|(local)?(date|time)+)"
    r"(_seq|\[\])?$"
)
# Neo4j marks ids by their role, perhaps with the kind of node: personId:ID, :START_ID(Person).
ID_ROLE = re.compile(r"(?P<name>[^:]*):(?P<role>(START_|END_)?ID)(\((?P<kind>.*)\))?")
_NUMBER = re.compile(r"[-+−]?(\d[\d.,]*|\.\d+)([eE][-+]?\d+)?")
_INTEGER = re.compile(r"-?\d+")


def untyped(name: str) -> str:
    return _TYPE.sub("", name)


def plain(name: str) -> str:
    """A name without its type, letter case, spaces and punctuation."""
    return re.sub(r"[\W_]+", "", untyped(name).casefold())


def plain_names(name: str) -> set[str]:
    """All that a column answers to: personId:ID is also called personid and id."""
    marked = ID_ROLE.fullmatch(name)
    return set(map(plain, [name, *filter(None, marked.group("name", "role") if marked else ())]))


def name_or_position(title: str) -> int | str:
    """The setting that finds a column again. One without a name has its position for a title."""
    return int(title) if title.isdecimal() else title


def is_called_id(name: str) -> bool:
    """Whether it is a name such as user_id or userId."""
    return re.search(r"[\W_](?i:id)$|[a-z]I[dD]$", untyped(name)) is not None


def is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


def is_integer(cell: str) -> bool:
    return _INTEGER.fullmatch(cell) is not None


def is_whole(cell: str) -> bool:
    """An integer, perhaps written as a float."""
    if re.fullmatch(WHOLE_FLOAT, cell):
        return float(cell.replace(",", ".")).is_integer()
    return is_integer(cell)


def is_value(cell: str) -> bool:
    return is_number(cell) or cell.lower() in ("true", "false")


def is_missing(cell: str) -> bool:
    return cell.lower() in MISSING


def is_mask(cells: list[str]) -> bool:
    spelled = {cell.lower() for cell in cells}
    binary = len(cells) > 2 and all(re.fullmatch(r"([01]([.,]0+(e\+00)?)?)?", cell) for cell in spelled)
    return binary or spelled <= {*TRUE, *FALSE, ""}


def list_items(cell: str) -> list[str]:
    return cell.strip("[]() ").replace(",", " ").replace(";", " ").split()


def show(value: object) -> str:
    """A user's value in a message: short, quoted, and with control characters spelled out."""
    return repr(str(value)[:80])
