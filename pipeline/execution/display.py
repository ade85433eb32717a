"""Messages and progress bars on standard error, and tables on standard output."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, Progress, ProgressColumn, Task, TaskProgressColumn, TextColumn
from rich.table import Table
from rich.text import Text

from hopstream.storage.machine.runtime import Advance, show_bytes

log = logging.getLogger("hopstream")

LOG_LINE_SECONDS = 30
# Quicker work leaves no line behind, even with `--verbose`.
NOTABLE_SECONDS = 1
RATE_PREFIXES = ((1e9, "G "), (1e6, "M "), (1e3, "k "))
# No markup: file names and class names are the user's text.
messages = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
_outlooks: list[Callable[[float], float | None]] = []


class MessageHandler(logging.Handler):
    """Prints each message once. A file that holds both features and labels is remarked on twice."""

    def __init__(self) -> None:
        super().__init__()
        self.printed: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        warning = record.levelno >= logging.WARNING
        if (message := record.getMessage()) not in self.printed:
            messages.print("Warning: " * warning + message, style="yellow" if warning else None)
        self.printed.add(message)


@contextmanager
def showing_messages(shown: bool = True) -> Iterator[None]:
    """Print the `hopstream` logger's messages, unless the program has set up logging for itself."""
    handler, level = MessageHandler(), log.level
    if shown and not log.hasHandlers():
        log.addHandler(handler)
        log.setLevel(min(level or logging.INFO, logging.INFO))
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.setLevel(level)


def show_seconds(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.{1 if seconds < 10 else 0}f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"


def _pace(task: Task) -> str:
    elapsed = task.elapsed or 0
    if not task.completed or not elapsed:
        return ""
    rate, left = task.completed / elapsed, max(0, (task.total or 0) - task.completed)
    scale, prefix = next((pair for pair in RATE_PREFIXES if rate >= pair[0]), (1, ""))
    pace = f"{rate / scale:.3g} {prefix}{task.fields['unit']}/s, {show_seconds(left / rate)} left"
    in_all = _outlooks[-1](left / rate) if _outlooks else None
    return pace if in_all is None else f"{pace}; {show_seconds(in_all)} until the last hop is done"


@contextmanager
def showing_time_left(seconds_left: Callable[[float], float | None]) -> Iterator[None]:
    """Bars also give the time left for the whole run, which `seconds_left` works out from their own."""
    _outlooks.append(seconds_left)
    try:
        yield
    finally:
        _outlooks.remove(seconds_left)


class PaceColumn(ProgressColumn):
    def render(self, task: Task) -> Text:
        return Text(_pace(task))


@contextmanager
def progress_bar(title: str, total: int, unit: str) -> Iterator[Advance]:
    """A bar on a terminal; in a log file, a line every LOG_LINE_SECONDS."""
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn(), PaceColumn()
    is_log = not messages.is_terminal
    bar = Progress(*columns, console=messages, transient=True, refresh_per_second=4, disable=is_log)
    identifier = bar.add_task(title, total=total, unit=unit)
    task, next_line = bar.tasks[0], time.monotonic() + LOG_LINE_SECONDS

    def advance(done: int = 0, *, skipped: int = 0) -> None:
        nonlocal next_line
        bar.update(identifier, advance=done, total=(task.total or 0) - skipped)
        if is_log and time.monotonic() > next_line:
            messages.print(f"{title}: {task.percentage:.0f}%, {_pace(task)}")
            next_line = time.monotonic() + LOG_LINE_SECONDS

    with nullcontext() if is_log else bar:
        yield advance
    if total and (elapsed := task.elapsed or 0) >= NOTABLE_SECONDS:
        level = logging.INFO if elapsed >= LOG_LINE_SECONDS else logging.DEBUG
        log.log(level, "%s: %s %s in %s", title, f"{int(task.completed):,}", unit, show_seconds(elapsed))


def _print_table(headings: list[str], rows: list[list[str]]) -> None:
    table = Table(*headings, box=None, pad_edge=False)
    for row in rows:
        table.add_row(*map(Text, row))
    console = Console()
    Console(width=None if console.is_terminal else 200).print(table)


def _gigabytes(count: int) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{count / 1e6:,.0f} MB"


def _plan_row(stage: dict[str, Any]) -> list[str]:
    memory = map(show_bytes, (stage["least_memory"], stage["memory"]))
    disk = map(_gigabytes, (stage["disk"], stage["reads"]))
    duration = "" if stage["seconds"] is None else show_seconds(stage["seconds"])
    return [stage["name"], *memory, *disk, "finished" if stage["finished"] else duration, stage["detail"]]


def print_plan(plan: dict[str, Any]) -> None:
    sizes = f"{plan['nodes']:,} nodes, {plan['edges']:,} edges, {plan['width']:,} columns"
    print(f"{sizes}{'' if plan['exact'] else ' (not yet read from the data)'}")
    print(f"Budget {show_bytes(plan['budget'])}, {plan['threads']} threads, workdir {plan['workdir']}\n")
    rows = [_plan_row(stage) for stage in plan["stages"]]
    _print_table(["Stage", "Least memory", "Most memory", "Peak disk", "Reads", "Rough time", ""], rows)
    print(
        f"\nPeak disk {_gigabytes(plan['peak_disk'])}, of which {_gigabytes(plan['disk_needed'])} are "
        f"still to be taken; {_gigabytes(plan['disk_free'])} are free."
    )
    for advice in plan["advice"]:
        print(advice)
    if plan["refusal"]:
        log.warning("`run` would be refused here. %s", plan["refusal"])


def print_status(status: dict[str, Any]) -> None:
    print(f"{status['workdir']}{': a command is running' if status['running'] else ''}")
    rows = [[stage["name"], stage["state"], stage["detail"]] for stage in status["stages"]]
    if rows:  # a workdir that only trained or tuned has none
        _print_table(["Stage", "State", ""], rows)
    print(f"Store: {status['store'] or 'none yet'}\nModels: {', '.join(status['models']) or 'none yet'}")
    for path in status["damaged"]:
        print(f"Damaged, to be redone by the next run: {path}")


def print_summary(metrics: dict[str, Any], workdir: Path) -> None:
    from hopstream.questions import summary_lines  # loads NumPy, which `--help` does without
    from hopstream.training.tasks.metrics import reported_metric

    for each in metrics.get("candidates", ()):
        score = reported_metric(metrics["metric"]).format(each["valid"])
        log.debug("Candidate %s: valid %s, weight %.0f%%.", each["name"], score, 100 * each["weight"])
    print("\n".join(summary_lines(metrics, workdir)))
