"""Text tables. The first rows show how one is written; if they do not, the error names the setting."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path

from hopstream.stages.source_settings import TextFormat
from hopstream.stages.sources.formats import text, words
from hopstream.stages.sources.formats.compression import size_of_contents
from hopstream.stages.sources.formats.refused import require_text_name
from hopstream.stages.sources.formats.table_part import SAMPLE_ROWS, Cells, TableHints, TablePart
from hopstream.stages.sources.formats.words import is_number, is_value, plain
from hopstream.storage.errors import InputError

MAX_TITLE_ROWS = 12
NAMED_DELIMITERS = {"tab": "\t", "\\t": "\t", "space": text.SPACES, "comma": ",", "semicolon": ";"}
# A spreadsheet's #N/A or #REF! is a bad row, not a comment.
ANY_COMMENT = re.compile(r"\s*(?!#[A-Z/0]+[!?]|#N/A)[#%]")
STARTS_WITH_NUMBER = re.compile(r'[\s",;]*-?\d[\d.]*+([eE][-+]\d+)?(?![\w])')

Row = tuple[int, list[str]]


@dataclass(kw_only=True)
class TextPart(TablePart):
    syntax: text.Syntax
    encoding: str | None
    skip: int = 0  # lines above the first row of data

    def batches(self, columns: list[int], empty: list[int]) -> Iterator[Callable[[], Cells]]:
        from hopstream.stages.sources.formats.text_cells import parse_block

        for block in text.blocks(self.path, self.encoding, self.skip):
            yield partial(parse_block, block, self, self.syntax, columns, empty)


def open_text_table(path: Path, hints: TableHints) -> TablePart:
    require_text_name(path)
    given = hints.text_format
    block = next(text.blocks(path, given.encoding, given.skip or 0), text.TextBlock(path, 1, ""))
    if block.text.startswith("%%MatrixMarket"):
        raise InputError(f"{path} is a Matrix Market file. Give it alone, with a name that ends in .mtx.")
    lines = block.text.split("\n", 20 * SAMPLE_ROWS)[: 20 * SAMPLE_ROWS]
    content = [line for line in lines if line.strip(' \t,;|"')]
    uncommented = [line for line in content if not ANY_COMMENT.match(line)][:SAMPLE_ROWS]
    delimiter = _delimiter(path, given.delimiter, uncommented or content[:SAMPLE_ROWS])
    # In a table of text ids, a line that starts with #tag is a row and not a comment.
    numeric = _mostly(bool(STARTS_WITH_NUMBER.match(line)) for line in uncommented[len(uncommented) // 2 :])
    tagless = re.compile(rf"\s*[#%]([\s#%]|[^{re.escape(delimiter)}]*$)")
    syntax = text.Syntax(delimiter, ANY_COMMENT if numeric else tagless)
    rows = list(islice(text.rows_of(block, syntax), SAMPLE_ROWS))
    part = partial(TextPart, path, delimiter=delimiter, syntax=syntax, encoding=given.encoding)
    size = size_of_contents(path)
    if not rows:
        return part(None, [], size)
    if given.header is not False and _has_row_names(rows, lines, block.first_line):
        rows[0][1].insert(0, "")
    top, has_header = _top_of_table(path, rows, given, hints.column_names)
    names = rows[top][1] if has_header else None
    body = rows[top + has_header :]
    if names is None and given.header is None:
        names = _names_in_comment(lines[: rows[top][0] - block.first_line], delimiter, len(body[0][1]))
    skip = body[0][0] - 1 if body else rows[top][0]
    sample = [cells for _, cells in body]
    line_length = len(block.text) / (block.text.count("\n") or 1)
    return part(names, sample, int(size / line_length), decimal=given.decimal or _decimal(sample), skip=skip)


def _mostly(facts: Iterable[bool], share: float = 0.6) -> bool:
    facts = list(facts)
    return sum(facts) >= share * len(facts) > 0


def _delimiter(path: Path, given: str | None, lines: list[str]) -> str:
    if given is not None:
        delimiter = NAMED_DELIMITERS.get(given, given)
        if len(delimiter) != 1 or not delimiter.isascii() or delimiter in '"\r\n':
            raise InputError(
                f"{path}: the delimiter {given!r} is not one character, tab or space. Correct it."
            )
        return delimiter

    def agreement(delimiter: str) -> float:
        if not any(delimiter in line for line in lines):
            return 0
        widths = Counter(len(text.split_line(line, delimiter)) for line in lines)
        return max((count for width, count in widths.items() if width > 1), default=0) / len(lines)

    lines = lines[:50]
    best = max("\t;|,", key=agreement)
    spaced = _mostly(bool(re.match(r"\s*-?[\d.]+ +-?\d", line)) for line in lines)
    if spaced and agreement(text.SPACES) >= agreement(best):
        return text.SPACES
    if agreement(best) > 0.5:
        return best
    return text.SPACES if agreement(text.SPACES) > 0.5 else best if agreement(best) else ","


def _has_row_names(rows: list[Row], lines: list[str], first_line: int) -> bool:
    """R's write.table quotes the names of rows and columns, and has no header cell above the rows' names."""
    if len(rows) < 2 or len(rows[0][1]) + 1 != len(rows[1][1]) or is_value(rows[0][1][0]):
        return False
    header, row = (lines[min(line - first_line, len(lines) - 1)] for line, _ in rows[:2])
    has_bare_cell = row.count('"') < 2 * len(rows[1][1])  # unlike a header below a title
    return header.count('"') == 2 * len(rows[0][1]) and row.startswith('"') and has_bare_cell


def _top_of_table(path: Path, rows: list[Row], given: TextFormat, named: set[str]) -> tuple[int, bool]:
    """The first row below any titles, and whether it is a header."""
    late = [cells for _, cells in rows[len(rows) // 2 :]]
    width = Counter(map(len, late)).most_common(1)[0][0]
    late = [cells for cells in late if len(cells) == width]
    present = [[row[i] for row in late[:30] if not words.is_missing(row[i])] for i in range(width)]
    numeric = [i for i, cells in enumerate(present) if _mostly(map(is_value, cells), 0.75)]

    def is_known(cells: list[str]) -> bool:
        return any(plain(cell) in named or plain(cell) in words.COLUMN_NAMES for cell in cells)

    def names_values(cells: list[str]) -> list[bool]:
        return [not is_value(cells[i]) and not words.is_missing(cells[i]) for i in numeric if i < len(cells)]

    def is_header(cells: list[str]) -> bool:
        return len(cells) == width and (is_known(cells) or (bool(numeric) and all(names_values(cells))))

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
                    "Name every column, or set the file's `skip` if this line is a title."
                )
            # A title may happen to have as many cells as the header below it.
            worse = not is_known(cells) and (is_known(below) or not is_header(cells))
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
    if verdict is None:
        raise InputError(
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
    cells = {cell for row in body for cell in row}
    shapes = {re.sub(r"\d+", "0", cell) for cell in cells}
    like_data = any(cell and (cell in cells or re.sub(r"\d+", "0", cell) in shapes) for cell in first)
    if known:
        usual = all(plain(cell) in words.COLUMN_NAMES for cell in first) and cells.isdisjoint(first)
        return None if like_data and not usual else True
    return False if like_data or naming or len(first) == 1 else None


def _names_in_comment(above: list[str], delimiter: str, width: int) -> list[str] | None:
    """SNAP and numpy.savetxt put the header in the last comment."""
    comments = [line for line in above if line.strip()]
    names = text.split_line(comments[-1].lstrip("#% "), delimiter) if comments else []
    recognised = any(plain(name) in words.COLUMN_NAMES for name in names)
    return names if len(names) == width and recognised else None


def _decimal(sample: list[list[str]]) -> str:
    """A comma only where some number shows that it cannot be separating thousands."""
    cells = "\n".join(cell for row in sample for cell in row[:200])
    proof = re.search(r"^[-+]?(0,\d+|\d+,(\d\d?|\d{4,}))([eE][-+]?\d+)?$", cells, re.MULTILINE)
    against = re.search(r"^[-+]?\d+(\.\d+|,\d+,[\d,]+)$", cells, re.MULTILINE)
    return "," if proof and not against else "."
