"""Where a chain keeps its hops: each as one array, or some columns of each as groups."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from hopstream.storage import column_groups
from hopstream.storage.column_groups import ColumnGroups, HopTarget, group_height
from hopstream.storage.rows import RowArray
from hopstream.storage.workdir import Workdir

Recipe = dict[str, Any]


@dataclass(frozen=True)
class HopFiles:
    """Of hops with `width` columns. With `groups`, only of those columns."""

    workdir: Workdir
    width: int
    dtype: np.dtype
    groups: list[range] | None = None

    @property
    def row_bytes(self) -> int:
        """Of the whole hop."""
        return self.width * self.dtype.itemsize

    def _artefacts(self, recipe: Recipe) -> list[tuple[str, Recipe]]:
        if self.groups is None:
            return [("hop", recipe)]
        return [(column_groups.KIND, recipe | {"group": [each.start, each.stop]}) for each in self.groups]

    def paths(self, recipe: Recipe) -> list[Path]:
        return [self.workdir.locate(*each) for each in self._artefacts(recipe)]

    def has(self, recipe: Recipe) -> bool:
        """Without looking for damage."""
        return all(self.workdir.has(*each) for each in self._artefacts(recipe))

    def is_finished(self, recipe: Recipe) -> bool:
        """Damaged blocks are forgotten, and the workdir keeps the rest."""
        artefacts = [self.workdir.artefact(*each) for each in self._artefacts(recipe)]
        return all(artefact.finished for artefact in artefacts)

    def open(self, recipe: Recipe) -> HopTarget:
        return _side_by_side(list(map(RowArray, self.paths(recipe))))

    def create(self, recipe: Recipe, rows: int) -> HopTarget:
        """Start the hop, or carry on with it."""
        paths = [self.workdir.artefact(*each).path for each in self._artefacts(recipe)]
        if self.groups is None:
            return RowArray.create(paths[0], (rows, self.width), self.dtype)
        height, pairs = group_height(rows, self.row_bytes), zip(paths, self.groups, strict=True)
        return _side_by_side(
            [RowArray.create(p, (rows, len(g)), self.dtype, height=height) for p, g in pairs]
        )


def _side_by_side(arrays: list[RowArray]) -> HopTarget:
    return arrays[0] if len(arrays) == 1 else ColumnGroups(arrays)
