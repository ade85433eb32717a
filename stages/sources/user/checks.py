"""What the checks of a user's ids share. Each may read a whole file, so it runs once for the same files."""

import json
import logging
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from hopstream.stages.sources.join.blocks import Conversions
from hopstream.stages.sources.user.inputs import UserFiles
from hopstream.storage.artefact import fingerprint
from hopstream.storage.errors import InputError
from hopstream.storage.machine.runtime import Runtime
from hopstream.storage.migration import earlier_work

log = logging.getLogger("hopstream")

STATE_KEY = "checks"


@dataclass(frozen=True)
class Checks:
    inputs: UserFiles
    cache: Conversions
    runtime: Runtime

    def once(self, check: str, inputs: Any, find: Callable[[], Any]) -> Any:
        """The JSON that `find` gives, which is remembered while the edges and `inputs` stay the same."""
        key = fingerprint([self.cache.revised("edges", self.inputs.edges).identity, inputs])
        check += self.inputs.scope
        known, found = self.cache.workdir.recall(STATE_KEY, check) or (None, None)
        if known != key:
            found = find()
            self.cache.workdir.remember(STATE_KEY, check, [key, found])
        return found

    def ask(self, question: str) -> None:
        """Stop, unless an earlier release read these edges here: its results may be right."""
        edges, graph = self.inputs.edges.identity, earlier_work(self.cache.workdir).graph
        if json.dumps(edges, sort_keys=True) not in json.dumps(graph, sort_keys=True):
            raise InputError(question)
        log.warning("%s", question)
