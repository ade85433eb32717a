"""A pair's history against a loop over the events."""

import numpy as np

from hopstream.stages.links.history import GREATEST_AGE, LEAST_AGE, pair_history
from hopstream.stages.links.view import HISTORY_WINDOWS, history_names

SPAN = 64


def plain_history(sources, targets, times, node, other, date):
    kinds = [(sources == node) & (targets == other), (sources == other) & (targets == node)]
    kinds += [sources == node, targets == node, sources == other, targets == other]
    for is_of_kind in kinds:
        ages = (date - times[is_of_kind & (times < date)]) / SPAN
        yield from (np.log1p((ages <= window).sum()) for window in HISTORY_WINDOWS.values())
        yield from np.log(
            np.clip([ages.min(), ages.max()], LEAST_AGE, None) if len(ages) else [GREATEST_AGE] * 2
        )


def test_each_pair_sees_exactly_the_events_before_its_date():
    random = np.random.default_rng(0)
    events = (*random.integers(9, size=(2, 600)), random.integers(400, size=600))
    asked = (*random.integers(1, 8, size=(2, 200)), random.integers(-3, 45, size=200) * 10)
    batches = [tuple(column[first : first + 250] for column in events) for first in range(0, 600, 250)]
    found = pair_history(batches, *asked, SPAN)
    assert found.shape == (200, len(history_names()))
    expected = [list(plain_history(*events, *row)) for row in zip(*asked, strict=True)]
    np.testing.assert_allclose(found, expected, atol=1e-5)
