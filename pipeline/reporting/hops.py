"""The statistics that propagation recorded, arranged by hop."""

from dataclasses import dataclass
from itertools import takewhile
from typing import Any

import numpy as np

from hopstream.reporting.edges import PERCENTILES
from hopstream.reporting.report_data import ReportData
from hopstream.stages.propagation.engine.statistics import unpack_bits


@dataclass(frozen=True)
class HopStatistics:
    """Row k describes hop k + 1. The spreads are (hop, PERCENTILES)."""

    rows: list[int]
    whole: list[bool]
    cosines: np.ndarray
    gates: np.ndarray | None
    norms: np.ndarray
    over_smoothed: np.ndarray  # shares
    first_over_smoothed: np.ndarray  # tracked nodes first over-smoothed at each hop, then the rest

    @property
    def hops(self) -> list[int]:
        return list(range(1, len(self.rows) + 1))

    @property
    def pruned(self) -> list[int]:
        return [hop for hop, whole in zip(self.hops, self.whole, strict=True) if not whole]


def hop_statistics(data: ReportData) -> HopStatistics | None:
    recorded = [hop.info["statistics"] for hop in data.hops[1:]]
    if not recorded:
        return None
    cosines = np.array([_percentiles(*hop["cosines"]) for hop in recorded])
    gates = None
    if temperature := data.schema.propagation.get("temperature"):
        # The sigmoid, in a form that cannot overflow. It falls as the cosine rises.
        gates = (1 + np.tanh((0.5 - cosines[:, ::-1]) / temperature)) / 2
    return HopStatistics(
        [hop["rows"] for hop in recorded],
        [hop["whole"] for hop in recorded],
        cosines,
        gates,
        np.array([_percentiles(*hop["norms"]) for hop in recorded]),
        np.array([hop["over_smoothed"] / hop["rows"] for hop in recorded]),
        _first_over_smoothed(recorded),
    )


def _percentiles(values: list[float], counts: list[int]) -> np.ndarray:
    below = np.cumsum(counts)
    return np.array(values)[np.searchsorted(below, np.array(PERCENTILES) / 100 * below[-1])]


def _first_over_smoothed(recorded: list[dict[str, Any]]) -> np.ndarray:
    # Each pruned hop tracks other nodes, so it cannot be compared with another hop.
    comparable = list(takewhile(lambda hop: hop["whole"], recorded)) or recorded[:1]
    left, counts = np.ones(comparable[0]["tracked_nodes"], np.bool_), []
    for hop in comparable:
        smooth = unpack_bits(len(left), hop["tracked"])
        counts.append(np.count_nonzero(left & smooth))
        left &= ~smooth
    return np.array([*counts, np.count_nonzero(left)])
