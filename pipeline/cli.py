"""The command line. Commands import what they need themselves, so that `--help` is quick."""

import json
import logging
import re
import sys
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import hopstream
from hopstream.config.phases import Until
from hopstream.execution.failures import check_address_space, explained
from hopstream.storage.errors import HopstreamError, InputError

if TYPE_CHECKING:
    from hopstream.config.settings import Settings
    from hopstream.storage.machine.runtime import Runtime

# Click keeps the lines of a paragraph that begins with \b.
MAIN_INPUTS = """\b
The main inputs are tables or arrays:
  source.edges=FILE      a row for each edge: two ids, and perhaps a date
  source.features=FILE   a row for each node: its id, and columns of any kind
  source.labels=FILE     ids, and what to predict of them; or source.labels.ahead=28d
                         to forecast, or source.labels.kind=links to suggest edges

\b
Example:
  hopstream run source.edges=payments.csv source.features=accounts.csv \\
    source.labels=fraud.csv workdir=runs/fraud
  hopstream predict runs/fraud --top 50 --output suspects.csv
"""
PREDICT_EXAMPLE = """\b
Example:
  hopstream predict runs/fraud source.edges=week1.csv,week2.csv \\
    source.labels=fraud.csv --top 50 --output suspects.csv
"""

app = typer.Typer(
    help="Predictions from a graph of any size: of its nodes' labels, their future, and its missing edges.",
    epilog=MAIN_INPUTS,
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)

Arguments = Annotated[
    list[str] | None,
    typer.Argument(metavar="[CONFIG] [KEY=VALUE]...", help="A YAML file or a preset, then dotted settings."),
]
Resources = Annotated[list[str] | None, typer.Argument(metavar="[resources.KEY=VALUE]...")]
Trained = Annotated[Path, typer.Argument(metavar="WORKDIR|FILE", help="A workdir, or a saved model.")]
ModelName = Annotated[str | None, typer.Option(help="Use this model, or `previous`, not the latest.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def _show_details(context: typer.Context, verbose: bool) -> None:
    if verbose:
        log = logging.getLogger("hopstream")
        context.call_on_close(partial(log.setLevel, log.level))
        log.setLevel(logging.DEBUG)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"hopstream {hopstream.__version__}")
        raise typer.Exit


Verbose = Annotated[
    bool, typer.Option("--verbose", "-v", callback=_show_details, help="Also print σ, tiles and candidates.")
]
Version = Annotated[
    bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
]


def _settings(arguments: list[str] | None, name: str | None = None) -> "Settings":
    from hopstream.config.loading import load_settings, split_arguments

    return load_settings(*split_arguments(arguments or []), name=name)


def _runtime(settings: "Settings") -> "Runtime":
    from hopstream.execution.display import progress_bar
    from hopstream.execution.resources import make_runtime

    return make_runtime(settings.resources, progress_bar)


def _sections(arguments: list[str] | None, command: str, *keys: str) -> dict[str, Any]:
    """The settings of a command that takes only those below `keys`, as its function takes them."""
    from hopstream.config.loading import split_arguments, typed_settings

    for word in arguments or ():
        if "=" not in word or not word.startswith(keys):
            raise InputError(
                f"{command} takes only KEY=VALUE settings of {', '.join(keys)}. Leave out `{word}`."
            )
    return typed_settings(split_arguments(arguments or [])[1])


@app.callback()
def _prepare(context: typer.Context, version: Version = False, verbose: Verbose = False) -> None:
    from hopstream.execution.display import showing_messages
    from hopstream.storage.machine.threads import restrained_pools

    context.with_resource(showing_messages())
    context.with_resource(restrained_pools())


@app.command(epilog=MAIN_INPUTS)
def run(
    arguments: Arguments = None,
    until: Annotated[Until, typer.Option(help="Stop after this stage.")] = "train",
    verbose: Verbose = False,
) -> None:
    """Train a model. It does only what is out of date, and resumes an interrupted run."""
    from hopstream.execution.display import print_summary
    from hopstream.execution.runner import run_job

    settings = _settings(arguments)
    if metrics := run_job(settings, _runtime(settings), until):
        print_summary(metrics, settings.workdir)


@app.command()
def plan(arguments: Arguments = None, as_json: AsJson = False) -> None:
    """Show each stage's memory, disk, reads and rough time."""
    from hopstream.commands import plan_job
    from hopstream.execution.display import print_plan

    figures = plan_job(_settings(arguments))
    print(json.dumps(figures, indent=2)) if as_json else print_plan(figures)


@app.command()
def status(workdir: Path, as_json: AsJson = False) -> None:
    """Show what is finished, running or out of date."""
    from hopstream.execution.display import print_status

    found = hopstream.status(workdir)
    print(json.dumps(found, indent=2)) if as_json else print_status(found)


@app.command()
def verify(path: Annotated[Path, typer.Argument(metavar="WORKDIR|STORE")]) -> None:
    """Check every checksum. The next run redoes what is damaged."""
    from hopstream.execution.display import progress_bar
    from hopstream.execution.inspection import find_damage

    if damage := find_damage(path, progress_bar):
        listing = "".join(f"\n  {error.path} {error.problem}" for error in damage)
        raise HopstreamError(
            f"Damaged files:{listing}\n"
            "Repeat the `hopstream run` that made them; if this is a copy, copy it again."
        )
    print("Every checksum matches.")


@app.command()
def clean(workdir: Path) -> None:
    """Remove scratch and cache, never results."""
    from hopstream.storage.machine.runtime import show_bytes

    print(f"Freed {show_bytes(hopstream.clean(workdir))}.")


@app.command()
def train(store: str, arguments: Arguments = None, verbose: Verbose = False) -> None:
    """Train on any Zarr hop store."""
    from hopstream.commands import train_on_store
    from hopstream.config.default_workdir import store_name
    from hopstream.execution.display import print_summary

    settings = _settings(arguments, store_name(store))
    print_summary(train_on_store(store, settings, _runtime(settings)), settings.workdir)


@app.command(epilog=PREDICT_EXAMPLE)
def predict(
    workdir: Trained,
    output: Annotated[Path, typer.Option(help="A .csv, .parquet or .zarr to write.")],
    settings: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[KEY=VALUE]...",
            help="New data as source.edges, source.features and source.labels; also resources.KEY.",
        ),
    ] = None,
    nodes: Annotated[
        Path | None,
        typer.Option("--for", metavar="FILE", help="Only these ids, pairs or ids with dates, in this order."),
    ] = None,
    at: Annotated[str | None, typer.Option(metavar="DATE", help="Predict as of this date.")] = None,
    top: Annotated[
        int | None, typer.Option(metavar="N", help="A ranked list of the N highest that are not yet known.")
    ] = None,
    store: Annotated[
        list[str] | None,
        typer.Option(help="Score this store, not the one trained on. Repeat it for a model of several."),
    ] = None,
    model: ModelName = None,
    embeddings: Annotated[bool, typer.Option("--embeddings", help="Add the combined hops.")] = False,
    verbose: Verbose = False,
) -> None:
    """Write predictions by your own node ids. It scores the trained graph, or new files."""
    given = _sections(settings, "predict", "source", "propagate.keep", "resources")
    given |= {"nodes": nodes, "at": at, "top": top}
    hopstream.predict(workdir, output, store=store or (), model=model, embeddings=embeddings, **given)


@app.command()
def similar(
    workdir: Path,
    words: Annotated[list[str], typer.Argument(metavar="ID... [resources.KEY=VALUE]...")],
    top: Annotated[int, typer.Option(metavar="N", help="How many for each id.")] = 10,
    node_type: Annotated[str | None, typer.Option("--type", help="The ids' type of node.")] = None,
    output: Annotated[Path | None, typer.Option(help="A .csv, .parquet or .zarr to write.")] = None,
) -> None:
    """List the nodes most like the given ones. The workdir needs no model."""
    settings = [word for word in words if word.startswith("resources.") and "=" in word]
    ids, given = [word for word in words if word not in settings], _sections(settings, "similar", "resources")
    found = hopstream.similar(workdir, ids, top=top, type=node_type, output=output, **given)
    if output is None and len(found):
        print(found.to_string(index=False, float_format="{:.3f}".format))


@app.command(epilog="Example: hopstream save runs/fraud --output fraud.hopstream")
def save(
    workdir: Path,
    output: Annotated[Path, typer.Option(help="The file to write, such as fraud.hopstream.")],
    model: ModelName = None,
) -> None:
    """Save the model as one file. That scores new data without the workdir."""
    hopstream.load(workdir, model).save(output)


@app.command(epilog="Example: hopstream explain runs/fraud 2568")
def explain(
    workdir: Trained,
    arguments: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[ID]... [KEY=VALUE]...", help="Ids, two for each link; then any new data as for predict."
        ),
    ] = None,
    output: Annotated[Path | None, typer.Option(help="A .csv or .parquet to write the table to.")] = None,
    target: Annotated[str | None, typer.Option(help="The class, task or amount to explain.")] = None,
    at: Annotated[str | None, typer.Option(metavar="DATE", help="Explain as of this date.")] = None,
    model: ModelName = None,
) -> None:
    """Give the reasons for some nodes' scores. Without ids, give the whole model's."""
    settings = [word for word in arguments or () if re.match(r"(source|propagate|resources)\.[^=]+=", word)]
    ids = [word for word in arguments or () if word not in settings] or None
    given = _sections(settings, "explain", "source", "resources")
    print(hopstream.explain(workdir, ids, output=output, target=target, at=at, model=model, **given))


@app.command()
def export(
    path: Annotated[Path, typer.Argument(metavar="WORKDIR|STORE")],
    output: Annotated[Path, typer.Option(help="A .parquet or .npy to write.")],
    resources: Resources = None,
    hops: Annotated[list[str] | None, typer.Option(help="The hops, such as 0,3. By default, all.")] = None,
    series: Annotated[list[str] | None, typer.Option(help="The series, such as default,known.")] = None,
    split: Annotated[str | None, typer.Option(help="Only the rows of train, valid or test.")] = None,
    named: Annotated[bool, typer.Option("--named", help="A column for each feature: views_hop2.")] = False,
) -> None:
    """Write hops by your own node ids, for other tools."""
    given = _sections(resources, "export", "resources")
    numbers, names = (
        [item.strip() for each in lists or () for item in each.split(",")] for lists in (hops, series)
    )
    if not all(map(str.isdecimal, numbers)):
        raise InputError(f"--hops cannot be {','.join(numbers)!r}. List the hops with commas, as in 0,2,3.")
    hopstream.export(path, output, hops=map(int, numbers), series=names, split=split, named=named, **given)


@app.command()
def tune(arguments: Arguments = None, verbose: Verbose = False) -> None:
    """Search settings on validation data, and write a config to run."""
    from hopstream.tuning.search import tune_job

    settings = _settings(arguments)
    print(tune_job(settings, _runtime(settings)))


@app.command()
def report(workdir: Path) -> None:
    """Write one self-contained HTML page about a run."""
    print(hopstream.report(workdir))


def main() -> None:
    try:
        check_address_space()
        app(prog_name="hopstream")
    except Exception as error:
        if not (failure := explained(error)):
            raise
        print(f"Error: {failure}", file=sys.stderr)
        sys.exit(2 if isinstance(failure, InputError) else 1)
