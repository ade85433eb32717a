import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

REAL_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"


@pytest.fixture
def real_data():
    """The folder of public graphs beside the checkout."""
    if not REAL_DATA.is_dir():
        pytest.skip("the public graphs are not in ../shared/data")
    return REAL_DATA


@pytest.fixture(autouse=True, scope="session")
def no_waiting_for_the_disk():
    """Only a power cut could tell the difference. The order of syncs has its own test."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "fsync", lambda descriptor: None)
        yield


@pytest.fixture(autouse=True, scope="session")
def typical_speeds(tmp_path_factory):
    """Plans do not depend on this machine, and nothing is written to the user's cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOPSTREAM_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        patch.setattr("hopstream.execution.planner.with_measured_speeds", lambda runtime, *_: runtime)
        yield
