"""One hop by other libraries, in memory."""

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

from hopstream.stages.kernels.cpu.kernel import CpuKernel, aligned_empty
from hopstream.stages.kernels.interface import MEASURES, Band, Entries, Panel, Rule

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


def pyg_sign(folder: Path, hops: int, threads: int) -> np.ndarray:
    """From the .npy files to the last hop, in memory, with the same reverse edges and self loops as ours."""
    from torch_geometric.data import Data
    from torch_geometric.transforms import SIGN
    from torch_geometric.utils import add_remaining_self_loops, to_undirected

    torch.set_num_threads(threads)
    features, pairs = (torch.from_numpy(np.load(folder / f"{name}.npy")) for name in ("features", "edges"))
    edges, _ = add_remaining_self_loops(
        to_undirected(pairs.T.long(), num_nodes=len(features)), num_nodes=len(features)
    )
    return SIGN(hops)(Data(x=features, edge_index=edges))[f"x{hops}"].numpy()


def our_kernel(matrix: scipy.sparse.csr_array, features: np.ndarray, threads: int) -> Hop:
    """Our plain hop as the peers run theirs: in memory, into a new array."""
    rows, pool = aligned_empty(features.shape, features.dtype), ThreadPoolExecutor(threads)
    rows[:], scales = features, (np.diff(matrix.indptr) ** -0.5).astype(np.float32)
    row_scales, offsets = np.column_stack([scales, 0 * scales]), matrix.indptr.astype(np.int64)
    entries = Entries(0, matrix.indices.astype(np.uint32), np.empty(0, np.float32))

    def hop() -> np.ndarray:
        kernel, out = CpuKernel(Rule(), pool, threads, len(rows)), aligned_empty(rows.shape, rows.dtype)
        kernel.begin(Band(rows, row_scales, offsets, out, np.empty((len(rows), MEASURES), np.float32)))
        kernel.load(entries)
        kernel.gather(Panel(0, len(rows), [rows], scales), last=True)
        return out

    return hop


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
