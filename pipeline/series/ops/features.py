"""Matrices to propagate: the features as they are stored, and the degrees."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from hopstream.jobs.costs import graph_cost, series_costs
from hopstream.jobs.estimates import Estimate, Forecast, in_sequence
from hopstream.jobs.extent import Extent
from hopstream.jobs.recipes import Recipe, Recipes
from hopstream.series.ops.graphs import Csr
from hopstream.series.ops.op import Op, Shape, Work
from hopstream.stages.dataset import Dataset, Rows
from hopstream.stages.features import chunk_memory, features_recipe, store_features
from hopstream.stages.projection import batch_rows
from hopstream.stages.propagation.hop_zero import filling_order, hop_zero
from hopstream.stages.settings import HopSettings
from hopstream.storage.rows import CHUNK_BYTES

# Parsing a number takes as long as inflating this many bytes.
PARSED_VALUE_BYTES = 45
DEGREE_COLUMNS, DEGREE_BATCH_ROWS = 3, 1 << 18


@dataclass(frozen=True)
class TypeFeatures(Op):
    """Of one type of a typed graph."""

    settings: HopSettings
    node_type: str

    def _rows(self, dataset: Dataset) -> Rows:
        assert dataset.typed is not None
        return dataset.typed.features[self.node_type]

    def recipe(self, recipes: Recipes) -> Recipe:
        return features_recipe(self._rows(recipes.dataset), self.settings)

    def shape(self, extent: Extent) -> Shape:
        assert extent.types is not None
        return Shape(
            extent.types.nodes[self.node_type], extent.types.widths[self.node_type], self.settings.dtype
        )

    def memory(self, extent: Extent) -> int:
        shape = self.shape(extent)
        return 2 * chunk_memory(shape.rows, shape.columns, shape.itemsize)

    def make(self, work: Work) -> None:
        store_features(self._rows(work.job.dataset), self.settings, work.workdir, work.runtime)


@dataclass(frozen=True)
class Features(Op):
    """Of all nodes. In a typed graph, they are merged from those of its `types`."""

    settings: HopSettings
    types: tuple[str, ...]

    @classmethod
    def of(cls, normalize: str, dtype: str, extent: Extent) -> Self:
        settings = HopSettings.model_validate({"method": "plain", "normalize": normalize, "dtype": dtype})
        widths = extent.types.widths if extent.types else {}
        return cls(settings, tuple(name for name, width in widths.items() if width))

    @property
    def inputs(self) -> tuple[Op, ...]:
        return tuple(TypeFeatures(self.settings, name) for name in self.types)

    def recipe(self, recipes: Recipes) -> Recipe:
        return features_recipe(recipes.dataset.features, self.settings)

    def shape(self, extent: Extent) -> Shape:
        return Shape(extent.nodes, extent.width, self.settings.dtype)

    def make(self, work: Work) -> None:
        hop_zero(work.job.dataset, self.settings, work.workdir, work.runtime)

    def estimate(self, forecast: Forecast) -> Estimate:
        shape, sizes, runtime = self.shape(forecast.extent), forecast.sizes, forecast.runtime
        given, speeds = forecast.dataset.features.dtype.itemsize if forecast.dataset else 8, runtime.speeds
        each = chunk_memory(shape.rows, shape.columns, shape.itemsize, given)
        memory = forecast.memory(forecast.libraries, 2 * each, (runtime.threads + 1) * each)
        reads = shape.rows * shape.columns * (given if forecast.dataset else 4)
        inflated = sizes.deflated * reads + sizes.parsed_values * PARSED_VALUE_BYTES
        inflating = inflated * speeds.inflated_byte  # on one thread
        storing = shape.rows * shape.columns * speeds.stored_value[shape.dtype]
        on_disk = forecast.writing_seconds(shape.nbytes) + reads * speeds.disk_read_byte
        seconds = max(inflating, (inflating + storing) / runtime.threads, on_disk)
        reading = Estimate("features", *memory, shape.nbytes, shape.nbytes, reads, seconds)
        if not sizes.types or len(filling_order(sizes.types)) == 1:
            return reading
        # Filling in the types that have no features costs at most a graph and a hop, and about half of that.
        whole = forecast.altered(keeps_all=True, kept=shape.rows)
        graph, (hop,) = graph_cost(whole), series_costs(whole, 1, shape.columns, shape.itemsize)
        peak = shape.nbytes + hop.peak_disk + graph.peak_disk // 2
        seconds += ((graph.seconds or 0) + (hop.seconds or 0)) / 2
        return replace(in_sequence([reading, graph, hop], peak, shape.nbytes), reads=reads, seconds=seconds)


@dataclass(frozen=True)
class LogNorms(Op):
    """ln(1 + the norm of each node's features)."""

    features: Features
    kind = "norms"

    def recipe(self, recipes: Recipes) -> Recipe:
        return {"norms of": self.features.recipe(recipes)}

    def shape(self, extent: Extent) -> Shape:
        return Shape(extent.nodes, 1, "float32")

    def converted(self, extent: Extent) -> Shape:
        return self.features.shape(extent)

    def memory(self, extent: Extent) -> int:
        return min(3 * CHUNK_BYTES, extent.nodes * (4 * extent.width + 64))

    def make(self, work: Work) -> None:
        batches = work.read(self.features).batches(size=batch_rows(work.extent.width))
        norms = (np.log1p(np.sqrt(np.einsum("ij,ij->i", rows, rows, dtype=np.float32))) for rows in batches)
        work.spare_memory(self)
        work.workdir.array(self.kind, self.recipe(work.recipes), (work.extent.nodes,), "f4", lambda: norms)


@dataclass(frozen=True)
class Degrees(Op):
    """ln(1 + degree), 1 / degree, and `LogNorms`."""

    graph: Csr
    norms: LogNorms
    dtype: str

    def recipe(self, recipes: Recipes) -> Recipe:
        made_from = {"degrees": self.graph.recipe(recipes), "norms": self.norms.features.recipe(recipes)}
        return made_from | {"dtype": self.dtype}

    def shape(self, extent: Extent) -> Shape:
        return Shape(extent.nodes, DEGREE_COLUMNS, self.dtype)

    def make(self, work: Work) -> None:
        arrays = self.graph.open(work).degrees, work.read(self.norms)
        pairs = zip(*(array.batches(size=DEGREE_BATCH_ROWS) for array in arrays), strict=True)
        work.write(self, (_degree_columns(degrees[:, 0], norms) for degrees, norms in pairs))


def _degree_columns(degrees: np.ndarray, log_norms: np.ndarray) -> np.ndarray:
    return np.column_stack([np.log1p(degrees), 1 / np.maximum(degrees, 1), log_norms])
