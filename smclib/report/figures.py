"""The paper's Figures 1-6."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from smclib.report import plots
from smclib.report.frames import METRICS, data_label, is_official, model_label, noise_label, scale
from smclib.report.style import COLOURS, panels
from smclib.smc import kl_share

BANDS = "Lines are means; bands run from the lowest seed to the highest."
PROGRESS = np.linspace(0, 1, 101)


def subject(runs: pd.DataFrame) -> str:
    """The data, for a title: a stand-in says that it is one."""
    if runs.empty:
        return "no data"
    data, role = data_label(runs.data.iloc[0]), data_label(runs.role.iloc[0])
    if data != role:
        return f"a stand-in for {role} ({data})"
    return data if is_official(runs) else f"a reduced stand-in for {role}" if role == "ImageNet" else f"reduced {data}"


def views(originals: Sequence[np.ndarray], channels: Sequence[Sequence[np.ndarray]]) -> Figure:
    """Figure 1. `channels` holds, for each image, its view in each channel."""
    rows = [originals, *zip(*channels, strict=True)]
    note = "Images from the embedded Fashion-MNIST sample (Zalando Research). No network is involved."
    title = "Figure 1. Each channel sees its own view of the same images"
    with panels(title, note, len(rows), len(originals), (0.8, 0.85), subplot_kw={"xticks": [], "yticks": []}) as (
        figure,
        axes,
    ):
        for number, (row, pictures) in enumerate(zip(axes, rows, strict=True)):
            row[0].set_ylabel(f"Channel {chr(64 + number)}" if number else "Original")
            for ax, picture in zip(row, pictures, strict=True):
                ax.imshow(picture)
                ax.spines[:].set_visible(False)
    return figure


def draw_weights(ax: Axes, alpha: float) -> list:
    shares = np.array([kl_share(alpha, progress) for progress in PROGRESS])
    ax.set(xlabel="Share of training done (%)", ylabel="Weight in the loss", xlim=(0, 100), ylim=(-0.02, 1.02))
    return [
        *ax.plot(100 * PROGRESS, 1 - shares, "--", color=COLOURS["Vanilla"], label="Labels (CE): 1 − λ", linewidth=1.8),
        *ax.plot(100 * PROGRESS, shares, color=COLOURS["SMC-2"], label="Teachers (KL): λ", linewidth=1.8),
    ]


def weights(alpha: float = 0.9) -> Figure:
    note = "λ = α (1 − cos(π s / S)) / 2 at step s of S. It is the same for every profile, data set, model and seed."
    with panels(f"Figure 2. The two loss terms' weights, α = {alpha:g}", note) as (figure, axes):
        draw_weights(axes[0, 0], alpha)
    return figure


def by_seed(runs: pd.DataFrame) -> Figure:
    title = f"Figure 3. Vanilla and SMC-2 on {subject(runs)}"
    with panels(title, f"{scale(runs)} {BANDS}", 1, 2) as (figure, ((left, right),)):
        plots.bars(left, runs, "seed", "test_accuracy")
        left.set(xlabel="Seed", ylabel=METRICS["test_accuracy"])
        plots.curves(right, runs, "test_accuracy")
    return figure


def noise(runs: pd.DataFrame, number: int) -> Figure:
    """Figures 4 and 5: a row for each model, with the best epoch beside the last."""
    title, models = f"Figure {number}. Label noise on {subject(runs)}", runs.model.unique()
    note = f"{scale(runs)} Bars are means; where there are several seeds, each is a dot."
    note += " The paper's gains at the best epoch, for VGG19-BN on a CIFAR it does not name: 10.89, 11.41, 9.51, 8.08."
    with panels(title, note, len(models), 2, (3.7, 2.5), sharey="row") as (figure, axes):
        for row, model in zip(axes, models, strict=False):
            for ax, metric, rule in zip(row, ("best_accuracy", "test_accuracy"), ("best test", "last"), strict=True):
                plots.bars(ax, runs[runs.model == model], "label_noise", metric, lambda share: f"{100 * share:g}%")
                ax.set(title=f"{model_label(model)}, {rule} epoch", xlabel="Label noise η")
            row[0].set_ylabel("Test accuracy (%)")
    return figure


def noise_curves(runs: pd.DataFrame) -> Figure:
    models, levels = runs.model.unique(), sorted(runs.label_noise.unique())
    title, note = f"Accuracy over training under label noise, on {subject(runs)}", f"{scale(runs)} {BANDS}"
    with panels(title, note, len(models), len(levels), (2.3, 2.4), sharey="row") as (figure, axes):
        for row, model in zip(axes, models, strict=False):
            for ax, level in zip(row, levels, strict=True):
                plots.curves(ax, runs[(runs.model == model) & (runs.label_noise == level)], "test_accuracy")
                ax.set(title=f"{model_label(model)}\n{noise_label(level)}", ylabel=ax.get_ylabel() * (ax is row[0]))
    return figure


def sweeps(alphas: pd.DataFrame, taus: pd.DataFrame) -> Figure:
    runs = pd.concat([alphas, taus])
    note = f"{scale(runs)} Lines join means; each seed is a dot. Shaded: the ranges that the paper calls good."
    note += " The paper's only number here is 81.7% at α = 0.9, for WRN-28-10 on all of CIFAR-100."
    with panels(f"Figure 6. α and τ on {subject(runs)}", note, 1, 2, sharey=True) as (figure, ((left, right),)):
        for ax, part, swept, held, good in (
            (left, alphas, "alpha", "tau", (0.8, 1)),
            (right, taus, "tau", "alpha", (1, 2)),
        ):
            plots.sweep(ax, part, swept)
            greek = {"alpha": "α", "tau": "τ"}
            fixed = ", ".join(f"{value:g}" for value in part[held].unique())
            ax.set(xlabel=greek[swept], title=f"({'ab'[ax is right]}) {greek[held]} = {fixed}")
            if ax.has_data():
                ax.axvspan(*good, color="#EEEEEE", zorder=0)
        right.set_ylabel("")
    return figure
