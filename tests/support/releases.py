"""Reads what tests/fixtures pins, by public names and stored files alone, so modules are free to move."""

import inspect
import io
import json
import re
import tarfile
from contextlib import redirect_stdout
from functools import reduce
from importlib import import_module
from importlib.resources import files
from pathlib import Path
from typing import get_args

import pydantic
import yaml
import zarr

from support.command_line import cli

RELEASE = Path(__file__).parents[1] / "fixtures" / "0.1.0"
PINNED_ROWS = 8


def read_json(path):
    return json.loads(Path(path).read_text(encoding="utf-8"))


def unpack(archive, folder, *names):
    """Extract the top-level entries in `names`, or all of them."""
    with tarfile.open(archive) as opened:
        wanted = [member for member in opened if not names or member.name.split("/")[0] in names]
        opened.extractall(folder, wanted, filter="data")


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
        "folders": sorted(folder.name for folder in folders),
    }


def last_rows(workdir):
    """The last rows of the deepest hop."""
    store = zarr.open_group(workdir / "hops.zarr", mode="r")
    return store[f"hop_{store.attrs['hopstream']['hops']}"][:][-PINNED_ROWS:]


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
