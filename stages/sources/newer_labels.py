"""Labels that are given with new data, coded as those that the model was trained on."""

from dataclasses import dataclass, replace

import numpy as np

from hopstream.stages.dataset import Dataset, Rows, Source
from hopstream.stages.source_settings import SourceSettings
from hopstream.stages.sources.checks.labels import require_known_order
from hopstream.stages.sources.formats import words
from hopstream.stages.sources.join.blocks import Conversions
from hopstream.stages.sources.join.nodes import Nodes
from hopstream.stages.sources.join.revisions import target_inputs
from hopstream.stages.sources.source import FileSource
from hopstream.stages.sources.targets.files import TargetFiles
from hopstream.stages.sources.targets.labels import Labels, read_labels
from hopstream.stages.sources.targets.node_values import NodeValueReader
from hopstream.storage.errors import InputError
from hopstream.storage.labels.coding import AMOUNTS, ONE_CLASS, LabelKind, label_kind


@dataclass(frozen=True)
class Coding:
    """What a model predicts."""

    kind: LabelKind
    classes: int  # or tasks, or targets
    names: list[str] | None

    def unknown(self, rows: int) -> np.ndarray:
        shape = (rows,) if self.kind is ONE_CLASS else (rows, self.classes)
        return np.full(shape, self.kind.unknown, self.kind.dtype)

    def coded(self, labels: Labels, rows: Rows) -> np.ndarray:
        """A file codes its labels by those that it happens to have. `rows` are those of `labels`."""
        given = label_kind(rows.shape, labels.amounts).coded(next(rows.batches(0, rows.shape[0])), rows.name)
        if self.kind is ONE_CLASS and given.ndim == 1:
            used = np.unique(given[given >= 0])
            codes = np.full(given.max() + 2, -1, np.int32)
            codes[used] = self._places([labels.names[i] if labels.names else str(i) for i in used], rows.name)
            return codes[given]
        if self.kind is not ONE_CLASS and given.shape[1:] == (self.classes,) and not self._go_by_name(labels):
            return given
        if self.kind is ONE_CLASS or given.ndim == 1 or not self._go_by_name(labels):
            raise InputError(
                f"{rows.name} has labels of the shape {given.shape}, but the model predicts "
                f"{self.kind.counted(self.classes)}. Write them as in training."
            )
        coded = self.unknown(len(given))
        if self.kind is not AMOUNTS and len(labels.description.get("label_columns", ())) < 2:
            coded[self.kind.known(given)] = 0  # a cell lists all the labels that its node has
        coded[:, self._places(labels.names or [], rows.name)] = given
        return coded

    def _go_by_name(self, labels: Labels) -> bool:
        return bool(labels.names and self.names) and self.classes > 1

    def _places(self, names: list[str], file: str) -> list[int]:
        places = {name: place for place, name in enumerate(self.names or map(str, range(self.classes)))}
        if unseen := [name for name in names if name not in places]:
            raise InputError(
                f"{file} has the {self.kind.noun} {words.show(unseen[0])}, which the model was not trained "
                "on. Spell it as in training, list it in source.labels.unknown, or train again."
            )
        return [places[name] for name in names]


def read_newer(
    settings: SourceSettings, source: Source, dataset: Dataset, cache: Conversions
) -> tuple[Labels, Rows]:
    """The labels of `settings`, and their rows, for the data set that `source` has read without them."""
    cache = Conversions(cache.workdir, cache.runtime, target_inputs(settings, None))
    files = TargetFiles(settings)
    files.open(settings.labels, None, None, settings.features)
    nodes = Nodes(dataset.labelled_nodes, dataset.node_ids, "the new graph", can_grow=False)
    reader = NodeValueReader(files, nodes, None, None, cache, asks_about_minus_one=False)
    if isinstance(source, FileSource):  # labels without ids follow the features' rows, as in training
        own = source.labelled_reader
        nodes = replace(nodes, ids=own.nodes.ids, first_id=own.nodes.first_id)
        reader = replace(
            reader, nodes=nodes, row_ids=own.values.row_ids, feature_rows=own.values.feature_rows
        )
        if cache.is_writable:
            require_known_order(own.checks, reader)
    labels = read_labels(reader)
    return labels, cache.revised("labels", labels.rows)
