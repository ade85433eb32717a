"""Users' files that add to a named data set."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from hopstream.stages.dataset import MAX_NODES, Dataset, Description, Rows, Sizes
from hopstream.stages.source_settings import FeatureFile, NodeFile, SourceSettings
from hopstream.stages.sources.columns.selection import ColumnSelection
from hopstream.stages.sources.datasets.catalogue import named_source
from hopstream.stages.sources.encoders import require_valid_settings
from hopstream.stages.sources.formats.arrays.matrices import is_array, open_matrix
from hopstream.stages.sources.join.blocks import BlockWriter, Conversions, NotConvertedError
from hopstream.stages.sources.user.derived import prepare, select_columns
from hopstream.stages.sources.user.encoded import Encoding, array_encoding
from hopstream.stages.sources.user.inputs import open_members
from hopstream.stages.sources.user.nodes import Nodes
from hopstream.storage.errors import InputError
from hopstream.storage.machine.runtime import Runtime
from hopstream.storage.workdir import Workdir
from hopstream.storage.workdir_view import WorkdirView


class AmendedSource:
    """A named data set with the user's features, or list of nodes to keep."""

    def __init__(self, settings: SourceSettings, keep: Path | None, like: Description) -> None:
        self.settings, self.file, self.keep, self.like = settings, settings.features, keep, like
        self.features = None if self.file is None else _replacement_features(self.file)
        self.named = named_source(settings, self.features)
        self.is_typed = getattr(self.named, "is_typed", False)

    def sizes(self) -> Sizes:
        sizes = self.named.sizes()
        if self.features and (encoding := self._encoding(self.features)):
            sizes = encoding.sizes(sizes)
        return replace(sizes, reader_memory=sizes.reader_memory + getattr(self.features, "reader_memory", 0))

    def _encoding(self, features: Rows) -> Encoding | None:
        return array_encoding(features, self.file, self.like) if self.file else None

    def open(self, workdir: Workdir, runtime: Runtime) -> Dataset:
        cache = Conversions(workdir, self.settings, self.keep)
        # Before the data set, so that a mistake in the list shows before a long download.
        kept = self._kept(cache, runtime)
        return self._amended(self.named.open(workdir, runtime), kept, cache, runtime)

    def peek(self, workdir: WorkdirView) -> Dataset | None:
        cache = Conversions(WorkdirView(workdir.path), self.settings, self.keep)
        with suppress(NotConvertedError):
            if dataset := self.named.peek(workdir):
                return self._amended(dataset, self._kept(cache, Runtime(0)), cache, Runtime(0))
        return None

    def _kept(self, cache: Conversions, runtime: Runtime) -> Rows | None:
        return cache.revised("kept", _node_list(self.keep, cache, runtime)) if self.keep else None

    def _amended(self, dataset: Dataset, kept: Rows | None, cache: Conversions, runtime: Runtime) -> Dataset:
        if self.file is None:
            return replace(dataset, kept=kept)
        features = cache.revised("features", dataset.features)
        features, about = prepare(features, self.file, self._encoding(features), self.like, cache, runtime)
        return replace(dataset, kept=kept, features=features, description=dataset.description | about)


def _replacement_features(file: FeatureFile) -> Rows:
    require_valid_settings(file)
    if file.id_file or file.id not in (None, "row") or file.column is not None or not is_array(file):
        raise InputError(
            f"{file.path} replaces a named data set's features, so it must be an array whose row i is "
            "node i: .npy, .npz, Zarr, or headerless with source.features.shape and dtype. Leave out "
            "source.features.id, id_file and column."
        )
    return select_columns(open_matrix(file), file)


def _node_list(path: Path, cache: Conversions, runtime: Runtime) -> Rows:
    """A list of node numbers, or a mask, for a named data set. The stages check their range."""
    opened = open_members(NodeFile(path=path), "propagate.keep", [])
    if not isinstance(opened, ColumnSelection):
        return opened

    def convert(writer: BlockWriter) -> None:
        from hopstream.stages.sources.join.annotations import flag_listing

        listing = flag_listing(opened, False)
        writer.add("nodes", np.empty(0, np.int64 if opened.ids else bool))
        if not opened.ids:
            for batch in listing.batches(runtime):
                writer.add("nodes", batch.values[:, 0] > 0)
            return
        numbering = Nodes(MAX_NODES, None, "the data set").numbering("error", cache, runtime)
        for _, (numbers,) in numbering.number(listing):
            writer.add("nodes", numbers)

    return cache.rows("source-keep", {"keep": opened.identity}, convert, "nodes", str(path))
