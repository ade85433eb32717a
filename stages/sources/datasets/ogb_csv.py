"""OGB's gzipped CSV files, a block of lines at a time."""

import io
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from hopstream.stages.sources.datasets import zipstream
from hopstream.stages.sources.datasets.ogb_files import OgbFiles
from hopstream.stages.sources.datasets.ogb_reads import check_crc_on_error
from hopstream.storage.errors import InputError
from hopstream.storage.rows import rebatch

MAX_LINE_BYTES = 4 << 20
REMEDY = "Replace it with the file that OGB publishes."


@dataclass(frozen=True)
class CsvMember:
    files: OgbFiles
    member: str

    @property
    def name(self) -> str:
        return self.files.name(self.member)

    def verify(self) -> None:
        zipstream.drain(self._text())

    def width(self) -> int:
        with check_crc_on_error(self.verify):
            return zipstream.as_file(self._text()).readline(MAX_LINE_BYTES).count(b",") + 1

    def column(self) -> np.ndarray:
        """The whole of a file of one integer a line."""
        with check_crc_on_error(self.verify):
            return np.concatenate([np.empty((0, 1), np.int64), *self._blocks(np.int64, 1)])[:, 0]

    def count(self, heading: str | None = None) -> int:
        """The number that a file holds: alone, or under `heading` in a row of several."""
        lines = zipstream.as_file(self._text()).read(MAX_LINE_BYTES).split()
        try:
            (row,) = lines[1:] if heading else lines
            return int(row.split(b",")[lines[0].split(b",").index(heading.encode())] if heading else row)
        except ValueError:
            raise InputError(f"{self.name} does not hold the one count expected. {REMEDY}") from None

    def batches(self, shape: tuple[int, ...], dtype: Any, start: int, size: int) -> Iterator[np.ndarray]:
        def wanted() -> Iterator[np.ndarray]:
            seen = 0
            for block in self._blocks(dtype, shape[1]):
                yield block[max(0, start - seen) : max(0, shape[0] - seen)]
                seen += len(block)
            if seen != shape[0]:
                raise InputError(f"{self.name} has {seen:,} rows, but {shape[0]:,} are declared. {REMEDY}")

        return rebatch(wanted(), size)

    def _text(self) -> Iterator[bytes]:
        return zipstream.gunzipped(self.files.pieces(self.member), self.name)

    def _blocks(self, dtype: Any, width: int) -> Iterator[np.ndarray]:
        file, line = zipstream.as_file(zipstream.read_ahead(self._text())), 1
        while text := file.read(zipstream.PIECE_BYTES):
            rest = file.readline(MAX_LINE_BYTES)
            if len(rest) == MAX_LINE_BYTES:
                raise InputError(f"{self.name} has a line of more than {MAX_LINE_BYTES:,} bytes. {REMEDY}")
            text += rest
            block = _parse(text, dtype, width)
            if block is None:
                rows = enumerate(text.split(b"\n"), line)
                bad = next(number for number, row in rows if _parse(row, dtype, width) is None)
                raise InputError(f"{self.name}, line {bad:,}: expected {width} number(s). {REMEDY}")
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
