"""OGB's gzipped CSV files, a block of lines at a time."""

import gzip
import io
from collections.abc import Iterator
from typing import Any

import numpy as np

from hopstream.stages.sources.datasets import zipstream
from hopstream.stages.sources.datasets.ogb_files import ArrayHeader, Member
from hopstream.stages.sources.datasets.ogb_reads import REMEDY, BatchTest, CheckedRows, check_crc_on_error
from hopstream.storage.errors import InputError
from hopstream.storage.rows import rebatch
from hopstream.storage.workdir_view import WorkdirView

MAX_LINE_BYTES = 4 << 20


class CsvLayout:
    """`members` and `headers` have the keys edges, labels and perhaps features. Edges are (edges, 2)."""

    exact = True
    edge_scratch_bytes = 0
    feature_scratch_bytes = 0

    def __init__(self, members: dict[str, Member], nodes: int, edges: int) -> None:
        self._members = members
        self.headers = {
            part: ArrayHeader((nodes, _width(each)), False, "f4") for part, each in members.items()
        }
        self.headers["edges"] = ArrayHeader((edges, 2), False, "i8")

    def resolve_headers(self, workdir: WorkdirView, search: bool) -> bool:
        return True

    def rows(self, part: str, is_valid: BatchTest, workdir: WorkdirView) -> CheckedRows:
        return CsvRows(self._members[part], part, self.headers[part], is_valid, workdir)


class CsvRows(CheckedRows):
    def _contents(self) -> Iterator[bytes]:
        return _text(self._member)

    def _unchecked_batches(self, start: int, size: int) -> Iterator[np.ndarray]:
        def wanted() -> Iterator[np.ndarray]:
            (rows, width), seen = self.shape, 0
            for block in _blocks(self._member, self.dtype, width):
                yield block[max(0, start - seen) : max(0, rows - seen)]
                seen += len(block)
            if seen != rows:
                raise InputError(f"{self.name} has {seen:,} rows, but {rows:,} are declared. {REMEDY}")

        return rebatch(wanted(), size)


def read_column(member: Member) -> np.ndarray:
    """The whole of a file of one integer a line."""
    with check_crc_on_error(_text(member)):
        return np.concatenate([np.empty((0, 1), np.int64), *_blocks(member, np.int64, 1)])[:, 0]


def read_count(member: Member, heading: str | None = None) -> int:
    """The number that a file holds: alone, or under `heading` in a row of several."""
    lines = zipstream.as_file(_text(member)).read(MAX_LINE_BYTES).split()
    try:
        (row,) = lines[1:] if heading else lines
        return int(row.split(b",")[lines[0].split(b",").index(heading.encode())] if heading else row)
    except ValueError:
        raise InputError(f"{member.name} does not hold the one count expected. {REMEDY}") from None


def _width(member: Member) -> int:
    return zipstream.as_file(_text(member)).readline(MAX_LINE_BYTES).count(b",") + 1


def _text(member: Member) -> Iterator[bytes]:
    with zipstream.as_archive_error(member.name), gzip.open(zipstream.as_file(member.pieces())) as file:
        yield from zipstream.pieces_of(file)


def _blocks(member: Member, dtype: Any, width: int) -> Iterator[np.ndarray]:
    file, line = zipstream.as_file(zipstream.read_ahead(_text(member))), 1
    while text := file.read(zipstream.PIECE_BYTES):
        rest = file.readline(MAX_LINE_BYTES)
        if len(rest) == MAX_LINE_BYTES:
            raise InputError(f"{member.name} has a line of more than {MAX_LINE_BYTES:,} bytes. {REMEDY}")
        text += rest
        block = _parse(text, dtype, width)
        if block is None:
            rows = enumerate(text.split(b"\n"), line)
            bad = next(number for number, row in rows if _parse(row, dtype, width) is None)
            raise InputError(f"{member.name}, line {bad:,}: expected {width} number(s). {REMEDY}")
        line += text.count(b"\n")
        yield block


def _parse(text: bytes, dtype: Any, width: int) -> np.ndarray | None:
    if not text.strip():
        return np.empty((0, width), dtype)
    # pandas, which wrote these files, saves a lone missing value as a pair of quotes.
    lines = io.BytesIO(text.replace(b'""', b"nan"))
    try:
        block = np.loadtxt(lines, dtype, comments=None, delimiter=",", ndmin=2)
    except ValueError:
        return None
    return block if block.shape[1] == width else None
