"""`source.features.reduce`."""

import numpy as np
import pytest
import zarr

import hopstream
from hopstream.stages import projection
from hopstream.stages.sources.features import reduced
from hopstream.stages.sources.formats.arrays.views import MemoryRows
from hopstream.storage.errors import BudgetError, InputError
from hopstream.storage.store import HopStore
from support import ogb_archive
from support.jobs import SGC, file_identities, propagate, same_bits, save, small_blocks, write_graph

NODES, WIDTH = 120, 40


def wide_features(nodes=NODES, width=WIDTH, seed=0):
    """Off centre, with variances that fall quickly along random directions."""
    random = np.random.default_rng(seed)
    directions = np.linalg.qr(random.normal(size=(width, width)))[0]
    return (random.normal(size=(nodes, width)) * 0.8 ** np.arange(width)) @ directions + 3


def source_with(folder, features, **options):
    source = write_graph(folder, nodes=len(features)) | save(folder, features=features)
    return source | {"features": {"path": source["features"], **options}}


def assert_are_components(found, features, count, stride=1):
    mean = features[::stride].mean(axis=0)
    expected = (features - mean) @ np.linalg.svd(features[::stride] - mean)[2][:count].T
    np.testing.assert_allclose(found * np.sign((found * expected).sum(axis=0)), expected, atol=2e-3)


@pytest.fixture
def small_batches(monkeypatch):
    monkeypatch.setattr(projection, "BATCH_VALUES", 7 * WIDTH)
    monkeypatch.setattr(projection, "SAMPLE_ROWS", NODES // 3)


def test_hop_0_is_what_numpys_svd_of_evenly_spaced_rows_gives(tmp_path, small_batches):
    source = source_with(tmp_path, features := wide_features(), reduce=4)
    hops = propagate(tmp_path / "run", source, hops=0)
    assert_are_components(hops[0], features, 4, stride=3)
    table = zarr.open_group(tmp_path / "run/hops.zarr", mode="r")["projection"][:]
    np.testing.assert_allclose((features - table[:, 2]) @ table[:, 3:], hops[0], atol=1e-5)
    assert not list((tmp_path / "run/cache").glob("sample-*"))

    with small_blocks():
        assert same_bits(propagate(tmp_path / "small", source, hops=0), hops)
    rows = reduced.ProjectedRows(
        MemoryRows("x", features), HopStore(tmp_path / "run/hops.zarr").array("projection"), "source.features"
    )
    for start, size in ((0, 1), (5, 11), (14, 200), (NODES - 1, 3)):
        assert same_bits(np.concatenate(list(rows.batches(start, size))), hops[0, start:])


def test_it_follows_filling_and_standardising(tmp_path):
    features = wide_features()
    features[5, 7] = np.nan
    source = source_with(tmp_path, features, reduce=3, empty="mean", standardize=True)
    prepared = np.nan_to_num((features - np.nanmean(features, axis=0)) / np.nanstd(features, axis=0))
    assert_are_components(propagate(tmp_path / "run", source, hops=0)[0], prepared, 3)


def test_features_that_replace_a_data_sets_are_reduced(tmp_path):
    ogb_archive.write_folder(tmp_path, ogb_archive.members(ogb_archive.generated_graph(nodes=NODES)))
    path = save(tmp_path, features=(features := wide_features()))["features"]
    source = {"dataset": "ogbn-papers100M", "root": tmp_path, "features": {"path": path, "reduce": 3}}
    assert_are_components(propagate(tmp_path / "run", source, hops=0)[0], features, 3)


@pytest.mark.parametrize(
    ("value", "message"), [(np.nan, "nan. .* finite"), (np.inf, "inf. .* finite"), (1e30, ".*standardize")]
)
def test_a_bad_cell_is_named_though_it_is_not_sampled(tmp_path, small_batches, value, message):
    features = wide_features()
    features[22, 31] = value
    with pytest.raises(
        InputError, match=rf"features.npy: row 22, column 31 \(counting from 0\) is {message}"
    ):
        propagate(tmp_path / "run", source_with(tmp_path, features, reduce=4), hops=0)


def test_narrow_features_stay_as_they_are(tmp_path):
    source = source_with(tmp_path, wide_features())
    propagate(tmp_path / "run", source, hops=0)
    before = file_identities(tmp_path / "run/hops.zarr")
    source["features"]["reduce"] = WIDTH
    propagate(tmp_path / "run", source, hops=0)
    assert file_identities(tmp_path / "run/hops.zarr") == before


def test_it_is_fitted_once_and_again_if_it_is_damaged(tmp_path, monkeypatch):
    source, workdir = source_with(tmp_path, wide_features(), reduce=4), tmp_path / "run"
    hops = propagate(workdir, source, hops=0)
    for name in ("zarr.json", "c/0/0"):
        file = workdir / "hops.zarr/projection" / name
        file.write_bytes(file.read_bytes()[:-1])
        assert same_bits(propagate(workdir, source, hops=0), hops)
        assert not hopstream.verify(workdir)
    monkeypatch.delattr(reduced, "principal_components")
    propagate(workdir, source, hops=0, normalize="l2")


def test_the_plan_has_the_reduced_width_and_the_fits_memory(tmp_path):
    source = write_graph(tmp_path)
    np.lib.format.open_memmap(source["features"], "w+", np.float16, (NODES, 200_000))
    source["features"] = {"path": source["features"], "reduce": 1000}
    job = {
        "workdir": tmp_path / "run",
        "source": source,
        "train": SGC,
        "resources": {"memory": "4GiB", "device": "cpu"},
    }
    plan = hopstream.plan(**job)
    assert plan["width"] == 1000
    assert plan["stages"][0]["least_memory"] > projection.projection_memory(200_000, 1000)
    assert plan["disk_needed"] > 4 * NODES * 200_000
    with pytest.raises(BudgetError, match="source stage"):
        hopstream.run(**job, progress=False)


def test_a_model_scores_a_new_graph_only_through_its_own_projection(tmp_path):
    features, first = wide_features(), tmp_path / "first"
    job = {"propagate": {"method": "plain", "hops": 0}, "train": SGC | {"epochs": 2}, "progress": False}
    hopstream.run(workdir=first, source=source_with(tmp_path, features, reduce=4), **job)
    trained_on = HopStore(first / "hops.zarr").array("hop_0").read_rows()

    def predict(name):
        return hopstream.predict(first, tmp_path / f"{name}.csv", store=tmp_path / name / "hops.zarr")

    for name, options in (("unsaid", {}), ("repeated", {"reduce": 4})):
        new = source_with(tmp_path / "new", features[:60], **options)
        np.testing.assert_allclose(propagate(tmp_path / name, new, like=first)[0], trained_on[:60], atol=1e-5)
        assert len(predict(name).read_text().splitlines()) == 61

    propagate(tmp_path / "own", new, method="plain", hops=0)
    with pytest.raises(InputError, match="other principal components"):
        predict("own")
    with pytest.raises(InputError, match=r"source\.features\.reduce is 5, but .* made with 4"):
        propagate(tmp_path / "more", source_with(tmp_path / "new", features, reduce=5), like=first)
    for width in (4, WIDTH - 1):
        with pytest.raises(InputError, match=f"has {width} feature columns, but .* had {WIDTH}"):
            propagate(tmp_path / "narrow", source_with(tmp_path / "new", features[:, :width]), like=first)
