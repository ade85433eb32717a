"""Counts the readers that each result of a graph of ops is still waiting for."""

from collections import Counter
from collections.abc import Callable, Iterable
from typing import Generic, Protocol, TypeVar


class Reader(Protocol):
    @property
    def inputs(self) -> tuple: ...


Node = TypeVar("Node", bound=Reader)


class Readers(Generic[Node]):
    """The `wanted` results have a reader for ever. What `is_made` reads nothing."""

    def __init__(self, wanted: Iterable[Node], is_made: Callable[[Node], bool]) -> None:
        self.count: Counter[Node] = Counter()
        self.unmade: set[Node] = set()
        unseen = list(wanted)
        while unseen:
            self.count[op := unseen.pop()] += 1
            if self.count[op] == 1 and not is_made(op):
                self.unmade.add(op)
                unseen += op.inputs

    def to_make(self, ops: Iterable[Node]) -> list[Node]:
        """The unmade among `ops` and their inputs, each after those that it reads."""
        order: dict[Node, None] = {}

        def visit(op: Node) -> None:
            if op in self.unmade and op not in order:
                for each in op.inputs:
                    visit(each)
                order[op] = None

        for op in ops:
            visit(op)
        return list(order)

    def read_only_by(self, ops: Iterable[Node]) -> set[Node]:
        reads = Counter(each for op in ops if op in self.unmade for each in op.inputs)
        return {op for op, count in reads.items() if count == self.count[op]}

    def release(self, op: Node) -> list[Node]:
        """Note that `op` reads nothing more. Returns those that have lost their last reader."""
        if op not in self.unmade:
            return []
        self.unmade.remove(op)
        return [spent for each in op.inputs for spent in self.drop_reader(each)]

    def drop_reader(self, op: Node) -> list[Node]:
        """Note that `op` has one reader less. Returns those that have lost their last."""
        self.count[op] -= 1
        if self.count[op]:
            return []
        del self.count[op]
        return [op, *self.release(op)]
