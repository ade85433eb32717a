"""Reads what tests/fixtures pins, by public names and stored files alone, so modules are free to move."""

import hashlib
import inspect
import io
import json
import lzma
import re
import tarfile
from contextlib import redirect_stdout
from functools import cache, reduce
from importlib import import_module
from importlib.metadata import version
from importlib.resources import files
from pathlib import Path
from typing import get_args

import pydantic
import yaml
import zarr
from llvmlite.binding import get_host_cpu_name

from support.command_line import cli

RELEASES = sorted(path for path in Path(__file__).parents[1].glob("fixtures/*.*.*") if path.is_dir())
PINNED_ROWS = 8
# The upgrade steps of CHANGELOG.md: the settings whose default has changed, with the value that they had.
FORMER_DEFAULTS = {"train.model": "sgc"}


def read_json(path):
    return json.loads(Path(path).read_text(encoding="utf-8"))


def unpack(archive, folder, *names):
    """Extract the top-level entries in `names`, or all of them."""
    opened = _in_memory(archive)
    wanted = [member for member in opened if not names or member.name.split("/")[0] in names]
    opened.extractall(folder, wanted, filter="data")
    upgrade_configs(folder)


@cache
def _in_memory(archive):
    return tarfile.TarFile(fileobj=io.BytesIO(lzma.decompress(archive.read_bytes())))


def upgrade_configs(folder):
    for config in Path(folder).glob("*.yaml"):
        config.write_text(yaml.safe_dump(upgraded(yaml.safe_load(config.read_text()))))


def upgraded(settings):
    """A user's settings after the upgrade steps."""
    for name, value in FORMER_DEFAULTS.items():
        section, key = name.split(".")
        settings = settings | {section: {key: value} | settings.get(section, {})}
    return settings


def pinned(file):
    """The entries of a JSON file, by release and name, from each release that has the file."""
    paths = [path for release in RELEASES for path in release.glob(file)]
    return {(path.parent, name): entry for path in paths for name, entry in read_json(path).items()}


def name_of(parameter):
    """A test's id, for a release or any other parameter."""
    return parameter.name if isinstance(parameter, Path) else str(parameter)


def restricted(now, then):
    """`now` without the keys that `then` lacks, at any depth: later releases may add keys."""
    if isinstance(now, dict) and isinstance(then, dict):
        return {key: restricted(now[key], value) for key, value in then.items() if key in now}
    return now


def stored_names(workdir):
    """The recipes and fingerprints in a finished workdir."""
    attributes = read_json(workdir / "hops.zarr" / "zarr.json")["attributes"]["hopstream"]
    folders = [*workdir.glob("graph/graph-*"), *workdir.glob("cache/sigma-*")]
    return {
        "recipes": read_json(workdir / "workdir.json")["recipes"],
        "inputs": attributes["inputs"],
        "members": attributes["members"],
        "propagation": attributes["propagation"],
        "series": attributes.get("series", {}),
        "folders": sorted(folder.name for folder in folders),
    }


def last_rows(workdir):
    """The last rows of the deepest hop."""
    store = zarr.open_group(workdir / "hops.zarr", mode="r")
    return store[f"hop_{store.attrs['hopstream']['hops']}"][:][-PINNED_ROWS:]


def hop_members(workdir):
    """The values of every hop and projection in the store, by name."""
    store = zarr.open_group(workdir / "hops.zarr", mode="r")
    names = [name for name in store.attrs["hopstream"]["members"] if re.search("hop_|projection", name)]
    return {name: store[name][:] for name in names}


def digest(values):
    return hashlib.sha256(values.tobytes()).hexdigest()[:16]


def processor():
    """What the last bits of a result depend on."""
    return [get_host_cpu_name(), *map(version, ("numba", "numpy", "scipy"))]


def public_object(path):
    package, _, name = path.rpartition(".")
    return getattr(import_module(package), name)


def parameters(function):
    return {
        name: f"{each.kind.description}{'' if each.default is each.empty else f' = {each.default!r}'}"
        for name, each in inspect.signature(function).parameters.items()
    }


def printed(*words):
    with redirect_stdout(io.StringIO()) as output:
        cli(*words)
    return output.getvalue()


def flags(command):
    return sorted(set(re.findall(r"^\s+(--[a-z-]+)", printed(command, "--help"), re.MULTILINE)))


def preset(name):
    [path] = Path(str(files("hopstream"))).rglob(f"presets/{name}.yaml")
    return yaml.safe_load(path.read_text(encoding="utf-8"))


def setting_fields():
    """Every setting by its dotted name. The class of all settings is not public: its sections identify it."""
    import_module("hopstream").plan  # noqa: B018
    sections = {"workdir", "source", "graph", "propagate", "train", "resources"}
    whole = next(each for each in _subclasses(pydantic.BaseModel) if sections <= each.model_fields.keys())
    return dict(_fields(whole, ""))


def setting_defaults():
    return {
        name: json.loads(json.dumps(field.get_default(call_default_factory=True), default=str))
        for name, field in setting_fields().items()
        if not field.is_required()
    }


def _subclasses(base):
    for each in base.__subclasses__():
        yield each
        yield from _subclasses(each)


def _fields(model, prefix):
    for name, field in model.model_fields.items():
        options = (field.annotation, *get_args(field.annotation))
        if section := next((each for each in options if hasattr(each, "model_fields")), None):
            yield from _fields(section, f"{prefix}{name}.")
        else:
            yield prefix + name, field


def nested(dotted, value):
    return reduce(lambda inner, key: {key: inner}, reversed(dotted.split(".")), value)


def key_tree(value):
    """The keys of a JSON value, with each list of stages keyed by their names."""
    if isinstance(value, dict):
        return {key: key_tree(item) for key, item in value.items()}
    if isinstance(value, list) and value and isinstance(value[0], dict):
        return {item["name"]: key_tree(item) for item in value}
    return {}
