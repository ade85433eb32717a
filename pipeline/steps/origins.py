"""What a named series propagates: hop 0 for each value of `of`."""

from collections.abc import Callable, Iterator
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from hopstream.stages import projection
from hopstream.stages.features import chunk_memory, features_recipe, store_features
from hopstream.stages.graph.build import Graph
from hopstream.stages.propagation import masking
from hopstream.stages.selection import filtered
from hopstream.stages.settings import SeriesSettings
from hopstream.steps.job import Job
from hopstream.steps.recipes import Recipes
from hopstream.storage.artefact import fingerprint
from hopstream.storage.errors import InputError
from hopstream.storage.rows import CHUNK_BYTES, RowArray
from hopstream.storage.schema import projection_member
from hopstream.storage.workdir_view import WorkdirView

# Takes propagated rows and the kept rows that will hold them, and gives the columns that those may see.
Mask = Callable[[np.ndarray, np.ndarray], np.ndarray]


class Slab(NamedTuple):
    """Columns of hop 0 that are propagated together."""

    recipe: dict[str, Any]
    width: int
    make: Callable[[], RowArray]


class Origin:
    """`features` and `classes` are the numbers of them in the source."""

    def __init__(self, name: str, settings: SeriesSettings) -> None:
        self.name, self.settings = name, settings

    def recipe(self, recipes: Recipes, graph: dict[str, Any]) -> dict[str, Any]:
        raise NotImplementedError

    def widths(self, features: int, classes: int) -> list[int]:
        """The columns that each slab adds to the result."""
        raise NotImplementedError

    def copies(self, classes: int) -> int:
        """The columns that are propagated for each of those."""
        return 1

    def memory(self, nodes: int, features: int) -> int:
        """The bytes that making hop 0 takes."""
        return 2 * chunk_memory(nodes, features, 4, 4)

    def slabs(self, job: Job, graph: Graph) -> list[Slab]:
        raise NotImplementedError

    def mask(self, job: Job) -> Mask | None:
        return None

    def extras(self, recipes: Recipes) -> dict[str, Any]:
        """The recipes of its members other than hops, which `slabs` makes."""
        return {}

    def digests(self, job: Job) -> dict[str, str]:
        return {}

    def _features(self, job: Job, dtype: str | None = None) -> RowArray:
        """Hop 0 of the features as given, which is the default series' unless the settings differ."""
        settings = self.settings.model_copy(update={"dtype": dtype or job.recipes.settings.propagate.dtype})
        return job.pinned(store_features(job.dataset.features, settings, job.workdir, job.runtime))

    def _features_recipe(self, recipes: Recipes) -> dict[str, Any]:
        return recipes.features | {"propagate.normalize": self.settings.normalize}


class Features(Origin):
    def recipe(self, recipes: Recipes, graph: dict[str, Any]) -> dict[str, Any]:
        return features_recipe(recipes.dataset.features, self.settings)

    def widths(self, features: int, classes: int) -> list[int]:
        return [features]

    def slabs(self, job: Job, graph: Graph) -> list[Slab]:
        make = partial(self._features, job, self.settings.dtype)
        return [Slab(self.recipe(job.recipes, graph.recipe), job.dataset.features.shape[1], make)]


class Components(Origin):
    """Features through a projection, which is fitted to them or taken from `propagate.like`."""

    @cached_property
    def count(self) -> int:
        return self.settings.components or 0

    def recipe(self, recipes: Recipes, graph: dict[str, Any]) -> dict[str, Any]:
        return self._features_recipe(recipes) | {
            "projection": self._fitted_to(recipes),
            "dtype": self.settings.dtype,
        }

    def widths(self, features: int, classes: int) -> list[int]:
        return [projection.prepared_width(features, self.count)]

    def memory(self, nodes: int, features: int) -> int:
        fitting = projection.projection_memory(features, self.count) + 2 * min(
            CHUNK_BYTES, 4 * nodes * features
        )
        return max(super().memory(nodes, features), fitting)

    def slabs(self, job: Job, graph: Graph) -> list[Slab]:
        recipe, (width,) = (
            self.recipe(job.recipes, graph.recipe),
            self.widths(job.dataset.features.shape[1], 0),
        )

        def projected(start: int) -> Iterator[np.ndarray]:
            features, project = self._features(job), projection.Projection.from_table(table.read_rows(), True)
            # Batches stay within the result's chunks, so that a resumed run multiplies the same ones.
            size = (
                1
                << min(projection.batch_rows(features.shape[1]), projection.batch_rows(width)).bit_length()
                - 1
            )
            return map(project, features.batches(start, size))

        table, shape = self._projection(job), (job.dataset.nodes, width)
        return [
            Slab(
                recipe,
                width,
                partial(job.workdir.resumed_array, "hop", recipe, shape, self.settings.dtype, projected),
            )
        ]

    def extras(self, recipes: Recipes) -> dict[str, Any]:
        return {projection_member(self.name): self._fitted_to(recipes)}

    def digests(self, job: Job) -> dict[str, str]:
        return {"projection": self._projection(job).digest()}

    def _theirs(self, recipes: Recipes) -> RowArray | None:
        like, member = recipes.settings.propagate.like, projection_member(self.name)
        store = WorkdirView(like).store() if like else None
        return store.array(member) if store and member in store.members else None

    def _fitted_to(self, recipes: Recipes) -> dict[str, Any]:
        theirs = self._theirs(recipes)
        return (
            {"copy of": theirs.digest()}
            if theirs
            else self._features_recipe(recipes) | {"components": self.count}
        )

    def _projection(self, job: Job) -> RowArray:
        theirs, width = self._theirs(job.recipes), job.dataset.features.shape[1]
        if theirs and len(theirs) != width:
            raise InputError(
                f"{job.dataset.features.name} has {width:,} feature columns, but propagate.like had "
                f"{len(theirs):,}. Give the same columns."
            )
        components = 0 if width <= projection.NARROW_COLUMNS else min(width, self.count)
        shape = theirs.shape if theirs else (width, 3 + components)
        batches = theirs.batches if theirs else lambda: [self._fit(job).table()]
        return job.workdir.array(
            "hop", self._fitted_to(job.recipes), shape, np.float32, batches, dimensions=("column", "term")
        )

    def _fit(self, job: Job) -> projection.Projection:
        sample = features = self._features(job)
        if (stride := projection.sample_stride(len(features))) > 1:
            chosen = np.zeros(len(features), np.bool_)
            chosen[::stride] = True
            recipe, shape = (
                {"sample of": self._features_recipe(job.recipes)},
                (int(chosen.sum()), features.shape[1]),
            )
            batches = partial(filtered, features.batches(), chosen)
            sample = job.pinned(job.workdir.array("hop", recipe, shape, features.dtype, batches))
        read = partial(sample.batches, size=projection.batch_rows(sample.shape[1]))
        return projection.prepared_components(read, sample.shape[1], self.count)


class Degrees(Origin):
    """ln(1 + degree), 1 / degree, and ln(1 + the norm of the node's features)."""

    def recipe(self, recipes: Recipes, graph: dict[str, Any]) -> dict[str, Any]:
        return {"degrees": graph, "norms": self._features_recipe(recipes), "dtype": self.settings.dtype}

    def widths(self, features: int, classes: int) -> list[int]:
        return [3]

    def slabs(self, job: Job, graph: Graph) -> list[Slab]:
        recipe, nodes, workdir = self.recipe(job.recipes, graph.recipe), job.dataset.nodes, job.workdir

        def norms() -> Iterator[np.ndarray]:
            features = self._features(job)
            for batch in features.batches(size=projection.batch_rows(features.shape[1])):
                yield np.log1p(np.sqrt(np.einsum("ij,ij->i", batch, batch, dtype=np.float32)))

        def columns() -> Iterator[np.ndarray]:
            sizes = workdir.array("norms", recipe["norms"], (nodes,), np.float32, norms)
            for size, degrees in zip(
                sizes.batches(size=1 << 18), graph.degrees.batches(size=1 << 18), strict=True
            ):
                yield np.column_stack([np.log1p(degrees[:, 0]), 1 / np.maximum(degrees[:, 0], 1), size])

        return [
            Slab(recipe, 3, partial(workdir.array, "hop", recipe, (nodes, 3), self.settings.dtype, columns))
        ]


class MaskedLabels(Origin):
    def recipe(self, recipes: Recipes, graph: dict[str, Any]) -> dict[str, Any]:
        return {"seeds": recipes.targets, "folds": self.settings.folds, "dtype": self.settings.dtype}

    def widths(self, features: int, classes: int) -> list[int]:
        return list(map(len, masking.class_slabs(classes, self.copies(classes))))

    def copies(self, classes: int) -> int:
        return masking.fold_count(self.settings.folds, classes)

    def memory(self, nodes: int, features: int) -> int:
        return 3 * nodes + 4 * min(CHUNK_BYTES, 4 * masking.SLAB_COLUMNS * nodes)

    def slabs(self, job: Job, graph: Graph) -> list[Slab]:
        assert job.targets is not None
        slabs, folds = [], self.copies(job.targets.classes)
        for classes in masking.class_slabs(job.targets.classes, folds):
            recipe = self.recipe(job.recipes, graph.recipe) | {"classes": [classes.start, classes.stop]}
            seeds = partial(masking.masked_seeds, job.targets, folds, classes)
            shape = (job.dataset.nodes, folds * len(classes))
            slabs.append(
                Slab(
                    recipe,
                    shape[1],
                    partial(job.workdir.array, "hop", recipe, shape, self.settings.dtype, seeds),
                )
            )
        return slabs

    def mask(self, job: Job) -> Mask:
        assert job.targets is not None
        folds = self.copies(job.targets.classes)
        readers = np.concatenate(
            list(filtered(masking.node_folds(job.targets, folds), job.kept and job.kept.mask()))
        )
        return lambda values, rows: masking.readable_copy(values, readers[rows], folds)

    def digests(self, job: Job) -> dict[str, str]:
        return {"class names": fingerprint(job.dataset.class_names)}


ORIGINS: dict[str, type[Origin]] = {"features": Features, "labels": MaskedLabels, "degrees": Degrees}


def origin_of(name: str, settings: SeriesSettings) -> Origin:
    return (Components if settings.components else ORIGINS[settings.of])(name, settings)
