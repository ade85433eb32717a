"""What a named series propagates: hop 0 for each value of `of`."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from hopstream.stages.features import features_recipe
from hopstream.stages.graph.build import Graph
from hopstream.stages.projection import batch_rows
from hopstream.stages.propagation import masking
from hopstream.stages.propagation.hop_zero import hop_zero
from hopstream.stages.selection import filtered
from hopstream.stages.settings import SeriesSettings
from hopstream.steps.job import Job
from hopstream.steps.recipes import Recipes
from hopstream.storage.artefact import fingerprint
from hopstream.storage.errors import InputError
from hopstream.storage.rows import CHUNK_BYTES, RowArray
from hopstream.storage.schema import SAMPLED_NEIGHBOURS, SeriesInfo

DEGREE_COLUMNS, DEGREE_BATCH_ROWS = 3, 1 << 18

# Takes propagated rows and the kept rows that will hold them, and gives the columns that those may see.
Mask = Callable[[np.ndarray, np.ndarray], np.ndarray]


class Slab(NamedTuple):
    """Columns of hop 0 that are propagated together."""

    recipe: dict[str, Any]
    width: int
    make: Callable[[], RowArray]


class Origin:
    """`features` is the source's width, and `classes` that of its labels as they are propagated."""

    def __init__(self, name: str, settings: SeriesSettings, default_dtype: str) -> None:
        self.name, self.settings, self.itemsize = name, settings, np.dtype(settings.dtype).itemsize
        # Features are read as the default series stores them, so that one copy serves both.
        self.reading = settings.model_copy(update={"dtype": default_dtype})

    def recipe(self, recipes: Recipes, graph: dict[str, Any]) -> dict[str, Any]:
        raise NotImplementedError

    def widths(self, features: int, classes: int) -> list[int]:
        """The columns that each slab adds to the result."""
        raise NotImplementedError

    def slabs(self, job: Job, graph: Graph) -> list[Slab]:
        raise NotImplementedError

    def copies(self, classes: int) -> int:
        """The columns that are propagated for each column of the result."""
        return 1

    def memory(self, nodes: int, features: int) -> int:
        """The bytes that making hop 0 takes, once the features are stored."""
        return 0

    def shared_disk(self, nodes: int, features: int) -> dict[Any, int]:
        """The bytes of what it leaves for later series, by a key that is equal for equal arrays."""
        normalize, dtype = self.reading.normalize, self.reading.dtype
        return {(normalize, dtype): nodes * features * np.dtype(dtype).itemsize}

    def mask(self, job: Job) -> Mask | None:
        return None

    def extras(self, recipes: Recipes) -> dict[str, Any]:
        """The recipes of its members other than hops, which `slabs` makes."""
        return {}

    def digests(self, job: Job) -> dict[str, str]:
        return {}

    def stored_widths(self, features: int, classes: int) -> list[int]:
        """As `widths`, but a sampled neighbour gives only the first columns of the first slab."""
        widths = self.widths(features, classes)
        return [min(widths[0], self.settings.sampled_columns)] if self.settings.sampled else widths

    def describe(self, features: int, classes: int) -> SeriesInfo:
        """As far as that is known before any work."""
        nodes = SAMPLED_NEIGHBOURS if self.settings.sampled else 1
        width = nodes * sum(self.stored_widths(features, classes))
        return SeriesInfo(self.settings.model_dump(mode="json"), width)

    def _features(self, job: Job) -> RowArray:
        return job.pinned(hop_zero(job.dataset, self.reading, job.workdir, job.runtime))

    def _features_recipe(self, recipes: Recipes) -> dict[str, Any]:
        return features_recipe(recipes.dataset.features, self.reading)


class Features(Origin):
    def __init__(self, name: str, settings: SeriesSettings, default_dtype: str) -> None:
        super().__init__(name, settings, settings.dtype)  # what it reads is its hop 0

    def recipe(self, recipes: Recipes, graph: dict[str, Any]) -> dict[str, Any]:
        return self._features_recipe(recipes)

    def widths(self, features: int, classes: int) -> list[int]:
        return [features]

    def slabs(self, job: Job, graph: Graph) -> list[Slab]:
        width = job.dataset.features.shape[1]
        return [Slab(self._features_recipe(job.recipes), width, partial(self._features, job))]


class Degrees(Origin):
    """ln(1 + degree), 1 / degree, and ln(1 + the norm of the node's features)."""

    def recipe(self, recipes: Recipes, graph: dict[str, Any]) -> dict[str, Any]:
        return {"degrees": graph, "norms": self._features_recipe(recipes), "dtype": self.settings.dtype}

    def widths(self, features: int, classes: int) -> list[int]:
        return [DEGREE_COLUMNS]

    def memory(self, nodes: int, features: int) -> int:
        return min(3 * CHUNK_BYTES, nodes * (4 * features + 64))

    def shared_disk(self, nodes: int, features: int) -> dict[Any, int]:
        with_norms = nodes * (DEGREE_COLUMNS * self.itemsize + 4)
        return super().shared_disk(nodes, features) | {self.name: with_norms}

    def slabs(self, job: Job, graph: Graph) -> list[Slab]:
        recipe, shape = self.recipe(job.recipes, graph.recipe), (job.dataset.nodes, DEGREE_COLUMNS)
        columns = partial(self._columns, job, graph)
        make = partial(job.workdir.array, "hop", recipe, shape, self.settings.dtype, columns)
        return [Slab(recipe, DEGREE_COLUMNS, make)]

    def _columns(self, job: Job, graph: Graph) -> Iterator[np.ndarray]:
        recipe, shape = {"norms of": self._features_recipe(job.recipes)}, (job.dataset.nodes,)
        norms = job.pinned(job.workdir.array("norms", recipe, shape, np.float32, partial(self._norms, job)))
        batches = (array.batches(size=DEGREE_BATCH_ROWS) for array in (graph.degrees, norms))
        for degrees, log_norms in zip(*batches, strict=True):
            yield np.column_stack([np.log1p(degrees[:, 0]), 1 / np.maximum(degrees[:, 0], 1), log_norms])

    def _norms(self, job: Job) -> Iterator[np.ndarray]:
        features = self._features(job)
        for batch in features.batches(size=batch_rows(features.shape[1])):
            yield np.log1p(np.sqrt(np.einsum("ij,ij->i", batch, batch, dtype=np.float32)))


class MaskedLabels(Origin):
    """The training labels, with a copy for each fold."""

    def recipe(self, recipes: Recipes, graph: dict[str, Any]) -> dict[str, Any]:
        return {"seeds": recipes.targets, "folds": self.settings.folds, "dtype": self.settings.dtype}

    def widths(self, features: int, classes: int) -> list[int]:
        return list(map(len, masking.class_slabs(classes, self.copies(classes))))

    def copies(self, classes: int) -> int:
        return masking.fold_count(self.settings.folds, classes, self.settings.method == "sample")

    def memory(self, nodes: int, features: int) -> int:
        return 3 * nodes + 4 * min(CHUNK_BYTES, 4 * masking.SLAB_COLUMNS * nodes)

    def shared_disk(self, nodes: int, features: int) -> dict[Any, int]:
        return {}

    def slabs(self, job: Job, graph: Graph) -> list[Slab]:
        targets = job.targets
        assert targets is not None
        if job.dataset.amounts and self.itemsize < 4:
            raise InputError(f"Amounts do not fit in float16. Leave propagate.series.{self.name}.dtype out.")
        whole, folds = self.recipe(job.recipes, graph.recipe), self.copies(targets.seed_columns)

        def slab(classes: range) -> Slab:
            recipe, width = whole | {"classes": [classes.start, classes.stop]}, folds * len(classes)
            shape, seeds = (job.dataset.nodes, width), partial(masking.masked_seeds, targets, folds, classes)
            make = partial(job.workdir.array, "hop", recipe, shape, self.settings.dtype, seeds)
            return Slab(recipe, width, make)

        return list(map(slab, masking.class_slabs(targets.seed_columns, folds)))

    def mask(self, job: Job) -> Mask:
        assert job.targets is not None
        folds, kept = self.copies(job.targets.seed_columns), job.kept.mask() if job.kept else None
        readers = np.concatenate(list(filtered(masking.node_folds(job.targets, folds), kept)))
        return lambda values, rows: masking.readable_copy(values, readers[rows], folds)

    def digests(self, job: Job) -> dict[str, str]:
        return {"class names": fingerprint(job.dataset.class_names)}
