"""The GPU path against the dense reference: on a real device, or under TRITON_INTERPRET=1 on a stand-in.

Triton reads that variable when it is imported, so test_gpu_offline.py runs this file in a process of its own.
"""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from hopstream.stages.kernels import devices, interface
from hopstream.stages.kernels.gpu.memory import Buffers
from hopstream.stages.kernels.interface import Band, Entries, Panel, Rule
from hopstream.stages.propagation.engine import bands
from hopstream.stages.propagation.engine.operator import rule_of
from hopstream.storage.errors import HopstreamError, InputError
from hopstream.storage.rows import RowArray
from support import reference, typed
from support.jobs import propagate, save, shrink

INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"
pytestmark = [] if INTERPRETED else [pytest.mark.gpu]
on_real_device = pytest.mark.skipif(INTERPRETED, reason="too large for the interpreter")
TOLERANCE = {"float32": 1e-5, "float16": 2e-3}
CARD_BYTES = 24 * 10**9
RBF = {"method": "npa", "similarity": "rbf", "sigma": 1.2, "temperature": 2}
PLAIN = {"method": "plain"}


@pytest.fixture
def device(monkeypatch):
    monkeypatch.setattr(devices, "_opened", {})
    devices._self_check.cache_clear()
    devices._log_once.cache_clear()
    if INTERPRETED:
        from support.gpu import InterpretedDevice, hasten_interpreter

        hasten_interpreter(monkeypatch)
        opened = InterpretedDevice()
        monkeypatch.setattr(devices, "_why_unavailable", lambda index: None)
    elif reason := devices._why_unavailable(0):
        pytest.skip(f"no CUDA device: {reason}")
    else:
        opened = devices._open(0)
    monkeypatch.setattr(devices, "_open", lambda index: opened)
    yield opened
    devices._self_check.cache_clear()


def run_band(device, rule, source, own, scales, offsets, columns, weights, column_scales, first=0, **tiles):
    """Drive the kernel as the engine does. Each panel is overwritten as soon as `gather` returns."""
    from hopstream.stages.kernels.gpu.kernel import GpuKernel

    held, panel_rows = tiles.get("entries", max(1, len(columns))), tiles.get("panel_rows", len(source))
    hubs, stop = int((np.diff(offsets) > interface.HUB_ENTRIES).sum()), first + len(source)
    buffers = Buffers(
        len(own),
        held,
        hubs,
        tiles.get("strip_rows", stop),
        stop,
        own.shape[1],
        own.itemsize,
        len(weights) > 0,
    )
    out, measures = own.copy(), np.empty((len(own), interface.MEASURES), np.float32)
    with ThreadPoolExecutor(2) as pool:
        kernel = GpuKernel(rule, buffers, device, pool, 2)
        kernel.begin(Band(out, scales.astype(np.float32), offsets, out, measures))
        for at in range(0, max(1, len(columns)), held):
            part = slice(at, at + held)
            kernel.load(Entries(at, columns[part].astype(np.uint32), weights[part].astype(np.float32)))
            for low in range(0, len(source), panel_rows):
                rows = source[low : low + panel_rows].copy()
                height = 1 << (len(rows) // 2).bit_length()
                chunks = [rows[start : start + height] for start in range(0, len(rows), height)]
                panel = Panel(first + low, height, chunks, column_scales[low : low + len(rows)].astype("f4"))
                kernel.gather(panel, last=at + held >= len(columns) and low + len(rows) == len(source))
                rows[:] = np.nan
    return out, measures


def hop_of(device, matrix, features, step, rows=None, weighted=True, first=0, **tiles):
    """The first `rows` rows of one step over the adjacency `matrix`, and the reference's."""
    rows = rows or len(matrix)
    degrees, loops = matrix.sum(axis=1), matrix.diagonal()
    scale = np.where(degrees > 0, degrees, np.inf) ** -0.5
    heads, columns = np.nonzero((matrix - np.diag(loops))[:rows])
    found = run_band(
        device,
        rule_of(step),
        features,
        features[:rows],
        np.stack([scale, loops * scale], axis=1)[:rows],
        np.searchsorted(heads, np.arange(rows + 1)),
        columns + first,
        matrix[heads, columns] if weighted else np.empty(0),
        scale,
        first,
        **tiles,
    )
    switches = {"local_attention": "similarity" in step, "global_attention": "temperature" in step}
    return *found, reference.step(reference.normalised(matrix), features, **step, **switches)[:rows]


def small_graph(width, dtype="float32", weighted=True, self_loops="one", nodes=9):
    """The last node is isolated, and the second has no features."""
    random = np.random.default_rng(width)
    edges = random.integers(nodes - 1, size=(3 * nodes, 2))
    weights = random.uniform(0.2, 2, len(edges)) if weighted else None
    features = (random.normal(0.3, 1, (nodes, width)) / np.sqrt(width)).astype(dtype)
    features[1] = 0
    return reference.adjacency(nodes, edges, weights, self_loops=self_loops), features


def assert_close(found, expected):
    assert reference.relative_error(found, expected) < TOLERANCE[found.dtype.name]


@pytest.mark.parametrize(
    ("step", "width", "dtype", "weighted", "self_loops"),
    [
        (PLAIN, 1, "float32", False, "one"),
        (PLAIN, 128, "float16", True, "none"),
        (RBF, 100, "float16", False, "one"),
        (RBF, 33, "float32", True, "keep"),
        ({"method": "npa", "temperature": 0.3}, 7, "float32", False, "one"),
        (
            {"method": "npa", "similarity": "rbf", "sigma": 0.7, "renormalize": True},
            768,
            "float32",
            True,
            "none",
        ),
        ({"method": "npa", "similarity": "cosine", "temperature": 1}, 3, "float32", False, "one"),
        (
            {"method": "npa", "similarity": "cosine", "renormalize": True, "residual": 0.4},
            4100,
            "float32",
            True,
            "one",
        ),
        (RBF, 8200, "float16", False, "one"),
    ],
)
@pytest.mark.parametrize("tiles", [{}, {"strip_rows": 5, "panel_rows": 3}], ids=["held", "streamed"])
def test_every_rule_matches_the_reference(device, step, width, dtype, weighted, self_loops, tiles):
    device.pinned_bytes = 100 * width
    matrix, features = small_graph(width, dtype, weighted, self_loops, nodes=6 if width > 1000 else 9)
    found, measures, expected = hop_of(device, matrix, features, step, weighted=weighted, **tiles)
    assert_close(found, expected)
    before_mixing = {key: value for key, value in step.items() if key not in ("temperature", "residual")}
    gathered = reference.step(
        reference.normalised(matrix),
        features,
        **before_mixing,
        local_attention="similarity" in step,
        global_attention=False,
    )
    cosines = (reference.unit_rows(gathered) * reference.unit_rows(features.astype(float))).sum(axis=1)
    assert measures[:, interface.COSINE_WITH_PREVIOUS] == pytest.approx(cosines, abs=1e-5)
    assert measures[:, interface.SQUARED_NORM] == pytest.approx((expected**2).sum(axis=1), rel=1e-4)
    assert measures[:, interface.NONZERO].tolist() == np.count_nonzero(expected, axis=1).tolist()
    assert not measures[:, interface.OVERFLOWED].any()


@pytest.mark.parametrize("lazy", [("copies",), ("kernels",), ("copies", "kernels")])
@pytest.mark.parametrize("strip_rows", [2, 9])
def test_neither_stream_overtakes_the_other(device, lazy, strip_rows):
    if INTERPRETED:
        device = type(device)(lazy, pinned_bytes=24)
    matrix, features = small_graph(4)
    found, _, expected = hop_of(
        device, matrix, features, PLAIN, rows=4, strip_rows=strip_rows, panel_rows=5, entries=8
    )
    assert_close(found, expected)


@pytest.mark.parametrize("tiles", [{}, {"strip_rows": 400, "panel_rows": 250, "entries": 700}])
def test_hubs_are_split_across_programs_strips_and_loads(device, tiles):
    nodes = 1100
    spokes = [(hub, node) for hub, stop in ((0, nodes), (2, 516)) for node in range(3, stop)]
    features = np.random.default_rng(0).normal(0.3, 0.5, (nodes, 3)).astype(np.float32)
    matrix = reference.adjacency(nodes, [*spokes, (1, 700)])
    found, _, expected = hop_of(device, matrix, features, RBF | {"renormalize": True}, 4, False, **tiles)
    for row, wanted in zip(found, expected, strict=True):
        assert_close(row, wanted)


def test_a_hub_keeps_terms_that_a_float32_sum_would_drop(device):
    pieces = 6 if INTERPRETED else 4000
    source = np.full((pieces * interface.HUB_ENTRIES, 1), 2.0**-9, np.float32)
    # The first and last pieces cancel, and each between them adds 1, which is lost beside 2^25.
    source[: interface.HUB_ENTRIES], source[-interface.HUB_ENTRIES :] = 2.0**16, -(2.0**16)
    entries = (np.array([0, len(source)]), np.arange(len(source)), np.empty(0), np.ones(len(source)))
    found, _ = run_band(device, Rule(), source, source[:1], np.array([[1, 0]]), *entries)
    assert found[0, 0] == pieces - 2


def test_columns_beyond_31_bits(device):
    found, _, expected = hop_of(device, *small_graph(4), RBF, first=2**32 - 20, strip_rows=5)
    assert_close(found, expected)


def test_float16_flushes_and_overflows_are_counted(device):
    own = np.array([[1e-4, 1, 0], [6e4, 1, -6e4]], np.float16)
    no_entries = (np.zeros(3, np.int64), np.empty(0), np.empty(0), np.ones(2))
    with np.errstate(over="ignore"):
        _, measures = run_band(device, Rule(), own, own, np.array([[1e-4, 1], [2, 1]]), *no_entries)
    assert measures[:, interface.NONZERO :].tolist() == [[2, 1, 0], [3, 0, 2]]


@pytest.fixture
def job(device, tmp_path, monkeypatch):
    """Runs hops of 12 nodes in 3 chunks, checks them, and returns the devices on record for each."""
    shrink(monkeypatch, chunk_bytes=4 * 64 * 4)
    random = np.random.default_rng(0)
    edges, features = random.integers(12, size=(16, 2)), random.normal(0, 0.1, (12, 64)).astype(np.float32)
    source = save(tmp_path, edges=edges, features=features)
    expected = reference.hops(reference.normalised(reference.adjacency(12, edges)), features, 2, sigma=1)

    def run(hops=1, **resources):
        found = propagate(tmp_path / "run", source, None, {"memory": "8GiB", **resources}, hops=hops, sigma=1)
        for values, wanted in zip(found, expected, strict=False):
            assert_close(values, wanted)
        return [RowArray(tmp_path / f"run/hops.zarr/hop_{k}").info["devices"] for k in range(1, hops + 1)]

    return run


@pytest.fixture
def unchecked(monkeypatch):
    """The self-check takes the interpreter a second, so only the tests about it run it."""
    if INTERPRETED:
        monkeypatch.setattr("hopstream.stages.kernels.self_check.check_device", lambda *_: None)


@pytest.fixture
def kernels(monkeypatch):
    """The buffers of each GPU kernel that is made, and the rows of the previous hop that it copies."""
    from hopstream.stages.kernels.gpu.kernel import GpuKernel

    made, pack = {}, GpuKernel._pack

    def counting(self, panel):
        made[self.buffers] = made.get(self.buffers, 0) + len(panel.column_scales)
        pack(self, panel)

    monkeypatch.setattr(GpuKernel, "_pack", counting)
    return made


def test_a_hop_that_fits_is_copied_once_for_all_bands(job, unchecked, kernels):
    assert job(device="auto", threads=1, device_memory=CARD_BYTES) == [["cuda:0"]]
    buffers, copied = kernels.popitem()
    assert (buffers.rows, copied) == (8, 12)


def test_a_small_budget_forces_strips_and_holds(job, device, unchecked, kernels):
    budget = 4500
    assert job(device="cuda", device_memory=device.reserved + budget) == [["cuda:0"]]
    buffers, copied = kernels.popitem()
    assert buffers.strip_rows < 12 < copied
    assert getattr(device, "allocated", buffers.device_bytes()) == buffers.device_bytes() <= budget


@pytest.mark.parametrize(("begun_on", "ended_on"), [("cpu", "cuda"), ("cuda", "cpu")])
def test_a_run_resumes_on_the_other_device(job, unchecked, monkeypatch, begun_on, ended_on):
    compute = bands.BandWorker.compute

    def interrupted(self, chunks, advance):
        if chunks.start:
            raise KeyboardInterrupt
        return compute(self, chunks, advance)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(bands.BandWorker, "compute", interrupted)
        job(hops=2, device=begun_on, threads=1)
    assert job(hops=2, device=ended_on) == [["cpu", "cuda:0"], [ended_on.replace("cuda", "cuda:0")]]


def test_a_dask_worker_uses_its_gpu(job, unchecked):
    from distributed import LocalCluster

    options = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0", "memory_limit": 0}
    with LocalCluster(n_workers=1, threads_per_worker=1, processes=False, **options) as cluster:
        assert job(device="cuda", scheduler=cluster.scheduler_address) == [["cuda:0"]]


def test_the_self_check_passes(job):
    assert job(device="cuda") == [["cuda:0"]]


@pytest.mark.parametrize("fault", ["wrong numbers", "no compiler"])
def test_after_a_failed_self_check_cuda_stops_and_auto_uses_the_cpu(job, monkeypatch, caplog, fault):
    def launches(self, last):
        if fault == "no compiler":
            raise RuntimeError("Failed to find C compiler.")
        return []

    monkeypatch.setattr("hopstream.stages.kernels.gpu.kernel.GpuKernel.launches", launches)
    cause = "C compiler" if fault == "no compiler" else "differ from the CPU's"
    with pytest.raises(HopstreamError, match=f"self-check of cuda:0 failed.*{cause}.*resources.device=cpu"):
        job(device="cuda")
    assert job(hops=2, device="auto") == [["cpu"], ["cpu"]]
    assert sum("self-check of cuda:0 failed" in message for message in caplog.messages) == 1


def test_too_little_device_memory_is_refused_with_a_figure_that_works(job, unchecked):
    with pytest.raises(InputError, match=r"resources\.device_memory is 1 KiB, but hop 1 needs") as refusal:
        job(device="cuda", device_memory=1024)
    assert job(device="cuda", device_memory=str(refusal.value).split("=")[1].split()[0]) == [["cuda:0"]]


def test_auto_stays_on_the_cpu_when_a_budget_is_too_small(job, unchecked, monkeypatch):
    assert job(device="auto", device_memory=1024) == [["cpu"]]
    monkeypatch.setattr(devices, "_open", None)
    monkeypatch.setattr(devices, "_opened", {})
    monkeypatch.setattr(devices, "GPU_LIBRARY_BYTES", 8 << 30)
    with pytest.raises(InputError, match="hop 2 on a GPU needs"):
        job(hops=2, device="cuda")
    assert job(hops=2, device="auto") == [["cpu"], ["cpu"]]


def test_the_benchmark_runs_and_its_results_agree(device, monkeypatch):
    from benchmarks.gpu import Problem, measure

    shrink(monkeypatch, chunk_bytes=2 * 64 * 4)
    report = list(measure(Problem(8, 8, 64), device, CARD_BYTES, 1, ["float32"], repeats=1))
    assert "of the copy rate" in report[-2]
    assert report[-1].startswith("All results agree")


@on_real_device
def test_addresses_beyond_31_bits(device):
    rows, width = (1 << 24) + 8, 128
    source = np.zeros((rows, width), np.float16)
    source[-1], source[3] = 2, 1
    entries = (np.array([0, 2]), np.array([3, rows - 1]), np.empty(0), np.ones(rows))
    found, _ = run_band(device, Rule(), source, source[:1], np.array([[1, 0]]), *entries, panel_rows=1 << 20)
    assert (found == 3).all()


@on_real_device
@pytest.mark.parametrize("dtype", list(TOLERANCE))
@pytest.mark.parametrize("tiled", [False, True], ids=["24 GB", "tiled"])
def test_a_large_graph_agrees_with_the_cpu_within_the_budget(device, tmp_path, kernels, dtype, tiled):
    import torch

    nodes, random = 2_000_000, np.random.default_rng(0)
    edges = (nodes * random.random((10_000_000, 2)) ** [1, 3]).astype(np.int32)
    edges[: nodes // 2] = np.arange(nodes // 2)[:, None] * [2, 0]
    source = save(tmp_path, edges=edges, features=random.random((nodes, 100), np.float32) / 10)
    settings = {"hops": 1, "sigma": 1, "dtype": dtype}
    budget = 256 << 20 if tiled else CARD_BYTES - device.reserved
    device.free_bytes()
    torch.cuda.reset_peak_memory_stats()
    resources = {"device": "cuda", "device_memory": budget + device.reserved}
    found = propagate(tmp_path / "gpu", source, None, resources, **settings)[1]
    assert torch.cuda.max_memory_reserved() <= budget + (64 << 20)
    assert kernels.popitem()[0].holds_hop != tiled
    expected = propagate(tmp_path / "cpu", source, **settings)[1].astype(np.float32)
    errors = np.linalg.norm(found - expected, axis=1) / np.linalg.norm(expected, axis=1)
    assert errors.max() < TOLERANCE[dtype]


def test_a_path_between_types_matches_scipy(tmp_path, device):
    relations = typed.write_arrays(tmp_path)
    source = relations | {"relations": {"at": relations["relations"]["at"]}}
    propagate(
        tmp_path / "run", source, None, {"device": "cuda"}, hops=0, paths=[["at", "at"]], label_paths=False
    )
    found = RowArray(tmp_path / "run/hops.zarr/series/path-at-at/hop_2")
    assert found.info["devices"] != ["cpu"]
    np.testing.assert_allclose(
        found.read_rows(), typed.path_operator(["at", "at"])[0] @ typed.FEATURES["paper"], atol=1e-5
    )
