"""Notices a relation whose ids match another type better than the one that it names."""

import logging
from collections.abc import Callable, Mapping
from itertools import islice

import numpy as np

from hopstream.stages.sources.join.id_keys import ABSENT
from hopstream.stages.sources.join.numbering import Numbering
from hopstream.stages.sources.typed.relation_file import RelationFile, one_side
from hopstream.stages.sources.user.nodes import Nodes

log = logging.getLogger("hopstream")

GOOD_SHARE, MOST_BATCHES = 0.9, 32
SIDES = ("source", "target")


class TypeMatcher:
    """`defined` are the types whose nodes come from a file of their own, and not from the relations."""

    def __init__(
        self,
        file: RelationFile,
        nodes: Mapping[str, Nodes],
        defined: set[str],
        numbering: Callable[[str], Numbering],
    ) -> None:
        self.file, self.nodes, self.defined, self.numbering = file, nodes, defined, numbering

    def better_type(self, side: int) -> str:
        """Advice, if another reading would find the ids that this side's type lacks."""
        key, named = f"source.{self.file.key}", self.file.types[side]
        own = self._share(side, named)
        found = f"Of the {SIDES[side]}s, {own:.0%} are of the type {named}, but"
        if len(set(self.file.types)) > 1 and _is_better(swapped := self._share(1 - side, named), own):
            return (
                f"{found} {swapped:.0%} of the {SIDES[1 - side]}s are. If the two are the wrong way round, "
                f"swap {key}.source_type and target_type."
            )
        shares = {name: self._share(side, name) for name in self.nodes if name != named}
        if shares and _is_better(shares[best := max(shares, key=shares.__getitem__)], own):
            return (
                f"{found} {shares[best]:.0%} match the type {best}. If they are of that type, set "
                f"{key}.{SIDES[side]}_type={best}."
            )
        return ""

    def warn_if_alike(self, side: int) -> None:
        """A type without a file of its own has whatever ids it is given, so none of them is ever missing."""
        named = self.file.types[side]
        if named in self.defined:
            return
        own = self.nodes[named]
        for name in sorted(self.defined):
            # Numbers from 0 match any larger type by chance, so those must match exactly.
            has_names = bool(own.ids and own.ids.dtype.kind not in "iu")
            if own.identity == self.nodes[name].identity or (
                has_names and self._share(side, name) >= GOOD_SHARE
            ):
                log.warning(
                    "%s: the %ss are read as the type %s, but their ids match the type %s. If they are of "
                    "that type, correct source.%s.source_type and target_type.",
                    *(self.file.listed.name, SIDES[side], named, name, self.file.key),
                )

    def _share(self, side: int, name: str) -> float:
        batches = islice(self.numbering(name).look_up(one_side(self.file.listing(), side)), MOST_BATCHES)
        counts = [(np.count_nonzero(numbers != ABSENT), numbers.size) for _, numbers in batches]
        return sum(found for found, _ in counts) / max(1, sum(size for _, size in counts))


def _is_better(share: float, own: float) -> bool:
    return share >= GOOD_SHARE and share > own
