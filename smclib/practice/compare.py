"""Will SMC help on my images? Methods side by side, over paired seeds, each stopped at its best validation epoch."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
from matplotlib.figure import Figure

from smclib.data import sources, splits, summary
from smclib.data.dataset import Split
from smclib.errors import SMCError, say
from smclib.files import write_text
from smclib.plans.profile import MAX_RUNS, Cell
from smclib.practice import output, preview
from smclib.recipe import RunConfig, check_read, divided
from smclib.report import contrasts, frames, page, plots, stats, style, tables
from smclib.report.figures import BANDS
from smclib.report.formats import Table, markdown
from smclib.store import Record, Store
from smclib.study.sweep import launch

# A practitioner's run: short, and stopped early by a validation split.
PRACTICE: dict[str, Any] = {"epochs": 30, "batch_size": 64, "val_fraction": 0.1, "curve_size": 200}
METRIC = "selected_accuracy"
BALANCED = "Balanced accuracy, best validation epoch (%)"


class Comparison(NamedTuple):
    sentence: str
    table: Table
    figure: Figure
    results: pd.DataFrame
    report: Path

    def __repr__(self) -> str:
        """Without the report's path, which a saved notebook would otherwise carry to its readers."""
        return f"Comparison({self.sentence!r})"

    def _repr_markdown_(self) -> str:
        return f"{self.table.to_markdown()}\n**{markdown(self.sentence)}**"


def compare(
    data: Path | str,
    /,
    methods: Sequence[str] = ("vanilla", "smc"),
    *,
    reference: str | None = None,
    seeds: int = 5,
    equal_compute: bool = False,
    keep: bool = False,
    runs: Path | str | None = None,
    out: Path | str | None = None,
    on: str | None = None,
    workers: int | None = None,
    yes: bool = False,
    **settings: Any,
) -> Comparison:
    """Train each method on `data` under each seed, and write a table, a plot and report.html to `out`.

    The reference is the first method unless named. With `equal_compute`, the others' epochs are scaled to its cost.
    With `keep`, each method's best model by validation is written to `out` too. `on` is the device.
    """
    source = str(Path(data).resolve()) if Path(data).is_dir() else str(data)  # a folder called cifar10 is that folder
    cells = _plan(source, [reference or methods[0], *methods], seeds, equal_compute, settings)
    config, store = cells[0].run.config, Store(runs)
    dataset, title = sources.load(*config.source), f"Methods compared on {frames.data_label(config.data)}"
    say(dataset.describe(config))
    folder = output.claim(Path(out) if out else None, config.data, dataset.classes)
    write_text(folder / "data.md", preview.as_markdown(dataset, config))
    page.write(folder / "data.html", title, "The images, before any training.", [folder / "data.md"], [])
    say(f"To see some images as the network will, open {folder / 'data.html'}")
    launch(cells, store, yes, device=on, workers=workers, keep=keep)

    frame, baseline = frames.results("", cells, store), cells[0].arm
    metrics = METRIC, "selected_epoch", "test_accuracy", "seconds"
    table = tables.arms(frame, title, metrics, baseline)
    figure, sentence = _figure(frame, title), _sentence(frame, baseline)
    test = splits.for_run(dataset, config).test
    if summary.largest_class(test):
        table, sentence = _with_balanced_accuracy(table, sentence, frame, test)
    output.replace_models(folder, _best_models(cells, store), keep)
    table.save(folder / "comparison")
    style.save(figure, folder / "comparison")
    files = [folder / name for name in ("data.md", "comparison.md", "comparison.png")]
    page.write(folder / "report.html", title, sentence, files, filter(None, frame.record))
    return Comparison(sentence, table, figure, frame, folder / "report.html")


def _plan(data: str, methods: Sequence[str], seeds: int, equal_compute: bool, settings: dict[str, Any]) -> list[Cell]:
    if not 1 <= seeds * len(methods) <= MAX_RUNS:
        raise SMCError(f"seeds = {seeds}: it must be at least 1, and a plan may have at most {MAX_RUNS:,} runs")
    for key in {"data", "method", "seed"} & settings.keys():
        raise SMCError(f"{key} cannot be set in a comparison; choose its path, its methods and its number of seeds")
    has_val = bool(
        sources.load(*RunConfig.taking(**divided(settings, methods)[0], data=data, method=methods[0]).source).val
    )
    defaults = PRACTICE | ({"val_fraction": 0} if has_val else {})
    arms: dict[str, RunConfig] = {}
    for method, own in zip(methods, divided(settings, methods), strict=True):
        config = RunConfig.taking(**defaults | own, data=data, method=method)
        if equal_compute and arms:
            first = next(iter(arms.values()))
            config = config.model_copy(update={"epochs": max(1, round(first.epochs * first.passes / config.passes))})
        arms.setdefault(config.label, config)
    if len(arms) < 2 or not (config.val_fraction or has_val):
        raise SMCError("a comparison needs two different methods, and a val_fraction above 0 to stop them by")
    check_read(settings, arms.values())
    places = [(arm, config.model_copy(update={"seed": seed})) for arm, config in arms.items() for seed in range(seeds)]
    planned = sources.identify(config for _, config in places)
    return [Cell("compare", arm, run.config.data, run) for (arm, _), run in zip(places, planned, strict=True)]


def _sentence(frame: pd.DataFrame, baseline: str) -> str:
    passes, clauses = frame.groupby("arm").passes.mean(), []
    for arm in frame.arm.unique()[1:]:
        clause = contrasts.between(frame, arm, baseline, METRIC).sentence(arm, baseline)
        extra = round(passes[arm] / passes[baseline] - 1, 2)
        amount = f"{abs(extra):.0%} {'more' if extra > 0 else 'less'}" if extra else "the same"
        clauses.append(f"{clause}, and {arm} takes {amount} compute, counted in passes through the network")
    return "; ".join(clauses) + "."


def _with_balanced_accuracy(table: Table, sentence: str, frame: pd.DataFrame, test: Split) -> tuple[Table, str]:
    """With uneven classes, plain accuracy flatters a model that has learnt only which class is the largest."""

    def balanced(record: Record) -> float:
        return 100 * pd.Series(stats.correct(record, selected=True)).groupby(test.labels).mean().mean()

    finished = frame[frame.status == "finished"]
    means = finished.record.map(balanced).astype(float).groupby(finished.arm, sort=False).mean()
    column = table.numbers.method.map(means)
    shown = table.shown.assign(**{BALANCED: column.map("{:.2f}".format, na_action="ignore").fillna("–")})
    warning = (
        f"The classes are uneven: always answering the largest scores {summary.largest_class(test):.1f}%, "
        f"or {100 / len(set(test.labels)):.1f}% in balanced accuracy, the mean over the classes"
    )
    scores = "".join(f"; {arm} has {mean:.1f}% balanced" for arm, mean in means.items())
    numbers = table.numbers.assign(balanced_accuracy=column)
    return table._replace(
        shown=shown, numbers=numbers, note=f"{table.note} {warning}."
    ), f"{warning}{scores}. {sentence}"


def _figure(frame: pd.DataFrame, title: str) -> Figure:
    with style.panels(title, f"{frames.scale(frame)} Each dot is a seed. {BANDS}", 1, 2, (4, 2.9)) as (figure, axes):
        plots.seeds(axes[0, 0], frame, METRIC)
        plots.curves(axes[0, 1], frame, "val_accuracy")
    return figure


def _best_models(cells: list[Cell], store: Store) -> dict[str, Path]:
    """For each method, a name for its file, and where the store would hold its best model by validation."""
    best: dict[str, float] = {}
    models = {}
    for _, arm, _, run in cells:
        selected = (store.get(run) or {}).get("selected")
        if selected and selected["val_accuracy"] > best.get(arm, -1):
            best[arm] = selected["val_accuracy"]
            models[f"{arm.lower().replace(' ', '').replace(':', '.')}.pt"] = store.model_path(run)
    return models
