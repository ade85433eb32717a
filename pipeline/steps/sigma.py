"""`sigma: auto`. Its cost is part of the features' stage."""

import logging
from typing import Any

from hopstream.stages.propagation.sigma import derive_sigma, derives_sigma, sigma_memory
from hopstream.steps.job import Job
from hopstream.steps.step import Step
from hopstream.storage.rows import RowArray

log = logging.getLogger("hopstream")


class SigmaStep(Step):
    def run(self, job: Job) -> None:
        if derives_sigma(self.settings.propagate):
            job.derived_sigma = found = derived_sigma(job)
            homophily = found["training_homophily"]
            labels = "" if homophily is None else f" and homophily {homophily:.2f} among training nodes"
            message = "σ = %g, from a median distance of %.3g along edges%s."
            log.debug(message, found["sigma"], found["median_distance"], labels)


def derived_sigma(job: Job) -> dict[str, Any]:
    def features() -> RowArray:
        hop = job.features()
        job.runtime.working_memory("deriving σ", sigma_memory(job.dataset.nodes, hop.shape[1]))
        return hop

    return derive_sigma(job.recipes.sigma, job.graph, features, job.targets, job.workdir)
