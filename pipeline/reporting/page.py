"""Gathers what is known of a workdir into one HTML page."""

import json
import logging
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup, escape

from hopstream.config.loading import load_settings
from hopstream.config.settings import ResourceSettings
from hopstream.execution.inspection import workdir_status
from hopstream.execution.resources import make_runtime
from hopstream.reporting import charts, findings, models
from hopstream.reporting.costs import stage_costs
from hopstream.reporting.edges import study_edges
from hopstream.reporting.hops import hop_statistics
from hopstream.reporting.report_data import ReportData, UnavailableError, find_report_data
from hopstream.reporting.series import series_in_words
from hopstream.stages.timeline import TimeSchema
from hopstream.storage.encoded_columns import OriginalColumn, original_columns
from hopstream.storage.errors import HopstreamError
from hopstream.storage.machine import durable
from hopstream.storage.machine.runtime import show_bytes
from hopstream.storage.node_types import TYPE_FEATURES, TypeSchema
from hopstream.storage.schema import DEFAULT_SERIES, SeriesInfo
from hopstream.storage.workdir import Workdir
from hopstream.storage.workdir_view import WorkdirView, not_ours
from hopstream.training.tasks.metrics import reported_metric

log = logging.getLogger("hopstream")

TITLE_END = b" hopstream report</title>"  # marks a page as ours
COMMAND = re.compile(r"`((?:hopstream |propagate\.|train\.)[\w=]+)`")
URL = re.compile(r"(?P<scheme>\w+://)(?:[^/\s]*@)?(?P<place>[^\s?]*)(?:\?\S*)?")


def write_report(view: WorkdirView) -> Path:
    """Write `report.html`. Refuses a busy workdir, whose hops could be replaced while they are read."""
    if view.report.exists() and not (view.report.is_file() and TITLE_END in view.report.read_bytes()):
        raise not_ours(view.report)
    stages = [] if view.busy() else workdir_status(view)["stages"]
    with Workdir.locked(view.path) as workdir:
        page = _environment().get_template("page.html").render(PageVariables(workdir, stages).gather())
        with durable.replacing(view.report) as file:
            file.write(page.encode(errors="replace"))
    return view.report


class PageVariables:
    """The template's variables. A part that cannot be made leaves its reason in `missing`."""

    def __init__(self, workdir: Workdir, stages: list[dict[str, str]]) -> None:
        self.workdir, self.stages, self.state = workdir, stages, workdir.state()
        self.missing: dict[str, str] = {}
        self.models, self.damaged = models.read_models(workdir)
        self.data = ReportData()
        with self._part("store"):
            self.data = find_report_data(workdir, self.models[0].store if self.models else None)
        self.borrowed = self.data.store and self.data.store.path != self.workdir.store_path
        # The top of the page leaves out a model that may not describe the hops beside it.
        outdated = self.models and self.models[0].doubt and self.data.hops and not self.borrowed
        self.current = self.models[0] if self.models and not outdated else None

    @contextmanager
    def _part(self, name: str) -> Iterator[None]:
        try:
            yield
        except UnavailableError as reason:
            self.missing[name] = str(reason)
        except HopstreamError as error:
            log.warning("The report is incomplete. %s", error)
            self.missing[name] = str(error)

    def gather(self) -> dict[str, Any]:
        graph = self.data.schema.graph
        histogram = graph.get("degree_histogram", [])
        return {
            **self._propagation(),
            **self._series(),
            **self._scores(),
            "workdir": self.workdir.path,
            "version": version("hopstream"),
            "written": f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC",
            "data": self.data,
            "columns": _columns_of_every_type(self.data.schema.dataset),
            "types": TypeSchema.of(self.data.schema.dataset),
            "time": TimeSchema.of(self.data.schema.dataset),
            "borrowed": self.borrowed,
            "graph": graph,
            "degree_ranges": [models.degree_range(power) for power in range(len(histogram))],
            "pending": [stage for stage in self.stages if stage["state"] != "finished"],
            "models": self.models,
            "current": self.current,
            "damaged": self.damaged,
            "plan": self.state.get("plan"),
            "costs": stage_costs(self.state),
            "settings": self._settings(),
            "missing": self.missing,
        }

    def _propagation(self) -> dict[str, Any]:
        statistics, attention, agreement = hop_statistics(self.data), None, None
        has_nodes = not self.data.schema.question
        if self.data.hops and has_nodes:
            with self._part("edges"):
                attention, agreement = study_edges(self.data)
        found = findings.judge_propagation(self.data, statistics, attention, agreement) if has_nodes else []
        beaten = self.current and findings.judge_baselines(self.current.metrics)
        return {
            "statistics": statistics,
            "attention": attention,
            "agreement": agreement,
            "findings": [beaten, *found] if beaten else found,
        }

    def _series(self) -> dict[str, Any]:
        schema, hops = self.data.schema, self.data.hops
        if not (schema.series or schema.question):
            return {"series": {}}
        named, width = {name: info.settings for name, info in schema.series.items()}, hops[0].shape[1]
        return {
            "series": {DEFAULT_SERIES: SeriesInfo.of_default(len(hops), width)} | schema.series,
            "series_words": series_in_words(schema.propagation, named, width, self.data.featureless),
        }

    def _scores(self) -> dict[str, Any]:
        found: dict[str, Any] = {"scored": None, "by_class": [], "by_degree": [], "reasons": None}
        if not self.models or self.models[0].doubt or self.models[0].name != models.latest_name(self.workdir):
            return found
        # The run's budget still applies; its device and cluster may be another machine's.
        given = self.state.get("settings", {}).get("resources", {})
        resources = ResourceSettings(**{key: given[key] for key in ("memory", "threads") if key in given})
        with self._part("reasons"):
            found["reasons"] = models.whole_reasons(self.workdir, make_runtime(resources))
        with self._part("scores"):
            scored = models.score_sample(self.models[0], self.workdir, make_runtime(resources))
            found |= {"scored": scored, "by_class": models.by_class(scored)}
            with self._part("by_degree"):
                found["by_degree"] = models.by_degree(scored, self.models[0], self.data)
        return found

    def _settings(self) -> dict[str, list[tuple[str, str]]]:
        """The settings given, those left at their defaults, and those that the latest model used."""
        listed: dict[str, dict[str, str]] = {}
        if given := self.state.get("settings"):
            listed["given"] = dict(_flattened(given))
            if "source.dataset" not in listed["given"]:  # only data sets use `source.root`
                listed["given"].pop("source.root", None)
            with self._part("settings"):
                every = dict(_flattened(load_settings(overrides=[given]).model_dump(mode="json")))
                listed["defaults"] = {key: every[key] for key in every if key not in listed["given"]}
        if self.models:
            model = self.models[0].description
            resolved = {"model": self.models[0].name} | model["recipe"]["settings"] | model["tuning"]
            listed["model"] = dict(_flattened({"train": resolved}))
        return {name: list(pairs.items()) for name, pairs in listed.items()}


def _columns_of_every_type(about: Mapping[str, Any]) -> list[OriginalColumn]:
    typed = about.get(TYPE_FEATURES, {}).items()
    named = [
        each._replace(name=f"{each.name} of {name}") for name, own in typed for each in original_columns(own)
    ]
    return original_columns(about) + named


def _flattened(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in values.items():
        if isinstance(value, Mapping):
            yield from _flattened(value, f"{prefix}{key}.")
        elif isinstance(value, float):
            yield prefix + key, f"{value:g}"
        elif value is not None:
            yield prefix + key, value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _without_secrets(text: Any) -> str:
    """Remove the password and the query from each URL, because reports get shared."""
    return URL.sub(r"\g<scheme>\g<place>", str(text))


def _prose(text: str) -> Markup:
    """One of our messages, with its backquoted commands as code."""
    return Markup(COMMAND.sub(r"<code>\1</code>", str(escape(_without_secrets(text)))))


def _score(value: float, name: str, is_change: bool = False) -> str:
    """A score of amounts as it is. A share is a percentage, and its change is in points."""
    if (metric := reported_metric(name)).of_amounts:
        return metric.format(value)
    return f"{100 * value:z.1f}" if is_change else f"{value:.1%}"


def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        lstrip_blocks=True,
    )
    environment.globals["charts"] = charts
    environment.filters |= {
        "number": "{:,}".format,
        "percent": "{:.1%}".format,
        "score": _score,
        "change": partial(_score, is_change=True),
        "figure": lambda value: "–" if value is None else f"{value:.3g}",
        "bytes": show_bytes,
        "prose": _prose,
        "public": _without_secrets,
    }
    return environment
