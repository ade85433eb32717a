import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from hopstream.stages.kernels.interface import Rule
from hopstream.stages.propagation.engine.tiling import HopShape, Machine, Tiling, choose_tiling
from hopstream.stages.propagation.strategy import Task, best_slabs, choose_strategy
from hopstream.storage.machine.runtime import Runtime


@settings(max_examples=60)
@given(
    nodes=st.integers(1, 200_000_000),
    degree=st.integers(0, 600),
    width=st.sampled_from([1, 32, 128, 768]),
    spare=st.integers(0, 64 << 30),
)
def test_a_tiling_never_exceeds_the_memory_it_was_given(nodes, degree, width, spare):
    shape = HopShape(nodes, nodes, width, 2, nodes * degree, False, chunk_hubs=3)
    memory = shape.least_memory(4) + spare
    tiling = choose_tiling(shape, Machine(memory, 4))
    used = shape.panel_bytes(tiling.panel_chunks) + shape.band_bytes(tiling.band_chunks, tiling.band_entries)
    assert used <= tiling.memory <= memory


@settings(max_examples=60)
@given(
    nodes=st.integers(1, 5_000_000),
    width=st.sampled_from([33, 64, 128, 768]),
    itemsize=st.sampled_from([2, 4]),
    spare=st.integers(0, 32 << 20) | st.integers(32 << 20, 256 << 20),
)
def test_a_budget_that_suffices_for_bands_gets_a_strategy_within_it(nodes, width, itemsize, spare):
    shape = HopShape(nodes, nodes, width, itemsize, 10 * nodes, False)
    memory = shape.least_memory() + spare
    task = Task([shape] * 2, Rule(), shape.entries, None, [True] * 2)
    chosen = choose_strategy(task, Machine(memory, 2), np.inf)
    assert all(tiling.memory <= memory for tiling in chosen.tilings)
    assert best_slabs(task, Machine(memory, 2)).slab_groups  # as when they are resumed


def test_a_hop_that_fits_is_read_once():
    shape = HopShape(4_000_000, 4_000_000, 128, 4, 116_000_000, False)
    assert choose_tiling(shape, Machine(8 << 30, 2)).passes(shape) == 1
    assert choose_tiling(shape, Machine(1 << 30, 2)).passes(shape) > 1


def test_panels_are_large_only_where_reading_them_again_is_cheap():
    shape = HopShape(8_000_000, 8_000_000, 128, 2, 232_000_000, False)
    cached = Machine(600 << 20, 2, page_cache=16 << 30)
    mapped, copied = (choose_tiling(shape, cached.mapping_huge_pages(does)) for does in (True, False))
    from_disk = choose_tiling(shape, cached.mapping_huge_pages(True)._replace(page_cache=0))
    assert mapped.maps_panels and not copied.maps_panels
    assert mapped.panel_chunks > copied.panel_chunks > from_disk.panel_chunks
    assert mapped.passes(shape) > copied.passes(shape) > from_disk.passes(shape)


def test_a_containers_limit_bounds_the_page_cache():
    assert Machine.here(Runtime(100 << 20, memory_limit=120 << 20), 0).page_cache == 20 << 20


def test_bands_skip_finished_chunks_and_stand_alone_around_a_hub():
    entries = np.array([5, 5, 5, 5, 500, 5, 5, 5, 5, 5])
    bands = Tiling(3, 100, 1, False, 0).cut_bands([0, 1, 3, 4, 5, 6, 7, 8], entries)
    assert [list(band) for band in bands] == [[0, 1], [3], [4], [5, 6, 7], [8]]
