"""Bands as Dask tasks. Workers share the file system, and each holds one band at a time."""

import logging
import os
import pickle
import threading
import uuid
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any, cast

import numpy as np
from distributed import Client, Future, KilledWorker, Worker, get_worker, wait

from hopstream.stages.kernels.cpu.kernel import load_kernel
from hopstream.stages.kernels.devices import device_memory_for
from hopstream.stages.kernels.gpu.memory import PINNED_BYTES
from hopstream.stages.kernels.interface import Rule
from hopstream.stages.propagation.engine.bands import Hop, compute_bands
from hopstream.stages.propagation.engine.panels import is_mappable
from hopstream.stages.propagation.engine.tiling import (
    HopShape,
    Machine,
    Tiling,
    choose_gpu_tiling,
    choose_tiling,
)
from hopstream.storage.errors import BudgetError, HopstreamError, InputError
from hopstream.storage.machine import durable
from hopstream.storage.machine.libraries import PROPAGATING
from hopstream.storage.machine.runtime import Runtime, enough_mib, no_progress, show_bytes
from hopstream.storage.rows import RowArray

log = logging.getLogger("hopstream")

CONNECT_SECONDS = 10
POLL_SECONDS = 1
ASKING_ATTEMPTS = 3
BANDS_PER_WORKER = 2
# Dask pauses a worker at 80% of its memory limit.
USABLE_SHARE_OF_LIMIT = 0.75
_one_band_at_a_time = threading.Lock()
# The free bytes that a worker may allocate on its host and, if it has one, on its GPU.
Free = tuple[int, int | None]


def connect(address: str) -> Client:
    try:
        return Client(address, timeout=CONNECT_SECONDS)  # the default client until it closes, as `wait` needs
    except (OSError, ValueError) as error:
        raise InputError(
            f"No Dask scheduler answers at resources.scheduler={address} ({error}). "
            "Start one with `dask scheduler`, or correct the address."
        ) from None


@contextmanager
def _session(address: str) -> Iterator[Client]:
    with connect(address) as client:
        try:
            yield client
        except Exception:
            # Dask raises one of several errors, depending on the call that was under way.
            if _answers(client):
                raise
            raise HopstreamError(
                f"The Dask scheduler at {address} has stopped answering. Start it again, or leave out "
                "resources.scheduler, and run again: finished bands stay."
            ) from None


def _answers(client: Client) -> bool:
    try:
        client.nthreads()
    except Exception:
        return False
    return True


def compute_on_cluster(hop: Hop, shape: HopShape, entries: np.ndarray, runtime: Runtime) -> None:
    """Compute the chunks that `hop.out` lacks. `entries` is (chunks,): the CSR entries of each chunk."""
    # Workers look for this new file, which proves that they share this folder and not a copy of it.
    token = durable.temporary_name(hop.out.path / "visible")
    token.touch()
    with _session(str(runtime.scheduler)) as client:
        for _ in range(ASKING_ATTEMPTS):
            remote = _worker_runtime(client, runtime)
            try:
                if free := _ask_workers(client, token, remote, hop.rule, shape):
                    break
            except BudgetError as error:
                if remote.memory < runtime.memory:
                    raise _too_small_a_worker(error, remote) from None
                raise
        else:
            raise HopstreamError(
                f"The scheduler at {runtime.scheduler} cannot reach any of its workers. "
                "Check their logs and open ports, then run again: finished bands stay."
            )
        spare, on_device = zip(*free, strict=True)
        threads, tallest = remote.threads, -(-shape.chunks // (BANDS_PER_WORKER * len(free)))
        if all(on_device):
            tiling = choose_gpu_tiling(shape, min(spare), min(on_device), threads, tallest)
        else:
            tiling = choose_tiling(shape, Machine(min(spare), threads), most_band_chunks=tallest)
        bands = tiling.cut_bands(hop.out.missing_chunks(), entries)
        # A task is one band, so holding the whole hop for later ones would gain nothing.
        arguments = (pickle.dumps(hop), tiling._replace(resident=False), remote, token)
        with runtime.progress(hop.title, len(bands), "bands") as advance:
            for _ in _dispatch(client, deque(bands), arguments):
                advance(1)
    cast(RowArray, hop.out).reload()  # workers are never given slabs


def _too_small_a_worker(error: BudgetError, remote: Runtime) -> InputError:
    return InputError(
        f"The smallest Dask worker may use {show_bytes(remote.memory)}, {USABLE_SHARE_OF_LIMIT:.0%} of its "
        f"limit, but a band needs {show_bytes(error.needed)}. Start each with a --memory-limit of "
        f"{enough_mib(error.needed / USABLE_SHARE_OF_LIMIT)}MiB or more."
    )


def _workers(client: Client) -> dict[str, Any]:
    return client.scheduler_info(n_workers=-1)["workers"]


def _worker_runtime(client: Client, runtime: Runtime) -> Runtime:
    """The memory and threads that every worker has."""
    while not (workers := _workers(client).values()):
        log.warning("Waiting for a worker to join %s.", runtime.scheduler)
        client.wait_for_workers(1)
    limits = [int(USABLE_SHARE_OF_LIMIT * each["memory_limit"]) for each in workers if each["memory_limit"]]
    memory, threads = min([runtime.memory, *limits]), min(each["nthreads"] for each in workers)
    return replace(runtime, memory=memory, threads=threads, scheduler=None, progress=no_progress)


def _ask_workers(client: Client, token: Path, runtime: Runtime, rule: Rule, shape: HopShape) -> list[Free]:
    """The free memory of each worker, leaving out those that have just died."""
    answers = client.run(_working_memory, token, runtime, rule, shape, on_error="return").values()
    for answer in answers:
        if isinstance(answer, Exception) and not isinstance(answer, OSError):
            raise answer
    return [answer for answer in answers if not isinstance(answer, OSError)]


def _dispatch(client: Client, waiting: deque[range], arguments: tuple[Any, ...]) -> Iterator[None]:
    """Give each idle worker one band, newcomers too. Dask moves the band of a worker that dies."""
    running: dict[str, Future] = {}
    while waiting or running:
        for address in _workers(client).keys() - running.keys():
            if waiting:
                band, key = waiting.popleft(), f"band-{uuid.uuid4().hex}"
                running[address] = client.submit(
                    _compute_band, band, *arguments, key=key, workers=[address], allow_other_workers=True
                )
        if not running:
            client.wait_for_workers(1)
            continue
        try:
            wait(list(running.values()), timeout=POLL_SECONDS, return_when="FIRST_COMPLETED")
        except TimeoutError:
            continue
        for address in [address for address, future in running.items() if future.done()]:
            try:
                yield running.pop(address).result()
            except KilledWorker as error:
                raise HopstreamError(
                    f"Several workers died on the same band ({error.last_worker.address} last), most "
                    "likely out of memory. Lower resources.memory and run again: finished bands stay."
                ) from None


def _require_visible(token: Path, address: str) -> None:
    if not os.path.exists(token):  # False too where the worker may not look
        raise InputError(
            f"The Dask worker at {address} cannot see the workdir {token.parents[2]}. Put the workdir on a "
            "file system that every worker mounts at the same path."
        )


def _working_memory(token: Path, runtime: Runtime, rule: Rule, shape: HopShape, dask_worker: Worker) -> Free:
    _require_visible(token, dask_worker.address)
    task, least = f"the Dask worker at {dask_worker.address}", shape.least_memory(runtime.threads)
    on_device = device_memory_for(runtime, rule, shape.least_buffers(), least, task)
    if on_device:
        return runtime.working_memory(task, least + PINNED_BYTES), on_device
    runtime.working_memory(task, least, PROPAGATING)  # compiling alone may exceed a small limit
    load_kernel(rule, shape.itemsize, shape.source_rows, shape.width)
    return runtime.working_memory(task, least, PROPAGATING), None


@lru_cache(maxsize=1)
def _opened(pickled_hop: bytes, token: Path) -> Hop:
    """Kept from band to band, so that a worker checks each chunk's checksum once a hop."""
    return pickle.loads(pickled_hop)


def _compute_band(chunks: range, pickled_hop: bytes, tiling: Tiling, runtime: Runtime, token: Path) -> None:
    _require_visible(token, get_worker().address)
    with _one_band_at_a_time:
        hop = _opened(pickled_hop, token)
        if tiling.buffers:  # a worker that joined after the tiling was chosen has yet to check its GPU
            smallest = tiling.buffers._replace(rows=1, entries=1, hubs=0, strip_rows=1)
            if not device_memory_for(runtime, hop.rule, smallest, 0, hop.title):
                tiling = tiling._replace(buffers=None)
        if not tiling.buffers:
            load_kernel(hop.rule, hop.out.dtype.itemsize, len(hop.source), hop.out.shape[1])
        tiling = tiling._replace(maps_panels=is_mappable(hop.source))
        compute_bands(hop, [chunks], tiling, runtime, lambda done=0, skipped=0: None)
