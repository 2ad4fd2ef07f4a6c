"""Figures for the questions that the paper leaves open, for SoftTarget, and for the verdicts."""

import textwrap
from collections.abc import Sequence

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.figure import Figure

from smclib.report import plots
from smclib.report.figures import BANDS
from smclib.report.frames import METRICS, noise_label, scale
from smclib.report.style import look, panels

_VERDICTS = {"consistent": "#0072B2", "reproduced": "#0072B2", "contradicted": "#D55E00"}


def _by_noise(runs: pd.DataFrame) -> list[tuple[str, pd.DataFrame]]:
    return [(noise_label(level), part) for level, part in runs.groupby("label_noise")]


def seeds(runs: pd.DataFrame, title: str) -> Figure:
    """Each arm's seeds. Where there is a validation split, the epoch that it selects stands beside the last."""
    parts = [
        (name, part, metric)
        for name, part in _by_noise(runs)
        for metric in ("test_accuracy", "selected_accuracy")[: 2 if part.val_fraction.any() else 1]
    ]
    note, size = f"{scale(runs)} Each dot is a seed; bars are means.", (3.5, 1.1 + 0.3 * runs.arm.nunique())
    with panels(title, note, 1, len(parts), size) as (figure, axes):
        for column, (ax, (name, part, metric)) in enumerate(zip(axes.flat, parts, strict=False)):
            plots.seeds(ax, part, metric)
            ax.set_title(name)
            if column and list(part.arm.unique()) == list(parts[column - 1][1].arm.unique()):
                ax.tick_params(labelleft=False)
            if metric == "selected_accuracy":
                ax.sharex(axes[0, column - 1])
                ax.autoscale(axis="x")
    return figure


def compute(runs: pd.DataFrame) -> Figure:
    note = f"{scale(runs)} Large marks are means, small ones seeds. A backward pass counts as two forward passes."
    with panels("Accuracy against compute", note, 1, len(_by_noise(runs)), (3.6, 3)) as (figure, axes):
        for ax, (name, part) in zip(axes.flat, _by_noise(runs), strict=False):
            for arm, each in part.dropna(subset="test_accuracy").groupby("arm", sort=False):
                style = look(arm, linestyle="none")
                ax.plot(each.passes.mean(), each.test_accuracy.mean(), **style, markersize=8, label=arm)
                ax.plot(each.passes, each.test_accuracy, **style, markersize=3, alpha=0.5)
            ax.set(title=name, xlabel="Forward passes for each training image", ylabel=METRICS["test_accuracy"])
    return figure


def curves(runs: pd.DataFrame, title: str, measures: Sequence[str]) -> Figure:
    """A panel for each level of noise and each measure."""
    parts = [(name, part, measure) for name, part in _by_noise(runs) for measure in measures]
    with panels(title, f"{scale(runs)} {BANDS}", 1, len(parts), (3.6, 2.9)) as (figure, axes):
        for ax, (name, part, measure) in zip(axes.flat, parts, strict=False):
            plots.curves(ax, part, measure)
            ax.set_title(name)
    return figure


def colabels(runs: pd.DataFrame) -> Figure:
    """SoftTarget's four panels, each from its arm's first seed."""
    wanted = [("Vanilla", min), ("Vanilla", max), ("Dropout", max), ("SoftTarget", max)]
    note = f"{scale(runs)} First seed's covariance of predictions on the training set; diagonal zeroed; scaled 0–1."
    with panels("Co-label similarities", note, 1, 4, (2.5, 3.1)) as (figure, axes):
        for ax, (arm, pick) in zip(axes.flat, wanted, strict=True):
            ax.set(title=arm, xticks=[])
            records = [r for r in runs[runs.arm == arm].record if r and r["status"] == "finished" and r["colabels"]]
            if records:
                epoch, names = pick(records[0]["colabels"], key=int), records[0]["classes"]
                ticks = {"xticklabels": names, "yticklabels": names if ax is axes[0, 0] else False}
                matrix = records[0]["colabels"][epoch]
                sns.heatmap(matrix, vmin=0, vmax=1, cmap="viridis", square=True, ax=ax, cbar=False, **ticks)
                ax.set_title(f"{arm}, epoch {epoch}")
        if drawn := [ax.collections[0] for ax in axes.flat if ax.collections]:
            figure.colorbar(drawn[0], ax=axes, shrink=0.7)
    return figure


def grid(runs: pd.DataFrame, title: str, rows: str, columns: str) -> Figure:
    """Accuracy and loss over two swept settings."""
    with panels(title, f"{scale(runs)} A blank cell has no finished run.", 1, 2) as (figure, axes):
        for ax, metric, colours in zip(axes.flat, ("test_accuracy", "test_loss"), ("Blues", "Blues_r"), strict=True):
            if runs[metric].notna().any():
                means = runs.groupby([rows, columns])[metric].mean().unstack()
                sns.heatmap(means, annot=True, fmt=".2f", cmap=colours, cbar=False, ax=ax)
            ax.set_title(METRICS[metric])
    return figure


def forest(judged: pd.DataFrame, runs: pd.DataFrame, title: str) -> Figure:
    """Each claim's difference and interval, turned so that right of zero is the claimed side."""
    on_loss = judged.metric.str.contains("loss") if len(judged) else pd.Series()
    units = {False: "Points in the claim's favour", True: "Test loss in the claim's favour"}
    parts = [(units[key], part) for key, part in judged.groupby(on_loss)] if len(judged) else []
    note = f"{scale(runs)} Paired differences with 95% t intervals over n seeds."
    heights = [len(part) + 1 for _, part in parts] or [1]
    size = (8.5, (0.27 * sum(heights) + 0.5 * len(heights)) / len(heights))
    with panels(title, note, len(parts), 1, size, height_ratios=heights) as (figure, axes):
        for ax, (unit, part) in zip(axes.flat, parts, strict=False):
            for y, row in enumerate(part.itertuples()):
                colour, sign = _VERDICTS.get(row.verdict, "#777777"), -1 if row.lower_is_better else 1
                ax.plot(sign * np.array([row.low, row.high]), [y, y], color=colour)
                ax.plot(
                    sign * row.mean, y, "o", color=colour, markerfacecolor=colour if row.verdict in _VERDICTS else "w"
                )
                words = f"{row.verdict}, n = {row.n}" if row.n else row.verdict
                ax.text(1.02, y, words, transform=ax.get_yaxis_transform(), va="center", color=colour, fontsize=8)
            ax.axvline(0, color="black", linewidth=0.8)
            ax.set_yticks(range(len(part)), [textwrap.shorten(claim, 70) for claim in part.claim])
            ax.set(ylim=(len(part) - 0.4, -0.6), xlabel=unit)
    return figure
