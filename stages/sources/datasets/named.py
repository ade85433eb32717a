"""What all named data sets have in common."""

from dataclasses import replace

from hopstream.stages.dataset import Rows, Sizes
from hopstream.stages.source_settings import SourceSettings
from hopstream.storage.errors import InputError


class NamedSource:
    """`replacement` holds the user's features, if they take the place of the data set's own."""

    folds = 1  # how many published splits there are
    archive_suffix: str | None = None  # if `source.root` may name its archive itself

    def __init__(self, name: str, settings: SourceSettings, replacement: Rows | None) -> None:
        if settings.fold >= self.folds:
            choice = f"from 0 to {self.folds - 1}" if self.folds > 1 else "0"
            raise InputError(f"{name} has no split {settings.fold}. source.fold must be {choice}.")
        if settings.root.is_file() and settings.root.suffix.lower() != self.archive_suffix:
            raise InputError(
                f"source.root is the file {settings.root}. Set it to the folder that holds {name}."
            )
        self.name = name
        self.settings = settings
        self.replacement = replacement

    def checked_replacement(self, nodes: int) -> Rows | None:
        """The user's features, if any were given in place of the data set's own."""
        features = self.replacement
        if features is not None and (len(features.shape) != 2 or features.shape[0] != nodes):
            raise InputError(
                f"{features.name} has shape {features.shape}, but {self.name} has {nodes:,} nodes. "
                "source.features needs one row for each node, in the data set's order."
            )
        return features

    def with_replacement_width(self, sizes: Sizes) -> Sizes:
        if self.replacement is None:
            return sizes
        # A mirror may hold another graph, whose size is not known yet.
        if sizes.exact or not self.settings.url:
            self.checked_replacement(sizes.nodes)
        return replace(sizes, width=self.replacement.shape[-1])
