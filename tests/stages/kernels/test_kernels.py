import hashlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from llvmlite.binding import get_host_cpu_features
from numba import njit

from hopstream.stages.kernels import interface
from hopstream.stages.kernels.cpu import kernel as cpu
from hopstream.stages.kernels.cpu import lanes, simd, sweep
from hopstream.stages.kernels.interface import Band, Entries, Panel, Rule
from support.jobs import arguments, command, propagate, read_hops, write_graph
from support.reference import relative_error

VIEWS = list(dict.fromkeys([cpu.half_view(), np.int16]))


@njit
def convert(out, values):
    source = simd.pointer(values, np.int64(values.ctypes.data))
    target = simd.pointer(out, np.int64(out.ctypes.data))
    simd.blend(target, np.float32(1), source, np.float32(0), source, len(values))


@njit
def rbf(values, decay):
    weights = np.ones_like(values)
    for start in range(0, values.nbytes, 4 * simd.GROUP):
        squares = simd.pointer(values, np.int64(values.ctypes.data) + start)
        simd.rbf_group(
            simd.pointer(weights, np.int64(weights.ctypes.data) + start), squares, np.float32(decay)
        )
    values[:] = weights


def finite_halves():
    halves = np.arange(1 << 16).astype(np.uint16).view(np.float16)
    return np.sort(halves[np.isfinite(halves)])[1:]  # an odd count, so that the single columns are used too


@pytest.mark.parametrize("view", VIEWS)
def test_every_float16_widens_exactly(view):
    halves = finite_halves()
    wide = np.empty(len(halves), np.float32)
    convert(wide, halves.view(view))
    assert np.array_equal(wide, halves.astype(np.float32))


@pytest.mark.parametrize("view", VIEWS)
def test_narrowing_rounds_as_numpy_does_at_and_around_every_tie(view):
    exact = finite_halves().astype(np.float32)
    ties = (exact[1:] + exact[:-1]) / 2
    values = np.concatenate([exact, ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf)])
    narrow = np.empty(len(values), np.float16)
    convert(narrow.view(view), values)
    assert np.array_equal(narrow, values.astype(np.float16))


def test_the_exponential_is_accurate_and_ends_in_zero():
    distances = np.linspace(0, 8, 4096, dtype=np.float32)
    values = distances**2
    rbf(values, 0.5)
    assert values == pytest.approx(np.exp(-0.5 * distances.astype(float)), rel=5e-7)
    assert values[0] == 1
    far = np.array([1e5, 1e9, 1e20, 1e38, np.inf, 1e5, 1e5, 1e5] * 2, np.float32)
    rbf(far, 1)
    assert not far.any()


def test_entries_beyond_2_to_the_32_are_addressed_correctly():
    rows = np.random.default_rng(0).random((3, 5), np.float32)
    first = 2**32 + 5
    out, measures = np.empty((1, 5), np.float32), np.empty((1, interface.MEASURES), np.float32)
    kernel = cpu.CpuKernel(Rule(), ThreadPoolExecutor(1), 1)
    kernel.begin(Band(rows[:1], np.array([[1, 0]], np.float32), np.array([first, first + 2]), out, measures))
    kernel.load(Entries(first, np.array([2**31 + 1, 2**31 + 2], np.uint32), np.empty(0, np.float32)))
    kernel.gather(Panel(2**31, 3, [rows], np.ones(3, np.float32)), last=True)
    assert np.array_equal(out[0], rows[1] + rows[2])


@pytest.mark.parametrize("decay", [70.0, 85.0])
def test_renormalising_a_tiny_weight_keeps_the_cosine(decay):
    rows = np.array([[1, 0], [1, 1]], np.float32)
    out, measures = np.empty((1, 2), np.float32), np.empty((1, interface.MEASURES), np.float32)
    kernel = cpu.CpuKernel(Rule(interface.RBF, decay, renormalize=True), ThreadPoolExecutor(1), 1)
    kernel.begin(Band(rows[:1], np.array([[1, 0]], np.float32), np.array([0, 1]), out, measures))
    kernel.load(Entries(0, np.array([1], np.uint32), np.empty(0, np.float32)))
    kernel.gather(Panel(0, 2, [rows], np.full(2, 0.01, np.float32)), last=True)
    assert out[0] == pytest.approx([1, 1])
    assert measures[0, interface.COSINE_WITH_PREVIOUS] == pytest.approx(0.5**0.5)


@pytest.mark.parametrize(("width", "dtype"), [(128, "float16"), (183, "float32")])
def test_a_kernel_for_one_width_gives_the_same_bits(tmp_path, monkeypatch, width, dtype):
    source = write_graph(tmp_path, width=width)
    general = propagate(tmp_path / "general", source, dtype=dtype)
    monkeypatch.setattr(cpu, "LEAST_VALUES_TO_FIX_WIDTH", 0)
    assert np.array_equal(propagate(tmp_path / "fixed", source, dtype=dtype), general)
    assert sweep.sweep_for(width).signatures


PROCESSORS = {
    "without the fast instructions": {"NUMBA_CPU_NAME": "generic"},
    "AVX2": {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx,+avx2,+f16c,+fma"},
}


@pytest.mark.parametrize("name", PROCESSORS)
def test_other_processors_give_the_same_hops(tmp_path, name):
    if name == "AVX2" and not get_host_cpu_features().get("avx2"):
        pytest.skip("this processor cannot run AVX2")
    source = write_graph(tmp_path, width=183)  # which takes every size of step along a row
    settings = arguments(source, workdir=tmp_path / "other", **{"propagate.dtype": "float16"})
    done = command("run", *settings, "--until", "propagate", **PROCESSORS[name])
    assert done.returncode == 0, done.stderr
    native = propagate(tmp_path / "native", source, dtype="float16")
    assert relative_error(read_hops(tmp_path / "other"), native.astype(float)) < 1e-4


def test_the_compiled_cache_follows_the_inlined_sources():
    sources = b"".join(Path(module.__file__).read_bytes() for module in (lanes, simd, interface))
    assert hashlib.sha256(sources).hexdigest()[:12] == sweep.INLINED_SOURCES
