"""Records as DataFrames, and the words that describe a set of runs."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from smclib.plans import tuning
from smclib.plans.profile import Cell
from smclib.registry import DATASETS, MODELS
from smclib.store import Record, Store, read_lines

# Each metric's name on an axis or a column, which includes its rule for choosing the epoch.
METRICS = {
    "test_accuracy": "Test accuracy, last epoch (%)",
    "best_accuracy": "Test accuracy, test curve's peak (%)",
    "val_accuracy": "Validation accuracy, best validation epoch (%)",
    "selected_accuracy": "Test accuracy, best validation epoch (%)",
    "val_balanced": "Balanced validation accuracy, best validation epoch (%)",
    "selected_balanced": "Balanced test accuracy, best validation epoch (%)",
    "mean_accuracy": "Mean test accuracy over the epochs (%)",
    "fall": "Fall from the peak to the last epoch (points)",
    "train_accuracy": "Training accuracy, last epoch (%)",
    "test_loss": "Test loss, last epoch",
    "lowest_loss": "Lowest test loss on the curve",
    "calibration_error": "Calibration error, last epoch (points)",
    "selected_epoch": "Best validation epoch",
    "seconds": "Training time (s)",
}
LOWER_IS_BETTER = ("fall", "test_loss", "lowest_loss", "calibration_error")
FROM_CURVES = {"best_accuracy", "mean_accuracy", "fall", "lowest_loss"}
TASK = ("data", "model", "label_noise")  # two arms are compared only where these are the same


def _metrics(record: Record | None) -> dict[str, Any]:
    """A diverged run has none, so it cannot be averaged in."""
    if not record or record["status"] != "finished":
        return {}
    history, selected, best = record["history"], record["selected"] or {}, record["best"]["test_accuracy"]
    return {
        **{key: record[key] for key in ("test_accuracy", "test_loss", "calibration_error")},
        "best_accuracy": best,
        "val_accuracy": selected.get("val_accuracy"),
        "selected_accuracy": selected.get("test_accuracy"),
        "val_balanced": selected.get("val_balanced_accuracy"),
        "selected_balanced": selected.get("balanced_accuracy") if "labels" in record else None,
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


def load_records(source: Path | str | None = None, *, epochs: bool = False) -> pd.DataFrame:
    """A row for each record in a runs folder or a results file; with `epochs`, for each epoch of each record.

    To choose among runs, sort by `val_accuracy`. Sorting by a test score, such as `selected_accuracy`, tunes on it.
    """
    records = read_lines(Path(source)) if source and Path(source).is_file() else Store(source)
    if epochs:
        return pd.DataFrame({"id": r["id"], **r["config"], **entry} for r in records for entry in r["history"])
    rows = ({"id": r["id"], "status": r["status"], **r["config"], **_metrics(r)} for r in records)
    return _frame(rows, ["id", "status", "data", "model", "method", "epochs", "seed"])


def results(profile: str, cells: Iterable[Cell], store: Store) -> pd.DataFrame:
    """A row for each cell of a plan. Its status is finished, diverged or missing."""
    rows = []
    for experiment, arm, role, run, _ in tuning.decided(cells, store):
        record, settings = store.get(run), run.config.flat_settings()
        row: dict[str, Any] = {"profile": profile, "experiment": experiment, "arm": arm, "role": role, "id": run.id}
        row |= {"status": record["status"] if record else "missing", "passes": run.config.passes * run.config.epochs}
        rows.append(row | settings | _metrics(record) | {"settings": settings, "record": record})
    first = ["experiment", "arm", *TASK, "epochs", "seed", "status", *METRICS]
    return _frame(rows, [*first, "profile", "role", "id", "settings", "record"])


def trials(profile: str, cells: Iterable[Cell], store: Store) -> pd.DataFrame:
    """A row for each trial of these cells, with its number and, unless one is missing, the best score so far."""
    numbered = [(each, number) for cell in cells for number, each in enumerate(tuning.trials([cell]), start=1)]
    unique = {(cell.experiment, cell.arm, cell.run.id): (cell, number) for cell, number in numbered}.values()
    frame = results(profile, [cell for cell, _ in unique], store).assign(trial=[number for _, number in unique])
    score, search = frame.val_balanced.fillna(frame.val_accuracy), (frame.trial == 1).cumsum()
    best = score.groupby(search).cummax().groupby(search).ffill()  # a trial that diverged leaves it as it was
    return frame.assign(best_so_far=best.mask((frame.status == "missing").groupby(search).cummax()))


def histories(runs: pd.DataFrame) -> pd.DataFrame:
    """A row for each epoch of each finished run: the run's settings, and its scores after that epoch."""
    finished = runs[runs.status == "finished"]
    entries = pd.DataFrame(
        {"id": r["id"], **entry} for r in finished.drop_duplicates("id").record for entry in r["history"]
    )
    scores = ["id", "epoch", "train_loss", "train_accuracy", "test_loss", "test_accuracy", "val_loss", "val_accuracy"]
    scores += ["val_balanced_accuracy", "corrupted_fitted"]
    entries = entries.reindex(columns=scores).astype({"id": finished.id.dtype})
    return finished.drop(columns=[*METRICS, "settings", "record"]).merge(entries, on="id")


def varying(runs: pd.DataFrame, within: Sequence[str] = ()) -> list[str]:
    """The settings, other than the seed, that tell apart the runs of one arm with the same values of `within`."""
    keys = list(dict.fromkeys(key for settings in runs.settings for key in settings if key not in (*TASK, "seed")))
    groups = runs.groupby(["arm", *within], dropna=False)
    task = [key for key in TASK if key not in within and runs[key].nunique() > 1]
    uneven = [key for key in keys if len(runs[key].unique()) > 1]  # few are, and this is the quicker test
    return task + [key for key in uneven if groups[key].nunique(dropna=False).max() > 1]


def repeats(runs: pd.DataFrame) -> list[pd.DataFrame]:
    """The runs, in groups that differ in the seed alone. Nothing but such a group is ever averaged."""
    runs = runs.drop_duplicates(["arm", "id"])
    setups = [repr(sorted((settings | {"seed": 0}).items())) for settings in runs.settings]
    return [group for _, group in runs.assign(setup=setups).groupby(["arm", "setup"], sort=False)]


def variants(runs: pd.DataFrame, shown: Sequence[str] = ()) -> pd.Categorical:
    """Each run's arm, followed by whatever else varies in that arm and is not `shown` in some other way."""
    task = [key for key in TASK if key not in shown and runs[key].nunique() > 1]
    keys = {arm: task + varying(part, [*TASK, *shown]) for arm, part in runs.groupby("arm")}
    names = [", ".join([run["arm"], *(label(key, run[key]) for key in keys[run["arm"]])]) for _, run in runs.iterrows()]
    return pd.Categorical(names, list(dict.fromkeys(names)))


def design(runs: pd.DataFrame) -> pd.DataFrame:
    """An experiment at a glance: a row for each arm, with its task, its seeds and every setting that differs."""
    settings = pd.DataFrame(list(runs.settings), index=runs.arm)
    always = (*TASK, "train_size", "epochs", "seed", "alpha", "tau")
    keys = [key for key in settings if key in always or settings[key].nunique(dropna=False) > 1]
    by_arm = settings[keys].groupby("arm", sort=False)
    return by_arm.agg(lambda values: ", ".join(map(text, values.dropna().unique()))).rename_axis(None)


def text(value: object) -> str:
    return f"{value:g}" if isinstance(value, float) else str(value)


def data_label(name: str) -> str:
    return DATASETS[name].label if name in DATASETS else Path(name).name


def label(key: str, value: Any) -> str:
    """One setting's value, in words."""
    if key == "label_noise":
        return f"{100 * value:g}% label noise" if value else "No added noise"  # the data's own labels may be wrong
    if key == "model":
        return MODELS[value].label if value in MODELS else value
    return data_label(value) if key == "data" else f"{key} {'not set' if pd.isna(value) else text(value)}"


def is_official(runs: pd.DataFrame) -> bool:
    """Whether the runs use the whole of the paper's own data sets."""
    reduced = runs.reindex(columns=["train_size", "image_size"]).notna().any(axis=None)
    real = all(role in DATASETS and (not r or r["fingerprint"] == DATASETS[role].fingerprint)
               for role, r in zip(runs.role, runs.record, strict=True))  # fmt: skip
    return real and not reduced and bool((runs.data == runs.role).all())


def subject(runs: pd.DataFrame) -> str:
    """The data, for a title. A stand-in says that it is one."""
    if runs.empty:
        return "no data"
    data, role = data_label(runs.data.iloc[0]), runs.role.iloc[0]
    if role not in DATASETS or is_official(runs):
        return data
    return f"reduced {data}" if data == data_label(role) else f"a stand-in for {data_label(role)} ({data})"


def scale(runs: pd.DataFrame, curves: bool = True) -> str:
    """What every figure and table says on its face: its profile, changes, data, models, epochs and seeds.

    Without `curves` it is silent on the test curves, for an output that reads none.
    """
    if runs.empty:
        return "This profile has no such experiment."

    def span(values: Iterable[float], unit: str = "") -> str:
        low, high = min(values := list(values)), max(values)
        return (f"{low:,.0f}" if low == high else f"{low:,.0f}–{high:,.0f}") + unit

    records = [record for record in runs.record if record]
    sources = []
    for (data, role), group in runs.groupby(["data", "role"], sort=False):
        name, found = data_label(data), [record for record in group.record if record]
        if found:
            name += f" ({span(r['train_size'] for r in found)} training and {span(r['test_size'] for r in found)} test"
            name += f" images, {span((r['image_size'] for r in found), ' px')})"
        sources.append(name if data == role or role not in DATASETS else f"{name} standing in for {data_label(role)}")
    seeds, epochs = sorted(runs.seed.unique()), span(runs.epochs)
    listed = span(seeds) if seeds[-1] - seeds[0] < len(seeds) else ", ".join(map(str, seeds))
    parts = [
        *(f"Profile {name}" for name in runs.profile.unique() if name),
        "; ".join(sources),
        ", ".join(label("model", model) for model in runs.model.unique()),
        f"{epochs} epoch{'s' * (epochs != '1')}",
        f"Seed{'s' * (len(seeds) > 1)} {listed}{' planned' * (len(records) < len(runs))}",
    ]
    sizes = [size for r in records if (size := r["config"].get("curve_size", r["test_size"])) < r["test_size"]]
    if curves and sizes:
        parts.append(f"Test curves, which locate the peak, use {span(sizes)} of the test images")
    status = runs.drop_duplicates("id").status
    for state, words in (("missing", "have no record yet"), ("diverged", "diverged, and are in no mean")):
        if count := (status == state).sum():
            parts.append(f"{count} of {len(status)} runs {words}")
    return ". ".join(parts) + "."
