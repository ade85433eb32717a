"""Homophily, attention factors and the Edge Weight Margin, from seeded samples of edges."""

from dataclasses import dataclass

import numpy as np

from hopstream.reporting.report_data import KeptRows, ReportData
from hopstream.stages.graph.build import Graph
from hopstream.stages.propagation import margin
from hopstream.stages.propagation.engine.operator import rule_of
from hopstream.stages.sampling import SEED, sample_edges
from hopstream.storage.csr import Window
from hopstream.storage.labels.coding import ONE_CLASS, LabelKind, kind_of
from hopstream.storage.rows import RowArray

MOST_EDGES = 1 << 15
# Edges times columns in one sample, which bounds the rows held.
SAMPLE_VALUES = 1 << 24
MOST_MEASURED_HOPS = 24
PERCENTILES = (5, 25, 50, 75, 95)


@dataclass(frozen=True)
class EdgeSample:
    edges: Window
    rows: np.ndarray  # the distinct rows of the hops that the edges touch, ascending
    left: np.ndarray  # each edge's ends, as positions in `rows`
    right: np.ndarray
    complete: bool  # whether it holds every edge that it could have drawn

    def __len__(self) -> int:
        return len(self.left)


@dataclass(frozen=True)
class Attention:
    hops: list[int]
    factors: np.ndarray  # (hop, PERCENTILES)
    median_distance: float  # between the input features of neighbours that differ; 0 if none do
    sample: EdgeSample


@dataclass(frozen=True)
class Agreement:
    homophily: float
    chance: float
    kind: LabelKind
    plain_margin: float | None
    margins: dict[int, float | None]  # by hop
    sample: EdgeSample


def study_edges(data: ReportData) -> tuple[Attention | None, Agreement | None]:
    """Each is None if there is no edge to sample; the first also if the rule has no local attention."""
    graph, kept, labels = data.graph(), data.kept(), data.labels()
    width = max(data.hops[0].shape[1], labels.shape[1] if labels and labels.shape[1:] else 1)
    count = max(16, min(MOST_EDGES, SAMPLE_VALUES // width))
    attends = "similarity" in data.schema.propagation and len(data.hops) > 1
    general = _sample(graph, kept, kept.mask, count) if attends else None
    labelled = None
    if labels is not None:
        among = _labelled_nodes(labels, kept)
        labelled = general if among is kept.mask and attends else _sample(graph, kept, among, count)

    hops, rule = measured_hops(len(data.hops) - 1), rule_of(data.schema.propagation)
    factors: dict[int, np.ndarray] = {}
    spreads, median_distance = [], 0.0
    for hop in hops if general else ():
        assert general is not None
        distances, cosines = _compare(data.hops[hop - 1], general)
        factors[hop] = margin.attention_factors(rule, distances, cosines)
        spreads.append(np.percentile(factors[hop], PERCENTILES))
        if hop == 1 and distances.any():
            median_distance = float(np.median(distances[distances > 0]))
        if labelled and labelled is not general:
            factors[hop] = margin.attention_factors(rule, *_compare(data.hops[hop - 1], labelled))
    attention = Attention(hops, np.array(spreads), median_distance, general) if general else None
    if labels is None or not labelled:
        return attention, None
    settings = data.schema.propagation
    weights = margin.normalised_weights(graph, labelled.edges, settings["r"], settings["self_loops"])
    return attention, _agreement(labels, labelled, weights, factors)


def measured_hops(last: int) -> list[int]:
    """Every hop, or if there are too many, the first ones and then geometrically spaced ones."""
    if last <= MOST_MEASURED_HOPS:
        return list(range(1, last + 1))
    half = MOST_MEASURED_HOPS // 2
    return sorted({*range(1, half + 1), *np.geomspace(half, last, half + 1).round().astype(int).tolist()})


def _labelled_nodes(labels: RowArray, kept: KeptRows) -> np.ndarray | None:
    """A mask of the labelled kept nodes: `kept.mask` itself if that is all of them."""
    known = np.concatenate([kind_of(labels).known(batch) for batch in labels.batches()])
    if known.all():
        return kept.mask
    if kept.mask is None:
        return known
    among = np.zeros(len(kept.mask), np.bool_)
    among[kept.mask] = known
    return among


def _sample(graph: Graph, kept: KeptRows, among: np.ndarray | None, count: int) -> EdgeSample:
    edges = sample_edges(graph.csr, count, among)
    nodes, ends = np.unique(np.concatenate([edges.rows, edges.columns]), return_inverse=True)
    complete = len(edges.rows) == graph.csr.entries or (among is not None and len(edges.rows) < count)
    left, right = np.split(ends, 2)
    return EdgeSample(edges, kept.rows_of(nodes), left, right, complete)


def _compare(hop: RowArray, sample: EdgeSample) -> tuple[np.ndarray, np.ndarray]:
    """Each edge's distance and cosine. Reads only the sampled rows, so it skips the full checksums."""
    if damage := hop.damage():
        raise damage[0]
    values = np.empty((len(sample.rows), hop.shape[1]), hop.dtype)
    bounds = np.searchsorted(sample.rows, np.arange(hop.chunks + 1) * hop.height)
    for chunk in np.flatnonzero(np.diff(bounds)).tolist():
        with (hop.path / hop.chunk_name(chunk)).open("rb", buffering=0) as file:
            for index in range(bounds[chunk], bounds[chunk + 1]):
                file.seek((sample.rows[index] - chunk * hop.height) * hop.row_bytes)
                file.readinto(values[index].view(np.uint8).data)
    return margin.compare_ends(values, sample.left, sample.right)


def _agreement(
    labels: RowArray, sample: EdgeSample, weights: np.ndarray, factors: dict[int, np.ndarray]
) -> Agreement:
    values = labels.take(sample.rows)
    left, right = values[sample.left], values[sample.right]
    kind = kind_of(values)
    same = kind.agree(left, right)
    if kind is ONE_CLASS:
        shares = [np.bincount(ends, minlength=values.max() + 1) / len(ends) for ends in (left, right)]
        chance = shares[0] @ shares[1]
    else:
        chance = kind.agree(left, np.random.default_rng(SEED).permutation(right)).mean()
    return Agreement(
        float(same.mean()),
        float(chance),
        kind,
        margin.edge_weight_margin(weights, same),
        {hop: margin.edge_weight_margin(weights * factor, same) for hop, factor in factors.items()},
        sample,
    )
