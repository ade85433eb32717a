"""What the checks of a user's ids share. Each may read a whole file, so it runs once for the same files."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from hopstream.stages.sources.join.blocks import Conversions
from hopstream.stages.sources.nodes.ends import Ends
from hopstream.stages.sources.nodes.files import NodeFiles
from hopstream.storage.artefact import fingerprint

STATE_KEY = "checks"


@dataclass(frozen=True)
class Checks:
    files: NodeFiles
    ends: Ends
    cache: Conversions

    def once(self, check: str, inputs: Any, find: Callable[[], Any]) -> Any:
        """The JSON that `find` gives, which is remembered while the edges and `inputs` stay the same."""
        key = fingerprint([self.ends.identity, inputs])
        check += "" if self.ends.only else f" of {self.files.name}"
        known, found = self.cache.workdir.recall(STATE_KEY, check) or (None, None)
        if known != key:
            found = find()
            self.cache.workdir.remember(STATE_KEY, check, [key, found])
        return found
