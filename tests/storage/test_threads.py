"""Each in a process of its own, since libraries load only once."""

import os
import subprocess
import sys

START = """
import ctypes, os, threadpoolctl
from hopstream.storage.machine.threads import restrained_pools
blas = lambda: [pool["num_threads"] for pool in threadpoolctl.threadpool_info() if pool["user_api"] == "blas"]
"""


def run(program):
    environment = {
        key: value for key, value in os.environ.items() if "OMP_" not in key and "BLAS_N" not in key
    }
    done = subprocess.run(
        [sys.executable, "-c", START + program], capture_output=True, text=True, env=environment
    )
    assert done.returncode == 0, done.stderr
    return done.stderr


def test_blas_is_serial_within_even_if_loaded_later_and_as_it_was_after():
    run("""
import numpy
threadpoolctl.threadpool_limits(3)
before = dict(os.environ)
with restrained_pools():
    import scipy.linalg
    assert set(blas()) == {1}, blas()
assert set(blas()) == {3} and os.environ == before, blas()
""")


def test_openmp_is_loaded_with_short_waits():
    shown = run("""
os.environ["OMP_DISPLAY_ENV"] = "verbose"
with restrained_pools():
    import hopstream.training.candidates.boosting_library
""")
    assert shown.count("GOMP_SPINCOUNT") == shown.count("GOMP_SPINCOUNT = '2000'") == 1


def test_a_callers_openmp_is_given_more_threads_than_cores():
    run("""
import psutil
import lightgbm
before = psutil.Process().num_threads()
with restrained_pools():
    assert psutil.Process().num_threads() - before > len(os.sched_getaffinity(0))
""")
