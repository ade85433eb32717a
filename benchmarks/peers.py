"""One hop by other libraries, in memory, and the loop that bounds them all."""

import os
import sys
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import scipy.sparse
import torch
from numba import njit

from hopstream.stages.kernels.cpu import simd
from hopstream.stages.kernels.cpu.kernel import aligned_empty

warnings.filterwarnings("ignore", "Sparse (invariant|CS[RC] tensor)")

Hop = Callable[[], np.ndarray]
NPA_BLOCK_ROWS = 512  # keeps PyTorch's per-edge tensors in cache, which is its quickest form


def symmetrised(edges: np.ndarray, nodes: int) -> scipy.sparse.csr_array:
    ends = (np.concatenate([edges[:, 0], edges[:, 1]]), np.concatenate([edges[:, 1], edges[:, 0]]))
    return scipy.sparse.coo_array((np.ones(len(ends[0]), bool), ends), shape=(nodes, nodes)).tocsr()


def normalised(adjacency: scipy.sparse.csr_array) -> scipy.sparse.csr_array:
    matrix = (adjacency + scipy.sparse.eye_array(adjacency.shape[0], dtype=bool, format="csr")).astype(
        np.float32
    )
    counts = np.diff(matrix.indptr)
    scales = (counts**-0.5).astype(np.float32)
    matrix.data = np.repeat(scales, counts) * scales[matrix.indices]
    return matrix


def scipy_hop(matrix: scipy.sparse.csr_array, features: np.ndarray, threads: int) -> Hop:
    """SciPy has one thread, so it is given a block of rows on each."""
    cuts = np.searchsorted(matrix.indptr, np.linspace(0, matrix.nnz, threads + 1)[:-1]).tolist()
    blocks = [matrix[start:stop] for start, stop in zip(cuts, [*cuts[1:], None], strict=True)]
    return lambda: np.concatenate(
        list(ThreadPoolExecutor(threads).map(lambda block: block @ features, blocks))
    )


def torch_hop(matrix: scipy.sparse.csr_array, features: np.ndarray, threads: int) -> Hop:
    torch.set_num_threads(threads)
    sparse = torch.sparse_csr_tensor(
        *map(torch.from_numpy, (matrix.indptr, matrix.indices, matrix.data)), matrix.shape
    )
    return lambda: (sparse @ torch.from_numpy(features)).numpy()


def mkl_hop(matrix: scipy.sparse.csr_array, features: np.ndarray, threads: int) -> Hop:
    for library in Path(sys.prefix, "lib").glob("libmkl_rt.so*"):
        os.environ.setdefault("MKL_RT", str(library))
    os.environ.setdefault("MKL_THREADING_LAYER", "GNU")  # the OpenMP that torch has loaded
    import sparse_dot_mkl

    sparse_dot_mkl.mkl_set_num_threads(threads)
    return partial(sparse_dot_mkl.dot_product_mkl, scipy.sparse.csr_matrix(matrix), features)


def pyg_hop(matrix: scipy.sparse.csr_array, features: np.ndarray, threads: int) -> Hop:
    """The transform normalises the adjacency itself, and that is part of its time."""
    from torch_geometric.data import Data
    from torch_geometric.transforms import SIGN

    torch.set_num_threads(threads)
    entries = matrix.tocoo()
    edge_index = torch.from_numpy(np.stack([entries.col, entries.row]).astype(np.int64))
    return lambda: SIGN(1)(Data(x=torch.from_numpy(features), edge_index=edge_index)).x1.numpy()


def torch_npa(
    matrix: scipy.sparse.csr_array, features: np.ndarray, sigma: float, temperature: float
) -> np.ndarray:
    values, out = torch.from_numpy(features), torch.empty(features.shape)
    offsets, columns, weights = map(torch.from_numpy, (matrix.indptr, matrix.indices, matrix.data))
    for start in range(0, len(values), NPA_BLOCK_ROWS):
        own, bounds = values[start : start + NPA_BLOCK_ROWS], offsets[start : start + NPA_BLOCK_ROWS + 1]
        entries = slice(int(bounds[0]), int(bounds[-1]))
        rows = torch.repeat_interleave(bounds.diff().long())
        others = values.index_select(0, columns[entries])
        distances = own.index_select(0, rows).sub_(others).norm(dim=1)
        others *= (weights[entries] * torch.exp(distances / (-2 * sigma**2)))[:, None]
        gathered = torch.zeros_like(own).index_add_(0, rows, others)
        gate = torch.sigmoid((1 - 2 * torch.cosine_similarity(gathered, own)) / temperature)[:, None]
        out[start : start + NPA_BLOCK_ROWS] = gate * gathered + (1 - gate) * own
    return out.numpy()


@njit(nogil=True, cache=True)
def _gather(rows: np.ndarray, columns: np.ndarray, ahead: int) -> int:
    total = np.uint64(0)
    for entry in range(len(columns) - ahead):
        if ahead:
            simd.prefetch(np.int64(rows.ctypes.data) + np.int64(columns[entry + ahead]) * rows.strides[0])
        for word in range(0, rows.shape[1], 8):
            total += rows[np.uint32(columns[entry]), word]
    return total


def gather_loops(columns: np.ndarray, nodes: int, row_bytes: int, threads: int) -> list[Callable[[], object]]:
    """Loops that only touch each cache line of the same rows, with and without prefetching."""
    rows = aligned_empty((nodes, row_bytes // 8), np.uint64)
    rows.fill(1)
    _gather(rows, columns[:64], 0)

    def loop(ahead: int) -> object:
        return list(
            ThreadPoolExecutor(threads).map(
                lambda part: _gather(rows, part, ahead), np.array_split(columns, 64)
            )
        )

    return [partial(loop, ahead) for ahead in (0, 16)]
