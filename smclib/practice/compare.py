"""Will SMC help on my images? Methods side by side, over paired seeds, each stopped at its best validation epoch."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
from matplotlib.figure import Figure

from smclib.data import sources
from smclib.errors import SMCError, say
from smclib.files import check_writable, replacing, workspace
from smclib.plans.profile import MAX_RUNS, Cell, distinct
from smclib.recipe import RunConfig
from smclib.registry import is_own
from smclib.report import contrasts, frames, page, plots, style, tables
from smclib.report.figures import BANDS
from smclib.report.formats import Table, markdown
from smclib.store import Store
from smclib.study.launch import launch

# A practitioner's run: short, and stopped early by a validation split.
PRACTICE: dict[str, Any] = {"epochs": 30, "batch_size": 64, "val_fraction": 0.1, "curve_size": 200}
METRIC = "selected_accuracy"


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
    out = Path(out or workspace() / "comparisons" / Path(config.data).stem)
    check_writable(out)
    say(sources.load(config.data, config.image_size).describe())
    launch(distinct(cells), store, yes, device=on, workers=workers, keep=keep)

    frame, baseline = frames.results("", cells, store), cells[0].arm
    title = f"Methods compared on {frames.data_label(config.data)}"
    table = tables.arms(frame, title, (METRIC, "selected_epoch", "test_accuracy", "seconds"), baseline)
    figure, sentence = _figure(frame, title), _sentence(frame, baseline)
    table.save(out / "comparison")
    style.save(figure, out / "comparison")
    files = [out / "comparison.md", out / "comparison.png"]
    page.write(out / "report.html", title, sentence, files, filter(None, frame.record))
    if keep:
        _keep_best(cells, store, out)
    return Comparison(sentence, table, figure, frame, out / "report.html")


def _plan(data: str, methods: Sequence[str], seeds: int, equal_compute: bool, settings: dict[str, Any]) -> list[Cell]:
    if not 1 <= seeds * len(methods) <= MAX_RUNS:
        raise SMCError(f"seeds = {seeds}: it must be at least 1, and a plan may have at most {MAX_RUNS:,} runs")
    for key in {"data", "method", "seed"} & settings.keys():
        raise SMCError(f"{key} cannot be set in a comparison; choose its path, its methods and its number of seeds")
    shared = PRACTICE | {key: value for key, value in settings.items() if not key.startswith("options")}
    if shared != PRACTICE | settings and not any(map(is_own, methods)):
        raise SMCError("options are for a method of your own, and the comparison has none")
    arms: dict[str, RunConfig] = {}
    for method in methods:
        config = RunConfig.taking(**(PRACTICE | settings if is_own(method) else shared), data=data, method=method)
        if config.method == "dlb" and any(RunConfig.of(method=other).method == "smc" for other in methods):
            usual = RunConfig.of(method="dlb")  # the alpha and tau that were set are meant for SMC
            config = config.model_copy(update={"alpha": usual.alpha, "tau": usual.tau})
        if equal_compute and arms:
            first = next(iter(arms.values()))
            config = config.model_copy(update={"epochs": max(1, round(first.epochs * first.passes / config.passes))})
        arms.setdefault(config.label, config)
    if len(arms) < 2 or not config.val_fraction:
        raise SMCError("a comparison needs two different methods, and a val_fraction above 0 to stop them by")
    places = [(arm, config.model_copy(update={"seed": seed})) for arm, config in arms.items() for seed in range(seeds)]
    planned = sources.identify(config for _, config in places)
    return [Cell("compare", arm, run.config.data, run) for (arm, _), run in zip(places, planned, strict=True)]


def _sentence(frame: pd.DataFrame, baseline: str) -> str:
    seconds, clauses = frame.groupby("arm").seconds.mean(), []
    for arm in frame.arm.unique()[1:]:
        clause = contrasts.between(frame, arm, baseline, METRIC).sentence(arm, baseline)
        extra = seconds[arm] / seconds[baseline] - 1
        time = f", and {arm} takes {abs(extra):.0%} {'more' if extra > 0 else 'less'} training time"
        clauses.append(clause + (time if pd.notna(extra) else ""))
    return "; ".join(clauses) + "."


def _figure(frame: pd.DataFrame, title: str) -> Figure:
    with style.panels(title, f"{frames.scale(frame)} Each dot is a seed. {BANDS}", 1, 2, (4, 2.9)) as (figure, axes):
        plots.seeds(axes[0, 0], frame, METRIC)
        plots.curves(axes[0, 1], frame, "val_accuracy")
    return figure


def _keep_best(cells: list[Cell], store: Store, out: Path) -> None:
    best: dict[str, float] = {}
    for _, arm, _, run in cells:
        selected = (store.get(run) or {}).get("selected")
        if selected and selected["val_accuracy"] > best.get(arm, -1):
            best[arm] = selected["val_accuracy"]
            with replacing(out / f"{arm.lower().replace(' ', '').replace(':', '.')}.pt") as file:
                file.write(store.model_path(run).read_bytes())
