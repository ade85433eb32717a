"""Users' files that add to a named data set."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from hopstream.stages.dataset import MAX_NODES, Dataset, Rows, Sizes
from hopstream.stages.file_settings import FeatureFile, NodeFile
from hopstream.stages.source_settings import SourceSettings
from hopstream.stages.sources.datasets.catalogue import named_source
from hopstream.stages.sources.encoders import require_valid_settings
from hopstream.stages.sources.features.derived import prepare, select_columns
from hopstream.stages.sources.features.encoded import array_encoding
from hopstream.stages.sources.features.reduced import Reduction
from hopstream.stages.sources.formats.arrays.matrices import is_array, open_matrix
from hopstream.stages.sources.join.blocks import BlockWriter, Conversions, ConvertingSource, dataset_of
from hopstream.stages.sources.join.nodes import Nodes
from hopstream.stages.sources.join.revisions import source_inputs
from hopstream.stages.sources.targets.files import open_members
from hopstream.storage.errors import InputError
from hopstream.storage.machine.runtime import Runtime
from hopstream.storage.preparation import FeaturePreparation
from hopstream.storage.workdir_view import WorkdirView


class AmendedSource(ConvertingSource):
    """A named data set, with the user's features or list of nodes to keep if there are any."""

    def __init__(self, settings: SourceSettings, keep: Path | None, like: FeaturePreparation) -> None:
        self.settings, self.file, self.keep, self.like = settings, settings.features, keep, like
        self.features = None if self.file is None else _replacement_features(self.file)
        self.named = named_source(settings, self.features)
        self.is_typed = getattr(self.named, "is_typed", False)
        self.reduction = Reduction(self.file, like.projection)

    def sizes(self) -> Sizes:
        sizes = self.named.sizes()
        if self.file and self.features:
            encoding = array_encoding(self.features, self.file, self.like.encoders)
            sizes = encoding.sizes(sizes) if encoding else sizes
        memory = sizes.reader_memory + getattr(self.features, "reader_memory", 0)
        return self.reduction.sizes(replace(sizes, reader_memory=memory))

    def read(self, workdir: WorkdirView, runtime: Runtime) -> Dataset:
        cache = Conversions(workdir, runtime, source_inputs(self.settings, self.keep))
        # Before the data set, so that a mistake in the list shows before a long download.
        kept = cache.revised("kept", _node_list(self.keep, cache)) if self.keep else None
        dataset = replace(dataset_of(self.named, workdir, runtime), kept=kept)
        if self.file:
            features = cache.revised("features", dataset.features)
            encoding = array_encoding(features, self.file, self.like.encoders)
            features, about = prepare(features, self.file, encoding, self.like, cache)
            dataset = replace(dataset, features=features, description=dataset.description | about)
        return self.reduction.applied(dataset, cache)


def _replacement_features(file: FeatureFile) -> Rows:
    require_valid_settings(file)
    if file.id_file or file.id not in (None, "row") or file.column is not None or not is_array(file):
        raise InputError(
            f"{file.path} replaces a named data set's features, so it must be an array whose row i is "
            "node i: .npy, .npz, Zarr, or headerless with source.features.shape and dtype. Leave out "
            "source.features.id, id_file and column."
        )
    return select_columns(open_matrix(file), file)


def _node_list(path: Path, cache: Conversions) -> Rows | None:
    """A list of node numbers, or a mask, for a named data set. The stages check their range."""
    opened = open_members(NodeFile(path=path), "propagate.keep", [], text_ids=False)
    if (table := opened.as_table) is None:
        return opened.in_place

    def convert(writer: BlockWriter) -> None:
        from hopstream.stages.sources.targets.annotations import flag_listing

        listing = flag_listing(table)
        writer.add("nodes", np.empty(0, np.int64 if table.ids else bool))
        if not table.ids:
            for batch in listing.batches(cache.runtime):
                writer.add("nodes", batch.values[:, 0] > 0)
            return
        numbering = Nodes(MAX_NODES, None, "the data set").numbering("error", cache)
        for _, (numbers,) in numbering.number(listing):
            writer.add("nodes", numbers)

    return cache.rows("source-keep", {"keep": opened.identity}, convert, "nodes", str(path))
