"""What each release offered is still there and unchanged. Names, settings and keys may be added."""

import json

import pydantic
import pytest

import hopstream
from support import releases
from support.releases import FORMER_DEFAULTS, RELEASES, name_of, restricted

PINNED = releases.pinned("interface.json")
PUBLIC_NAMES = {
    "hopstream": (
        *("run", "plan", "train", "predict", "tune", "report", "status", "verify", "clean", "Result"),
        *("open_hop", "open_xarray", "SIGN", "HopstreamError", "InputError", "DamageError"),
    ),
    "hopstream.training": ("HopDataset", "Targets"),
}


def entries(section):
    """Each name with what a release pinned for it, unless an earlier release pinned the same."""
    found = {}
    for release in RELEASES:
        for name, then in PINNED[release, section].items():
            found.setdefault((name, json.dumps(then)), pytest.param(name, then, id=f"{release.name}-{name}"))
    return list(found.values())


@pytest.fixture
def restore(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda release, name: releases.unpack(
        release / "workdirs.tar.xz", ".", "tables", name, f"{name}.yaml"
    )


def test_every_public_name_resolves():
    for package, names in PUBLIC_NAMES.items():
        assert set(names) <= set(releases.public_object(f"{package}.__all__"))
        assert all(callable(releases.public_object(f"{package}.{name}")) for name in names)
    assert issubclass(hopstream.InputError, hopstream.HopstreamError)
    assert issubclass(hopstream.DamageError, hopstream.HopstreamError)


@pytest.mark.parametrize(("path", "then"), entries("signatures"))
def test_a_call_that_worked_still_binds_the_same(path, then):
    now = releases.parameters(releases.public_object(path))
    assert restricted(now, then) == then
    positional = [name for name, kind in then.items() if kind.startswith("positional")]
    assert list(now)[: len(positional)] == positional
    assert all(" = " in kind or kind.startswith("variadic") for name, kind in now.items() if name not in then)


@pytest.mark.parametrize(("command", "then"), entries("flags"))
def test_a_command_keeps_its_flags(command, then):
    assert set(then) <= set(releases.flags(command))


@pytest.mark.parametrize(("name", "then"), entries("presets"))
def test_a_preset_keeps_its_settings(name, then):
    assert restricted(releases.preset(name), then) == then


@pytest.mark.parametrize("release", RELEASES, ids=name_of)
def test_every_setting_keeps_its_default_or_has_an_upgrade_step(release):
    then = PINNED[release, "defaults"]
    # An unset `vectorize` reads a table of numbers as false did, and encodes only what false refused.
    unencoded = {"source.features.vectorize": False, "source.nodes.features.vectorize": False}
    assert restricted(releases.setting_defaults() | FORMER_DEFAULTS | unencoded, then) == then


@pytest.mark.parametrize(("setting", "words"), entries("choices"))
def test_a_setting_accepts_the_words_that_it_did(restore, setting, words):
    if setting.startswith(("source.nodes.", "source.relations.", "propagate.series.")):  # under a user's name
        accepted = pydantic.TypeAdapter(releases.setting_fields()[setting].annotation)
        assert [accepted.validate_python(word) for word in words] == words
        return
    restore(RELEASES[0], "models")
    splits = {"source": {"splits": {"path": "tables/labels.csv"}}} if "splits" in setting else {}
    for word in words:
        assert hopstream.plan("models.yaml", **releases.nested(setting, word) | splits)["stages"]


@pytest.mark.parametrize(
    ("release", "output"),
    [(each, output) for each in RELEASES for output in PINNED[each, "json"]],
    ids=name_of,
)
def test_json_keeps_its_keys_and_stage_names(restore, release, output):
    command, name = [*output.split(), "models"][:2]
    restore(release, name)
    words = (f"{name}.yaml", "workdir=new") if command == "plan" else (name,)
    now = releases.key_tree(json.loads(releases.printed(command, *words, "--json")))
    then = PINNED[release, "json"][output]
    assert restricted(now, then) == then
    assert [name for name in now["stages"] if name in then["stages"]] == list(then["stages"])
