"""Named series against dense matrices, and what a node may learn from the label series."""

import numpy as np
import pytest

from hopstream.series.ops import rows as stored_rows
from hopstream.stages.propagation import labels, masking, neighbours
from support import reference
from support.jobs import save, small_blocks
from support.series import (
    LABEL_SERIES,
    NODES,
    SERIES,
    TEST,
    TRAIN,
    VALID,
    arrays,
    differing,
    label_hop,
    make_series,
    mean_operator,
    series_settings,
    source_of,
    visible_labels,
)


def assert_close(found, expected, tolerance=1e-5):
    np.testing.assert_allclose(found, expected, atol=tolerance, rtol=tolerance)


@pytest.mark.parametrize(
    ("direction", "kind"),
    [("both", "plain"), ("in", "weighted"), ("out", "multi-label"), ("both", "no edges")],
)
def test_each_origin_and_method_matches_dense_matrices(tmp_path, direction, kind):
    given, random = arrays(width=6), np.random.default_rng(1)
    hot, weights = np.eye(5)[given["labels"]], None
    if kind == "no edges":
        given["edges"] = given["edges"][:0]
    if kind == "multi-label":
        hot = given["labels"] = random.integers(2, size=(NODES, 5))
    # The first column names the node, so that a sampled row shows whose it is.
    given["features"][:, 0] = 1 + np.arange(NODES)
    source, edges, features = source_of(tmp_path, given), given["edges"], given["features"]
    if kind == "weighted":
        weights = random.uniform(0.1, 2, len(edges)).astype(np.float32)
        source["edges"] = {"path": source["edges"], "weight_file": save(tmp_path, weights=weights)["weights"]}
    series = {name: each | {"direction": direction} for name, each in SERIES.items()}
    with small_blocks(chunk_bytes=8192):
        found = make_series(tmp_path / "run", source, series)

    adjacency = reference.adjacency(NODES, edges, weights, direction, "none")
    operator, mean = reference.normalised(adjacency + np.eye(NODES)), mean_operator(edges, weights, direction)
    sigma = series_settings(tmp_path / "run")["attention"]["sigma"]
    assert [name for name in sorted(found) if "attention" in name] == ["attention/hop_0", "attention/hop_3"]
    assert_close(found["attention/hop_3"], reference.hops(operator, features, 3, sigma=sigma)[3], 1e-4)

    standardised = (features - features.mean(axis=0)) / features.std(axis=0)
    degrees, norms = adjacency.sum(axis=1), np.linalg.norm(features, axis=1)
    about = np.column_stack([np.log1p(degrees), 1 / np.maximum(degrees, 1), np.log1p(norms)])
    for hop in range(3):
        assert_close(found[f"reduced/hop_{hop}"], np.linalg.matrix_power(operator, hop) @ standardised, 3e-3)
        assert_close(found[f"degrees/hop_{hop}"], np.linalg.matrix_power(mean, hop) @ about)
    for hop in (1, 2):
        assert_close(found[f"known/hop_{hop}"], label_hop(mean, hot, 8, hop))
        assert_close(found[f"slabs/hop_{hop}"], label_hop(operator, hot, 32, hop))
        assert_close(found[f"unseen/hop_{hop}"], label_hop(mean, hot, 1, hop))

    picks = found["sample/hop_1"][:, ::3].astype(int) - 1
    for node, row in enumerate(picks):
        neighbours = set(np.flatnonzero(adjacency[node]))
        count = min(8, len(neighbours))
        assert len(neighbours & set(row[:count])) == count and (row[count:] == -1).all()
    present = (picks >= 0)[:, :, None]
    assert_close(found["sample/hop_2"], (present * (operator @ features)[picks, :3]).reshape(NODES, -1), 1e-4)
    for hop in (1, 2, 3):
        walks = np.linalg.matrix_power(mean, hop - 1)[picks]
        assert_close(
            found[f"sample-known/hop_{hop}"], (present * walks @ visible_labels(hot, 8)).reshape(NODES, -1)
        )


@pytest.mark.parametrize("sparse", [False, True])
def test_wide_features_become_principal_components_of_scaled_rows(tmp_path, sparse):
    given, random = arrays(), np.random.default_rng(2)
    features = random.normal(size=(NODES, 3)) @ random.normal(size=(3, 70)) + 0.1 * given["features"]
    given["features"] = features = (features > 1.5 if sparse else features).astype(np.float32)
    found = make_series(tmp_path / "run", source_of(tmp_path, given), {"x": {"components": 3}}, hops=0)

    if sparse:
        scaled = features * (1 + np.log((1 + NODES) / (1 + features.sum(axis=0))))
    else:
        scaled = (features - features.mean(axis=0)) / features.std(axis=0)
    centred = reference.unit_rows(scaled) - reference.unit_rows(scaled).mean(axis=0)
    expected = reference.unit_rows(centred @ np.linalg.svd(centred)[2][:3].T)
    signs = np.sign((found["x/hop_0"] * expected).sum(axis=0))
    assert_close(found["x/hop_0"] * signs, expected, 2e-3)


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    folder = tmp_path_factory.mktemp("series")
    return make_series(folder / "run", source_of(folder, arrays()))


@pytest.mark.parametrize("keep", ["splits", "file"])
def test_kept_rows_have_the_same_bits_in_small_tiles(tmp_path, monkeypatch, whole, keep):
    rows_of = neighbours.Neighbours.rows_of
    monkeypatch.setattr(neighbours.Neighbours, "rows_of", lambda *given: rows_of(*given[:3], memory=20_000))
    monkeypatch.setattr(stored_rows, "BATCH_VALUES", 500)
    for module in (labels, masking, neighbours):
        monkeypatch.setattr(module, "BATCH_ROWS", 64)
    rows = np.sort([*TRAIN, *VALID, *TEST]) if keep == "splits" else np.array([3, 6, NODES - 1])
    keep = keep if keep == "splits" else save(tmp_path, kept=rows)["kept"]
    with small_blocks(chunk_bytes=16384, tiles=(1, 200, 2)):
        found = make_series(tmp_path / "run", source_of(tmp_path, arrays()), keep=keep)
    expected = {name: values[rows] if "hop_" in name else values for name, values in whole.items()}
    assert not differing(found, expected)


def test_a_training_label_never_reaches_its_own_node_and_other_labels_reach_none(tmp_path, whole):
    series = {name: SERIES[name] for name in LABEL_SERIES}
    before = {name: values for name, values in whole.items() if name.split("/")[0] in series}
    hub, given = TRAIN[0], arrays()
    others = np.setdiff1d(np.arange(NODES), TRAIN)
    given["labels"][others] = (given["labels"][others] + 1) % 5
    assert not differing(before, make_series(tmp_path / "others", source_of(tmp_path / "a", given), series))

    given["labels"][hub] = 3
    after = make_series(tmp_path / "hub", source_of(tmp_path / "b", given), series)
    assert differing(before, after) == before.keys()
    assert not differing(*({name: values[hub] for name, values in each.items()} for each in (before, after)))
