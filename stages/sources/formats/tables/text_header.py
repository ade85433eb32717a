"""Finds the titles and the header in the first rows of a text table."""

import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from hopstream.stages.file_settings import TextFormat
from hopstream.stages.sources.formats import words
from hopstream.stages.sources.formats.tables import text
from hopstream.stages.sources.formats.words import is_number, is_value, plain
from hopstream.storage.errors import InputError

MAX_TITLE_ROWS = 12
# An amount, a percentage or a date: digits among signs, with at most the letters of a time.
FIGURE = re.compile(r"\W*\d[\d\WT]*+(Z|[AP]M|UTC)?")

Row = tuple[int, list[str]]


class UnclearHeaderError(InputError):
    """The first rows do not show whether the first of them is a header."""


def mostly(facts: Iterable[bool], share: float = 0.6) -> bool:
    facts = list(facts)
    return sum(facts) >= share * len(facts) > 0


def is_figure(cell: str) -> bool:
    return FIGURE.fullmatch(cell) is not None


def has_row_names(rows: list[Row], lines: list[str], first_line: int) -> bool:
    """R's write.table quotes the names of rows and columns, and has no header cell above the rows' names."""
    if len(rows) < 2 or len(rows[0][1]) + 1 != len(rows[1][1]) or is_value(rows[0][1][0]):
        return False
    header, row = (lines[min(line - first_line, len(lines) - 1)] for line, _ in rows[:2])
    names, cells = rows[0][1], rows[1][1]
    # Unlike a header below a title.
    recurs = any(cells[-1] in below for _, below in rows[2:]) and not _is_usual(cells)
    is_bare = row.count('"') < 2 * len(cells)
    is_data = is_bare or recurs or is_number(cells[0]) or _is_usual(names) > _is_usual(cells)
    return header.count('"') == 2 * len(names) and row.startswith('"') and is_data


def _is_usual(names: list[str]) -> bool:
    return any(words.plain_names(name) & words.COLUMN_NAMES for name in names)


def starts_with_shape(rows: list[Row], estimate: int | None) -> bool:
    """word2vec writes the number of rows and of values above them. `estimate` is None if `rows` are all."""
    first, below = rows[0][1], rows[1:]
    if len(first) != 2 or not all(map(str.isdecimal, first)) or not below or len(below[0][1]) == 2:
        return False
    count, values = map(int, first)
    counted = count == len(below) if estimate is None else estimate / 4 <= count <= 8 * estimate
    return counted and len(below[0][1]) in (values, values + 1)


def top_of_table(path: Path, rows: list[Row], given: TextFormat, named: set[str]) -> tuple[int, bool]:
    """The first row below any titles, and whether it is a header."""
    late = [cells for _, cells in rows[len(rows) // 2 :]]
    width = Counter(map(len, late)).most_common(1)[0][0]
    late = [cells for cells in late if len(cells) == width]
    present = [[row[i] for row in late[:30] if not words.is_missing(row[i])] for i in range(width)]
    numeric = [i for i, cells in enumerate(present) if mostly(map(is_value, cells), 0.75)]
    figures = [i for i, cells in enumerate(present) if mostly(map(is_figure, cells), 0.75)]

    def is_known(cells: list[str]) -> bool:
        return _is_usual(cells) or any(plain(cell) in named for cell in cells)

    def names_values(cells: list[str]) -> list[bool]:
        return [not is_value(cells[i]) and not words.is_missing(cells[i]) for i in numeric if i < len(cells)]

    def names_figures(cells: list[str]) -> bool:
        """Decides only in a table without plain numbers."""
        if numeric or not figures or len(cells) != width:
            return False
        return not any(is_figure(cells[i]) or words.is_missing(cells[i]) for i in figures)

    def is_header(cells: list[str]) -> bool:
        naming = (bool(numeric) and all(names_values(cells))) or names_figures(cells)
        return len(cells) == width and (is_known(cells) or naming)

    def is_title(cells: list[str]) -> bool:
        return not is_value(cells[0]) and (len(cells) != width or sum(map(bool, cells)) == 1 < width)

    top = 0
    if given.skip is None:
        for index, (_, cells) in enumerate(rows[: min(MAX_TITLE_ROWS, len(rows) - 1)]):
            below = rows[index + 1][1]
            over_header = is_header(below) and (width > 1 or bool(numeric))
            if not over_header and len(cells) == width and _is_over_index(cells):
                break
            if not over_header and 1 < len(cells) == width - 1 and is_known(cells):
                raise InputError(
                    f"{path}, line {rows[index][0]:,} names {len(cells)} columns, but the rows have {width}. "
                    "Name every column (in R, save with row.names=FALSE), or set the file's `skip` if this "
                    "line is a title."
                )
            # A title may happen to have as many cells as the header below it.
            better_below = is_known(below) and any(names_values(below))  # not a row of data that says Target
            worse = not is_known(cells) and (better_below or not is_header(cells))
            if not (is_title(cells) or (over_header and numeric and worse and not is_value(cells[0]))):
                break
            # A short row of text may be a broken row of data, unless a header or numbers follow.
            if over_header or (0 in numeric and not is_title(below)):
                top = index + 1
    line, first = rows[top]
    if given.header is not None:
        return top, given.header
    body = [cells for _, cells in rows[top + 1 :] if len(cells) == len(first)]
    verdict = _judge_header(first, body, is_known(first), names_values(first))
    is_named = names_figures(first) or any(map(words.is_called_id, first))
    if verdict is None and is_named and not is_known(first):
        return top, True
    if verdict is None:
        raise UnclearHeaderError(
            f"{path}, line {line:,}: cannot tell whether {words.show(', '.join(first))} names the "
            "columns or is data. Set its `header` to true or false, and `skip` to the number of title lines."
        )
    return top, verdict


def _is_over_index(cells: list[str]) -> bool:
    """pandas and R leave the header's cell above their index empty."""
    named = all(cell and not is_value(cell) and not words.is_missing(cell) for cell in cells[1:])
    return not cells[0] and (named or cells[1:] == ["0"])


def _judge_header(first: list[str], body: list[list[str]], known: bool, naming: list[bool]) -> bool | None:
    """Whether `first` is a header, or None if that is unclear.

    `known`: it has a usual column name. `naming`: for each column of numbers, whether its cell is a word.
    """
    flags = bool(body) and all(row[0].lower() in ("true", "false") for row in body)
    if first == ["0"] and flags:  # pandas calls a nameless column 0
        return True
    if _is_over_index(first):  # or a row that has lost its id, if its words come again below
        return first[1:] == ["0"] or not any(row[1:] == first[1:] for row in body)
    counted = first[1:] if not is_number(first[0]) else first
    if len(first) > 1 and counted == [str(number) for number in range(len(counted))]:
        # pandas' default column names, or a row that happens to count.
        below = (cell for row in body[:10] for cell in row[-len(counted) :][:2] if cell)
        fractions = not all(map(words.is_integer, below))
        if not first[0] or known or (fractions and len(counted) > 2):
            return True
        if len(counted) > 2:
            return None
        if fractions and counted is first and not any(is_number(row[0]) for row in body):
            return True
    if any(naming):
        return True if known or all(naming) or not any(map(is_number, first)) else None
    if naming and all(first):
        return False
    like_data = any(_occurs_below(cell, column, body) for column, cell in enumerate(first) if cell)
    if known:
        repeated = any(cell in row for cell in first for row in body)
        usual = all(plain(cell) in words.COLUMN_NAMES for cell in first) and not repeated
        return None if like_data and not usual else True
    return False if like_data or naming or len(first) == 1 else None


def _occurs_below(cell: str, column: int, body: list[list[str]]) -> bool:
    """Whether its column has it again, digits aside. In an edge list, the first two share their values."""
    columns = slice(0, 2) if column < 2 else slice(column, column + 1)
    shape = re.sub(r"\d+", "0", cell)
    return any(re.sub(r"\d+", "0", other) == shape for row in body for other in row[columns])


def names_in_comment(above: list[str], delimiter: str, width: int) -> list[str] | None:
    """SNAP and numpy.savetxt put the header in the last comment."""
    comments = [line for line in above if line.strip()]
    names = text.split_line(comments[-1].lstrip("#% "), delimiter) if comments else []
    return names if len(names) == width and _is_usual(names) else None
