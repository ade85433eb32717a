"""The commands as functions.

Each takes a config file or preset, then settings by section, laid out as in a config file:
`run("cora", propagate={"hops": 4}, workdir="runs/four")`. Bad settings or input raise `InputError`.
"""

import logging
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypedDict, Unpack, get_args

from hopstream import commands
from hopstream.config.default_workdir import store_name
from hopstream.config.in_memory import GivenArrays
from hopstream.config.loading import load_settings
from hopstream.config.phases import Until
from hopstream.config.request import Request
from hopstream.config.settings import Settings
from hopstream.execution import inspection
from hopstream.execution.display import print_summary, progress_bar, showing_messages
from hopstream.execution.resources import make_runtime
from hopstream.execution.runner import run_job
from hopstream.explaining.output import Explanations
from hopstream.questions import summary_lines
from hopstream.storage.errors import InputError
from hopstream.storage.machine.runtime import Runtime, no_progress
from hopstream.storage.machine.threads import restrained_pools
from hopstream.storage.workdir_view import WorkdirView
from hopstream.training.predicting.exports import as_arrow

log = logging.getLogger("hopstream")

Location = str | os.PathLike[str]
SAVED_INPUT = re.compile(r"(?<![^\s(])/\S*/arrays/([a-z_]+)-[0-9a-f]{16}\.(?:npy|npz|parquet)")


class Overrides(TypedDict, total=False):
    """In `source`, arrays, tensors, SciPy matrices and frames may stand for files; or it is a PyG `Data`."""

    workdir: Location
    source: Any
    graph: Mapping[str, Any]
    propagate: Mapping[str, Any]
    train: Mapping[str, Any]
    tune: Mapping[str, Any]
    resources: Mapping[str, Any]


@dataclass(frozen=True)
class Result:
    """`store` is None if the run stopped before the hops, and `metrics` if it trained nothing."""

    workdir: Path
    store: Path | str | None
    metrics: dict[str, Any] | None

    @property
    def summary(self) -> str:
        """The lines that a training ends with; empty if there was none."""
        return "\n".join(summary_lines(self.metrics, self.workdir)) if self.metrics else ""


def run(
    config: Location | None = None,
    *,
    until: Until = "train",
    progress: bool = True,
    **settings: Unpack[Overrides],
) -> Result:
    """Do what is out of date, resuming an interrupted run."""
    if until not in get_args(Until):
        raise InputError(f"until cannot be {until!r}. Expected one of {', '.join(get_args(Until))}.")
    with _prepared(config, settings, progress) as (resolved, runtime):
        metrics = run_job(resolved, runtime, until)
        if metrics and progress:
            print_summary(metrics, resolved.workdir)
    store = None if until in ("graph", "features") else WorkdirView(resolved.workdir).store_path
    return Result(resolved.workdir, store, metrics)


def plan(config: Location | None = None, **settings: Unpack[Overrides]) -> dict[str, Any]:
    """Each stage's memory, disk, reads and rough time, as `hopstream plan --json` gives them."""
    arrays, resolved = _settings(config, settings)
    with arrays.saved_temporarily(resolved) as located:
        return commands.plan_job(located)


def status(workdir: Location) -> dict[str, Any]:
    """What is finished, running or out of date, as `hopstream status --json` gives it."""
    return inspection.workdir_status(WorkdirView.existing(_path(workdir)))


def verify(path: Location) -> list[Path]:
    """The damaged files of a workdir or store. The next run redoes them."""
    return [error.path for error in inspection.find_damage(_path(path), no_progress)]


def clean(workdir: Location) -> int:
    """Remove scratch and cache, never results. Returns the bytes freed."""
    return inspection.clean_workdir(WorkdirView.existing(_path(workdir)))


def train(
    store: Location, config: Location | None = None, *, progress: bool = True, **settings: Unpack[Overrides]
) -> Result:
    """Train on any Zarr hop store."""
    location = os.fspath(store)
    with _prepared(config, settings, progress, store_name(location)) as (resolved, runtime):
        metrics = commands.train_on_store(location, resolved, runtime)
        if progress:
            print_summary(metrics, resolved.workdir)
    return Result(resolved.workdir, location, metrics)


def predict(
    workdir: Location,
    output: Location,
    *,
    nodes: Any = None,
    at: Any = None,
    top: int | None = None,
    source: Any = None,
    propagate: Mapping[str, Any] | None = None,
    store: Location | Sequence[Location] = (),
    model: str | None = None,
    embeddings: bool = False,
    progress: bool = True,
    resources: Mapping[str, Any] | None = None,
) -> Path:
    """Write predictions to a .csv, .parquet or .zarr.

    `nodes` lists the ids, pairs or ids with dates to score, as a file, frame or list. `at` is the date as of
    which to predict. `top` asks for a ranked list of that many. `source` gives new data, which is read and
    propagated as in training; `propagate` takes only `keep`.
    `store` is scored in place of the one trained on; for a model of several stores, list one for each.
    """
    stores = [os.fspath(each) for each in ([store] if isinstance(store, str | os.PathLike) else store or ())]
    new_data = {
        name: given for name, given in (("source", source), ("propagate", propagate)) if given is not None
    }
    request = Request(_path(output), at, nodes, top, embeddings)
    with running(resources, progress) as runtime, commands.model_at(_path(workdir), model) as (view, trained):
        commands.answer(view, trained, request, runtime, new_data, stores)
    return _path(output)


def explain(
    workdir: Location,
    nodes: Any = None,
    *,
    output: Location | None = None,
    target: Any = None,
    at: Any = None,
    source: Any = None,
    model: str | None = None,
    progress: bool = True,
    resources: Mapping[str, Any] | None = None,
) -> Explanations:
    """The reasons for the scores of `nodes`, or for those of the whole model.

    `target` is the class, task or amount meant. `output` is a .csv or .parquet for the table. `at`, `source`
    and `model` are as for `predict`. For example: `print(explain("runs/fraud", 2568))`.
    """
    request = Request(None if output is None else _path(output), at, nodes, target=target)
    with running(resources, progress) as runtime, commands.model_at(_path(workdir), model) as (view, trained):
        return commands.explain(view, trained, request, runtime, source)


def export(
    path: Location,
    output: Location,
    *,
    hops: int | Iterable[int] = (),
    series: str | Iterable[str] = (),
    split: str | None = None,
    named: bool = False,
    progress: bool = True,
    resources: Mapping[str, Any] | None = None,
) -> Path:
    """Write hops of a workdir or store, by id, to a .parquet or .npy. By default, every `hop_k`.

    With `named`, Parquet gets a column for each feature and hop, such as `views_hop2`, in place of lists.
    """
    from hopstream.execution.export import export_hops

    numbers = list(hops) if isinstance(hops, Iterable) else [hops]
    names = [series] if isinstance(series, str) else list(series)
    with running(resources, progress) as runtime:
        export_hops(_path(path), _path(output), numbers, names, split, named, runtime)
    return _path(output)


def similar(
    workdir: Location,
    ids: Any,
    *,
    top: int = 10,
    type: str | None = None,
    output: Location | None = None,
    progress: bool = True,
    resources: Mapping[str, Any] | None = None,
) -> Any:
    """A DataFrame of the `top` nodes most like each of `ids`: node_id, rank, other_id and score.

    `type` is that of the ids, if the graph has several. With `output`, the table is also written there.
    """
    from hopstream.scoring.similar import find_similar

    request = Request(_path(output) if output else None, top=top)
    view = WorkdirView.existing(_path(getattr(workdir, "path", workdir)))  # a Model has a path
    with running(resources, progress) as runtime:
        return as_arrow(find_similar(view, ids, type, request, runtime)).to_pandas()


def tune(config: Location | None = None, *, progress: bool = True, **settings: Unpack[Overrides]) -> Path:
    """Search settings on validation data. Returns the config file of the best."""
    from hopstream.tuning.search import tune_job

    with _prepared(config, settings, progress) as (resolved, runtime):
        return tune_job(resolved, runtime)


def report(workdir: Location) -> Path:
    """Write one self-contained HTML page about a run."""
    from hopstream.reporting.page import write_report

    with restrained_pools():
        return write_report(WorkdirView.existing(_path(workdir)))


def _settings(
    config: Location | None, settings: Mapping[str, Any], name: str | None = None
) -> tuple[GivenArrays, Settings]:
    if not isinstance(config, str | os.PathLike | None):
        raise InputError(
            f"The config is a {type(config).__name__}, not a file or a preset's name. Give settings by "
            "keyword, as in run(source=data) or run(**settings)."
        )
    arrays = GivenArrays(settings)
    return arrays, load_settings(config, [arrays.overrides], name)


@contextmanager
def running(resources: Mapping[str, Any] | None, progress: bool) -> Iterator[Runtime]:
    with _prepared(None, {"resources": resources or {}}, progress) as (_, runtime):
        yield runtime


@contextmanager
def _prepared(
    config: Location | None, settings: Mapping[str, Any], progress: bool, name: str | None = None
) -> Iterator[tuple[Settings, Runtime]]:
    arrays, resolved = _settings(config, settings, name)
    resolved = arrays.saved(resolved)
    with calling(progress):
        yield resolved, make_runtime(resolved.resources, progress_bar if progress else no_progress)


@contextmanager
def calling(progress: bool) -> Iterator[None]:
    """Surrounds any work. Messages name a frame or array by its role, not by the file that holds it."""
    log.addFilter(_with_roles)
    try:
        with showing_messages(progress), restrained_pools():
            yield
    except InputError as error:
        error.args = (SAVED_INPUT.sub(r"`\1`", str(error)),)
        raise
    finally:
        log.removeFilter(_with_roles)


def _with_roles(record: logging.LogRecord) -> bool:
    record.msg, record.args = SAVED_INPUT.sub(r"`\1`", record.getMessage()), ()
    return True


def _path(location: Location) -> Path:
    return Path(location).expanduser()
