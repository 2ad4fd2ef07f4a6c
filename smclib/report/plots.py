"""What several figures draw on one pair of axes. Runs that are absent are marked where they would be."""

import itertools

import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.colors import same_color
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from smclib.report import frames, style
from smclib.report.figures import mark_empty, name_axes


def _absence(runs: pd.DataFrame) -> str:
    if diverged := (runs.status == "diverged").sum():
        return f"{diverged} diverged"
    return "no record" if len(runs) and (runs.status == "missing").all() else ""


def mark_absent(ax: Axes, runs: pd.DataFrame, x: float) -> None:
    if words := _absence(runs):
        colour = "#777777" if words == "no record" else "#CC3311"
        ax.text(x, 0.02, words, transform=ax.get_xaxis_transform(), rotation=90, ha="center", size=6.5, color=colour)


def label_bars(ax: Axes, runs: pd.DataFrame, x: str, metric: str) -> None:
    """Finish a seaborn bar plot as the paper's are: all but the first variant hatched, and each bar with its value."""
    values, colours = sorted(runs[x].unique()), style.palette(runs.variant.cat.categories)
    hatches = itertools.chain([""], itertools.cycle(["///", "...", "xxx", "\\\\\\"]))
    for slot, (variant, hatch) in enumerate(zip(colours, hatches, strict=False)):
        for bar in ax.patches:
            if same_color(bar.get_facecolor(), colours[variant]):
                bar.set(hatch=hatch, edgecolor="white")
        for place, value in enumerate(values):
            cell = runs[(runs[x] == value) & (runs.variant == variant)]
            centre = place + 0.8 * ((slot + 0.5) / len(colours) - 0.5)
            mark_absent(ax, cell, centre)
            if len(scores := cell[metric].dropna()):
                top = centre, scores.max()
                ax.annotate(f"{scores.mean():.1f}", top, (0, 3), textcoords="offset points", ha="center", size=6.5)
    ax.set_xticks(range(len(values)), [f"{100 * v:g}%" if x == "label_noise" else frames.text(v) for v in values])
    ax.set(xlim=(-0.55, len(values) - 0.45), xlabel=x, ylabel=metric)
    ax.margins(y=0.1)


def label_rows(ax: Axes, runs: pd.DataFrame) -> None:
    """Finish a plot that has a row for each variant."""
    variants = runs.variant.cat.categories
    for row, variant in enumerate(variants):
        words = _absence(runs[runs.variant == variant])
        ax.text(0.99, row, words, transform=ax.get_yaxis_transform(), ha="right", va="center", size=6.5)
    ax.set_yticks(range(len(variants)), variants)
    ax.set_ylim(len(variants) - 0.4, -0.6)
    ax.grid(axis="x", alpha=0.5)


def _with_variants(runs: pd.DataFrame) -> tuple[pd.DataFrame, dict[str, str]]:
    if "variant" not in runs:
        runs = runs.assign(variant=frames.variants(runs))
    return runs, style.palette(runs.variant.cat.categories)


def curves(ax: Axes, runs: pd.DataFrame, measure: str) -> None:
    """Each variant's mean over the epochs, in a band from its lowest seed to its highest."""
    runs, colours = _with_variants(runs)
    if len(history := frames.histories(runs)):
        look = {"hue": "variant", "style": "variant", "palette": colours, "errorbar": ("pi", 100)}
        sns.lineplot(history, x="epoch", y=measure, **look, ax=ax)
    ax.set(xlabel="epoch", ylabel=measure)
    ax.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    name_axes(ax)


def seeds(ax: Axes, runs: pd.DataFrame, metric: str) -> None:
    """A row for each variant: a dot for each seed, and a bar at their mean."""
    runs, colours = _with_variants(runs)
    if runs[metric].notna().any():
        place = {"data": runs, "x": metric, "y": "variant", "ax": ax}
        sns.stripplot(**place, hue="variant", palette=colours, jitter=False, alpha=0.7, legend=False)
        sns.pointplot(**place, color="black", errorbar=None, linestyle="none", marker="|", markersize=14, mew=1.2)
    else:
        ax.plot([])  # so that the panel keeps the names of its rows
        ax.set_xticks([])
    label_rows(ax, runs)
    name_axes(ax)


def search(trials: pd.DataFrame, title: str) -> Figure:
    """Each arm's best validation score against its number of trials, in a panel for each task."""
    tasks = [part for _, part in trials.groupby(list(frames.TASK), sort=False)]
    note = f"{frames.scale(trials, curves=False)} Each trial is one run, and all have the same seed."
    if sizes := sorted({record["val_size"] for record in trials.record if record}):
        note += f" They are scored on {' or '.join(f'{size:,}' for size in sizes)} validation images."
    with style.panels(title, note, 1, len(tasks), (4, 2.8)) as (figure, axes):
        for ax, part in zip(axes.flat, tasks, strict=False):
            if part.best_so_far.notna().any():
                look = {"hue": "arm", "style": "arm", "markers": True, "palette": style.palette(trials.arm)}
                searches = (part.trial == 1).cumsum()
                sns.lineplot(part, x="trial", y="best_so_far", units=searches, estimator=None, **look, ax=ax)
                ax.xaxis.set_major_locator(MaxNLocator(8, integer=True))
            else:
                mark_empty(ax)
            names = [frames.label(key, part[key].iloc[0]) for key in frames.TASK if trials[key].nunique() > 1]
            ax.set(title=", ".join(names), xlabel="trial", ylabel="best_so_far")
            name_axes(ax)
    return figure
