"""What can be shown of the GPU path with no GPU."""

import json
import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import hopstream
from hopstream.stages.kernels import devices, interface
from hopstream.stages.kernels.gpu.memory import PINNED_BYTES
from hopstream.stages.kernels.interface import Rule
from hopstream.stages.propagation.engine.tiling import FEWEST_ENTRIES, HopShape, choose_gpu_tiling
from hopstream.storage.errors import InputError
from hopstream.storage.machine.runtime import Runtime
from support.jobs import propagate, write_graph

needs_triton = pytest.mark.skipif(not find_spec("triton"), reason="triton is not installed")
ROOT = Path(__file__).parents[3]
GIB = 1 << 30
# Between them, every branch of the kernels. Each is (rule, width, bytes a value, weighted).
VARIANTS = {
    86: [
        (Rule(interface.RBF, mix=interface.GATE), 128, 2, False),
        (Rule(interface.COSINE, renormalize=True, mix=interface.RESIDUAL), 5000, 4, True),
    ],
    90: [(Rule(interface.RBF, mix=interface.GATE), 128, 2, False), (Rule(), 33, 4, True)],
}


def python(*words, **environment):
    environment = os.environ | {"PYTHONPATH": str(ROOT / "tests"), "TRITON_INTERPRET": "0"} | environment
    return subprocess.run([sys.executable, *words], cwd=ROOT, env=environment, capture_output=True, text=True)


@needs_triton
def test_the_kernels_and_their_tiling_pass_in_the_interpreter():
    done = python(
        "-m", "pytest", "-q", "--tb=short", "tests/stages/kernels/test_gpu_hops.py", TRITON_INTERPRET="1"
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert " passed" in done.stdout


@needs_triton
@pytest.mark.parametrize("capability", VARIANTS)
def test_the_kernels_compile(capability, tmp_path):
    variants = json.dumps(VARIANTS[capability])
    done = python("-m", "support.gpu_compile", str(capability), variants, TRITON_CACHE_DIR=str(tmp_path))
    assert done.returncode == 0, done.stderr
    binaries = [json.loads(line) for line in done.stdout.splitlines()]
    assert [binary["name"] for binary in binaries] == ["add_hub_pieces", "add_rows", "finish_rows"] * 2
    for binary in binaries:
        assert binary["target"] == f"sm_{capability}"
        assert binary["stack"] == 0, "registers spill"
        assert binary["narrow_products"] == 0, "a 32-bit product can wrap"
        assert binary["vector_loads"] or binary["width"] % 8


@given(
    rows=st.sampled_from([1, 2, 50, 10**5, 10**7, 4 * 10**9]),
    width=st.sampled_from([1, 100, 768]),
    itemsize=st.sampled_from([2, 4]),
    degree=st.sampled_from([0, 3, 300]),
    weighted=st.booleans(),
    hubs=st.sampled_from([0, 40]),
    spare=st.sampled_from([0, 1 << 20, GIB, 1000 * GIB]),
    device_spare=st.sampled_from([0, 1 << 20, GIB, 500 * GIB]),
    most_band_chunks=st.sampled_from([None, 3]),
)
def test_tiles_fit_both_budgets(
    rows, width, itemsize, degree, weighted, hubs, spare, device_spare, most_band_chunks
):
    shape = HopShape(rows, rows, width, itemsize, rows * degree, weighted, hubs)
    memory = shape.least_memory(4) + PINNED_BYTES + spare
    device_memory = shape.least_buffers().device_bytes() + device_spare
    tiling = choose_gpu_tiling(shape, memory, device_memory, 4, most_band_chunks)
    assert tiling.memory <= memory
    assert tiling.buffers.device_bytes() <= device_memory
    assert tiling.buffers.rows == min(rows, tiling.band_chunks * shape.height) < 2**31
    assert tiling.buffers.entries == tiling.band_entries >= min(shape.entries, FEWEST_ENTRIES)
    assert tiling.buffers.strip_rows > 0


def test_a_28_gb_hop_streams_through_a_24_gb_card_in_few_passes():
    shape = HopShape(111_059_956, 111_059_956, 128, 2, 3_231_371_744, False, 200)
    tiling = choose_gpu_tiling(shape, 16 * GIB, 23 * 10**9, 16)
    assert not tiling.buffers.holds_hop
    assert tiling.passes(shape) <= 6
    assert choose_gpu_tiling(shape, 16 * GIB, 30 * 10**9, 16).passes(shape) == 1


def machine(monkeypatch, cuda_torch=True, count=1, triton=True):
    monkeypatch.setattr(devices, "torch_has_cuda", lambda: cuda_torch)
    monkeypatch.setattr(devices, "_device_count", lambda: count)
    monkeypatch.setattr(devices, "find_spec", lambda name: triton)


@pytest.mark.parametrize(
    ("lack", "name", "cause"),
    [
        ({"cuda_torch": False}, "cuda", "built without CUDA"),
        ({"count": 0}, "cuda", "no NVIDIA driver reports a device"),
        ({"count": 2}, "cuda:2", "the last device is cuda:1"),
        ({"triton": False}, "cuda", "Triton is not installed"),
    ],
)
def test_a_missing_device_is_refused_before_any_work(tmp_path, monkeypatch, lack, name, cause):
    machine(monkeypatch, **lack)
    with pytest.raises(InputError, match=f"resources.device={name} is not available: .*{cause}.*device=cpu"):
        propagate(tmp_path / "run", write_graph(tmp_path), resources={"device": name})
    assert not list((tmp_path / "run").rglob("zarr.json"))
    devices.require_device(Runtime(GIB, device=name, scheduler="tcp://127.0.0.1:8786"))


def test_the_plan_counts_torch_against_the_budget(tmp_path, monkeypatch):
    machine(monkeypatch)
    source = write_graph(tmp_path)

    def first_hop(device, memory):
        plan = hopstream.plan(
            workdir=tmp_path / "run", source=source, resources={"device": device, "memory": memory}
        )
        return next(stage for stage in plan["stages"] if stage["name"] == "hop 1")

    on_cpu = first_hop("cpu", "1GiB")
    assert first_hop("auto", "1GiB") == on_cpu
    assert (
        first_hop("cuda", "1GiB")["least_memory"]
        == on_cpu["least_memory"] + devices.GPU_LIBRARY_BYTES + PINNED_BYTES
    )
    assert first_hop("auto", "8GiB")["memory"] > devices.GPU_LIBRARY_BYTES


def test_auto_loads_no_torch_where_there_is_no_gpu(tmp_path):
    source = {name: str(path) for name, path in write_graph(tmp_path).items()}
    program = f"""if True:
        import sys, hopstream
        resources = {{"device": "auto", "memory": "8GiB"}}
        hopstream.run(workdir=sys.argv[1], source={source}, resources=resources, until="propagate")
        print({{"torch", "triton"}} & sys.modules.keys())"""
    done = python("-c", program, tmp_path / "run", CUDA_VISIBLE_DEVICES="")
    assert done.stdout.endswith("set()\n"), done.stderr


def test_the_benchmark_says_when_there_is_no_device():
    done = python("-m", "benchmarks.gpu", CUDA_VISIBLE_DEVICES="")
    assert done.returncode == 1
    assert done.stderr.startswith("There is no CUDA device to measure")
