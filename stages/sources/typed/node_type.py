"""The nodes of one type, with their features, read as those of a graph of one type are."""

from pathlib import Path
from typing import Any

from hopstream.stages.dataset import Description, Edges
from hopstream.stages.source_settings import SourceSettings
from hopstream.stages.sources.formats.sparse import SparseRows
from hopstream.stages.sources.typed.layout import TypeSettings
from hopstream.stages.sources.typed.relation_file import Ends, RelationFile
from hopstream.stages.sources.user.builder import DatasetBuilder
from hopstream.stages.sources.user.files import FileSource
from hopstream.stages.sources.user.inputs import UserFiles
from hopstream.stages.sources.user.nodes import Nodes
from hopstream.storage.runtime import Runtime
from hopstream.storage.workdir_view import WorkdirView


class _TypeFiles(UserFiles):
    def __init__(
        self, name: str, ends: Ends, settings: SourceSettings, keep: Path | None, like: Description
    ) -> None:
        super().__init__(settings, keep, None, like)
        self.ends, self.scope = ends, f" of {name}"

    @property
    def edges(self) -> Any:
        return self.ends


class _TypeBuilder(DatasetBuilder):
    def edges(self, listed: Any, nodes: Nodes) -> Edges:
        """The relations are numbered apart, since each needs the nodes of two types."""
        return listed


class TypeSource(FileSource):
    """Only the labelled type has labels, splits and kept nodes. One without features reads as ones."""

    builder = _TypeBuilder

    def __init__(
        self,
        name: str,
        own: TypeSettings,
        files: list[RelationFile],
        source: SourceSettings,
        keep: Path | None,
        like: Description,
    ) -> None:
        ends = Ends(name, files)
        # A matrix numbers its rows from 0 unless it is told otherwise.
        firsts = [
            (f, 0 if f.file.first_id is None and isinstance(f.opened, SparseRows) else f.file.first_id)
            for f, _ in ends.sides
        ]
        file, first_id = next((each for each in firsts if each[1] is not None), firsts[0])
        changes = {
            "edges": file.file.model_copy(update={"first_id": first_id, "shared_ids": True}),
            "features": own.features,
            "random_features": None if own.features else source.random_features or 0,
        }
        super().__init__(source.model_copy(update=changes), keep, like)
        self.inputs = _TypeFiles(name, ends, self.settings, keep, like)
        self.keys = {"edges": file.key, "features": own.key}

    def nodes(self, workdir: WorkdirView, runtime: Runtime) -> Nodes:
        return self._builder(workdir, runtime).nodes()
