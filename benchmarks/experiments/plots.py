"""Plots of test accuracy along one axis, a line for each method."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

# Method, then position on the axis, then each run's score.
Curves = dict[str, dict[int, list[float]]]
STYLES = {
    "Plain": {"color": "#d55e00", "marker": "s"},
    "Plain at NPA's depth": {"color": "#666666", "marker": "^", "linestyle": "--"},
    "NPA": {"color": "#0072b2", "marker": "o"},
}


def draw(studies: dict[str, dict[str, Curves]], path: Path, logarithmic: bool = False) -> None:
    """A row for each study's axis and a column for each graph. Bands are one standard deviation."""
    rows, columns = len(studies), len(next(iter(studies.values())))
    figure = Figure(figsize=(4.2 * columns, 0.5 + 2.5 * rows), layout="constrained")
    grid = figure.subplots(rows, columns, squeeze=False)
    for row, (axis, panels) in zip(grid, studies.items(), strict=True):
        for axes, (graph, curves) in zip(row, panels.items(), strict=True):
            for name, curve in curves.items():
                levels, scores = list(curve), np.array(list(curve.values()))
                mean, spread = scores.mean(axis=1), scores.std(axis=1)
                axes.plot(levels, mean, label=name, markersize=4, **STYLES[name])
                axes.fill_between(
                    levels, mean - spread, mean + spread, color=STYLES[name]["color"], alpha=0.12, lw=0
                )
            axes.set(title=graph, xlabel=axis, xscale="log" if logarithmic else "linear")
            axes.set_xticks(levels, map(str, levels))
            axes.minorticks_off()
            axes.tick_params(labelsize=8)
            axes.grid(alpha=0.3)
            axes.spines[["top", "right"]].set_visible(False)
        row[0].set_ylabel("Test accuracy (%)")
    figure.legend(*grid[0, 0].get_legend_handles_labels(), loc="outside upper center", ncols=3, frameon=False)
    figure.savefig(path, dpi=90)
