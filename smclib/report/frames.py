"""Records as DataFrames."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pandas as pd

from smclib.plans.profile import Cell
from smclib.registry import DATASETS, MODELS
from smclib.store import Record, Store, read_lines

# Each metric's name on an axis or a column, which includes its rule for choosing the epoch.
METRICS = {
    "test_accuracy": "Test accuracy, last epoch (%)",
    "best_accuracy": "Test accuracy, best test epoch (%)",
    "selected_accuracy": "Test accuracy, best validation epoch (%)",
    "mean_accuracy": "Mean test accuracy over the epochs (%)",
    "fall": "Fall from best to last epoch (points)",
    "train_accuracy": "Training accuracy, last epoch (%)",
    "test_loss": "Test loss, last epoch",
    "lowest_loss": "Lowest test loss on the curve",
    "calibration_error": "Calibration error, last epoch (points)",
    "selected_epoch": "Best validation epoch",
    "seconds": "Training time (s)",
}
LOWER_IS_BETTER = ("fall", "test_loss", "lowest_loss", "calibration_error")
_PLACE = ["profile", "experiment", "arm", "role", "id", "status", "record", "passes"]
_SETTINGS = ["data", "model", "method", "epochs", "seed", "label_noise", "alpha", "tau", "beta", "gamma"]


def _metrics(record: Record) -> dict[str, Any]:
    """A diverged run has none, so it cannot be averaged in."""
    if record["status"] != "finished":
        return {}
    history, selected = record["history"], record["selected"] or {}
    # With curve_size, the curve's peak may score below the last epoch on the whole test set; the better one counts.
    best = max(record["best"]["test_accuracy"], record["test_accuracy"])
    return {
        **{key: record[key] for key in ("test_accuracy", "test_loss", "calibration_error")},
        "best_accuracy": best,
        "selected_accuracy": selected.get("test_accuracy"),
        "mean_accuracy": sum([entry["test_accuracy"] for entry in history]) / len(history),
        "fall": best - record["test_accuracy"],
        "train_accuracy": history[-1]["train_accuracy"],
        "lowest_loss": min([entry["test_loss"] for entry in history if entry["test_loss"] is not None]),
        "selected_epoch": selected.get("epoch"),
        "seconds": record["cost"]["train_seconds"],
    }


def _frame(rows: Iterable[dict[str, Any]], columns: list[str]) -> pd.DataFrame:
    frame = pd.DataFrame(rows)
    frame = frame.reindex(columns=list(dict.fromkeys([*columns, *METRICS, *frame.columns])))
    return frame.astype(dict.fromkeys(METRICS, float))


def load_records(source: Path | str | None = None) -> pd.DataFrame:
    """A row for each record in a runs folder, or in a results file: its settings and metrics."""
    records = read_lines(Path(source)) if source and Path(source).is_file() else Store(source)
    rows = ({"id": r["id"], "status": r["status"], **r["config"], **_metrics(r)} for r in records)
    return _frame(rows, ["id", "status", "data", "model", "method", "epochs", "seed"])


def results(profile: str, cells: Iterable[Cell], store: Store) -> pd.DataFrame:
    """A row for each cell of a plan. Its status is finished, diverged or missing."""
    rows = []
    for experiment, arm, role, run in cells:
        record = store.get(run)
        place = profile, experiment, arm, role, run.id, record["status"] if record else "missing", record
        row = dict(zip(_PLACE, (*place, run.config.passes * run.config.epochs), strict=True))
        rows.append(row | run.config.settings() | (_metrics(record) if record else {}))
    return _frame(rows, _PLACE + _SETTINGS)


def curves(frame: pd.DataFrame) -> pd.DataFrame:
    """A row for each epoch of each finished run."""
    finished = frame[frame.status == "finished"]
    return pd.DataFrame(
        [
            {"arm": row.arm, "seed": row.seed, **entry}
            for row in finished.itertuples()
            for entry in row.record["history"]
        ]
    )


def model_label(name: str) -> str:
    return MODELS[name].label if name in MODELS else name


def data_label(name: str) -> str:
    return DATASETS[name].label if name in DATASETS else Path(name).name


def noise_label(share: float) -> str:
    return f"{100 * share:g}% label noise" if share else "Clean labels"


def is_official(frame: pd.DataFrame) -> bool:
    """Whether the runs use the whole of the paper's own data sets."""
    reduced = frame.reindex(columns=["train_size", "image_size"]).notna().any(axis=None)
    real = all(role in DATASETS and (not r or r["fingerprint"] == DATASETS[role].fingerprint)
               for role, r in zip(frame.role, frame.record, strict=True))  # fmt: skip
    return real and not reduced and bool((frame.data == frame.role).all())


def scale(frame: pd.DataFrame) -> str:
    """What every figure and table says on its face: its profile, data, models, epochs and seeds."""
    if frame.empty:
        return "This profile has no such experiment."

    def span(values: Iterable[float], unit: str = "") -> str:
        low, high = min(values := list(values)), max(values)
        return (f"{low:,.0f}" if low == high else f"{low:,.0f}–{high:,.0f}") + unit

    records = [record for record in frame.record if record]
    sources = []
    for (data, role), group in frame.groupby(["data", "role"], sort=False):
        text, found = data_label(data), [record for record in group.record if record]
        if found:
            text += f" ({span(r['train_size'] for r in found)} training and {span(r['test_size'] for r in found)} test"
            text += f" images, {span((r['image_size'] for r in found), ' px')})"
        sources.append(text if data == role or role not in DATASETS else f"{text} standing in for {data_label(role)}")
    seeds, epochs = sorted(frame.seed.unique()), span(frame.epochs)
    listed = span(seeds) if seeds[-1] - seeds[0] < len(seeds) else ", ".join(map(str, seeds))
    parts = [
        *(f"Profile {name}" for name in frame.profile.unique() if name),
        "; ".join(sources),
        ", ".join(map(model_label, frame.model.unique())),
        f"{epochs} epoch{'s' * (epochs != '1')}",
        f"Seed{'s' * (len(seeds) > 1)} {listed}{' planned' * (len(records) < len(frame))}",
    ]
    if sizes := [size for r in records if (size := r["config"].get("curve_size", r["test_size"])) < r["test_size"]]:
        parts.append(f"Curves use {span(sizes)} of the test images")
    status = frame.drop_duplicates("id").status
    for state, words in (("missing", "have no record yet"), ("diverged", "diverged, and are in no mean")):
        if count := (status == state).sum():
            parts.append(f"{count} of {len(status)} runs {words}")
    return ". ".join(parts) + "."
