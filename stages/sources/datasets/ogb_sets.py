"""What the Open Graph Benchmark (Hu et al. 2020) publishes about its node property prediction sets."""

from dataclasses import dataclass

from hopstream.stages.dataset import Sizes

ORIGIN = "https://snap.stanford.edu/ogb/data/nodeproppred"


@dataclass(frozen=True)
class OgbSet:
    """The members are paths inside the archive's one folder. `sizes.edges` counts edges as stored."""

    archive: str
    archive_bytes: int  # approximate: it only sizes the disk check
    sizes: Sizes
    splits: str = "split/time"
    edges: str = "raw/edge.csv.gz"
    features: str | None = "raw/node-feat.csv.gz"
    labels: str = "raw/node-label.csv.gz"
    counts: tuple[str, ...] = ("raw/num-node-list.csv.gz", "raw/num-edge-list.csv.gz")
    node_type: str | None = None
    undirected: bool = False  # each edge is stored once, and OGB's loader adds its reverse
    metric: str = "accuracy"

    @property
    def binary(self) -> bool:
        return self.edges.endswith(".npz")

    def split(self, name: str) -> str:
        return f"{self.splits}/{name}.csv.gz"


CITATIONS = "raw/relations/paper___cites___paper"
PUBLISHED = {
    "ogbn-arxiv": OgbSet("arxiv", 85_000_000, Sizes(169_343, 1_166_243, 128, classes=40)),
    "ogbn-products": OgbSet(
        "products",
        1_500_000_000,
        Sizes(2_449_029, 61_859_140, 100, classes=47),
        splits="split/sales_ranking",
        undirected=True,
    ),
    "ogbn-mag": OgbSet(
        "mag",
        430_000_000,
        Sizes(736_389, 5_416_271, 128, classes=349),
        splits="split/time/paper",
        edges=f"{CITATIONS}/edge.csv.gz",
        features="raw/node-feat/paper/node-feat.csv.gz",
        labels="raw/node-label/paper/node-label.csv.gz",
        counts=("raw/num-node-dict.csv.gz", f"{CITATIONS}/num-edge-list.csv.gz"),
        node_type="paper",
    ),
    "ogbn-proteins": OgbSet(
        "proteins",
        230_000_000,
        Sizes(132_534, 39_561_252, 0, classes=2, tasks=112),
        splits="split/species",
        features=None,
        undirected=True,
        metric="roc_auc",
    ),
    "ogbn-papers100M": OgbSet(
        "papers100M-bin",
        60_320_000_000,
        Sizes(111_059_956, 1_615_685_872, 128, classes=172, split_rows=1_546_782),
        edges="raw/data.npz",
        features="raw/data.npz",
        labels="raw/node-label.npz",
        counts=(),
    ),
}
