"""One NPA hop of 128 float16 columns in hand-written C, as a yardstick. The repository lacks the C."""

import ctypes
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import scipy.sparse

from benchmarks.speed.peers import Hop
from hopstream.stages.kernels.cpu.kernel import aligned_empty

ROWS_A_CALL, AHEAD, PADDING = 16_384, 32, 256


def ceiling_hop(
    source: Path,
    folder: Path,
    matrix: scipy.sparse.csr_array,
    features: np.ndarray,
    sigma: float,
    threads: int,
) -> Hop:
    """`matrix` includes the self loops. T is 10."""
    library = folder / "ceiling.so"
    subprocess.run(
        ["gcc", "-O3", "-march=native", "-shared", "-fPIC", source, "-lm", "-o", library], check=True
    )
    npa = ctypes.CDLL(str(library)).npa
    npa.argtypes = [*[ctypes.c_void_p] * 5, ctypes.c_int64, ctypes.c_int64, ctypes.c_float, ctypes.c_int]
    rows, out = (aligned_empty(features.shape, np.float16) for _ in range(2))
    rows[:], out[:] = features, 0
    scales = (np.diff(matrix.indptr) ** -0.5).astype(np.float32)
    arrays = (
        matrix.indptr.astype(np.int64),
        np.pad(matrix.indices.astype(np.uint32), (0, PADDING)),
        scales,
        rows,
        out,
    )

    def some_rows(start: int) -> None:
        stop = min(len(rows), start + ROWS_A_CALL)
        npa(*(array.ctypes.data for array in arrays), start, stop, 0.5 / sigma**2, AHEAD)

    def hop() -> np.ndarray:
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(some_rows, range(0, len(rows), ROWS_A_CALL)))
        return out

    return hop
