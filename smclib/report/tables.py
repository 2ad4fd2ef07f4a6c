"""Tables of results: a row for each arm, with its n, its spread and its rule."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from smclib.report import contrasts, paper
from smclib.report.formats import Table
from smclib.report.frames import METRICS, model_label, noise_label, scale

Row = dict[str, Any]


def _summary(runs: pd.DataFrame, metrics: Sequence[str]) -> tuple[Row, Row]:
    counts = {status: int((runs.status == status).sum()) for status in ("finished", "diverged", "missing")}
    n = str(counts["finished"]) + "".join(f" ({counts[key]} {key})" for key in ("diverged", "missing") if counts[key])
    shown: Row = {"Epochs": "/".join(map(str, runs.epochs.unique())), "n": n}
    numbers: Row = {"epochs": runs.epochs.max(), **counts}
    for metric in metrics:
        values, decimals = runs[metric].dropna(), {"test_loss": 3, "lowest_loss": 3, "selected_epoch": 0}.get(metric, 2)
        spread = f" ± {values.std():.{decimals}f}" if len(values) > 1 else ""
        absent = "–" if counts["finished"] else "diverged" if counts["diverged"] else "no record"
        shown[METRICS[metric]] = f"{values.mean():.{decimals}f}{spread}" if len(values) else absent
        numbers |= {metric: values.mean(), f"{metric}_sd": values.std()}
    return shown, numbers


def _papers(role: str, arm: str, model: str) -> tuple[Row, Row]:
    reported = paper.reported(role, arm)
    if reported is None:
        return {"The paper's (%)": "–"}, {}
    if model in reported.index:
        mean, sd = reported.loc[model]
        return {"The paper's (%)": f"{mean:.2f} ± {sd:.2f}"}, {"paper_accuracy": mean, "paper_accuracy_sd": sd}
    mean = reported["mean"].mean()
    return {"The paper's (%)": f"{mean:.2f} (mean of its 6 models)"}, {"paper_accuracy_mean_of_models": mean}


def arms(
    frame: pd.DataFrame,
    title: str,
    metrics: Sequence[str] = ("test_accuracy", "best_accuracy"),
    against: str | dict[str, str] = "Vanilla",
    with_paper: bool = False,
) -> Table:
    """Each arm's metrics, and its paired gain in the first of them. `against` may give each arm its own baseline."""
    shown, numbers = [], []
    metrics = [
        m for m in metrics if not m.startswith("selected") or frame.reindex(columns=["val_fraction"]).any(axis=None)
    ]
    gain = f"Difference from {against if isinstance(against, str) else 'its baseline'} [95% interval]"
    for (role, model, noise), group in frame.groupby(["role", "model", "label_noise"], sort=False):
        for arm, runs in group.groupby("arm", sort=False):
            baseline = against if isinstance(against, str) else against.get(arm, arm)
            difference = contrasts.between(group, arm, baseline, metrics[0])
            parts: list[tuple[Row, Row]] = [
                ({"Model": model_label(model)} if frame.model.nunique() > 1 else {}, {"model": model}),
                ({"Labels": noise_label(noise)} if frame.label_noise.any() else {}, {"label_noise": noise}),
                ({"Method": arm}, {"method": arm}),
                _summary(runs, metrics),
                ({gain: "–"}, {}),
                _papers(role, arm, model) if with_paper else ({}, {}),
            ]
            if arm != baseline and difference.estimate.n:
                estimate = {f"difference_{key}": value for key, value in difference.estimate._asdict().items()}
                parts[4] = {gain: difference.text()}, {"baseline": baseline, **estimate}
            shown.append({key: value for part, _ in parts for key, value in part.items()})
            numbers.append({key: value for _, part in parts for key, value in part.items()})
    note = (
        f"{scale(frame)} Mean ± standard deviation over n seeds. Differences are paired by seed, in the first measure."
    )
    if with_paper:
        note += " The last column is the paper's, from its own data, models and 200-epoch protocol."
    return Table(title, pd.DataFrame(shown), pd.DataFrame(numbers), note)
