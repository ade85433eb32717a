"""Measured speeds, the plan's advice, and the time left."""

import pytest

import hopstream
from hopstream.execution import calibration
from hopstream.execution.outlook import Outlook
from hopstream.jobs.estimates import Estimate
from hopstream.stages.dataset import Sizes
from hopstream.storage.machine.runtime import Runtime
from hopstream.storage.machine.speeds import Speeds


def test_a_large_job_measures_the_machine_once(tmp_path, monkeypatch):
    runtime, large = Runtime(4 << 30), Sizes(10**7, 10**9, 128)
    assert calibration.with_measured_speeds(runtime, Sizes(100, 1000, 8), tmp_path) is runtime
    speeds = calibration.with_measured_speeds(runtime, large, tmp_path / "run").speeds
    assert speeds != Speeds() and speeds.entry.keys() == Speeds().entry.keys()
    assert 0 < speeds.sorted_key < 1e-3 and not list(tmp_path.iterdir())
    monkeypatch.setattr(calibration, "_measured", {})
    monkeypatch.setattr(calibration, "_measure", None)
    assert calibration.with_measured_speeds(runtime, large, tmp_path).speeds == speeds


@pytest.mark.parametrize(
    ("method", "memory", "advised"), [("npa", 8, True), ("plain", 8, False), ("npa", 99, False)]
)
def test_the_plan_says_where_npa_reads_too_much(tmp_path, monkeypatch, method, memory, advised):
    monkeypatch.chdir(tmp_path)
    plan = hopstream.plan(
        "papers100m", propagate={"method": method}, resources={"memory": memory << 30, "threads": 8}
    )
    assert ["source.features.reduce=" in advice for advice in plan["advice"]] == [True] * advised


def test_a_narrow_series_is_given_the_time_to_read_all_features(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    plan = hopstream.plan("papers100m", train={"model": "auto"}, resources={"memory": "16GiB"})
    stages, features = {stage["name"]: stage for stage in plan["stages"]}, 111_059_956 * 128 * 2
    for name in ("series auto-sample", "series auto-sample-degrees"):
        assert stages[name]["reads"] >= features
        assert stages[name]["seconds"] >= features * Speeds().copied_byte


@pytest.mark.parametrize(("interleaved", "left"), [(False, 60), (True, 70)])
def test_the_time_left_counts_the_later_stages(interleaved, left):
    seconds = {"hop 1": 10, "hop 2": 20, "hop 3": 40, "train": None}
    outlook = Outlook(
        [Estimate(name, 0, 0, 0, 0, 0, s, interleaved=interleaved) for name, s in seconds.items()]
    )
    with outlook.stage("hop 2"):
        assert outlook.seconds_left(5) == pytest.approx(left, abs=2)
        assert outlook.seconds_left(120) == pytest.approx(left + 100)
    with outlook.stage("train"):
        assert outlook.seconds_left(5) is None
