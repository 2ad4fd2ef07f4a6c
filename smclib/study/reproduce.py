"""`smc reproduce`: train a profile's runs, run its notebooks, and write its report."""

import re
import tempfile
import time
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from smclib.errors import OutOfTime, SMCError, say, unknown
from smclib.files import check_writable, write_text
from smclib.plans.profile import Cell, Profile, needed
from smclib.recipe import model_name
from smclib.registry import match
from smclib.store import Store
from smclib.study import folders
from smclib.study.chapters import chapters, execute
from smclib.study.sweep import launch

DRAWING_SECONDS = 90  # enough to run every notebook on a slow machine
PAPER = "Self-discipline on multiple channels"
OPENING = ("conclusion", "primary", "verdicts")  # the report gives its answer first
LIST = ".outputs"  # the files that were drawn into a folder, so that a later run removes those and no others


class Selection(NamedTuple):
    outputs: list[str]  # the figures and tables to draw
    cells: list[Cell]  # the runs to train for them


def _file_name(experiment: str) -> str:
    return re.sub(r'[\\/:*?"<>|\x00-\x1f]|^\.', "_", experiment)


def _drawable(profile: Profile) -> dict[str, list[str]]:
    """Each figure or table that the profile can give, and its experiments behind it."""
    declared = {name: needs for chapter in chapters() for name, needs in chapter.outputs.items()}
    primary = [contrast.experiment for contrast in profile.primary]
    outputs = {}
    for name, needs in declared.items():
        if found := [each for each in profile.experiments if each in needs or (each in primary and "primary" in needs)]:
            outputs[name] = found
    if outputs:  # a profile that has something for the notebooks also gets the figures that need no runs
        outputs |= {name: [] for name, needs in declared.items() if not needs}
    for experiment in profile.experiments:
        if not any(experiment in needs for needs in declared.values()):  # no notebook reads it, so it gets a table
            if (name := _file_name(experiment)) in declared | outputs:
                raise SMCError(f"the experiment {experiment!r} has the name of another figure or table; rename it")
            outputs[name] = [experiment]
            if any(grid.trials for grid in profile.grids([experiment])):
                outputs[f"{name}_trials"] = [experiment]
    return outputs


def select(profile: Profile, only: Sequence[str] = (), models: Sequence[str] = ()) -> Selection:
    """`only` names figures, tables or experiments, and `models` keeps just those models' runs."""
    drawable = _drawable(profile)
    outputs, experiments = ([], []) if only else (list(drawable), profile.required)
    for typed in only:
        if name := match(typed, drawable):  # figure4 brings figure4_curves with it
            named = [each for each in drawable if each == name or each.startswith(f"{name}_")]
            experiments = experiments + [experiment for each in named for experiment in drawable[each]]
        elif name := match(typed, profile.experiments):
            named = [next(each for each in drawable if name in drawable[each])]
            experiments = [*experiments, name]
        else:
            raise unknown("figure, table or experiment", typed, dict.fromkeys([*drawable, *profile.experiments]))
        outputs += named
    cells = profile.select(experiments)
    if models:
        wanted, planned = set(map(model_name, models)), dict.fromkeys(cell.run.config.model for cell in cells)
        for model in wanted - planned.keys():
            raise SMCError(f"--model {model}: no selected run has it; they have {', '.join(planned) or 'none'}")
        cells = [cell for cell in cells if cell.run.config.model in wanted]
    profile.check_effect(cells)
    return Selection(outputs, cells)


def reproduce(
    profile: Profile, store: Store, out: Path, selection: Selection, train: bool, draw: bool, **how: Any
) -> Path | None:
    """Returns the report's path, if one is drawn. `how` is as for `launch`."""
    if draw:
        check_writable(out)
    outcomes = launch(selection.cells, store, wait=draw, **how) if train else Counter()
    if not draw:
        return None
    if outcomes["trained"] and how.get("deadline") and how["deadline"] - time.time() < DRAWING_SECONDS:
        raise OutOfTime("Every run is trained, but too little time is left to draw. Run the same command again.")
    if not train:
        runs = needed(selection.cells, store)
        missing = sum(store.get(run) is None for run in runs)
        say(f"Reused {len(runs) - missing} runs and trained 0; {missing} have no record, and are marked so.")
    _write_report(profile, store, _draw(profile, store, out, selection.outputs), out / "report.html")
    return out / "report.html"


def _write_report(profile: Profile, store: Store, drawn: list[Path], target: Path) -> None:
    from smclib.report import page

    drawable = _drawable(profile)
    cells = profile.select({experiment for path in drawn for experiment in drawable.get(path.stem, [])})
    records = filter(None, map(store.get, needed(cells, store)))
    shown = {path.stem: path for path in drawn if path.suffix in (".png", ".md")}
    opening = [shown.pop(name) for name in OPENING if name in shown]
    parts = {}
    for chapter in chapters():
        if files := [shown.pop(name) for name in chapter.outputs if name in shown]:
            parts[chapter.heading] = files
    parts |= {"Other results": list(shown.values())} if shown else {}
    name = folders.changed(profile.name, profile.overrides)
    summary = f"An independent test of the paper by Zhao, Luo and Wang (arXiv 2304.14224). Profile {name}. "
    page.write(target, f"{PAPER} (SMC): does it hold?", summary + profile.summary, opening, records, parts)


def _draw(profile: Profile, store: Store, out: Path, outputs: list[str]) -> list[Path]:
    """Draw these outputs into `out`, and remove those that an earlier run drew and the profile no longer gives."""
    drawable = _drawable(profile)
    longest_first = sorted(chapters(), key=lambda chapter: len(chapter.outputs), reverse=True)
    declared = {name for chapter in longest_first for name in chapter.outputs}
    notebooks = [chapter.path for chapter in longest_first if chapter.outputs.keys() & outputs]
    whole = set(outputs) == drawable.keys()
    # Notebooks draw into an empty folder, so a failure leaves `out` as it was, and --only can take just its own.
    with tempfile.TemporaryDirectory(dir=out, prefix=".drawing-") as folder:
        parameters = {"profile": str(profile.path), "overrides": profile.overrides, "runs": str(store.folder)}
        if notebooks:
            execute(notebooks, out / "notebooks", parameters | {"out": folder, "train": False})
        for name in set(outputs) - declared:
            _own_output(profile, store, drawable[name][0], Path(folder) / name)
        files = sorted(Path(folder).iterdir())
        wanted = [path for path in files if path.stem in outputs or (whole and path.stem not in declared)]
        drawn = [path.replace(out / path.name) for path in wanted]
    earlier = (out / LIST).read_text("utf-8").splitlines() if (out / LIST).exists() else []
    kept = {path.name for path in drawn}
    kept |= {name for name in earlier if Path(name).stem in drawable.keys() - outputs}
    for path in out.iterdir():
        if path.name in earlier and path.name not in kept:
            path.unlink()
    for chapter in longest_first:
        if not chapter.outputs.keys() & drawable:
            (out / "notebooks" / chapter.path.name).unlink(missing_ok=True)
    write_text(out / LIST, "".join(f"{name}\n" for name in sorted(kept)))
    return drawn


def _own_output(profile: Profile, store: Store, experiment: str, stem: Path) -> None:
    """An experiment's table, or the figure of its trials.

    With a validation split, the table leads with the epoch that it selects, as `compare` and the explorer do.
    """
    from smclib.report import frames, plots, style, tables

    source = folders.changed(profile.name, profile.applied([experiment])), profile.select([experiment]), store
    if stem.name != _file_name(experiment):
        style.save(plots.search(frames.trials(*source), f"{experiment}: tuning"), stem)
        return
    runs, metrics = frames.results(*source), ["test_accuracy", "best_accuracy"]
    for pair in (["selected_accuracy", "val_accuracy"], ["selected_balanced", "val_balanced"]):
        if runs[pair[1]].notna().sum() == runs.test_accuracy.notna().sum() > 0:
            metrics = [*pair, *metrics]
    tables.arms(runs, experiment, metrics, against=runs.arm.iloc[0]).save(stem)
