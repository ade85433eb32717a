"""What the models share that read series of any kind and width."""

from hopstream.storage.schema import SeriesInfo
from hopstream.training.data.matrices import PIECE_BYTES, PIECE_COPIES
from hopstream.training.models.neural import WINDOW_BYTES, fits_in_memory
from hopstream.training.models.spec import ModelSpec, Shape


class AnySeriesSpec(ModelSpec):
    reads_several_stores = reads_paths = True

    def can_read(self, series: SeriesInfo, width: int) -> bool:
        return True

    def block_widths(self, counts: list[int], widths: list[int]) -> list[int]:
        return [sum(super().block_widths(counts, widths))]

    def table_columns(self, shape: Shape, rows: int) -> int:
        """The columns of the widest table of gathered rows."""
        return shape.columns

    def cache_bytes(self, shape: Shape, rows: int, itemsize: int, spare: int) -> int:
        size = 4 * rows * self.table_columns(shape, rows)
        return 0 if fits_in_memory(size, spare) else size

    def common_bytes(self, shape: Shape, rows: int, fitting: int) -> int:
        """`fitting` bytes or those of gathering rows, beside the rows' places and validation outputs."""
        held = rows * self.row_bytes(shape) + self.judging_bytes(shape, rows)
        return held + max(PIECE_COPIES * PIECE_BYTES, fitting + WINDOW_BYTES)
