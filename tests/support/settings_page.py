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
from hopstream.stages.settings import SeriesSettings
from hopstream.stages.source_settings import FileSettings, NodeFile

COMMAND = "python tests/support/settings_page.py"
PAGE = Path(__file__).resolve().parents[2] / "docs" / "settings.md"
MARK = f"<!-- The rest is written from the code by `{COMMAND}`. -->\n"
KINDS = {
    datetime: "date",
    bool: "true or false",
    int: "integer",
    float: "number",
    str: "text",
    Path: "path",
    ByteSize: "size",
}
BOUNDS = {"ge": "≥", "gt": ">", "le": "≤", "lt": "<"}
# Keys that many files share are listed once.
ANY_FILE = "Any file", "Keys of `source.edges`, `features` and `labels`, and of each split's file."
SERIES = "propagate.series.NAME"
INHERITED = (
    "A series also takes {keys}. Where it leaves one unset, that is inherited from `propagate` or `graph`, "
    "and so is `method`. Labels and degrees have [other defaults](series.md#inheritance-and-defaults)."
)
SAME_AS = {"source.relations.NAME": "source.edges", "source.nodes.NAME.features": "source.features"}
SPLIT_FILES = ("source.splits.train", "source.splits.valid", "source.splits.test")


def accepted(annotation, constraints=()):
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return accepted(arguments[0], [*constraints, *arguments[1:]])
    if origin is Literal:
        return ", ".join(f"`{value}`" for value in arguments)
    if origin is dict:
        return "mapping of names"
    if origin is tuple:
        return f"list of {accepted(arguments[0])}"
    if origin is not None:
        return " or ".join(accepted(kind, constraints) for kind in arguments if kind is not NoneType)
    if issubclass(annotation, BaseModel):
        return "path or mapping"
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


def default_of(field):
    if field.is_required():
        return ""
    text = str(field.default) if isinstance(field.default, str | Path) else json.dumps(field.default)
    return "`" + text.replace('"', "") + "`"


def table(title, fields, introduction=None):
    rows = [
        (f"`{name}`", accepted(field.annotation, field.metadata), default_of(field), field.description)
        for name, field in fields.items()
    ]
    lines = ["| Setting | Accepts | Default | Meaning |", "|---|---|---|---|"]
    lines += ["| " + " | ".join(cell.replace("|", r"\|") for cell in row) + " |" for row in rows]
    return "\n\n".join(filter(None, [title, introduction, "\n".join(lines)]))


def series_table(fields):
    own = {name: fields[name] for name in SeriesSettings.__annotations__}
    own["method"] = copy.copy(own["method"])
    own["method"].default = "inherited"
    keys = ", ".join(f"`{name}`" for name in fields if name not in own)
    return table(f"### {SERIES}", own, INHERITED.format(keys=keys)).replace("`inherited`", "Inherited")


def tables():
    sections = {}
    for key, field in all_fields():
        section, _, name = key.rpartition(".")
        if key in REGISTRIES:
            field = copy.copy(field)
            field.annotation = Literal[tuple(REGISTRIES[key])]
        sections.setdefault(section, {})[name] = field
    yield table(
        "## workdir", {name: field for name, field in sections.pop("").items() if name not in sections}
    )
    for section, fields in sections.items():
        own = {name: field for name, field in fields.items() if name not in FileSettings.model_fields}
        if "." not in section:
            yield table(f"## {section}", fields)
        elif section == SERIES:
            yield series_table(fields)
        elif section in SAME_AS:
            yield f"### {section}\n\nAs [`{SAME_AS[section]}`](#{SAME_AS[section].replace('.', '')})."
        elif section == "source.splits":
            yield table(f"### {section}", fields)
        elif section not in SPLIT_FILES:
            yield table(f"### {section}", own)
        elif section == SPLIT_FILES[0]:
            assert fields.keys() == NodeFile.model_fields.keys()
            yield table("### source.splits.train, valid and test", own)
        if section == "source":
            yield table(f"### {ANY_FILE[0]}", FileSettings.model_fields, ANY_FILE[1])


def current_page():
    introduction = PAGE.read_text(encoding="utf-8").partition(MARK)[0]
    return introduction + MARK + "".join(f"\n{text}\n" for text in tables())


if __name__ == "__main__":
    PAGE.write_text(current_page(), encoding="utf-8")
