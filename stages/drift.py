"""Whether two samples lie far apart. A difference counts only if it is both large and beyond chance.

The tests go by ranks and shares, so that a heavy tail raises no false alarm.
"""

import math

import numpy as np

# The chance of any false alarm among all the columns compared.
FALSE_ALARMS = 1e-3
# The gap between two distribution functions, and the change in a share of the rows, that count as large.
LARGE_GAP, LARGE_SHARE = 0.25, 0.1
LARGE_DEGREE_RATIO = 1.5


def share_rose(old: float, new: float, sizes: tuple[int, int], columns: int, large: float) -> bool:
    pooled = float(np.average((old, new), weights=sizes))
    chance = 2 * math.sqrt(pooled * (1 - pooled)) * _chance_gap(sizes, columns)
    return new - old > max(large, chance)


def shift_of(old: np.ndarray, new: np.ndarray, columns: int) -> str | None:
    """How the new values differ: higher, lower, more spread out or less so. None if they are alike."""
    if not (len(old) and len(new)):
        return None
    if shift := _shift(old, new, columns):
        return shift
    # Where most rows hold one value, such as 0, a change in the others moves the whole too little.
    usual, share = _commonest(old)
    old, new = old[old != usual], new[new != usual]
    return _shift(old, new, columns) if share > 0.5 and len(old) and len(new) else None


def shares_near_commonest(old: np.ndarray, new: np.ndarray) -> tuple[float, float]:
    """The old and the new share of values near the commonest new one. Both are 0 if that is rare."""
    value, share = _commonest(new)
    if share < LARGE_SHARE:
        return 0, 0
    slack = _slack(np.sort(old))
    return (abs(old - value) <= slack).mean(), (abs(new - value) <= slack).mean()


def degrees_differ(old: list[int], new: list[int], ratio: float) -> bool:
    """`old` and `new` are histograms of the degrees, and `ratio` is that of their means."""
    bins = max(len(old), len(new))
    shares = [np.cumsum(np.pad(each, (0, bins - len(each)))) / sum(each) for each in (old, new)]
    is_large = not 1 / LARGE_DEGREE_RATIO < ratio < LARGE_DEGREE_RATIO
    return is_large and np.abs(shares[0] - shares[1]).max() > _chance_gap((sum(old), sum(new)), 1)


def _shift(old: np.ndarray, new: np.ndarray, columns: int) -> str | None:
    old, new = np.sort(old), np.sort(new)
    higher, lower = _gap(old, new, slack := _slack(old)), _gap(new, old, slack)
    if max(higher, lower) <= max(LARGE_GAP, _chance_gap((len(old), len(new)), columns)):
        return None
    if min(higher, lower) < max(higher, lower) / 2:
        return "higher" if higher > lower else "lower"
    old_spread, new_spread = (np.subtract(*np.quantile(each, (0.75, 0.25))) for each in (old, new))
    return "more spread out" if new_spread > old_spread else "less spread out"


def _commonest(values: np.ndarray) -> tuple[float, float]:
    """The most frequent value, and its share."""
    distinct, counts = np.unique(values, return_counts=True)
    return distinct[counts.argmax()], counts.max() / len(values)


def _slack(ordered: np.ndarray) -> float:
    """Values this close count as equal: a slight move of a frequent one, such as a price, is no drift."""
    low, median, high = (ordered[len(ordered) * twentieths // 20] for twentieths in (1, 10, 19))
    return 0.03 * (high - low) + 1e-3 * abs(median)


def _gap(low: np.ndarray, high: np.ndarray, slack: float) -> float:
    """The most by which the sorted `low`'s distribution function exceeds that of `high`."""
    below = np.searchsorted(high, low + slack, side="right") / len(high)
    return float((np.arange(1, len(low) + 1) / len(low) - below).max())


def _chance_gap(sizes: tuple[int, int], columns: int) -> float:
    """The critical value of the two-sample Kolmogorov-Smirnov test."""
    return math.sqrt(math.log(2 * columns / FALSE_ALARMS) / 2 * (1 / sizes[0] + 1 / sizes[1]))
