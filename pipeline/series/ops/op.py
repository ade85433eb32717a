"""What an op is, and the work that makes ops on demand."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, fields
from typing import Any, ClassVar, NamedTuple

import numpy as np

from hopstream.jobs.estimates import Estimate, Forecast
from hopstream.jobs.extent import Extent
from hopstream.jobs.job import Job
from hopstream.jobs.recipes import Recipe, Recipes
from hopstream.series.ops.readers import Readers
from hopstream.stages.node_members import Members
from hopstream.stages.parallel import write_rows
from hopstream.storage.artefact import fingerprint
from hopstream.storage.rows import CHUNK_BYTES, RowArray


class Shape(NamedTuple):
    rows: int
    columns: int
    dtype: str

    @property
    def itemsize(self) -> int:
        return np.dtype(self.dtype).itemsize

    @property
    def nbytes(self) -> int:
        return self.rows * self.columns * self.itemsize


@dataclass(frozen=True)
class Op:
    """A description that does no work until `make`. Equal ops are one node of the graph."""

    kind: ClassVar[str] = "hop"  # of its artefact
    # A graph or a σ. It is made before the other ops of its stage, and stays while a series is made from it.
    is_lasting: ClassVar[bool] = False

    @property
    def inputs(self) -> tuple["Op", ...]:
        """Those that `make` may read: by default, its fields that are ops."""
        return tuple(value for field in fields(self) if isinstance(value := getattr(self, field.name), Op))

    def recipe(self, recipes: Recipes) -> Recipe:
        raise NotImplementedError

    def shape(self, extent: Extent) -> Shape:
        """Of its result, if that is a matrix."""
        return Shape(0, 0, "float32")

    def make(self, work: "Work") -> None:
        """Finish its artefact. `work.read` gives an input, and makes that first if need be."""
        raise NotImplementedError

    def artefacts(self, recipes: Recipes) -> list[Recipe]:
        return [self.recipe(recipes)]

    def exists(self, recipes: Recipes) -> bool:
        return all(recipes.workdir.has(self.kind, each) for each in self.artefacts(recipes))

    def passes(self, extent: Extent) -> list[int]:
        """The rows of each hop that it computes."""
        return []

    def memory(self, extent: Extent) -> int:
        """The least bytes that `make` needs. By default, a few chunks and a few masks of the nodes."""
        largest = max(op.shape(extent).nbytes for op in (self, *self.inputs))
        return 3 * extent.nodes + 4 * min(CHUNK_BYTES, largest)

    def converted(self, extent: Extent) -> Shape:
        """The largest matrix that it computes with, and does not only copy. By default, its result."""
        return self.shape(extent)

    def estimate(self, forecast: Forecast) -> Estimate:
        """By default, that of reading its inputs and writing its result."""
        shape, least = self.shape(forecast.extent), self.memory(forecast.extent)
        reads = sum(op.shape(forecast.extent).nbytes for op in self.inputs)
        rows, columns, dtype = self.converted(forecast.extent)
        seconds = forecast.reading_seconds(reads) + forecast.writing_seconds(shape.nbytes)
        seconds += forecast.converting_seconds(rows * columns, np.dtype(dtype).itemsize)
        memory = forecast.memory(forecast.libraries, least, least)
        return Estimate("", *memory, shape.nbytes, shape.nbytes, reads, seconds)


class Work:
    """Makes the `wanted` ops when asked, and deletes any other result after its last reader.

    Results are told apart by fingerprint, since ops that differ may have the same recipe.
    """

    def __init__(self, job: Job, wanted: Iterable[Op]) -> None:
        self.job, self.recipes, self.workdir, self.runtime = job, job.recipes, job.workdir, job.runtime
        self.extent = Extent.of(job.dataset, job.targets, job.kept)
        self.title = "features"  # the stage under way
        self.hop_runtime = job.runtime  # it shows all the hops of that stage on one bar
        self.unsaved: dict[Op, RowArray] = {}  # results that are in memory alone
        self.readers = Readers(wanted, self._is_finished)
        self._needed = self._fingerprints()

    def make(self, op: Op) -> None:
        if not self._is_finished(op):
            op.make(self)
            if op.is_lasting:  # σ is part of other recipes
                self._needed = self._fingerprints()
        self.release(op)

    def read(self, op: Op) -> RowArray:
        self.make(op)
        if op in self.unsaved:
            return self.unsaved[op]
        return RowArray(self.workdir.locate(op.kind, op.recipe(self.recipes)))

    def members(self, ops: dict[str, Op]) -> Members:
        """Their results, for the store. The lasting ops behind them stay in the cache."""
        for op in Readers(ops.values(), is_made=lambda op: False).count:
            for recipe in op.artefacts(self.recipes) if op.is_lasting else ():
                self.workdir.retain(op.kind, recipe)
        return {name: (op.recipe(self.recipes), self.read(op)) for name, op in ops.items()}

    def spare_memory(self, op: Op) -> int:
        """Beyond what `op` needs. Refuses a budget that leaves less."""
        return self.runtime.working_memory(self.title, least := op.memory(self.extent)) - least

    def write(self, op: Op, batches: Iterable[np.ndarray], **metadata: Any) -> None:
        """Save the result of `op` from all its rows."""
        array = self._begun(op, **metadata)
        write_rows(array, batches)
        array.seal()

    def write_rest(self, op: Op, batches_from: Callable[[int], Iterable[np.ndarray]]) -> None:
        """As `write`, for costly rows: `batches_from(start)` gives only those from `start` on."""
        start = (array := self._begun(op)).first_missing_row()
        write_rows(array, batches_from(start), start)
        array.seal()

    def _begun(self, op: Op, **metadata: Any) -> RowArray:
        self.spare_memory(op)
        rows, columns, dtype = op.shape(self.extent)
        path = self.workdir.artefact(op.kind, op.recipe(self.recipes)).path
        return RowArray.create(path, (rows, columns), dtype, **metadata)

    def release(self, op: Op) -> None:
        """Note that `op` reads nothing more, and delete what it was the last to need."""
        self._delete(self.readers.release(op))

    def withdraw(self, ops: Iterable[Op]) -> None:
        """Note that `ops` are not wanted after all."""
        for op in ops:
            self._delete(self.readers.drop_reader(op))

    def _delete(self, ops: list[Op]) -> None:
        for spent in ops:
            self.unsaved.pop(spent, None)
            if self._needed.pop(spent) not in self._needed.values() and not spent.is_lasting:
                for recipe in spent.artefacts(self.recipes):
                    self.workdir.discard(self.workdir.locate(spent.kind, recipe))

    def needed_beside(self, ops: list[Op]) -> set[str]:
        """The fingerprints of the results that are wanted, or that others than `ops` are still to read."""
        own = self.readers.read_only_by(ops)
        return {name for op, name in self._needed.items() if op not in own}

    def _fingerprints(self) -> dict[Op, str]:
        return {op: fingerprint(op.recipe(self.recipes)) for op in self.readers.count}

    def _is_finished(self, op: Op) -> bool:
        """Damaged blocks are forgotten, and the workdir keeps the rest."""
        artefacts = [self.workdir.artefact(op.kind, recipe) for recipe in op.artefacts(self.recipes)]
        return op in self.unsaved or all(artefact.finished for artefact in artefacts)
