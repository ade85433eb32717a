"""Which of a model's scores are explained, and what they are called."""

from typing import NamedTuple

import numpy as np

from hopstream.storage.errors import InputError
from hopstream.storage.labels.coding import AMOUNTS, ONE_CLASS
from hopstream.training.saved.model_folder import SavedModel

MOST_TARGETS = 3  # of one row
YES_OR_NO = ({"False", "True"}, {"0", "1"})


class Target(NamedTuple):
    """A class, a task or an amount."""

    output: int  # -1: each row's highest
    name: str
    is_amount: bool = False
    is_only: bool = False  # no other is explained unless it is asked for


class Targets:
    """`label_columns` are those of the user's table, if it has names."""

    def __init__(self, model: SavedModel, label_columns: list[str]) -> None:
        task, count = model.design.shape.task, model.design.shape.classes
        self._spellings = list(map(str, model.class_names or range(count)))
        names = [f"{task.kind.noun} {each}" if each.isdecimal() else each for each in self._spellings]
        self._is_one_class = task.kind is ONE_CLASS
        is_binary = self._is_one_class and count == 2
        if is_binary and set(self._spellings) in YES_OR_NO and label_columns:
            names = ["not " * (each in ("False", "0")) + label_columns[0] for each in self._spellings]
        elif count == 1 and not model.class_names:
            names = label_columns or ["the amount"]
        self._all = [Target(index, name, task.kind is AMOUNTS) for index, name in enumerate(names)]
        # Of two classes it is the one that the summary ranks, so that an effect's sign always means the same.
        only = model.positive if is_binary else 0 if count == 1 else None
        self._only = None if only is None else self._all[only]._replace(is_only=True)

    def of_row(self, scores: np.ndarray, asked: str | None) -> list[Target]:
        """The likeliest class, the likeliest tasks, or the first amounts."""
        if asked is not None or self._only:
            return [self.of_model(asked)]
        if self._all[0].is_amount:
            return self._all[:MOST_TARGETS]
        first, *others = np.argsort(-scores, kind="stable")[:MOST_TARGETS]
        return [self._all[each] for each in (first, *(each for each in others if scores[each] > 0.5))]

    def of_model(self, asked: str | None) -> Target:
        if asked is None:
            highest = Target(-1, "the likeliest class" if self._is_one_class else "the likeliest task")
            return self._only or (self._all[0] if self._all[0].is_amount else highest)
        for target, spelling in zip(self._all, self._spellings, strict=True):
            if str(asked) in (spelling, target.name):
                return target
        listed = ", ".join(self._spellings[:20]) + ", ..." * (len(self._spellings) > 20)
        raise InputError(f"The model does not predict {asked!r}. As the target, give one of {listed}.")
