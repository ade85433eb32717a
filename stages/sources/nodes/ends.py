"""The ids of one type that the files of edges give."""

from collections.abc import Callable, Iterator
from typing import Any

from hopstream.stages.sources.edges.files import RelationFile
from hopstream.stages.sources.join.listing import IdBatch, Listing
from hopstream.stages.sources.join.opened import Opened
from hopstream.storage.errors import InputError


class Ends(Opened):
    """`listed` is the type's own list of ids, which adds nodes without edges. `files` must be prepared."""

    def __init__(
        self, node_type: str, files: list[RelationFile], listed: Opened | None, is_typed: bool
    ) -> None:
        self.files, self.listed = [file for file in files if node_type in file.types], listed
        self.sides = [(file, side) for file in files for side in (0, 1) if file.types[side] == node_type]
        self.name = " and ".join(dict.fromkeys(file.opened.name for file in self.files if file.opened))
        self.is_complete = all(file.opened for file in self.files)
        self.first_id = _first_id(node_type, self.files)
        self.only = None if is_typed or listed else files[0]  # the file of a graph that names no types
        ends = [[file.identity, side] for file, side in self.sides]
        self.identity = self.only.identity if self.only else {"ends": ends, "ids": listed and listed.identity}

    @property
    def ids_identity(self) -> Any:
        if self.only is None:
            return self.identity
        return self.only.table.ids_identity if self.only.table else self.only.opened.identity

    def sides_of(self, file: RelationFile) -> list[int]:
        return [side for each, side in self.sides if each is file]

    def listing(self) -> Listing:
        """Ids that only stand for an empty end are left out."""
        from hopstream.stages.sources.join.arrow_listings import without_placeholders

        parts = []
        for file in self.files:
            sides = self.sides_of(file)
            ids = file.listing() if len(sides) == 2 else file.listing().one_side(*sides)
            parts.append(ids if file.text_ids else ids.changed(without_placeholders))
        parts += [self.listed.listing()] if self.listed else []

        def tasks() -> Iterator[Callable[[], IdBatch]]:
            return (task for part in parts for task in part.tasks())

        return Listing(self.name, tasks, sum(part.estimated_rows for part in parts))


def _first_id(node_type: str, files: list[RelationFile]) -> int | None:
    """The one that the type's relations agree on, if any gives one."""
    given = {file.first_id: file.file.setting for file in files if file.first_id is not None}
    if len(given) > 1:
        listed = " and ".join(f"from {first} in {setting}" for first, setting in given.items())
        raise InputError(
            f"The ids of the type {node_type} count {listed}. Number them alike, and give each relation the "
            "same first_id. A matrix counts from 0 unless it has one."
        )
    return next(iter(given), None)
