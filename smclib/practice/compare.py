"""Which method suits my images? Methods side by side, over paired seeds, each stopped at its best validation epoch."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
from matplotlib.figure import Figure

from smclib.data import sources, splits, summary
from smclib.data.dataset import Dataset
from smclib.errors import SMCError, say
from smclib.files import write_text
from smclib.plans import tuning
from smclib.plans.profile import MAX_RUNS, Cell, needed
from smclib.practice import by_class, output, preview, recommend, sheets, suspects
from smclib.pretrained.weights import is_pretrained
from smclib.recipe import RunConfig, check_read, divided
from smclib.registry import COMPARED
from smclib.report import contrasts, frames, page, plots, style, tables
from smclib.report.figures import BANDS
from smclib.report.formats import Table, markdown
from smclib.store import Run, Store
from smclib.study.sweep import launch

FROM_SCRATCH = {"epochs": 30, "batch_size": 64, "curve_size": 200}  # a pretrained model has a short recipe of its own
VAL_FRACTION = 0.1


class Comparison(NamedTuple):
    sentence: str
    table: Table
    figure: Figure
    results: pd.DataFrame
    report: Path
    recommendation: str
    model: Path | None  # the recommended method's best model; there is none if every run diverged
    suspects: pd.DataFrame

    def __repr__(self) -> str:
        """Without the report's path, which a saved notebook would otherwise carry to its readers."""
        return f"Comparison({self.sentence!r})"

    def _repr_markdown_(self) -> str:
        return f"{self.table.to_markdown()}\n{markdown(self.sentence)}\n\n**{markdown(self.recommendation)}**"


def compare(
    data: Path | str,
    /,
    methods: Sequence[str] = COMPARED,
    *,
    reference: str | None = None,
    seeds: int = 5,
    trials: int | None = None,
    equal_compute: bool = False,
    keep: bool = False,
    runs: Path | str | None = None,
    out: Path | str | None = None,
    on: str | None = None,
    workers: int | None = None,
    yes: bool = False,
    **settings: Any,
) -> Comparison:
    """Train each method on `data` under each seed. Write a report, the labels to check and the model to use to `out`.

    The reference is the first method unless named. With `equal_compute`, the others' epochs are scaled to its cost.
    With `trials`, each method is tuned first. With `keep`, every method's best model is written. `on` is the device.
    """
    source = str(Path(data).resolve()) if Path(data).is_dir() else str(data)  # a folder called cifar10 is that folder
    cells = _plan(source, [reference or methods[0], *methods], seeds, equal_compute, settings)
    if trials is not None:
        cells = list(tuning.tuned(cells, trials, settings))
    config, store = cells[0].run.config, Store(runs)
    dataset, title = sources.load(*config.source), f"Methods compared on {frames.data_label(config.data)}"
    say(dataset.describe(config))
    folder = output.claim(Path(out) if out else None, config.data, dataset.classes)
    sheets.check(folder / "suspects.csv", suspects.COLUMNS)
    write_text(folder / "data.md", preview.as_markdown(dataset, config))
    page.write(folder / "data.html", title, "The images, before any training.", [folder / "data.md"], [])
    say(f"To see some images as the network will, open {folder / 'data.html'}")
    launch(cells, store, yes, device=on, workers=workers, keep=True)
    return _report(cells, store, dataset, folder, title, keep, settings)


def _report(
    cells: list[Cell], store: Store, dataset: Dataset, folder: Path, title: str, keep: bool, fixed: dict[str, Any]
) -> Comparison:
    """Judge the trained cells, and write everything that follows from them to `folder`."""
    config, is_tuned = cells[0].run.config, bool(cells[0].trials)
    frame, test = frames.results("", cells, store), splits.for_run(dataset, config).test
    val_metric = "val_balanced" if config.balance else "val_accuracy"
    metric = "selected_balanced" if config.balance or test.is_uneven else "selected_accuracy"
    table, figure = _table(frame, title, metric, val_metric), _figure(frame, title, metric)
    sentence = " ".join([*summary.unevenness(test), _sentence(frame, metric)])
    output.clear(folder)
    table.save(folder / "comparison")
    style.save(figure, folder / "comparison")
    if is_tuned:
        style.save(plots.search(frames.trials("", cells, store), "Tuning, on equal budgets"), folder / "tuning")
    runs_by_id = {run.id: run for run in needed(cells, store)}
    finished = frame.dropna(subset=val_metric).sort_values(val_metric, ascending=False, kind="stable")
    best = {row.arm: runs_by_id[row.id] for row in finished.drop_duplicates("arm").itertuples()}
    arm, advice, doubts = None, "Every run diverged, so there is no model to use. Try a lower lr.", pd.DataFrame()
    if best:
        arm, advice = recommend.recommendation(frame, metric, val_metric)
        advice += _tuned_settings(best[arm], fixed) if is_tuned else ""
        record = store.get(best[arm])
        assert record is not None
        by_class.table(record, arm).save(folder / "classes")
        doubts = suspects.table(record, best[arm].config, dataset)
        sheets.write(folder / "suspects.csv", doubts)
        write_text(folder / "to_check.md", preview.suspects_as_markdown(doubts, dataset))
    model = output.replace_models(folder, {name: store.model_path(run) for name, run in best.items()}, keep, arm)
    opening = f"{advice}{f' The model is {model.name}.' if model else ''} {sentence}"
    page.write(folder / "report.html", title, opening, output.parts(folder), filter(None, frame.record))
    return Comparison(sentence, table, figure, frame, folder / "report.html", advice, model, doubts)


def defaults(config: RunConfig) -> dict[str, Any]:
    """A practitioner's run on this data and model: short, audited, and stopped early by a validation split."""
    length = {} if is_pretrained(config.model) else FROM_SCRATCH
    return length | {"audit": True, "val_fraction": 0 if sources.has_val(config) else VAL_FRACTION}


def _plan(data: str, methods: Sequence[str], seeds: int, equal_compute: bool, settings: dict[str, Any]) -> list[Cell]:
    if not 1 <= seeds * len(methods) <= MAX_RUNS:
        raise SMCError(f"seeds = {seeds}: it must be at least 1, and a plan may have at most {MAX_RUNS:,} runs")
    for key in {"data", "method", "seed", "audit"} & settings.keys():
        raise SMCError(f"{key} cannot be set in a comparison; choose its path, its methods and its number of seeds")
    usual = defaults(RunConfig.taking(**divided(settings, methods)[0], data=data, method=methods[0]))
    arms: dict[str, RunConfig] = {}
    for method, own in zip(methods, divided(settings, methods), strict=True):
        config = RunConfig.taking(**usual | own, data=data, method=method)
        if equal_compute and arms:
            first = next(iter(arms.values()))
            config = config.model_copy(update={"epochs": max(1, round(first.epochs * first.passes / config.passes))})
        arms.setdefault(config.label, config)
    if len(arms) < 2 or not (config.val_fraction or sources.has_val(config)):
        raise SMCError("a comparison needs two different methods, and a val_fraction above 0 to stop them by")
    check_read(settings, arms.values())
    places = [(arm, config.model_copy(update={"seed": seed})) for arm, config in arms.items() for seed in range(seeds)]
    planned = sources.identify(config for _, config in places)
    return [Cell("compare", arm, run.config.data, run) for (arm, _), run in zip(places, planned, strict=True)]


def _table(frame: pd.DataFrame, title: str, metric: str, val_metric: str) -> Table:
    metrics = dict.fromkeys([metric, "selected_accuracy", val_metric, "selected_epoch", "test_accuracy", "seconds"])
    table = tables.arms(frame, title, list(metrics), frame.arm.iloc[0])
    ranks = {arm: rank for rank, arm in enumerate(recommend.ranking(frame, val_metric), start=1)}
    table.numbers["rank"] = table.numbers.method.map(ranks).astype("Int64")
    table.shown.insert(1, "Rank by validation", [ranks.get(arm, "–") for arm in table.numbers.method])
    return table


def _sentence(frame: pd.DataFrame, metric: str) -> str:
    (baseline, *others), passes, clauses = frame.arm.unique(), frame.groupby("arm").passes.mean(), []
    for arm in others:
        clause = contrasts.between(frame, arm, baseline, metric).sentence(arm, baseline)
        extra = round(passes[arm] / passes[baseline] - 1, 2)
        amount = f"{abs(extra):.0%} {'more' if extra > 0 else 'less'}" if extra else "the same"
        clauses.append(f"{clause}, and {arm} takes {amount} compute, counted in passes through the network.")
    return " ".join(clauses)


def _tuned_settings(run: Run, fixed: dict[str, Any]) -> str:
    values = run.config.flat_settings()
    return f" Its tuned settings are {', '.join(f'{key}={values[key]}' for key in tuning.ranges(run.config, fixed))}."


def _figure(frame: pd.DataFrame, title: str, metric: str) -> Figure:
    with style.panels(title, f"{frames.scale(frame)} Each dot is a seed. {BANDS}", 1, 2, (4, 2.9)) as (figure, axes):
        plots.seeds(axes[0, 0], frame, metric)
        plots.curves(axes[0, 1], frame, "val_balanced_accuracy" if frame.val_balanced.notna().any() else "val_accuracy")
    return figure
