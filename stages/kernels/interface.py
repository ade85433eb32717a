"""What the engine hands to a kernel, on any device.

The rule of one hop from rows m, with Â_ij = row_scale_i × A_ij × column_scale_j:

    m̂_i = Σ_j Â_ij f(m_i, m_j) m_j        over the neighbours and the self loop, whose f is 1
    c_i = cos(m̂_i, m_i),  g_i = sigmoid((1 − 2 c_i) / T)
    m_i ← g_i m̂_i + (1 − g_i) m_i
"""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

# f: 1, exp(−decay ‖m_i − m_j‖), or max(0, cos(m_i, m_j))
UNIFORM, RBF, COSINE = range(3)
# The new m_i: m̂_i alone, the gate above, or m_i + residual × m̂_i
REPLACE, GATE, RESIDUAL = range(3)
NORM_EPSILON = 1e-10
# Rows with more entries than this are hubs: they are summed in float64, from float32 partial sums.
HUB_ENTRIES = 512
# Columns of `Band.measures`. The last three count a row's values; FLUSHED ones round to 0 when stored.
COSINE_WITH_PREVIOUS, SQUARED_NORM, NONZERO, FLUSHED, OVERFLOWED = range(5)
MEASURES = 5


class Rule(NamedTuple):
    """The formula applied in one hop."""

    similarity: int = UNIFORM
    decay: float = 0.0  # 1 / 2σ²
    renormalize: bool = False  # divide each row's weights Â_ij f by their sum
    mix: int = REPLACE
    temperature: float = 1.0
    residual: float = 0.0


class Band(NamedTuple):
    """The rows being computed. `out` may be the same array as `own`."""

    own: np.ndarray  # (rows, width): the previous hop's values
    scales: np.ndarray  # (rows, 2) float32: row_scale_i, and A_ii × column_scale_i
    offsets: np.ndarray  # (rows + 1,) int64, from 0
    out: np.ndarray
    measures: np.ndarray  # (rows, MEASURES) float32, filled with `out`


class Entries(NamedTuple):
    """The band's CSR entries from number `first` on. Usually all of them; a hub may span several."""

    first: int
    columns: np.ndarray  # uint32, ascending within each row
    weights: np.ndarray  # float32; empty if the graph has none


class Panel(NamedTuple):
    """The previous hop from row `first` on, in chunks of `height` rows except the last."""

    first: int
    height: int  # a power of two, unless there is one chunk
    chunks: Sequence[np.ndarray]
    column_scales: np.ndarray  # float32, one for each row

    @property
    def stop(self) -> int:
        return self.first + len(self.column_scales)


class Kernel(Protocol):
    """Call `begin`, then for each run of entries `load` and one `gather` a panel, in ascending order."""

    def begin(self, band: Band) -> None: ...

    def load(self, entries: Entries) -> None: ...

    def gather(self, panel: Panel, last: bool) -> None:
        """Add the entries whose columns lie in the panel. The `last` call also fills `out` and `measures`."""
