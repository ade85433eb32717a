"""YAML read as text, so that each value is parsed by its setting's type and `no` or `007` stay as written."""

from typing import Any

import yaml

from hopstream.storage.errors import InputError

MAX_BYTES = 1 << 20
MAX_DEPTH = 16


class Unquoted(str):
    """A value written without quotes. Only these can mean null, or a column's position and not its name."""


def parse_yaml(text: str | bytes, where: str) -> Any:
    """Nested dicts and lists of strings."""
    if len(text) > MAX_BYTES:
        raise InputError(
            f"{where} is larger than {MAX_BYTES >> 20} MiB, too large for settings. Check the path."
        )
    try:
        _require_simple(text, where)
        node = yaml.compose(text, yaml.BaseLoader)
    except yaml.YAMLError as error:
        problem = " ".join(str(error).replace('in "<byte string>", ', "").split())
        raise InputError(f"{where} is not valid YAML: {problem}") from None
    return None if node is None else _value(node, where)


def _require_simple(text: str | bytes, where: str) -> None:
    depth = 0
    for event in yaml.parse(text, yaml.BaseLoader):
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        assert event.start_mark is not None
        place = f"{where}, line {event.start_mark.line + 1}"
        if depth > MAX_DEPTH:
            raise InputError(
                f"{place}: nested more than {MAX_DEPTH} deep. No setting is; remove the nesting."
            )
        if isinstance(event, yaml.AliasEvent):
            raise InputError(f"{place}: YAML aliases are not supported. Write the value out.")


def _value(node: yaml.Node, where: str) -> Any:
    if isinstance(node, yaml.ScalarNode):
        return node.value if node.style else Unquoted(node.value)
    if isinstance(node, yaml.SequenceNode):
        return [_value(item, where) for item in node.value]
    mapping = {}
    for key, item in node.value:
        if (name := str(key.value)) in mapping:
            raise InputError(f"{where}, line {key.start_mark.line + 1}: {name} is given twice. Keep one.")
        mapping[name] = _value(item, where)
    return mapping
