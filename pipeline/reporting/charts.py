"""Charts as inline SVG. Whatever text they are given is shown as it is, never as mathtext."""

import io
import re
import textwrap
from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any, Concatenate, ParamSpec

import matplotlib.style
import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator, NullFormatter

from hopstream.explaining.output import printable

BLUE, ORANGE, GREY, PALE = "#2563a8", "#c2570c", "#667085", "#eceef1"
STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",
    "svg.hashsalt": "hopstream",
    "text.parse_math": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    "axes.grid": True,
    "axes.grid.axis": "y",
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": PALE,
    "legend.frameon": False,
    "legend.fontsize": 8,
    "lines.markersize": 3.5,
}
MOST_MARKERS = 30
MOST_TICKS = 12
MOST_CURVE_POINTS = 400
MOST_CURVES = 10
MOST_REASONS, REASON_WIDTH = 8, 36
# The margin's axis spans at least this, so that a negligible margin does not look large.
LEAST_MARGIN_SPAN = 0.05
Arguments = ParamSpec("Arguments")


def chart(draw: Callable[Concatenate[Axes, Arguments], None]) -> Callable[Arguments, Markup]:
    @wraps(draw)
    def as_svg(*arguments: Arguments.args, **options: Arguments.kwargs) -> Markup:
        text = io.StringIO()
        with matplotlib.style.context(["default", STYLE]):
            figure = Figure((4.4, 2.7), layout="constrained")
            axes = figure.subplots()
            draw(axes, *arguments, **options)
            if axes.get_legend_handles_labels()[0]:
                figure.legend(loc="outside upper right", ncols=4, columnspacing=1, handlelength=1.4)
            figure.savefig(text, format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"]))
        svg = text.getvalue()
        # Every chart gives its groups the same ids, and ids must be unique in a page.
        return Markup(re.sub(r'<g id="[^"]*"', "<g", svg[svg.index("<svg") :]))

    return as_svg


def _count_axis(axes: Axes, name: str, first: int, last: int) -> None:
    axes.set_xlabel(name)
    axes.xaxis.set_major_locator(MaxNLocator(10, integer=True, min_n_ticks=1, steps=[1, 2, 5, 10]))
    axes.set_xlim(first - 0.5, last + 0.5)


def _log_axis(axes: Axes) -> None:
    axes.set_yscale("log")
    axes.yaxis.set_major_formatter("{x:g}")
    axes.yaxis.set_minor_formatter(NullFormatter())


def _percent(share: float, position: float) -> str:
    return f"{round(100 * share, 4):g}%"


def _marker(points: int) -> str:
    return "o" if points <= MOST_MARKERS else ""


def _shade(axes: Axes, pruned: Sequence[int]) -> None:
    if pruned:
        axes.axvspan(pruned[0] - 0.5, pruned[-1] + 0.5, color=PALE, zorder=0, label="pruned")


@chart
def degrees(axes: Axes, names: list[str], counts: list[int]) -> None:
    axes.bar(range(len(counts)), counts, color=BLUE)
    ticks = range(0, len(names), -(-len(names) // MOST_TICKS))
    axes.set_xticks(ticks, [names[tick] for tick in ticks], rotation=40, ha="right", rotation_mode="anchor")
    axes.set(xlabel="Neighbours", ylabel="Nodes")
    if max(counts) > 100 * min(filter(None, counts)):
        _log_axis(axes)
        axes.set_ylim(bottom=0.5)
    else:
        axes.yaxis.set_major_locator(MaxNLocator(6, integer=True))
    axes.yaxis.set_major_formatter(EngFormatter())


@chart
def spread(
    axes: Axes,
    hops: list[int],
    percentiles: np.ndarray,
    name: str,
    pruned: Sequence[int] = (),
    limits: tuple[float, float] | None = None,
    percent: bool = False,
) -> None:
    """A median with bands around it. `percentiles` is (hops, 5): the 5th, 25th, 50th, 75th and 95th."""
    # A single hop would give bands without width.
    at = hops if len(hops) > 1 else [hops[0] - 0.1, hops[0] + 0.1]
    bands = np.broadcast_to(percentiles, (len(at), 5)).T
    axes.plot(hops, percentiles[:, 2], color=BLUE, marker=_marker(len(hops)), label="median")
    axes.fill_between(at, bands[1], bands[3], color=BLUE, alpha=0.3, linewidth=0, label="25–75%")
    axes.fill_between(at, bands[0], bands[4], color=BLUE, alpha=0.13, linewidth=0, label="5–95%")
    _shade(axes, pruned)
    _count_axis(axes, "Hop", hops[0], hops[-1])
    axes.set_ylabel(name)
    if limits:
        axes.set_ylim(limits)
    elif percentiles.min() > 0 and percentiles.max() > 100 * percentiles.min():
        _log_axis(axes)
    if percent:
        axes.yaxis.set_major_formatter(_percent)


@chart
def shares(axes: Axes, hops: list[int], values: np.ndarray, pruned: Sequence[int]) -> None:
    axes.plot(hops, values, color=BLUE, marker=_marker(len(hops)))
    _shade(axes, pruned)
    _count_axis(axes, "Hop", hops[0], hops[-1])
    axes.set(ylabel="Share of nodes", ylim=(-0.02, 1.03))
    axes.yaxis.set_major_formatter(_percent)


@chart
def first_hops(axes: Axes, counts: np.ndarray) -> None:
    """Nodes by the hop at which they first became over-smoothed. The last count is of those that did not."""
    last, values = len(counts) - 1, counts / counts.sum()
    axes.bar(range(1, last + 1), values[:-1], color=BLUE)
    beyond, width = last + max(1, last / 7), max(0.8, last / 25)
    axes.bar([beyond], values[-1:], width, color=GREY)
    locator = MaxNLocator(10, integer=True, min_n_ticks=1, steps=[1, 2, 5, 10])
    ticks = sorted({1, *(int(tick) for tick in locator.tick_values(0, last) if 1 <= tick <= last)})
    axes.set_xticks([*ticks, beyond], [*map(str, ticks), "not yet"])
    axes.set(xlabel="Hop", ylabel="Share of nodes")
    axes.yaxis.set_major_formatter(_percent)


@chart
def margins(axes: Axes, by_hop: dict[int, float | None], plain: float, last: int) -> None:
    values = np.array(list(by_hop.values()), float)
    if not np.isnan(values).all():
        axes.plot(list(by_hop), values, color=BLUE, marker="o", label="with attention")
    axes.axhline(plain, color=ORANGE, linestyle="--", label="without attention")
    axes.axhline(0, color=GREY, linewidth=0.6)
    _count_axis(axes, "Hop", 1, last)
    if (np.abs(values) > 100).any():
        axes.set_yscale("symlog")
        axes.yaxis.set_major_formatter("{x:g}")
    else:
        low, high = axes.get_ylim()
        axes.set_ylim(low, max(high, low + LEAST_MARGIN_SPAN))
        axes.yaxis.set_major_formatter(_percent)
    axes.set_ylabel("Margin")


@chart
def curves(
    axes: Axes, runs: list[dict[str, Any]], best: int, key: str, name: str, shares: bool = False
) -> None:
    shown = [*[run for run in range(len(runs)) if run != best][: MOST_CURVES - 1], best]
    kept = runs[best]["best_epoch"]
    for run in shown:
        values = np.array(runs[run][key], float)
        epochs = np.linspace(1, len(values), min(len(values), MOST_CURVE_POINTS)).round().astype(int)
        epochs = np.union1d(epochs, [min(runs[run]["best_epoch"], len(values)) or 1])
        style: dict[str, Any] = {"color": BLUE} if run == best else {"color": GREY, "alpha": 0.4, "lw": 0.8}
        label = "saved run" if run == best else "other runs" if run == shown[0] else None
        axes.plot(epochs, values[epochs - 1], marker=_marker(len(values)), label=label, **style)
    axes.axvline(kept, color=ORANGE, linestyle="--", linewidth=1, label="saved epoch")
    for index, end in enumerate(np.cumsum(runs[best]["stage_epochs"])[:-1]):
        axes.axvline(end + 0.5, color=GREY, linestyle=":", label=None if index else "new stage")
    axes.set(xlabel="Epoch", ylabel=name)
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
    if shares:
        axes.yaxis.set_major_formatter(_percent)


@chart
def amounts(axes: Axes, points: dict[str, list[float]], linear_within: float | None) -> None:
    axes.scatter(points["actual"], points["predicted"], 9, color=BLUE, alpha=0.5, linewidths=0, label="node")
    ends = [extreme(points["actual"] + points["predicted"]) for extreme in (min, max)]
    axes.plot(ends, ends, color=ORANGE, linestyle="--", linewidth=1, label="perfect")
    axes.set(xlabel="Actual", ylabel="Predicted")
    if linear_within:
        for set_scale, axis in ((axes.set_xscale, axes.xaxis), (axes.set_yscale, axes.yaxis)):
            set_scale("asinh", linear_width=linear_within, subs=())
            axis.set_major_formatter("{x:g}")


def _unit_square(axes: Axes, across: str, up: str) -> None:
    axes.set(xlabel=across, ylabel=up, xlim=(-0.02, 1.02), ylim=(-0.03, 1.04))
    axes.xaxis.set_major_formatter(_percent)
    axes.yaxis.set_major_formatter(_percent)


@chart
def precision_recall(axes: Axes, curve: dict[str, list[float]], chance: float) -> None:
    # Steps, because a straight line between two thresholds would overstate the precision.
    recall, precision = [0, *curve["recall"]], [curve["precision"][0], *curve["precision"]]
    axes.step(recall, precision, where="pre", color=BLUE, label="model")
    axes.axhline(chance, color=ORANGE, linestyle="--", linewidth=1, label="chance")
    _unit_square(axes, "Recall", "Precision")


@chart
def calibration(axes: Axes, bins: dict[str, list[float]]) -> None:
    areas = 6 + 60 * np.sqrt(np.array(bins["counts"]) / max(bins["counts"]))
    axes.plot(bins["predicted"], bins["observed"], color=BLUE, label="model")
    axes.scatter(bins["predicted"], bins["observed"], areas, color=BLUE, linewidths=0)
    axes.plot([0, 1], [0, 1], color=ORANGE, linestyle="--", linewidth=1, label="perfect")
    _unit_square(axes, "Predicted probability", "Share that were positive")


@chart
def reasons(axes: Axes, listed: Sequence[Any]) -> None:
    shown = listed[:MOST_REASONS][::-1]
    names = [
        textwrap.fill(printable(each.text), REASON_WIDTH, max_lines=2, placeholder="…") for each in shown
    ]
    axes.barh(range(len(shown)), [each.effect for each in shown], color=BLUE)
    axes.set_yticks(range(len(shown)), names, fontsize=8)
    axes.grid(False, axis="y")
    axes.xaxis.set_major_locator(MaxNLocator(3))
