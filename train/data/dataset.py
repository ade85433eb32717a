"""A torch dataset over a store, for models of your own."""

import os
import shutil
import tempfile
import weakref
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils.data import Dataset

from hopstream.storage.errors import InputError
from hopstream.storage.rows import RowArray
from hopstream.training.data.matrices import Matrix, OwnMatrix, finite_rows, spans
from hopstream.training.data.opening import open_store
from hopstream.training.data.targets import Labels, Targets, read_splits

Item = tuple[torch.Tensor, torch.Tensor]


class HopDataset(Dataset[Item]):
    """Pairs of a node's hops, float32 of shape (hop, feature), and its label, int64 with -1 for unknown.

    `split` is train, valid, test, or None for every row. `hops` lists the hops wanted; None is all of them.
    `rows` holds the store's row for each item. Indexing with a list of items reads a whole batch.

    A store that hopstream wrote is read in place. The rows of any other are first copied to a temporary
    folder under `cache`, because scattered reads through zarr decode a whole chunk for each row.
    """

    def __init__(
        self,
        store: str | Path,
        split: str | None = None,
        hops: Sequence[int] | None = None,
        *,
        targets: Targets | None = None,
        arrays: Sequence[str] = (),
        hop_axis: int | None = None,
        cache: str | Path | None = None,
    ) -> None:
        opened = open_store(store, arrays, hop_axis)
        hops = range(len(opened.hops)) if hops is None else hops
        if not hops or not set(hops) <= set(range(len(opened.hops))):
            raise InputError(
                f"{opened.location} has hops 0 to {len(opened.hops) - 1}. Choose `hops` from them."
            )
        if split not in (None, "train", "valid", "test"):
            raise InputError(f"There is no split named {split}. Choose train, valid, test or None.")
        self.width, self.classes, self.class_names = opened.width, 0, None
        if split or opened.labels or (targets and targets.labels is not None):
            labels = Labels(opened, targets)
            self.rows = read_splits(opened, targets, labels)[split] if split else np.arange(opened.rows)
            self.labels = labels.take(self.rows)
            self.classes, self.class_names = labels.classes, labels.class_names
        else:
            self.rows, self.labels = np.arange(opened.rows), np.full(opened.rows, -1, np.int32)
        self._hops, self._places = [opened.hops[hop] for hop in hops], self.rows
        if not isinstance(self._hops[0], OwnMatrix):
            folder = Path(tempfile.mkdtemp(prefix="hopstream-", dir=cache))
            weakref.finalize(self, _remove_if_owner, folder, os.getpid())
            self._hops = [self._copy(hop, folder / str(index)) for index, hop in enumerate(self._hops)]
            self._places = np.arange(len(self.rows))

    def _copy(self, hop: Matrix, path: Path) -> Matrix:
        dtype = np.float16 if hop.dtype == np.float16 else np.float32
        array = RowArray.create(path, (len(self.rows), self.width), dtype)
        array.fill(finite_rows(hop, self.rows[piece], dtype) for piece in spans(len(self.rows), array.height))
        array.seal()
        return OwnMatrix(array)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: Any) -> Item:
        items = np.asarray(index, np.int64)
        places, back = np.unique(self._places[items.reshape(-1)], return_inverse=True)
        values = torch.empty((len(back), len(self._hops), self.width))
        for position, hop in enumerate(self._hops):
            values[:, position] = torch.from_numpy(finite_rows(hop, places, hop.dtype)[back])
        dtype = torch.float32 if self.labels.dtype.kind == "f" else torch.int64
        labels = torch.tensor(self.labels[items], dtype=dtype)
        return values.reshape(*items.shape, *values.shape[1:]), labels

    def __getitems__(self, indices: Sequence[int]) -> list[Item]:
        """DataLoader's way of asking for a batch at once."""
        return list(zip(*self[indices], strict=True))


def _remove_if_owner(folder: Path, owner: int) -> None:
    if os.getpid() == owner:  # a forked worker inherits the finaliser
        shutil.rmtree(folder, ignore_errors=True)
