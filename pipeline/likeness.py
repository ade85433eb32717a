"""`propagate.like`: make this graph's hops the way another workdir's were made."""

from typing import Any

from hopstream.settings import Settings
from hopstream.stages.settings import GraphSettings, PropagateSettings
from hopstream.storage.errors import InputError
from hopstream.storage.workdir import Workdir


def adopt_like(settings: Settings) -> tuple[Settings, dict[str, Any] | None]:
    """The settings with the other workdir's filled in, and its scaling of the feature columns."""
    if (like := settings.propagate.like) is None:
        return settings, None
    store = Workdir.existing(like).store()
    if store is None:
        raise InputError(f"propagate.like: {like} has no finished hops. Finish that run first.")
    theirs = store.description["propagation"]
    sections = {}
    for section, model in (("graph", GraphSettings), ("propagate", PropagateSettings)):
        given = getattr(settings, section).model_dump(exclude_unset=True)
        adopted = {key: value for key, value in theirs.items() if key in model.model_fields}
        for key, value in adopted.items():
            if given.get(key, value) not in (value, "auto"):
                raise InputError(
                    f"{section}.{key} is {given[key]}, but propagate.like={like} was made with {value}. "
                    "Leave one of the two settings out."
                )
        defaults = {"hops": store.description["hops"]} if section == "propagate" else {}
        sections[section] = model(**defaults | given | adopted)
    return settings.model_copy(update=sections), store.description["dataset"].get("scaling")
