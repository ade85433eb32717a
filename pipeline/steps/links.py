"""The pairs that a model of links learns from, and how it then ranks the held-out edges."""

import logging
from typing import Any

import numpy as np

from hopstream.jobs.estimates import Forecast
from hopstream.jobs.extent import Extent
from hopstream.jobs.job import Job
from hopstream.series.links import link_features, linking_of
from hopstream.series.ops.examples import ExampleRows
from hopstream.series.ops.op import Work
from hopstream.series.ops.pairs import PairInputs, PairRows, PairTrials, ViewPairs
from hopstream.series.ops.views import WALKING, Survey, ViewOps
from hopstream.series.stage import Series
from hopstream.stages.dataset import Dataset, Description
from hopstream.stages.examples import Naming
from hopstream.stages.links.holdout import TRIAL_COLUMNS, Purpose, holdouts
from hopstream.stages.links.linking import LINKS, relations_of, type_ids, type_ranges
from hopstream.steps.examples import ExamplesStep
from hopstream.steps.train import TrainStep
from hopstream.storage.errors import InputError
from hopstream.storage.machine.libraries import PROPAGATING
from hopstream.storage.schema import FEATURE_HOPS
from hopstream.storage.store import SPLITS
from hopstream.training.fitting.learner import Predictor
from hopstream.training.fitting.problem import Problem
from hopstream.training.tasks.metrics import RECALL

log = logging.getLogger("hopstream")

TRIALS = "trials"  # the store's member, and the key of their facts in its description
SCORED_ROWS = 1 << 15


class PairsStep(ExamplesStep):
    question = LINKS

    def check(self) -> None:
        super().check()
        splits = self.settings.source.splits
        if splits and (splits.path or splits.train):
            raise InputError(
                "Links are held out by their dates or their ids, so leave out the files of source.splits. To "
                "score a test set of your own, train without its edges and give it to `predict --for`."
            )

    def ops(self, extent: Extent, dataset: Dataset | None) -> tuple[PairRows, list[Series]]:
        linking = linking_of(self.settings, extent, dataset)
        features, projections = link_features(linking, self.settings, extent)
        time = dataset.timeline.schema if dataset and dataset.timeline else None
        views = (ViewOps(Survey(linking), holdout, features) for holdout in holdouts(linking, time))
        rows = PairRows(tuple(map(ViewPairs, views)))
        members = projections | {TRIALS: PairTrials(rows), FEATURE_HOPS.member(0): PairInputs(rows)}
        return rows, [Series("inputs", "inputs", members, None)]

    def expected(self, forecast: Forecast) -> int:
        rows, _ = self.ops(forecast.extent, forecast.dataset)
        forecast.held_libraries = WALKING | (PROPAGATING if rows.views[0].view.features else {})
        forecast.classes = 2
        return sum(each.shape(forecast.extent).rows for each in rows.views)

    def described(self, rows: ExampleRows, work: Work) -> tuple[Naming, Description]:
        assert isinstance(rows, PairRows)
        dataset, linking, info = work.job.dataset, rows.views[0].view.linking, rows.info(work)
        for name in info["survey"]["copies"]:
            log.info(
                "The relation %s repeats %s and would give it away, so it is left out.",
                name,
                linking.relation,
            )
        ranges = type_ranges(dataset)
        cuts = {each.view.holdout.split: each.view.holdout.cut for each in rows.views}
        facts = {
            "relation": linking.relation if linking.has_other_relations else None,
            "types": [
                [name if len(ranges) > 1 else None, len(ranges[name])]
                for name in (linking.source, linking.target)
            ],
            "two_types": linking.two_types,
            "directed": linking.directed,
            "edges": relations_of(dataset)[linking.relation].listed.count,
            "repeat": info["survey"]["repeat"],
        }
        if dataset.timeline and linking.span:
            clock = dataset.timeline.schema.clock
            facts["span"] = clock.show_span(linking.span)
            facts |= {f"{split}_from": clock.show(cuts[split] or 0) for split in SPLITS[1:]}
        about = {LINKS: linking.to_json(), "has_own_columns": False, "label_columns": ["link"]}
        about["inputs"] = [{"name": name} for name in linking.input_names]
        naming = Naming(type_ids(dataset, linking.source), type_ids(dataset, linking.target))
        return naming, about | info | {"facts": facts}


class LinksTrainStep(TrainStep):
    def review(
        self, job: Job, problem: Problem, predictor: Predictor, result: dict[str, Any]
    ) -> dict[str, Any]:
        """The scores of the trials replace those of the examples, whose negatives are only a sample."""
        about = job.store.schema.dataset
        trials, metrics = about[TRIALS], _trial_scores(job, problem, predictor)
        error = {split: scores.pop("standard_error") for split, scores in metrics.items()}["test"]
        baselines = {
            name: {split: each["baselines"][name] for split, each in trials.items()}
            for name in trials["test"]["baselines"]
        }
        recalls = {name: {split: each[split][RECALL] for split in trials} for name, each in baselines.items()}
        sizes = {
            split: {key: each[key] for key in ("nodes", "edges", "paired_edges")}
            for split, each in trials.items()
        }
        return {
            "question": LINKS,
            "metric": RECALL,
            **{
                split: {"mean": each[RECALL], "std": 0.0, "runs": [each[RECALL]]}
                for split, each in metrics.items()
            },
            "metrics": metrics,
            "baselines": recalls | {"chance": {split: each["chance"] for split, each in trials.items()}},
            "baseline_metrics": baselines,
            "candidates_metric": result["metric"],
            "summary": about["facts"] | {"held_out": sizes, "standard_error": error},
        }


def _trial_scores(job: Job, problem: Problem, predictor: Predictor) -> dict[str, dict[str, float]]:
    from hopstream.training.tasks.link_scores import against_random, among_candidates

    trials, found = dict(zip(TRIAL_COLUMNS, job.store.array(TRIALS).read_rows().T, strict=True)), {}

    def scored(split: str, purpose: Purpose) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        rows = np.flatnonzero((trials["split"] == SPLITS.index(split)) & (trials["purpose"] == purpose))
        pieces = (predictor.outputs(rows[at : at + SCORED_ROWS]) for at in range(0, len(rows), SCORED_ROWS))
        outputs = np.concatenate([np.empty((0, 2)), *pieces])
        return rows, outputs[:, 1] - outputs[:, 0] + trials["offset"][rows], problem.labels.take(rows) == 1

    for split in SPLITS[1:]:
        rows, scores, labels = scored(split, Purpose.RANKED)
        nodes, count = problem.sources.store.ids(rows), job.store.schema.dataset[TRIALS][split]["nodes"]
        found[split] = among_candidates(nodes, scores, labels, trials["true_count"][rows], count)
        found[split] |= against_random(*scored(split, Purpose.PAIRED)[1:])
    return found
