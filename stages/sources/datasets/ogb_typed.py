"""All of ogbn-mag: its papers, authors, institutions and fields, and the four relations between them."""

from dataclasses import replace

import numpy as np

from hopstream.stages.dataset import Dataset, Edges, Rows, Sizes, TypedGraph
from hopstream.stages.node_types import merged
from hopstream.stages.source_settings import SourceSettings
from hopstream.stages.sources.datasets.ogb import OgbSource, OpenedSet
from hopstream.stages.sources.datasets.ogb_csv import CsvRows, read_count
from hopstream.stages.sources.datasets.ogb_files import ArrayHeader, Members
from hopstream.stages.sources.datasets.ogb_reads import REMEDY
from hopstream.stages.sources.formats.arrays.views import MappedRows, PairEdges
from hopstream.storage.errors import InputError
from hopstream.storage.node_types import Relation, TypeSchema
from hopstream.storage.workdir_view import WorkdirView

NAME = "ogbn-mag-full"
PUBLISHED = TypeSchema(
    {"paper": 736_389, "author": 1_134_649, "field_of_study": 59_965, "institution": 8_740},
    {"paper": 128, "author": 0, "field_of_study": 0, "institution": 0},
    {
        "cites": Relation("paper", "paper", 5_416_271),
        "writes": Relation("author", "paper", 7_145_660),
        "has_topic": Relation("paper", "field_of_study", 7_505_078),
        "affiliated_with": Relation("author", "institution", 1_043_998),
    },
)


def member_of(relation: str, file: str) -> str:
    source, target, *_ = PUBLISHED.relations[relation]
    return f"raw/relations/{source}___{relation}___{target}/{file}.csv.gz"


class TypedMagSource(OgbSource):
    is_typed = True

    def __init__(self, name: str, settings: SourceSettings, replacement: Rows | None) -> None:
        if replacement is not None:
            raise InputError(
                f"{name}'s features cannot be replaced. Use ogbn-mag, or give its files as a typed graph."
            )
        super().__init__("ogbn-mag", settings, None)
        self.needed |= {
            member_of(each, file) for each in PUBLISHED.relations for file in ("edge", "num-edge-list")
        }

    def sizes(self) -> Sizes:
        sizes, opened = super().sizes(), self._open_if_present()
        schema = self._schema(opened) if opened else PUBLISHED
        edges = sum(each.edges for each in schema.relations.values())
        return replace(sizes, nodes=sum(schema.nodes.values()), edges=edges, types=schema)

    def _schema(self, opened: OpenedSet) -> TypeSchema:
        counts = opened.files[self.published.counts[0]]
        relations = {
            name: each._replace(edges=read_count(opened.files[member_of(name, "num-edge-list")]))
            for name, each in PUBLISHED.relations.items()
        }
        widths = PUBLISHED.widths | {"paper": opened.layout.headers["features"].shape[1]}
        return TypeSchema({name: read_count(counts, name) for name in PUBLISHED.nodes}, widths, relations)

    def _dataset(self, opened: OpenedSet, workdir: WorkdirView) -> Dataset:
        papers, schema = super()._dataset(opened, workdir), self._schema(opened)
        edges = {name: _edges(opened.files, name, schema, workdir) for name in schema.relations}
        return merged(papers, TypedGraph(schema, {"paper": papers.features}, edges), {})


def _edges(files: Members, name: str, schema: TypeSchema, workdir: WorkdirView) -> Edges:
    relation, member = schema.relations[name], files[member_of(name, "edge")]
    counts = [schema.nodes[each] for each in relation[:2]]

    def are_nodes(pairs: np.ndarray) -> bool:
        return bool(((pairs >= 0) & (pairs < counts)).all())

    def checked(pairs: np.ndarray) -> np.ndarray:
        if not are_nodes(pairs):
            raise InputError(f"{member.name} names a node that its type lacks. {REMEDY}")
        return pairs

    rows = CsvRows(member, name, ArrayHeader((relation.edges, 2), False, "i8"), are_nodes, workdir)
    return PairEdges(MappedRows(rows, checked, name))
