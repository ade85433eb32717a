"""The labels, splits and kept rows. The source itself is opened first, since every recipe names it."""

import logging
import math

from hopstream.jobs.estimates import Estimate, Forecast
from hopstream.jobs.job import Job
from hopstream.jobs.recipes import Recipes
from hopstream.stages import feature_sample
from hopstream.stages.dataset import Rows
from hopstream.stages.node_members import kept_rows
from hopstream.stages.sources.features.reduced import ProjectedRows
from hopstream.stages.targets import read_targets, targets_memory
from hopstream.steps.step import Step
from hopstream.storage.machine.libraries import SORTING
from hopstream.storage.machine.runtime import MIB
from hopstream.storage.preparation import Preparation

log = logging.getLogger("hopstream")

# One thread that reads a table, and the smallest table of ids.
CONVERTING_BYTES = 80 * MIB
CONVERTING_SECONDS_PER_BYTE = 40e-9
# Of an ordinary connection.
DOWNLOAD_BYTES_PER_SECOND = 30e6


class SourceStep(Step):
    phase = "graph"

    def idle(self, recipes: Recipes, published: bool) -> set[str]:
        return {"source"} if published else set()

    def estimates(self, forecast: Forecast) -> list[Estimate]:
        sizes = forecast.sizes
        least = max(targets_memory(sizes.nodes), sizes.fitting_memory)
        # Ids, labels and split positions of the kept nodes; labels and roles of all.
        label = sizes.labelled * max(4, sizes.tasks)
        members = forecast.kept * (8 + label) + 8 * sizes.labelled * min(forecast.kept, forecast.split_rows)
        disk = members + sizes.nodes * (label + 2) + sizes.download_bytes + sizes.staged_bytes
        seconds = sizes.download_bytes / DOWNLOAD_BYTES_PER_SECOND
        seconds += sizes.staged_bytes * CONVERTING_SECONDS_PER_BYTE
        detail = f"downloads {sizes.download_bytes / 1e9:.1f} GB" if sizes.download_bytes > 1e8 else ""
        memory = forecast.memory({}, least, least)
        if sizes.staged_bytes:
            memory = forecast.memory(SORTING, max(least, CONVERTING_BYTES), math.inf)
        return [Estimate("source", *memory, disk + sizes.fitting_bytes, disk, 0, seconds, detail, members)]

    def run(self, job: Job) -> None:
        job.targets = read_targets(job.dataset, self.settings.source.seed, job.workdir, job.runtime)
        job.kept = kept_rows(job.dataset, job.targets, self.settings.propagate.keep, job.workdir)
        self._keep_sample(job)
        like = self.settings.propagate.like
        if like and Preparation.of(like).weighted != job.dataset.edges.weighted:
            log.warning(
                "Only one of this graph and that of propagate.like has edge weights, so that workdir's "
                "models will refuse to score it. See source.edges.weight."
            )

    def _keep_sample(self, job: Job) -> None:
        """New data is compared with it. None is kept if hop 0 will be all the features as read."""
        features, propagate, recipe = job.dataset.features, self.settings.propagate, job.recipes.features
        if job.dataset.typed and self.settings.source.has_features and self.goal.reaches("features"):
            for name, rows in job.dataset.typed.features.items():
                feature_sample.save_sample(_as_read(rows), recipe | {"type": name}, job.workdir)
            return
        as_read = _as_read(features)
        is_whole = as_read is features and (propagate.keep, propagate.normalize) == ("all", "none")
        if self.settings.source.features and not is_whole and self.goal.reaches("features"):
            feature_sample.save_sample(as_read, recipe, job.workdir)


def _as_read(features: Rows) -> Rows:
    return features.rows if isinstance(features, ProjectedRows) else features
