"""Scores settings on the public graphs through the product's own pipeline and trainer."""

import argparse
import json
import statistics
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from hopstream.config.loading import load_settings
from hopstream.execution.planner import source_of
from hopstream.execution.resources import make_runtime
from hopstream.jobs.job import Goal, Job
from hopstream.jobs.recipes import Recipes
from hopstream.questions import steps_for
from hopstream.stages.sources.datasets.catalogue import READERS
from hopstream.steps.store_graph import graph_for
from hopstream.storage.workdir import Workdir
from hopstream.training.fitting.trainer import evaluate_on_validation

SHARED_DATA = Path(__file__).resolve().parents[3] / "shared" / "data"
Dotted = Mapping[str, Any]


class Scorer:
    """Each score goes to a journal as it is measured. Only the latest graph's latest hops stay on disk."""

    def __init__(self, data: Path, scratch: Path, journal: Path, threads: int | str = 1) -> None:
        self.data, self.scratch, self.journal, self.threads = data, scratch, journal, threads
        lines = journal.read_text().splitlines() if journal.exists() else []
        self.known = {json.dumps(entry["job"], sort_keys=True): entry for entry in map(json.loads, lines)}

    def valid(self, graph: str, settings: Dotted, runs: int) -> list[float]:
        """Validation accuracy in percent. Test rows are not read."""
        return self._runs(graph, settings, runs, "valid")

    def test(self, graph: str, settings: Dotted, runs: int) -> list[float]:
        return self._runs(graph, settings, runs, "test")

    def _runs(self, graph: str, settings: Dotted, runs: int, part: str) -> list[float]:
        """One run a split where the graph has several splits, and otherwise one a seed."""
        if READERS[graph].folds > 1:
            jobs = [{"source.fold": run, "train.seed": run} for run in range(runs)]
        else:
            jobs = [{"train.runs": runs}]
        return [
            s
            for job in jobs
            for s in self.entry({"source.dataset": graph, **settings, **job}, part)["scores"]
        ]

    def entry(self, job: Dotted, part: str, settings: Dotted | None = None) -> dict[str, Any]:
        """`scores` in percent, and the `sigma` used. If `settings` name passing files, `job` names them."""
        named = {**job, "part": part}
        key = json.dumps(named, sort_keys=True)
        if key not in self.known:
            self.known[key] = {"job": named, **self.measure(settings or job, part)}
            with self.journal.open("a") as file:
                file.write(json.dumps(self.known[key]) + "\n")
        return self.known[key]

    def measure(self, job: Dotted, part: str) -> dict[str, Any]:
        place = {"source.root": self.data, "workdir": self.scratch / "workdir"}
        resources = {"resources.threads": self.threads, "resources.device": "cpu"}
        settings, source = source_of(load_settings(None, [place, resources, {"train.model": "sgc"}, job]))
        runtime = make_runtime(settings.resources)
        with Workdir.locked(settings.workdir) as workdir:
            recipes = Recipes(settings, source.open(workdir, runtime), workdir)
            # Published in scratch, so that the cache keeps the hops for the next job.
            work = Job(recipes, workdir, runtime, workdir.scratch / "hops.zarr")
            for step in steps_for(settings, Goal("propagate")):
                step.run(work)
            workdir.discard_unused()
            store, graph = work.store, graph_for(settings.train, work.store_path, workdir, runtime, workdir)
            result = evaluate_on_validation(
                store.path, settings.train, workdir, runtime, graph=graph, on_test=part == "test"
            )
        scores = [round(100 * score, 4) for score in result[part]["runs"]]
        return {"scores": scores, "sigma": store.schema.propagation.get("sigma")}


def add_arguments(parser: argparse.ArgumentParser, output: str) -> None:
    data = SHARED_DATA if SHARED_DATA.is_dir() else Path("data")
    parser.add_argument("--data", type=Path, default=data, help="where the graphs are, or are downloaded")
    parser.add_argument("--output", type=Path, default=Path("runs", output), help="folder of the results")
    parser.add_argument("--scratch", type=Path, help="folder for the hops; /dev/shm spares the disk")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--resume", action="store_true", help="keep the scores that the journal already has")


@contextmanager
def open_scorer(arguments: argparse.Namespace) -> Iterator[Scorer]:
    arguments.output.mkdir(parents=True, exist_ok=True)
    journal = arguments.output / "journal.jsonl"
    if not arguments.resume:
        journal.unlink(missing_ok=True)
    with tempfile.TemporaryDirectory(dir=arguments.scratch or arguments.output) as scratch:
        yield Scorer(arguments.data, Path(scratch), journal, arguments.threads)


def mean_and_std(scores: list[float]) -> str:
    return f"{statistics.fmean(scores):.2f} ± {statistics.pstdev(scores):.2f}"


def markdown_table(header: list[str], rows: list[list[str]]) -> str:
    return "".join(f"| {' | '.join(row)} |\n" for row in [header, ["---"] * len(header), *rows])
