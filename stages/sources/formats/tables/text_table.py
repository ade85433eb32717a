"""Text tables. The first rows show how one is written; if they do not, the error names the setting."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path

from hopstream.stages.sources.formats.compression import size_of_contents
from hopstream.stages.sources.formats.refused import require_text_file
from hopstream.stages.sources.formats.tables import text
from hopstream.stages.sources.formats.tables.table_part import SAMPLE_ROWS, Cells, TableHints, TablePart
from hopstream.stages.sources.formats.tables.text_header import (
    has_row_names,
    mostly,
    names_in_comment,
    starts_with_shape,
    top_of_table,
)
from hopstream.storage.errors import InputError

NAMED_DELIMITERS = {"tab": "\t", "\\t": "\t", "space": text.SPACES, "comma": ",", "semicolon": ";"}
# A spreadsheet's #N/A or #REF! is a bad row, not a comment.
ANY_COMMENT = re.compile(r"\s*(?!#[A-Z/0]+[!?]|#N/A)[#%]")
STARTS_WITH_NUMBER = re.compile(r'[\s",;]*-?\d[\d.]*+([eE][-+]\d+)?(?![\w])')
QUOTED_CELL = re.compile(r'(?<![^\n\t;|, ])"(?:[^"]++|"")*+"(?![^\n\t;|, ])')
SEPARATORS_HIDDEN = str.maketrans("\n\t;|, ", "______")
# Excel takes the delimiter from such a first line, and pads it like a row when it saves the file again.
DELIMITER_LINE = re.compile(r'"?sep=(.)"?[\t;|, ]*$', re.IGNORECASE | re.MULTILINE)


@dataclass(kw_only=True)
class TextPart(TablePart):
    syntax: text.Syntax
    encoding: str | None
    has_colons: bool  # as its delimiter, for which `syntax` has a tab
    skip: int = 0  # lines above the first row of data

    def first_line(self) -> str:
        """The file's first line, even if it is skipped."""
        with text.opened(self.path, self.encoding) as file:
            return file.readline(text.BLOCK_CHARACTERS)

    def batches(self, columns: list[int], empty: list[int]) -> Iterator[Callable[[], Cells]]:
        from hopstream.stages.sources.formats.tables.text_cells import parse_block

        for block in text.blocks(self.path, self.encoding, self.skip):
            block = block.with_tabs_for_colons() if self.has_colons else block
            yield partial(parse_block, block, self, self.syntax, columns, empty)


def open_text_table(path: Path, hints: TableHints) -> TablePart:
    require_text_file(path)
    given = hints.text_format
    block = next(text.blocks(path, given.encoding, given.skip or 0), text.TextBlock(path, 1, ""))
    if block.text.startswith("%%MatrixMarket"):
        raise InputError(f"{path} is a Matrix Market file. Give it alone, with a name that ends in .mtx.")
    if declared := DELIMITER_LINE.match(block.text):
        block = block._replace(text=block.text[declared.end() :])
        given = given.model_copy(update={"delimiter": given.delimiter or declared[1]})
    lines = block.text.split("\n", 20 * SAMPLE_ROWS)[: 20 * SAMPLE_ROWS]
    outlines = _outlines(lines)
    content = [line for line in outlines if line.strip(' \t,;|"')]
    uncommented = [line for line in content if not ANY_COMMENT.match(line)][:SAMPLE_ROWS]
    delimiter = _delimiter(path, given.delimiter, uncommented or content[:SAMPLE_ROWS])
    if has_colons := delimiter == text.COLONS:
        block, delimiter = block.with_tabs_for_colons(), "\t"
    # In a table of text ids, a line that starts with #tag is a row and not a comment.
    numeric = mostly(bool(STARTS_WITH_NUMBER.match(line)) for line in uncommented[len(uncommented) // 2 :])
    tagless = re.compile(rf"\s*[#%]([\s#%]|[^{re.escape(delimiter)}]*$)")
    syntax = text.Syntax(delimiter, ANY_COMMENT if numeric else tagless)
    rows = list(islice(text.rows_of(block, syntax), SAMPLE_ROWS))
    part = partial(
        TextPart, path, delimiter=delimiter, syntax=syntax, encoding=given.encoding, has_colons=has_colons
    )
    size = size_of_contents(path)
    if not rows:
        return part(None, [], size)
    line_length = len(block.text) / (block.text.count("\n") or 1)
    estimate = int(size / line_length * (len(outlines) / len(lines)))
    is_whole = len(rows) < SAMPLE_ROWS and len(block.text) < text.BLOCK_CHARACTERS
    if given.skip is None and starts_with_shape(rows, None if is_whole else estimate):
        del rows[0]
    if given.header is not False and has_row_names(rows, lines, block.first_line):
        rows[0][1].insert(0, "")
    top, has_header = top_of_table(path, rows, given, hints.column_names)
    names = rows[top][1] if has_header else None
    body = rows[top + has_header :]
    if names is None and given.header is None:
        names = names_in_comment(lines[: rows[top][0] - block.first_line], delimiter, len(body[0][1]))
    skip = body[0][0] - 1 if body else rows[top][0]
    sample = [cells for _, cells in body]
    return part(names, sample, estimate, decimal=given.decimal or _decimal(sample), skip=skip)


def _outlines(lines: list[str]) -> list[str]:
    """A line for each row, without what a quoted cell holds that would look like a delimiter."""
    hidden = QUOTED_CELL.sub(lambda cell: cell[0].translate(SEPARATORS_HIDDEN), "\n".join(lines))
    return [line[: text.MAX_LINE] for line in hidden.split("\n")]


def _delimiter(path: Path, given: str | None, lines: list[str]) -> str:
    if given is not None:
        delimiter = NAMED_DELIMITERS.get(given, given)
        if not re.fullmatch(r'::|(?!["\r\n])[\0-\x7f]', delimiter):
            raise InputError(
                f"{path}: the delimiter {given!r} is not one character, tab, space or ::. Correct it."
            )
        return delimiter

    def agreement(delimiter: str) -> float:
        if not any(delimiter in line for line in lines):
            return 0
        widths = Counter(len(text.split_line(line, delimiter)) for line in lines)
        return max((count for width, count in widths.items() if width > 1), default=0) / len(lines)

    lines = lines[:50]
    best = max("\t;|,", key=agreement)
    # Only after a number, and if nothing else fits, since an id such as Gene::7 has colons too.
    has_colons = mostly(bool(re.match(r"\d+::", line)) for line in lines)
    if has_colons and max(map(agreement, (best, text.SPACES))) < 0.9:
        return text.COLONS
    spaced = mostly(bool(re.match(r"\s*-?[\d.]+ +-?\d", line)) for line in lines)
    if spaced and agreement(text.SPACES) >= agreement(best):
        return text.SPACES
    if agreement(best) > 0.5:
        return best
    return text.SPACES if agreement(text.SPACES) > 0.5 else best if agreement(best) else ","


def _decimal(sample: list[list[str]]) -> str:
    """A comma only where some number shows that it cannot be separating thousands."""
    cells = "\n".join(cell for row in sample for cell in row[:200] if "\n" not in cell)
    proof = re.search(r"^[-+]?(0,\d+|\d+,(\d\d?|\d{4,}))([eE][-+]?\d+)?$", cells, re.MULTILINE)
    against = re.search(r"^[-+]?\d+(\.\d+|,\d+,[\d,]+)$", cells, re.MULTILINE)
    return "," if proof and not against else "."
