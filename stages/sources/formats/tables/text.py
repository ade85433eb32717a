"""Text files as blocks of whole lines, and those as rows with their line numbers."""

import csv
import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, NamedTuple

from hopstream.stages.sources.formats.compression import unpacked
from hopstream.storage.errors import InputError

BLOCK_CHARACTERS = 1 << 20
MAX_LINE = 1 << 24  # characters
SPACES = " "  # as a delimiter, any run of spaces and tabs
COLONS = "::"  # the delimiter of MovieLens

csv.field_size_limit(max(MAX_LINE, csv.field_size_limit()))


class TextBlock(NamedTuple):
    path: Path
    first_line: int
    text: str

    def with_tabs_for_colons(self) -> "TextBlock":
        """The parsers take only one character for a delimiter."""
        return self._replace(text=self.text.replace(COLONS, "\t"))


class Syntax(NamedTuple):
    delimiter: str
    comment: re.Pattern[str]  # matches the start of a line that is a comment


@contextmanager
def opened(path: Path, encoding: str | None) -> Iterator[IO[str]]:
    """The contents of the file, compressed or not, as text."""
    if encoding is None or encoding.lower() in ("utf-8", "utf8"):
        encoding = "utf-8-sig"
    try:
        with unpacked(path) as stream:
            yield io.TextIOWrapper(stream, encoding, errors="surrogateescape")
    except (UnicodeError, LookupError) as error:
        raise InputError(f"{path} cannot be read as {encoding} ({error}). Correct its `encoding`.") from None


def blocks(path: Path, encoding: str | None, skip: int = 0) -> Iterator[TextBlock]:
    """The file after its first `skip` lines, as whole rows of about `BLOCK_CHARACTERS` at a time."""
    line = 1
    with opened(path, encoding) as file:
        while line <= skip and _rest_of_line(file, path, line):
            line += 1
        while text := file.read(BLOCK_CHARACTERS):
            lines = text.count("\n")
            pieces = [text, _rest_of_line(file, path, line + lines, begun=len(text) - text.rfind("\n") - 1)]
            # A quoted cell may span lines.
            quotes, extra = text.count('"') + pieces[1].count('"'), 0
            while quotes % 2 and pieces[-1] and extra < BLOCK_CHARACTERS:
                pieces.append(_rest_of_line(file, path, line + lines + len(pieces) - 1))
                quotes, extra = quotes + pieces[-1].count('"'), extra + len(pieces[-1])
            block = TextBlock(path, line, "".join(pieces))
            require_text(block)
            yield block
            line += lines + len(pieces) - 1


def _rest_of_line(file: IO[str], path: Path, line: int, begun: int = 0) -> str:
    text = file.readline(MAX_LINE + 1)
    if begun + len(text) - text.endswith("\n") > MAX_LINE:
        raise InputError(
            f"{path}, line {line:,} is longer than the limit of {MAX_LINE:,} characters. "
            "Give a table with one row a line, or an array."
        )
    return text


def require_text(block: TextBlock) -> None:
    suspect = not block.text.isascii() or "\0" in block.text  # much quicker than the search
    if suspect and (bad := re.search("[\0\udc80-\udcff]", block.text)):
        line = block.first_line + block.text.count("\n", 0, bad.start())
        raise InputError(
            f"{block.path}, line {line:,} is not UTF-8 text. Set its `encoding` (such as cp1252 or utf-16), "
            "or save it as UTF-8 CSV. For a headerless array, set `shape` and `dtype`."
        )


def split_line(line: str, delimiter: str) -> list[str]:
    if delimiter == SPACES:
        line = line.replace("\t", " ").strip()
    return [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])]


def rows_of(block: TextBlock, syntax: Syntax) -> Iterator[tuple[int, list[str]]]:
    """Each row that is neither blank nor a comment, with the line it starts on."""
    delimiter, start = syntax.delimiter, 0

    def lines() -> Iterator[str]:
        nonlocal start
        for number, line in enumerate(io.StringIO(block.text), block.first_line):
            if start or not syntax.comment.match(line):
                start = start or number
                yield line.replace("\t", " ").strip() if delimiter == SPACES else line.rstrip(" \n") + "\n"

    try:
        for cells in csv.reader(lines(), delimiter=delimiter, skipinitialspace=True, strict=True):
            cells = [cell.strip() for cell in cells]
            if any(cells):
                yield start, cells
            start = 0
    except csv.Error as error:
        if "field limit" in str(error):
            raise InputError(
                f"{block.path}, line {start:,} begins a cell longer than the limit of {MAX_LINE:,} "
                "characters. Shorten it, or close its quotation mark."
            ) from None
        raise InputError(
            f"{block.path}, line {start:,} has a misplaced or unclosed quotation mark ({error}). Correct it: "
            'inside a quoted cell, a quotation mark is written as "", not as \\".'
        ) from None
