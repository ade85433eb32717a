"""`auto` on columns of any scale. All data is generated."""

import logging

import numpy as np
import pytest

import hopstream
from hopstream.stages.projection import prepared_components
from hopstream.storage.outliers import Typical

NODES = 900
LABELS = np.arange(NODES) % 2


def features(width):
    """Column 0 gives the class, with some noise. In a wide table the others are words."""
    random = np.random.default_rng(0)
    values = (
        random.normal(size=(NODES, width)) if width < 64 else 1.0 * (random.random((NODES, width)) < 0.05)
    )
    values[:, 0] = LABELS + random.normal(size=NODES) / 3
    return values.astype(np.float32)


def spoiled(values):
    values = values.copy()
    values[[5, 6], 0] = 999_999
    values[:, 1] = 1.7e9 + 1e7 * np.random.default_rng(1).normal(size=NODES)
    values[:, 2] *= 1e-7
    return values


def test_typical_values_agree_with_a_plain_reference():
    values = spoiled(features(80))[:401]
    typical = Typical.of(np.column_stack([values, np.full(401, 3)]))
    for column, median, distance in zip(values.T, *typical, strict=False):
        distances = sorted(abs(value - median) for value in column if value != median)
        assert median == np.median(column) and distance == distances[(len(distances) - 1) // 2]
    assert typical.distance[-1] == 0


@pytest.mark.parametrize("width", [6, 100])
def test_a_wild_cell_or_a_large_unit_flattens_no_column(width):
    values = spoiled(features(width))
    prepared = prepared_components(lambda: np.array_split(values, 4), width, 128)(values).astype(np.float16)
    inputs = np.column_stack([prepared, np.ones(NODES)])[10:].astype(np.float64)
    fitted = inputs @ np.linalg.lstsq(inputs, LABELS[10:], rcond=1e-3)[0]
    assert np.mean((fitted > 0.5) == LABELS[10:]) > 0.88


def test_auto_scores_as_on_clean_columns_and_warns_of_nothing(tmp_path, caplog):
    sources = np.arange(NODES).repeat(4)
    edges = np.column_stack(
        [sources, (sources + 2 * np.random.default_rng(0).integers(1, 99, len(sources))) % NODES]
    )
    source = {"edges": edges, "features": spoiled(features(6)), "labels": LABELS}
    # Without the label series, only the propagated features can do better than a node's own.
    train = {"effort": "quick", "epochs": 5, "series": ["default", "auto-deep", "auto-mean"]}
    metrics = hopstream.run(workdir=tmp_path / "run", source=source, train=train).metrics
    assert metrics["test"]["mean"] > 0.98 and metrics["baselines"]["no_graph"]["test"] > 0.88
    assert not [record for record in caplog.records if record.levelno >= logging.WARNING]


def test_trees_can_split_on_words_that_few_rows_have(tmp_path):
    """Each of 40 words decides the class of its rows. In 2²⁰ values, a word would be seen about twice."""
    words = np.arange(3000) % 100
    bag = np.zeros((3000, 5000), np.float16)
    bag[np.arange(3000), words] = 1
    bag[:, 100:200] = bag[:, :100]  # each tree sees half of the columns
    splits = dict(zip(("train", "valid"), np.split(np.arange(3000), [2500]), strict=True))
    source = {"edges": np.array([[0, 1]]), "features": bag, "labels": words < 40, "splits": splits}
    settings = {"propagate": {"hops": 0}, "train": {"model": "lightgbm", "epochs": 20, "lr": 0.5}}
    assert hopstream.run(workdir=tmp_path / "run", source=source, **settings).metrics["valid"]["mean"] == 1
