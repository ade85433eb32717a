"""The runs of one training job, each of one or more stages."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch

from hopstream.storage.runtime import Advance, Runtime
from hopstream.storage.workdir import Workdir
from hopstream.training.data.matrices import Matrix, OwnMatrix
from hopstream.training.data.scaling import standardising
from hopstream.training.data.table import DiskTable, Layout, MemoryTable, Table
from hopstream.training.fitting.checkpoint import Checkpoint
from hopstream.training.fitting.device import Uploader
from hopstream.training.fitting.epochs import Fit
from hopstream.training.fitting.inference import Scorer, computed_array, label_seeds, smoothed_logits
from hopstream.training.fitting.loader import Feed, Loader
from hopstream.training.fitting.objective import Objective
from hopstream.training.fitting.problem import Problem
from hopstream.training.fitting.saved import Design
from hopstream.training.fitting.whole_graph import WholeGraphFeed, load_whole_graph, unit_sum_scaling
from hopstream.training.models import build_model, needs
from hopstream.training.models.hyperparameters import END_TO_END
from hopstream.training.models.inputs import pieces
from hopstream.training.tasks import metrics

log = logging.getLogger("hopstream")


class Job:
    def __init__(self, problem: Problem, workdir: Workdir, runtime: Runtime, device: torch.device) -> None:
        self.problem, self.workdir, self.runtime, self.device = problem, workdir, runtime, device
        settings, tuning, shape = problem.settings, problem.tuning, problem.shape
        self.settings, self.inputs = settings, problem.sources.inputs
        self.official = metrics.ogb_scorer(problem.evaluator, problem.metric) if problem.evaluator else None
        self._plan_memory()
        self.caches: list[Path] = []
        end_to_end = settings.model in END_TO_END
        window = problem.rows if end_to_end else needs.window_rows(settings, tuning, shape)
        self.layout = Layout(problem.splits, window)
        labels = problem.labels_in(self.layout.rows, self.layout.parts)
        self.objective = Objective(labels, self.layout, settings, shape, device)
        self.first_label_hop = problem.sources.stored_label_hop
        self.first_feed: Feed | None = None
        scaling = None
        if end_to_end:
            assert problem.graph is not None
            if settings.standardize:
                scaling = unit_sum_scaling(self.inputs, problem.splits["train"])
            whole = load_whole_graph(
                settings, tuning, shape, self.inputs, scaling, problem.graph, runtime, device
            )
            self.first_feed = WholeGraphFeed(whole, self.layout, device)
        else:
            self.table = self._gather(self.inputs)
            if settings.standardize:
                blocks = self.layout.blocks["train"]
                scaling = standardising(lambda: (self.table.read(*block) for block in blocks), shape.blocks)
        self.design = Design(settings, tuning, shape, problem.sources.label_hops, scaling)

    def _plan_memory(self) -> None:
        problem = self.problem
        # Loads what the optimiser and the device load, so that it is measured.
        torch.optim.Adam([torch.zeros(1, device=self.device)]).step()
        spare = problem.spare_memory(self.runtime)
        size = needs.table_bytes(self.settings, problem.shape, problem.rows, self.inputs.dtype.itemsize)
        self.in_memory = needs.fits_in_memory(size, spare)
        # Only a compressed store gains from being read in larger pieces.
        self.reading_memory = 0 if all(store.schema for store in problem.sources.stores) else spare // 3

    def _gather(self, matrix: Matrix) -> Table:
        if self.in_memory:
            return MemoryTable(matrix, self.layout, self.runtime, self.reading_memory)
        table = DiskTable(matrix, self.layout, self.runtime, self.reading_memory, self.workdir)
        self.caches.append(table.artefact.path)
        return table

    def discard_caches(self, keep: int = 0) -> None:
        while len(self.caches) > keep:
            if (path := self.caches.pop()) not in self.caches:
                self.workdir.discard(path)

    def train(self, checkpoint: Checkpoint, curves: bool) -> None:
        """Carry on from `checkpoint` until it holds every run."""
        settings = self.settings
        epochs = [self.problem.tuning.epochs, *settings.rlu_epochs][: needs.stage_count(settings)]
        with self.runtime.progress(
            f"Training {settings.model}", settings.runs * sum(epochs), "epochs"
        ) as advance:
            advance(skipped=len(checkpoint.runs) * sum(epochs) + sum(epochs[: len(checkpoint.stages)]))
            for run in range(len(checkpoint.runs), settings.runs):
                scores = self._run(settings.seed + run, epochs, checkpoint, curves, advance)
                stages, checkpoint.stages = checkpoint.stages, []
                weights = [stage.pop("weights") for stage in stages]
                if all(scores["valid"] > earlier["scores"]["valid"] for earlier in checkpoint.runs):
                    checkpoint.best = weights
                checkpoint.runs.append({"seed": settings.seed + run, "scores": scores, "stages": stages})

    def _run(
        self, seed: int, epochs: list[int], checkpoint: Checkpoint, curves: bool, advance: Advance
    ) -> dict[str, float]:
        problem, label_hop, teacher = self.problem, None, None
        for stage in range(len(epochs)):
            if stage:
                teacher = self._scorer(checkpoint.stages[stage - 1], label_hop)
            finished = stage < len(checkpoint.stages)
            with self._stage(teacher, finished) as (feed, label_hop):
                if feed is None:
                    continue
                torch.manual_seed(int(np.random.SeedSequence([seed, stage]).generate_state(1)[0]))
                model = build_model(self.settings, problem.tuning, problem.shape)
                fit = Fit(
                    model,
                    feed,
                    self.objective,
                    self.settings,
                    problem.tuning,
                    problem.metric,
                    self.device,
                    curves,
                )
                checkpoint.stages.append(fit.run(epochs[stage], (seed, stage), checkpoint, advance))
                if stage == len(epochs) - 1:
                    scores = self._scores(fit, checkpoint.stages[-1])
                del model, fit, feed
        return scores

    @contextmanager
    def _stage(self, teacher: Scorer | None, finished: bool) -> Iterator[tuple[Feed | None, Matrix | None]]:
        """A stage's batches, unless it is `finished`, and the propagated labels that it reads."""
        if teacher is None:
            if self.first_label_hop is None and self.design.label_hops:
                with self._seeds(None) as (_, self.first_label_hop):
                    pass
            self.first_feed = self.first_feed or self._loader(self.first_label_hop, None)
            yield None if finished else self.first_feed, self.first_label_hop
            return
        kept = len(self.caches)
        with self._seeds(teacher) as (seeds, label_hop):
            feed = None if finished else self._loader(label_hop, seeds)
        yield feed, label_hop
        self.discard_caches(kept)

    @contextmanager
    def _seeds(self, teacher: Scorer | None) -> Iterator[tuple[Matrix, Matrix | None]]:
        problem, hops = self.problem, self.design.label_hops
        values = label_seeds(self.design, problem.labels.take, problem.splits, teacher)
        shape = (self.inputs.shape[0], problem.shape.classes)
        with computed_array(self.workdir, self.runtime, "Seeding labels", shape, values) as seeds:
            spread = problem.graph.propagate_labels(seeds, hops) if hops and problem.graph else None
            yield OwnMatrix(seeds), None if spread is None else OwnMatrix(spread)

    def _loader(self, label_hop: Matrix | None, seeds: Matrix | None) -> Loader:
        tables = [self.table, self._gather(label_hop)] if label_hop else [self.table]
        uploader = Uploader(self.device, self.design.scaling)
        teacher = self._gather(seeds) if seeds else None
        return Loader(self.layout, tables, self.problem.tuning.batch_size, uploader, teacher)

    def _scorer(self, stage: dict[str, Any], label_hop: Matrix | None) -> Scorer:
        return Scorer(self.design, stage["weights"], self.inputs, label_hop, self.device)

    def _scores(self, fit: Fit, stage: dict[str, Any]) -> dict[str, float]:
        problem, scores, smoothed = self.problem, {}, None
        if self.settings.model == "mlp_ppr":
            assert problem.graph is not None
            scorer = self._scorer(stage, None)
            smoothed = smoothed_logits(scorer, self.design, problem.graph, self.workdir, self.runtime)
        for part in problem.scored:
            if smoothed is None:
                labels, outputs = self.objective.labels_of(part), fit.outputs(part)[0]
            else:
                rows, multilabel = problem.splits[part], problem.shape.multilabel
                reduced = [
                    metrics.reduce_logits(problem.metric, v, multilabel) for _, v in pieces(smoothed, rows)
                ]
                labels, outputs = problem.labels.take(rows), np.concatenate(reduced)
            official = self.official
            scores[part] = (
                official(labels, outputs) if official else metrics.score(problem.metric, labels, outputs)
            )
        return scores
