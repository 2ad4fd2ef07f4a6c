"""Tables of results: a row for each group of seeds, with its n, its spread and its verdict."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import pandas as pd

from smclib.files import resource
from smclib.plans import yaml_files
from smclib.report import contrasts, frames
from smclib.report.formats import Table
from smclib.report.frames import METRICS, TASK

Row = dict[str, Any]
_HEADINGS = {"data": "Data", "model": "Model", "label_noise": "Labels"}


@cache
def published() -> dict[str, Any]:
    """Other people's numbers."""
    return yaml_files.read(resource("params", "shared", "reported.yaml"))


def reported(data: str, arm: str) -> pd.DataFrame:
    """The paper's own accuracy for each of its six models. It is empty if the paper gives none."""
    rows = published().get(data, {}).get(arm)
    return pd.DataFrame(rows, published()["models"] if rows else [], ["mean", "sd"]).astype(float)


def _papers(run: pd.Series) -> tuple[str, Row]:
    numbers = reported(run.role, run.arm)
    if numbers.empty or run.label_noise:
        return "–", {}
    if run.model in numbers.index:
        mean, sd = numbers.loc[run.model]
        return f"{mean:.2f} ± {sd:.2f}", {"paper_accuracy": mean, "paper_accuracy_sd": sd}
    mean = numbers["mean"].mean()
    return f"{mean:.2f} (mean of its 6 models)", {"paper_accuracy_mean_of_models": mean}


def _summary(runs: pd.DataFrame, keys: list[str], metrics: Sequence[str], with_paper: bool) -> tuple[Row, Row]:
    """A group of seeds as text, and as numbers."""
    run = runs.iloc[0]
    counts = {status: int((runs.status == status).sum()) for status in ("finished", "diverged", "missing")}
    shown, numbers = {"Method": run.arm}, {"method": run.arm, "model": run.model, "label_noise": run.label_noise}
    for key in keys:
        words = frames.label(key, run[key]).removeprefix(f"{key} ").replace("not set", "–")
        heading = "parts" if key == "method" else key  # the arm's name already has that heading
        shown[_HEADINGS.get(key, heading)], numbers[heading] = words, words if key == "data" else run[key]
    absent = "".join(f" ({counts[key]} {key})" for key in ("diverged", "missing") if counts[key])
    shown |= {"Epochs": run.epochs, "n": f"{counts['finished']}{absent}"}
    numbers |= {"epochs": run.epochs, **counts}
    for metric in metrics:
        values, decimals = runs[metric].dropna(), {"test_loss": 3, "lowest_loss": 3, "selected_epoch": 0}.get(metric, 2)
        spread = f" ± {values.std():.{decimals}f}" if len(values) > 1 else ""
        nothing = "–" if counts["finished"] else "diverged" if counts["diverged"] else "no record"
        shown[METRICS[metric]] = f"{values.mean():.{decimals}f}{spread}" if len(values) else nothing
        numbers |= {metric: values.mean(), f"{metric}_sd": values.std()}
    if with_paper:
        shown["The paper's (%)"], papers = _papers(run)
        numbers |= papers
    return shown, numbers


def arms(
    frame: pd.DataFrame,
    title: str,
    metrics: Sequence[str] = ("test_accuracy", "best_accuracy"),
    against: str | dict[str, str] | None = "Vanilla",
    with_paper: bool = False,
) -> Table:
    """Each arm's metrics, and its paired gain in the first of them. `against` may give each arm its own baseline."""
    metrics = [metric for metric in metrics if metric == metrics[0] or frame[metric].notna().any()]
    # A setting with one value, which some tasks just do not read, tells no two rows apart.
    keys = [key for key in frames.varying(frame) if frame[key].nunique() > 1 or key in frames.varying(frame, TASK)]
    keys = [key for key in keys if key != "epochs"]
    # Nor does one that follows from the data set, so only the numbers keep it.
    unshown = set(keys) - {*TASK, *frames.varying(frame, ["data"])}
    if frame.label_noise.any() and "label_noise" not in keys:
        keys.append("label_noise")
    gain = f"Difference from {against if isinstance(against, str) else 'its baseline'} [95% interval]"
    rows = []
    for _, task in frame.groupby(list(TASK), sort=False):
        for arm, runs in task.groupby("arm", sort=False):
            baseline = against.get(arm) if isinstance(against, dict) else against
            rivals = task[(task.arm == baseline) & (task.arm != arm)]
            paired = list(contrasts.pairs(runs, rivals))
            for group in frames.repeats(runs):
                shown, numbers = _summary(group, keys, metrics, with_paper)
                matches = [theirs for ours, theirs in paired if ours.id.iloc[0] == group.id.iloc[0]]
                if against is not None:
                    shown |= {gain: "–", "Verdict": "–"}
                if len(matches) == 1:  # a baseline that is swept alone offers no one row to subtract
                    difference = contrasts.difference(group, matches[0], metrics[0])
                    shown |= {gain: difference.text(), "Verdict": difference.verdict()}
                    numbers |= {f"difference_{key}": value for key, value in difference.estimate._asdict().items()}
                    numbers |= {"baseline": baseline, "verdict": difference.verdict()}
                rows.append(({heading: text for heading, text in shown.items() if heading not in unshown}, numbers))
    curves = not frames.FROM_CURVES.isdisjoint(metrics)
    note = f"{frames.scale(frame, curves)} Mean ± standard deviation over n seeds."
    if against is not None:
        note += " Differences are paired by seed, in the first measure."
    if with_paper:
        note += " The paper's column is from its own data, models and 200-epoch protocol."
    return Table(title, pd.DataFrame(row for row, _ in rows), pd.DataFrame(row for _, row in rows), note)
