"""A graph in the user's own files. One that names no types has one type and one relation.

Numbered arrays are read in place, and the rest is converted once. After a fault the reading goes on as far
as the other files allow, so that one refusal names all faults.
"""

import logging
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING

from hopstream.stages.dataset import Dataset, Edges, Sizes, TypedGraph
from hopstream.stages.node_types import StackedEdges, merged
from hopstream.stages.source_settings import SourceSettings
from hopstream.stages.sources.checks.remarks import remark_on_folds, remark_on_pairs, warn_of_alike_types
from hopstream.stages.sources.checks.shared_ids import require_one_kind_of_id
from hopstream.stages.sources.dated.files import DatedFiles, require_no_unused_times
from hopstream.stages.sources.edges.files import RelationFile
from hopstream.stages.sources.edges.numbered import EdgeReader
from hopstream.stages.sources.formats.tables.table import find_parts
from hopstream.stages.sources.join.blocks import Conversions, ConvertingSource
from hopstream.stages.sources.join.opened import ColumnSelection, tables_among
from hopstream.stages.sources.join.revisions import source_inputs
from hopstream.stages.sources.later_nodes import hiding_later_nodes
from hopstream.stages.sources.layout import layout
from hopstream.stages.sources.nodes.ends import Ends
from hopstream.stages.sources.nodes.files import NodeFiles
from hopstream.stages.sources.sizes import dated_sizes, graph_sizes
from hopstream.stages.sources.type_reader import TypeReader
from hopstream.stages.timeline import TimeSchema
from hopstream.storage.errors import Faults, InputError
from hopstream.storage.machine.runtime import Runtime
from hopstream.storage.migration import earlier_work
from hopstream.storage.node_types import Relation, TypeSchema, type_projection_member
from hopstream.storage.preparation import FeaturePreparation, Preparation
from hopstream.storage.workdir_view import WorkdirView

if TYPE_CHECKING:
    from hopstream.stages.sources.dated.reader import TimelineReader

log = logging.getLogger("hopstream")

# Once a fault is found, files of up to this size are still read to find the others.
QUICK_BYTES = 128 << 20

# The edges by node number, and digests of them and of their reverses.
Numbered = dict[str, tuple[Edges, list[int]]]


class FileSource(ConvertingSource):
    """`keep` is the file of `propagate.keep`."""

    labelled_reader: TypeReader  # once the files are read

    def __init__(
        self, settings: SourceSettings, keep: Path | None = None, like: Preparation | None = None
    ) -> None:
        self.settings, self.keep, self.like, self.is_typed = settings, keep, like, settings.is_typed
        nodes, edges = layout(settings)
        self.relations = [RelationFile(each, settings.text_ids) for each in edges]
        self.types = [NodeFiles(each, settings, self._features_like(each.name)) for each in nodes]
        self.labelled = self.types[0]
        self._known: Dataset | None = None
        trained = TimeSchema.of(like.store.schema.dataset) if like else None
        reads_times = (
            settings.has_dated_labels or settings.predicts_links or (trained and not settings.labels)
        )
        self.dated = DatedFiles(settings, self.relations, self.types, trained) if reads_times else None

    def sizes(self) -> Sizes:
        """Exact once `open` or `peek` has given the data set."""
        self._open_files.stop_if_any()
        sizes = graph_sizes(self.types, self.relations, self._known)
        return dated_sizes(sizes, self.dated, self._known) if self.dated else sizes

    def tables(self) -> dict[str, ColumnSelection]:
        """The tables of edges and features, by their keys below `source`."""
        self._open_files.stop_if_any()
        features = (own.features.opened if own.features else own.dates and own.listed for own in self.types)
        found = tables_among(*(file.table for file in self.relations), *features)
        return {each.table.setting.removeprefix("source."): each for each in found}

    def names_its_nodes(self) -> bool:
        """Whether the files give the ids of the labelled nodes, which are otherwise known by their rows."""
        self._open_files.stop_if_any()
        if features := self.labelled.features:
            return bool(features.row_ids or features.opened.has_ids)
        tables = (file.table for file in self.relations if self.labelled.name in file.types)
        return bool(self.labelled.listed or any(tables))

    def read(self, workdir: WorkdirView, runtime: Runtime) -> Dataset:
        cache = self._cache(workdir, runtime)
        with Faults() as faults:
            faults.found |= self._open_files.found
            stop = partial(self._stop_before_long_work, faults)
            for file in self.relations:
                if file.opened:
                    file.prepare(cache)
            times = self._timeline_reader(faults, cache)
            readers: dict[str, TypeReader] = {}
            for own in self.types:
                stop()
                if reader := faults.attempt(self._reader, own, cache):
                    readers[own.name] = reader
            # After a relation that names the wrong types, a type without features has the wrong nodes.
            doubtful = [each for each in readers.values() if self.is_typed and not each.files.features]
            for reader in readers.values():
                if reader not in doubtful:
                    reader.read_values(faults, stop)
            numbered = []
            for file in self.relations:
                stop()
                if file.opened and readers.keys() >= {*file.types}:
                    numbered.append(faults.attempt(self._numbered, file, readers, cache))
            if len(numbered) == len(self.relations) and all(numbered):
                for reader in doubtful:
                    self._warn_if_alike(reader, readers)
                    reader.read_values(faults, stop)
        self.labelled_reader = readers[self.labelled.name]
        self._known = self._dated(readers, list(filter(None, numbered)), times, workdir)
        if cache.is_writable:
            self._remark_on(self._known)
        return self._known

    def _features_like(self, name: str) -> FeaturePreparation:
        return self.like.features(name if self.is_typed else None) if self.like else FeaturePreparation()

    @cached_property
    def _open_files(self) -> Faults:
        """Opens each file as far as its header, the first time that it is asked for."""
        faults, of_targets = Faults(), Faults()
        listed = {own.name for own in self.types if own.lists_its_nodes}
        for file in self.relations:
            file.file = self.dated.as_trained(file) if self.dated else file.file
            faults.attempt(file.open, bool(listed & {*file.types}), bool(self.dated))
        of_targets.attempt(self.labelled.open_targets, self.keep, self._end_names)
        if self.dated and not (faults.found or of_targets.found):
            faults.attempt(self._open_dated, self.dated)
        else:
            for own in self.types:
                faults.attempt(own.open, self.labelled.targets)
        faults.found |= of_targets.found
        if not (self.dated or faults.found):
            faults.attempt(require_no_unused_times, self.settings, self.relations, self.types)
        return faults

    def _open_dated(self, dated: DatedFiles) -> None:
        """Links do without times if the files have none."""
        if self.settings.predicts_links and not dated.time_columns:
            self.dated = None
        for own in self.types:
            trained = dated.trained.node_dates.get(own.name, []) if dated.trained else None
            own.open(self.labelled.targets, dated.clock if self.dated else None, trained)
        if self.dated:
            dated.require_usable()

    @property
    def _end_names(self) -> list[str]:
        """What the tables of edges call the labelled nodes."""
        return [
            file.table.table.names[column]
            for file in self.relations
            if file.table
            for column, name in zip(file.table.ids, file.types, strict=True)
            if name == self.labelled.name
        ]

    def _timeline_reader(self, faults: Faults, cache: Conversions) -> "TimelineReader | None":
        if self.dated is None:
            return None
        from hopstream.stages.sources.dated.reader import TimelineReader  # it loads Arrow
        from hopstream.stages.sources.dated.remarks import remark_on_times

        faults.stop_if_any()
        times = TimelineReader(self.dated, cache)
        if cache.is_writable:
            remark_on_times(times)
        return times

    def _cache(self, workdir: WorkdirView, runtime: Runtime) -> Conversions:
        try:
            return Conversions(workdir, runtime, source_inputs(self.settings, self.keep))
        except InputError:  # a file is missing, and the others may have faults too
            self._open_files.stop_if_any()
            raise

    def _stop_before_long_work(self, faults: Faults) -> None:
        files = [*(each.file for each in self.relations), *self.settings.feature_files]
        if faults.found and any(_bytes_of(file.path) > QUICK_BYTES for file in files):
            faults.stop_if_any()

    def _reader(self, own: NodeFiles, cache: Conversions) -> TypeReader | None:
        """None if a file that would give the type's nodes could not be opened."""
        if cache.is_writable:
            own.unpack_in(cache.workdir.scratch)
        ends, features = Ends(own.name, self.relations, own.listed, self.is_typed), own.features
        has_own_ids = own.lists_its_nodes and features and features.opened.has_ids
        if not (own.is_open and (ends.is_complete or has_own_ids)):
            return None
        own.require_own_ids([each.name for each in self.types if each is not own])
        return TypeReader(own, ends, cache)

    def _numbered(self, file: RelationFile, readers: dict[str, TypeReader], cache: Conversions) -> Numbered:
        reader = EdgeReader(file, {name: each.nodes for name, each in readers.items()}, self.settings, cache)
        if self.is_typed:
            return reader.relations(
                [name for name in self._trained if name.startswith(file.relation_name(""))]
            )
        edges, only = cache.revised(file.file.setting, reader.edges()), readers[self.labelled.name]
        if cache.is_writable and file.file.has_targets:
            require_one_kind_of_id(only.checks, file, edges, only.nodes)
        return {file.name: (edges, [])}

    @property
    def _trained(self) -> list[str]:
        """The relations of `propagate.like`."""
        return list(self.like.types.relations) if self.like and self.like.types else []

    def _warn_if_alike(self, reader: TypeReader, readers: dict[str, TypeReader]) -> None:
        if reader.cache.is_writable:
            featured = {name: each.nodes for name, each in readers.items() if each.files.features}
            warn_of_alike_types(reader.checks, reader.nodes, featured)

    def _dated(
        self,
        readers: dict[str, TypeReader],
        numbered: list[Numbered],
        times: "TimelineReader | None",
        workdir: WorkdirView,
    ) -> Dataset:
        """The data set, with whatever the run needs to know of time."""
        labelled, node_dates = self.labelled_reader, {}
        if times is None:
            return hiding_later_nodes(self._dataset(readers, numbered, workdir), self.settings.splits)
        for name in times.node_dates:
            node_dates[name], readers[name].early = times.dates_of(name, readers[name].nodes)
        edges = {
            file.name: {name: listed for name, (listed, _) in found.items()}
            for file, found in zip(self.relations, numbered, strict=True)
        }
        dataset = self._dataset(readers, numbered, workdir)
        return times.added_to(dataset, edges, node_dates, labelled.values, labelled.labels)

    def _dataset(
        self, readers: dict[str, TypeReader], numbered: list[Numbered], workdir: WorkdirView
    ) -> Dataset:
        edges = {name: listed for each in numbered for name, (listed, _) in each.items()}
        if not self.is_typed:
            return self.labelled_reader.dataset(*edges.values())
        parts = {name: each.dataset(StackedEdges("no edges", [])) for name, each in readers.items()}
        featured = [own.name for own in self.types if own.features] or [self.labelled.name]
        features = {name: parts[name].features for name in featured}
        schema = TypeSchema(
            nodes={name: part.nodes for name, part in parts.items()},
            widths={name: features[name].shape[1] if name in features else 0 for name in parts},
            relations=self._described(numbered),
            may_share_columns=self._may_share_columns(workdir),
        )
        members = {
            type_projection_member(name): each for name in parts for each in parts[name].members.values()
        }
        labelled = replace(parts[self.labelled.name], members=members)
        descriptions = {name: parts[name].description for name in featured}
        ids = {name: part.node_ids for name, part in parts.items()}
        return merged(labelled, TypedGraph(schema, features, edges, ids), descriptions)

    def _may_share_columns(self, workdir: WorkdirView) -> bool:
        """As in the hops that these must match: those of `propagate.like`, or of an earlier release."""
        if self.like and self.like.types:
            return self.like.types.shares_columns
        return self.settings.share_columns and not earlier_work(workdir).merged_types

    def _described(self, numbered: list[Numbered]) -> dict[str, Relation]:
        relations: dict[str, Relation] = {}
        seen: dict[tuple[object, ...], str] = {}
        for file, found in zip(self.relations, numbered, strict=True):
            for name, (edges, (forward, backward)) in found.items():
                if name in relations:
                    raise InputError(f"Two relations are called {name}. Rename one in source.relations.")
                mirrors = seen.get((*file.types[::-1], backward)) if edges.count else None
                seen.setdefault((*file.types, forward), name)
                relations[name] = Relation(*file.types, edges.count, edges.weighted, mirrors)
        return relations

    def _remark_on(self, dataset: Dataset) -> None:
        if dataset.typed is None:
            remark_on_pairs(self.relations[0], dataset.nodes)
        elif self._trained and (new := sorted(dataset.typed.edges.keys() - self._trained)):
            log.warning("No path reads the relation(s) %s, which were absent in training.", ", ".join(new))
        if dataset.typed and dataset.typed.schema.shares_columns and not self.like:
            log.warning(
                "Types share columns in the merged graph, which saves disk but blurs them for any model that "
                "reads no paths. To give each its own, set source.share_columns=false."
            )
        remark_on_folds(self.labelled.targets)


def _bytes_of(path: Path) -> int:
    with suppress(InputError):
        return sum(part.stat().st_size for part in find_parts(path))
    return 0
