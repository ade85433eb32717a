"""Many types with features share the columns of the merged graph."""

import numpy as np
import pandas as pd
import pytest

import hopstream
from hopstream.storage import migration
from hopstream.storage.node_types import TypeSchema
from hopstream.storage.workdir import Workdir
from support.jobs import read_hops
from support.releases import RELEASES, unpack
from support.series import read_series

NODES, WIDTHS = 30, {"a": 6, "b": 10, "c": 10, "d": 10, "e": 7, "f": 10, "g": 3}
FIRST_COLUMNS = {"a": 0, "b": 6, "c": 16, "d": 26, "e": 6, "f": 13, "g": 23}
RANDOM = np.random.default_rng(0)
FEATURES = {name: RANDOM.normal(size=(NODES, width)).astype(np.float32) for name, width in WIDTHS.items()}
# Each node of the labelled type, a, has one neighbour of every other type. The type h has no features.
NEIGHBOURS = {name: RANDOM.permutation(NODES) for name in "bcdefgh"}
SOURCE = {
    "nodes": {name: {"features": values} for name, values in FEATURES.items()},
    "relations": {
        name: {"path": np.column_stack([np.arange(NODES), ends]), "source_type": "a", "target_type": name}
        for name, ends in NEIGHBOURS.items()
    },
    "labelled_type": "a",
    "labels": np.arange(NODES) % 2,
}
MEANS = {"graph": {"self_loops": "none"}, "propagate": {"method": "plain", "r": 0, "hops": 1}}


def run(workdir, model="sgc", source=SOURCE, **settings):
    train = {"model": model, "epochs": 2}
    hopstream.run(workdir=workdir, source=source, train=train, progress=False, **settings)
    return read_hops(workdir)


def scores(workdir, **options):
    return pd.read_csv(hopstream.predict(workdir, workdir.with_suffix(".csv"), progress=False, **options))


def expected_hops(first_columns, width):
    hops = np.zeros((2, NODES, width))
    hops[:, :, : WIDTHS["a"]] = FEATURES["a"]  # the type h gives them back
    for name in "bcdefg":
        hops[1, :, first_columns[name] :][:, : WIDTHS[name]] += FEATURES[name][NEIGHBOURS[name]]
    hops[1] /= len(NEIGHBOURS)
    return hops


def test_types_share_columns_in_the_merged_hops_but_not_along_paths(tmp_path, caplog):
    workdir = tmp_path / "run"
    np.testing.assert_allclose(run(workdir, "sign", **MEANS), expected_hops(FIRST_COLUMNS, 36), atol=1e-6)
    assert "source.share_columns=false" in caplog.text
    assert np.array_equal(read_series(workdir)["path-e/hop_1"], FEATURES["e"][NEIGHBOURS["e"]])
    assert scores(workdir, source={"nodes": {"e": {"features": FEATURES["e"]}}}).equals(scores(workdir))


def test_a_workdir_of_an_earlier_release_keeps_a_column_for_each(tmp_path):
    with Workdir.locked(tmp_path / "old") as old:
        earlier = migration.earlier_work(old)._replace(merged_types=True)
        old.remember(migration.STATE_KEY, migration.NOTE, earlier._asdict())
    own = dict(zip(WIDTHS, np.cumsum([0, *WIDTHS.values()]), strict=False))
    np.testing.assert_allclose(run(old.path, **MEANS), expected_hops(own, 56), atol=1e-6)
    assert scores(old.path, source={"nodes": {"e": {"features": FEATURES["e"]}}}).equals(scores(old.path))
    assert np.array_equal(run(tmp_path / "alike", propagate={"like": old.path}), read_hops(old.path))
    apart = run(tmp_path / "apart", source=SOURCE | {"share_columns": False}, **MEANS)
    assert np.array_equal(apart, read_hops(old.path))


@pytest.mark.parametrize("name", ["typed", "half-paths", "encoded"])
def test_a_released_workdir_shows_whether_it_merged_types(tmp_path, name):
    unpack(RELEASES[1] / "workdirs.tar.xz", tmp_path, name)
    with Workdir.locked(tmp_path / name) as workdir:
        assert migration.earlier_work(workdir).merged_types == (name != "encoded")


@pytest.mark.parametrize(
    ("widths", "merged"), [([64] * 4, 256), ([64] * 40, 256), ([0, *[64] * 40], 256), ([2] * 16, 32)]
)
def test_the_merged_width_is_bounded(widths, merged):
    names = [f"t{number}" for number in range(len(widths))]
    schema = TypeSchema(dict.fromkeys(names, 1), dict(zip(names, widths, strict=True)), {})
    assert (schema.merged_width, schema.shares_columns) == (merged, len(widths) >= 40)
    assert TypeSchema.of({"types": schema.to_json()}).columns == schema.columns
