"""Ways to draw a set of runs on one pair of axes. Each shows the seeds, and marks runs that are absent."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from smclib.report import frames
from smclib.report.style import COLOURS, absence, look, mark_absence

CURVES = {
    "test_accuracy": "Test accuracy (%)",
    "val_accuracy": "Validation accuracy (%)",
    "test_loss": "Test loss",
    "corrupted_fitted": "Wrong labels fitted (%)",
}


def bars(ax: Axes, runs: pd.DataFrame, by: str, metric: str, label: Callable[[Any], str] = str) -> None:
    """The paper's kind of chart: a group of bars for each value of `by`, with SMC hatched."""
    values, arms = sorted(runs[by].unique()), list(runs.arm.unique())
    width = 0.8 / max(1, len(arms))
    for place, value in enumerate(values):
        for slot, arm in enumerate(arms):
            cell, x = runs[(runs[by] == value) & (runs.arm == arm)], place + (slot - (len(arms) - 1) / 2) * width
            mark_absence(ax, cell, x)
            if len(scores := cell[metric].dropna()):
                hatch = "///" if "SMC" in arm else None
                ax.bar(x, scores.mean(), width, color=look(arm)["color"], edgecolor="white", hatch=hatch, label=arm)
                ax.annotate(f"{scores.mean():.1f}", (x, scores.max()), (0, 3), textcoords="offset points",
                            ha="center", fontsize=6.5)  # fmt: skip
                if len(scores) > 1:
                    ax.plot([x] * len(scores), scores, "o", color="black", markersize=2)
    ax.set_xticks(range(len(values)), [label(value) for value in values])
    ax.set_xlim(-0.55, max(len(values), 1) - 0.45)
    ax.margins(y=0.1)


def curves(ax: Axes, runs: pd.DataFrame, measure: str) -> None:
    """Each arm's mean over the epochs, in a band from its lowest seed to its highest."""
    history = frames.curves(runs)
    if measure in history:
        for arm, part in history.groupby("arm", sort=False):
            spread = part.astype({measure: float}).groupby("epoch")[measure].agg(["mean", "min", "max"])
            ax.plot(spread["mean"], **look(arm, marker=None), label=arm, linewidth=1.3)
            ax.fill_between(spread.index, spread["min"], spread["max"], color=look(arm)["color"], alpha=0.15, lw=0)
    ax.set(xlabel="Epoch", ylabel=CURVES[measure])
    ax.xaxis.set_major_locator(MaxNLocator(6, integer=True))


def sweep(ax: Axes, runs: pd.DataFrame, setting: str, metric: str = "test_accuracy") -> None:
    """The metric against a setting: a line through the means, and a dot for each seed."""
    for (arm, model), part in runs.groupby(["arm", "model"], sort=False):
        style = look(arm)
        if rank := list(runs.model.unique()).index(model):
            style |= {"marker": "os^vPD"[rank % 6 - 1], "markerfacecolor": "white", "linestyle": "--"}
        if part[metric].notna().any():
            name = f"{arm}, {frames.model_label(model)}"
            ax.plot(part.groupby(setting)[metric].mean(), **style, label=name, markersize=5)
            ax.plot(part[setting], part[metric], ".", color=style["color"], alpha=0.5, markersize=4)
    for value, part in runs.groupby(setting):
        mark_absence(ax, part, value)
    if len(runs):
        values = np.sort(runs[setting].unique())
        pad = 0.06 * (np.ptp(values) or 1)
        ax.set(xlim=(values[0] - pad, values[-1] + pad))
    ax.set(ylabel=frames.METRICS[metric])


def seeds(ax: Axes, runs: pd.DataFrame, metric: str) -> None:
    """A row for each arm: a dot for each seed, and a bar at their mean."""
    arms = list(runs.arm.unique())
    for row, arm in enumerate(arms):
        part = runs[runs.arm == arm]
        if len(scores := part[metric].dropna()):
            style = look(arm, linestyle="none")
            ax.plot(scores, row + np.linspace(-0.15, 0.15, len(scores)) * (len(scores) > 1), **style, alpha=0.75)
            ax.plot([scores.mean()] * 2, [row - 0.35, row + 0.35], color=COLOURS["Vanilla (equal compute)"])
        ax.text(0.99, row, absence(part), transform=ax.get_yaxis_transform(), ha="right", va="center", fontsize=6.5)
    ax.set_yticks(range(len(arms)), arms)
    ax.set(ylim=(max(len(arms), 1) - 0.4, -0.6), xlabel=frames.METRICS[metric].replace(", ", ",\n"))
    ax.xaxis.set_major_locator(MaxNLocator(5))
    ax.grid(axis="x", alpha=0.5)
