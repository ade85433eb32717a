"""The op that lists a store's rows, where those are not nodes."""

from dataclasses import dataclass
from typing import Any

from hopstream.jobs.extent import Extent
from hopstream.series.ops.op import Op, Work
from hopstream.stages.examples import Examples

# An example's entries as they are listed, sorted, saved and named.
EXAMPLE_BYTES = 96


@dataclass(frozen=True)
class ExampleRows(Op):
    """Once it is made, `work.extent.examples` is their number. The plan has an estimate there."""

    kind, is_lasting = "examples", True

    def listed(self, work: Work) -> tuple[Examples, dict[str, Any]]:
        """The examples, and any JSON to keep with them."""
        raise NotImplementedError

    def memory(self, extent: Extent) -> int:
        return EXAMPLE_BYTES * extent.examples

    def make(self, work: Work) -> None:
        examples, info = self.listed(work)
        examples.save(work.workdir.artefact(self.kind, self.recipe(work.recipes)), info)

    def open(self, work: Work) -> Examples:
        work.make(self)
        return Examples.load(work.workdir.artefact(self.kind, self.recipe(work.recipes)))

    def info(self, work: Work) -> dict[str, Any]:
        work.make(self)
        return work.workdir.artefact(self.kind, self.recipe(work.recipes)).info
