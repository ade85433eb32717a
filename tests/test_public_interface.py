"""What the release offered is still there and unchanged. Names, settings and keys may be added."""

import json

import pytest

import hopstream
from support import releases
from support.releases import RELEASE, restricted

PINNED = releases.read_json(RELEASE / "interface.json")
PUBLIC_NAMES = {
    "hopstream": (
        *("run", "plan", "train", "predict", "tune", "report", "status", "verify", "clean", "Result"),
        *("open_hop", "open_xarray", "SIGN", "HopstreamError", "InputError", "DamageError"),
    ),
    "hopstream.training": ("HopDataset", "Targets"),
}


@pytest.fixture
def released_workdir(tmp_path, monkeypatch):
    releases.unpack(RELEASE / "workdirs.tar.xz", tmp_path, "tables", "models", "models.yaml")
    monkeypatch.chdir(tmp_path)


def test_every_public_name_resolves():
    for package, names in PUBLIC_NAMES.items():
        assert set(names) <= set(releases.public_object(f"{package}.__all__"))
        assert all(callable(releases.public_object(f"{package}.{name}")) for name in names)
    assert issubclass(hopstream.InputError, hopstream.HopstreamError)
    assert issubclass(hopstream.DamageError, hopstream.HopstreamError)


@pytest.mark.parametrize("path", PINNED["signatures"])
def test_a_call_that_worked_still_binds_the_same(path):
    now, then = releases.parameters(releases.public_object(path)), PINNED["signatures"][path]
    assert restricted(now, then) == then
    positional = [name for name, kind in then.items() if kind.startswith("positional")]
    assert list(now)[: len(positional)] == positional
    assert all(" = " in kind or kind.startswith("variadic") for name, kind in now.items() if name not in then)


@pytest.mark.parametrize("command", PINNED["flags"])
def test_a_command_keeps_its_flags(command):
    assert set(PINNED["flags"][command]) <= set(releases.flags(command))


@pytest.mark.parametrize("name", PINNED["presets"])
def test_a_preset_keeps_its_settings(name):
    assert restricted(releases.preset(name), PINNED["presets"][name]) == PINNED["presets"][name]


def test_every_setting_keeps_its_default():
    assert restricted(releases.setting_defaults(), PINNED["defaults"]) == PINNED["defaults"]


@pytest.mark.parametrize("setting", PINNED["choices"])
def test_a_setting_accepts_the_words_that_it_did(released_workdir, setting):
    splits = {"source": {"splits": {"path": "tables/labels.csv"}}} if "splits" in setting else {}
    for word in PINNED["choices"][setting]:
        assert hopstream.plan("models.yaml", **releases.nested(setting, word) | splits)["stages"]


@pytest.mark.parametrize("words", [("plan", "models.yaml", "workdir=new"), ("status", "models")], ids=str)
def test_json_keeps_its_keys_and_stage_names(released_workdir, words):
    now, then = releases.key_tree(json.loads(releases.printed(*words, "--json"))), PINNED["json"][words[0]]
    assert restricted(now, then) == then
    assert [name for name in now["stages"] if name in then["stages"]] == list(then["stages"])
