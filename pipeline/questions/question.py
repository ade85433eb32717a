"""What a run may be asked: of nodes, of nodes at dates, or of pairs."""

from pathlib import Path
from typing import Any

from hopstream.config.settings import Settings
from hopstream.steps.step import Step


class Question:
    steps: list[type[Step]]
    predictor: str  # "module:name" of the function that predicts, which is imported only to do so
    tracer: str  # likewise, of the class that traces the inputs' effects to the user's columns
    comparer: str | None = None  # likewise, of what scores a new model beside the one that it replaces
    can_be_tuned = False

    def is_asked(self, settings: Settings) -> bool:
        raise NotImplementedError

    def adapted(self, settings: Settings) -> Settings:
        """With the defaults that follow from the question."""
        return settings

    def summary_lines(self, result: dict[str, Any], workdir: Path) -> list[str]:
        """`result` is metrics.json."""
        raise NotImplementedError
