"""From a config file or preset and overrides to checked settings."""

import difflib
import logging
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from operator import attrgetter
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic import BaseModel, ValidationError

from hopstream.config.default_workdir import workdir_for_source
from hopstream.config.settings import REGISTRIES, Settings
from hopstream.config.yaml_text import MAX_BYTES, Unquoted, parse_yaml
from hopstream.storage.errors import InputError
from hopstream.storage.machine.file_system import one_path
from hopstream.storage.workdir_view import STATE

log = logging.getLogger("hopstream")

PRESETS = Path(__file__).parent / "presets"
SEE_THE_LIST = " See docs/settings.md."
# By pydantic's type of error, where its own words are a programmer's.
WANTED_IN_WORDS = {
    "tuple_type": "a list, such as [a,b]",
    "path_type": "a path; for a file of the source, also a frame or an array",
    "byte_size": "a size, such as 8GiB",
    "byte_size_unit": "a size, such as 8GiB",
}


def preset_names() -> list[str]:
    return sorted(path.stem for path in PRESETS.glob("*.yaml"))


def load_settings(
    config: str | os.PathLike[str] | None = None,
    overrides: Sequence[Mapping[str, Any]] = (),
    name: str | None = None,
) -> Settings:
    """Later overrides win. Their keys may be dotted. `name` is that of the default workdir."""
    values: dict[str, Any] = {"source": {"root": Path("data").absolute()}}
    if config is not None:
        path = _config_path(os.fspath(config))
        with path.open("rb") as file:
            contents = parse_yaml(file.read(MAX_BYTES + 1), str(path)) or {}
        folder = Path.cwd() if path.parent == PRESETS else path.absolute().parent
        _merge(values, _typed_section(Settings, contents, "", folder, f"{path}: "))
        name = name or path.stem
    for override in overrides:
        _merge(values, _typed_section(Settings, override, "", Path.cwd(), ""))
    if values.get("workdir") is None:
        values["workdir"] = workdir_for_source(values.get("source") or {}, name)
    try:
        settings = Settings.model_validate(values)
    except ValidationError as error:
        raise InputError(_explain(error)) from None
    for key, registry in REGISTRIES.items():
        if (value := attrgetter(key)(settings)) not in (None, *registry):
            raise InputError(f"{key} cannot be {value[:80]!r}. Expected: {', '.join(map(repr, registry))}.")
    return settings


def typed_settings(overrides: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """The overrides as nested dicts with absolute paths. They need not make complete settings."""
    values: dict[str, Any] = {}
    for override in overrides:
        _merge(values, _typed_section(Settings, override, "", Path.cwd(), ""))
    return values


def split_arguments(arguments: Sequence[str]) -> tuple[str | None, list[dict[str, Any]]]:
    """The command line's [CONFIG] [key=value ...]."""
    config = None
    overrides: list[dict[str, Any]] = []
    for position, argument in enumerate(arguments):
        key, equals, text = argument.partition("=")
        if equals and not (position == 0 and os.path.isfile(argument)):
            if key in ("source.edges", "source.features") and any(key in earlier for earlier in overrides):
                log.warning("Only the last %s is read. Give several files as %s=[a.csv,b.csv].", key, key)
            structured = re.fullmatch(r"\[.*\]|\{.*\}|\".*\"|'.*'", text, re.DOTALL)
            overrides.append({key: parse_yaml(text, key) if structured else Unquoted(text)})
        elif position == 0:
            config = argument
        else:
            raise InputError(
                f"Cannot understand `{argument}`. Give the config first, then settings as key=value."
            )
    return config, overrides


def as_overrides(settings: Settings) -> dict[str, Any]:
    """The settings that were given, as JSON from which `load_settings` makes the same again."""
    return settings.model_dump(mode="json", exclude_unset=True)


def _config_path(config: str) -> Path:
    if os.path.isfile(config):
        return Path(config)
    if config.lower() in preset_names():
        return PRESETS / f"{config.lower()}.yaml"
    if os.path.isfile(os.path.join(config, STATE)):
        raise InputError(f"{config} is a workdir. Give the config and settings of the run that made it.")
    raise InputError(
        f"{config} is neither a config file nor a preset.{_suggestion(config.lower(), preset_names())} "
        f"The presets are: {', '.join(preset_names())}."
    )


def _merge(values: dict[str, Any], changes: dict[str, Any]) -> None:
    for key, change in changes.items():
        if isinstance(change, dict) and isinstance(values.get(key), dict):
            _merge(values[key], change)
        else:
            values[key] = change


def _types(annotation: Any) -> Iterator[Any]:
    """The classes and literal values that an annotation admits, those of a tuple's items too."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is None:
        yield annotation
    elif origin is Literal:
        yield from arguments
    else:
        for argument in arguments[:1] if origin is Annotated else arguments:
            yield from _types(argument)


def _takes_only_lists(annotation: Any) -> bool:
    choices = get_args(annotation) if get_origin(annotation) in (Union, UnionType) else [annotation]
    return all(get_origin(choice) is tuple or choice is NoneType for choice in choices)


def _section_of(annotation: Any) -> type[BaseModel] | None:
    classes = (kind for kind in _types(annotation) if isinstance(kind, type))
    return next((kind for kind in classes if issubclass(kind, BaseModel)), None)


def all_fields(section: type[BaseModel] = Settings, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Every dotted key with its pydantic field."""
    for key, field in section.model_fields.items():
        yield prefix + key, field
        if inner := _section_of(field.annotation):
            yield from all_fields(inner, f"{prefix}{key}.{'NAME.' * _is_by_name(field)}")


def _is_by_name(field: Any) -> bool:
    """Whether the field maps names of the user's choosing to sections."""
    return get_origin(field.annotation) is dict


def _typed_section(
    section: type[BaseModel], given: Any, prefix: str, folder: Path, where: str
) -> dict[str, Any]:
    """`given` as nested dicts, with dotted keys expanded and paths resolved against `folder`.

    `prefix` is the section's dotted name, and `where` the file's name; both are for messages.
    """
    if "path" in section.model_fields and isinstance(given, str | os.PathLike | list | tuple):
        given = {"path": given}
    values: dict[str, Any] = {}
    for dotted, value in _mapping(given, prefix, where).items():
        key, _, rest = str(dotted).partition(".")
        field = section.model_fields.get(key)
        inner = field and _section_of(field.annotation)
        if field is None or (rest and not inner):
            raise InputError(
                f"{where}{prefix}{dotted} is not a setting.{_hint(section, prefix, str(dotted))}"
            )
        if not rest and _is_null(value):
            if not inner or not field.default:  # an empty section changes nothing
                values[key] = None
        elif inner:
            parse = _typed_sections if _is_by_name(field) else _typed_section
            typed = parse(inner, {rest: value} if rest else value, f"{prefix}{key}.", folder, where)
            _merge(values, {key: typed})
        elif key == "path" and (listed := _listed_files(value, folder)):
            values[key] = one_path([_typed_value(each, [Path], folder, False) for each in listed])
        elif key == "text_model" and isinstance(value, str | os.PathLike):  # a folder, or else a model's name
            place = folder / os.path.expanduser(value)
            values[key] = os.path.abspath(place) if place.is_dir() else str(os.fspath(value))
        else:
            is_one_item = _takes_only_lists(field.annotation) and isinstance(value, str | os.PathLike | int)
            value = [value] if is_one_item else value
            values[key] = _typed_value(value, list(_types(field.annotation)), folder, key == "extra_stores")
    return values


def _listed_files(value: Any, folder: Path) -> Sequence[Any]:
    """The files of a list, or of `a.csv,b.csv` unless a file has that name. Empty for anything else."""
    if isinstance(value, str) and "," in value and not os.path.exists(folder / value):
        names = value.split(",")
        return names if all(names) and any(os.path.exists(folder / name) for name in names) else ()
    is_list = isinstance(value, list | tuple) and all(isinstance(each, str | os.PathLike) for each in value)
    return value if is_list else ()


def _typed_sections(
    section: type[BaseModel], given: Any, prefix: str, folder: Path, where: str
) -> dict[str, Any]:
    """As `_typed_section`, for sections by name. Null takes one away."""
    values: dict[str, Any] = {}
    for dotted, value in _mapping(given, prefix, where).items():
        name, _, rest = str(dotted).partition(".")
        inner = {rest: value} if rest else value
        typed = None if _is_null(inner) else _typed_section(section, inner, f"{prefix}{name}.", folder, where)
        _merge(values, {name: typed})
    return values


def _mapping(given: Any, prefix: str, where: str) -> Mapping[Any, Any]:
    if not isinstance(given, Mapping):
        name = prefix[:-1] or "a config"
        raise InputError(f"{where}{name} must be a mapping of settings, such as `key: value`.")
    return given


def _is_null(value: Any) -> bool:
    return value is None or (isinstance(value, Unquoted) and value in ("null", "~", ""))


def _typed_value(value: Any, admitted: list[Any], folder: Path, is_location: bool) -> Any:
    if isinstance(value, list | tuple):
        return [_typed_value(item, admitted, folder, is_location) for item in value]
    if not isinstance(value, str | os.PathLike):
        return value
    text = os.fspath(value)
    if (Path in admitted and value not in admitted) or (is_location and "://" not in text):
        return Path(os.path.abspath(folder / os.path.expanduser(text)))
    is_position = isinstance(value, Unquoted) and int in admitted and re.fullmatch(r"0|-?[1-9]\d{0,18}", text)
    return int(text) if is_position else str(text)


def _hint(section: type[BaseModel], prefix: str, dotted: str) -> str:
    """The setting that may be meant by `dotted`, which `section` lacks."""
    keys = [name for name, _ in all_fields()]
    same_name = [name for name in keys if name.endswith(f".{dotted.partition('.')[0]}")]
    if same_name and not prefix:
        return f" Did you mean {same_name[0]}?"
    if prefix and prefix[:-1] not in keys:  # a section with a name of the user's choosing
        matches = difflib.get_close_matches(dotted, section.model_fields, n=1)
        return f" Did you mean {prefix}{matches[0]}?" if matches else SEE_THE_LIST
    return _suggestion(prefix + dotted, keys) or SEE_THE_LIST


def _suggestion(word: str, choices: Sequence[str]) -> str:
    return "".join(f" Did you mean {match}?" for match in difflib.get_close_matches(word, choices, n=1))


def _explain(error: ValidationError) -> str:
    names = {key for name, _ in all_fields() for key in (name, name.rpartition(".")[0]) if key}
    keys = re.compile("|".join(re.escape(name).replace("NAME", "[^.]+") for name in names))

    def key_of(problem: Any) -> str:
        prefixes = (".".join(map(str, problem["loc"][:size])) for size in range(len(problem["loc"]), 0, -1))
        return next((prefix for prefix in prefixes if keys.fullmatch(prefix)), "settings")

    first = error.errors()[0]
    if first["type"] == "missing":
        return f"{key_of(first)} is missing. Set it."
    wanted = dict.fromkeys(
        WANTED_IN_WORDS.get(problem["type"]) or re.sub("^(Input should be|Value error,) ", "", problem["msg"])
        for problem in error.errors()
        if key_of(problem) == key_of(first)
    )
    if isinstance(first["input"], dict):
        return f"{key_of(first)}: {next(iter(wanted))}."
    return f"{key_of(first)} cannot be {str(first['input'])[:80]!r}. Expected: {', or '.join(wanted)}."
