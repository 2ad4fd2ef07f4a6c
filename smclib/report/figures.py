"""The frame around a figure of results. What is drawn inside it is in the notebooks."""

import itertools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from smclib.report import frames, style

BANDS = "Lines are means; bands run from the lowest seed to the highest."
_AXES = frames.METRICS | {
    "alpha": "α", "tau": "τ", "seed": "Seed", "epoch": "Epoch", "label_noise": "Label noise η", "variant": "",
    "passes": "Forward passes for each training image", "trial": "Trials",
    "best_so_far": "Best validation score so far (%)",
}  # fmt: skip
_CURVES = {
    "test_accuracy": "Test accuracy (%)",
    "val_accuracy": "Validation accuracy (%)",
    "val_balanced_accuracy": "Balanced validation accuracy (%)",
    "test_loss": "Test loss",
    "corrupted_fitted": "Wrong labels fitted (%)",
}
Panel = tuple[Axes, pd.DataFrame, str]  # where to draw, the runs to draw, and the measure


@contextmanager
def chart(
    runs: pd.DataFrame,
    title: str,
    note: str = "",
    measures: Sequence[str] = ("test_accuracy",),
    along: Sequence[str] = (),
    **options: Any,
) -> Iterator[tuple[Figure, list[Panel], dict[str, str]]]:
    """Yields a figure, its panels that have results, and a colour for each variant.

    There is a panel for each model, level of noise and measure. `along` names the settings that the panels' own axes
    will show. Whatever else varies is spelt out in the runs' `variant` column, so that a plot with `hue="variant"`
    averages over nothing but seeds. `options` are for `style.panels`.
    """
    runs = runs.assign(variant=frames.variants(runs, ["model", "label_noise", *along]))
    models = list(runs.model.unique())
    levels = [None] if "label_noise" in along else sorted(runs.label_noise.unique())
    shape = len(models), len(levels) * len(measures)
    with style.panels(title, f"{frames.scale(runs)} {note}", *shape, **options) as (figure, axes):
        panels = []
        for ax, (model, level, measure) in zip(axes.flat, itertools.product(models, levels, measures), strict=False):
            part, names = runs[runs.model == model], [frames.label("model", model)] * (len(models) > 1)
            if level is not None and runs.label_noise.any():
                part = part[part.label_noise == level]
                names.append(frames.label("label_noise", level))
            ax.set_title("\n".join(names))
            if part.test_accuracy.isna().all():
                mark_empty(ax)
            else:
                panels.append((ax, part, measure))
        yield figure, panels, style.palette(runs.variant)
        for ax in axes.flat:
            name_axes(ax)
            if len(measures) > 1:  # seaborn hides the label of a shared axis, though each panel has its own measure
                ax.yaxis.label.set_visible(True)


def mark_empty(ax: Axes) -> None:
    ax.text(0.5, 0.5, "no finished run", transform=ax.transAxes, ha="center", color="#777777")
    ax.set_xticks([])


def name_axes(ax: Axes) -> None:
    """Replace the column names that seaborn puts on the axes with words."""
    names = _AXES | (_CURVES if ax.get_xlabel() == "epoch" else {})
    x, y = (names.get(name, name) for name in (ax.get_xlabel(), ax.get_ylabel()))
    ax.set(xlabel=x, ylabel=y.replace(", ", ",\n"))
