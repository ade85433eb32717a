"""Writes the tables of docs/settings.md from the settings' fields. Run it after changing one."""

import copy
import json
from datetime import datetime
from pathlib import Path
from types import NoneType
from typing import Annotated, Literal, get_args, get_origin

from pydantic import BaseModel, ByteSize
from pydantic.fields import FieldInfo

from hopstream.config.loading import all_fields
from hopstream.config.settings import REGISTRIES
from hopstream.stages.file_settings import FileSettings, LabelFile, NodeFile
from hopstream.stages.settings import SeriesSettings

COMMAND = "python tests/support/settings_page.py"
PAGE = Path(__file__).resolve().parents[2] / "docs" / "settings.md"
MARK = f"<!-- The rest is written from the code by `{COMMAND}`. -->\n"
KINDS = {
    datetime: "date",
    int: "integer",
    float: "number",
    str: "text",
    Path: "path",
    ByteSize: "size",
}
BOUNDS = {"ge": "≥", "gt": ">", "le": "≤", "lt": "<"}
# Keys that many files share are listed once.
SHARED = FileSettings.model_fields | {
    name: LabelFile.model_fields[name] for name in ("id", "column", "dates")
}
ANY_FILE = "A file is a path, or a mapping with these keys. The sections below say which take the last three."
SERIES = "propagate.series.NAME"
INHERITED = (
    "A series also takes {keys}. These and `method` are by default those of `propagate` or `graph`. "
    "Labels and degrees have [other defaults](series.md#inheritance-and-defaults)."
)
SAME_AS = {"source.relations.NAME": "source.edges", "source.nodes.NAME.features": "source.features"}
NODE_FILES = ("source.nodes.NAME.ids", "source.splits.train", "source.splits.valid", "source.splits.test")


def accepted(annotation, constraints=()):
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return accepted(arguments[0], [*constraints, *arguments[1:]])
    if origin is Literal:
        return ", ".join(f"`{value}`" for value in arguments)
    if annotation is bool:
        return "`true`, `false`"
    if origin is dict:
        return "mapping"
    if origin is tuple:
        return f"list of {accepted(arguments[0])}"
    if origin is not None:
        return " or ".join(accepted(kind, constraints) for kind in arguments if kind is not NoneType)
    if issubclass(annotation, BaseModel):
        return "file"
    flat = [
        part for rule in constraints for part in (rule.metadata if isinstance(rule, FieldInfo) else [rule])
    ]
    bounds = [
        f"{sign} {shown_bound(getattr(rule, name))}"
        for rule in flat
        for name, sign in BOUNDS.items()
        if hasattr(rule, name) and annotation is not ByteSize
    ]
    return f"{KINDS[annotation]} {', '.join(bounds)}".strip()


def shown_bound(bound):
    return f"{bound:,}" if isinstance(bound, int) else f"{bound:g}"


def values_of(field):
    """What the field accepts, with its default in bold."""
    values = accepted(field.annotation, field.metadata)
    if field.is_required() or field.default in (None, (), {}):
        return values
    text = str(field.default) if isinstance(field.default, str | Path) else json.dumps(field.default)
    default = "`" + text.replace('"', "") + "`"
    return values.replace(default, f"**{default}**") if default in values else f"{values}; **{default}**"


def table(title, fields, introduction=None):
    rows = [(f"`{name}`", values_of(field), field.description) for name, field in fields.items()]
    lines = ["| Setting | Values | Meaning |", "|---|---|---|"]
    lines += ["| " + " | ".join(cell.replace("|", r"\|") for cell in row) + " |" for row in rows]
    return "\n\n".join(filter(None, [title, introduction, "\n".join(lines)]))


def listed(names):
    return ", ".join(f"`{name}`" for name in names)


def series_table(fields):
    own = {name: fields[name] for name in SeriesSettings.__annotations__}
    own["method"] = copy.copy(own["method"])
    own["method"].default = None
    return table(f"### {SERIES}", own, INHERITED.format(keys=listed(key for key in fields if key not in own)))


def file_table(section, fields):
    """Without the keys that mean the same as under "Any file"."""
    shared = [
        name for name in fields if name in SHARED and fields[name].description == SHARED[name].description
    ]
    named = [name for name in shared if "key" not in shared or name not in FileSettings.model_fields]
    own = {name: field for name, field in fields.items() if name not in shared}
    return table(f"### {section}", own, f"It also takes {listed(named)}." if named else None)


def tables():
    sections = {}
    for key, field in all_fields():
        section, _, name = key.rpartition(".")
        if key in REGISTRIES:
            field = copy.copy(field)
            field.annotation = Literal[tuple(REGISTRIES[key])]
        sections.setdefault(section, {})[name] = field
    top = sections.pop("")
    yield from (f"## {name}\n\n{field.description}" for name, field in top.items() if name not in sections)
    for section, same in SAME_AS.items():
        assert sections.pop(section).keys() == sections[same].keys()
    for section in NODE_FILES:
        assert sections.pop(section).keys() == NodeFile.model_fields.keys()
    for section, fields in sections.items():
        if "." not in section:
            yield table(f"## {section}", fields)
        elif section == SERIES:
            yield series_table(fields)
        else:
            yield file_table(section, fields)
        if section == "source":
            yield table("### Any file", SHARED, ANY_FILE)
            yield " ".join(f"`{key}` is as `{same}`." for key, same in SAME_AS.items())
            yield f"These take `id` and `column`: {listed(NODE_FILES)}."


def current_page():
    introduction = PAGE.read_text(encoding="utf-8").partition(MARK)[0]
    return introduction + MARK + "".join(f"\n{text}\n" for text in tables())


if __name__ == "__main__":
    PAGE.write_text(current_page(), encoding="utf-8")
