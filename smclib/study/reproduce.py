"""`smc reproduce`: train a profile's runs, run its notebooks, and write its report."""

import tempfile
import time
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from smclib.errors import OutOfTime, say, unknown
from smclib.files import check_writable
from smclib.plans.profile import Profile, distinct
from smclib.store import Store
from smclib.study.chapters import Chapter, chapters, execute
from smclib.study.launch import launch

DRAWING_SECONDS = 90  # enough to run every notebook on a slow machine


def _select(profile: Profile, only: Sequence[str]) -> tuple[list[Chapter], set[str]]:
    """The notebooks to run, and the experiments to train for them."""
    planned, every = {cell.experiment for cell in profile.cells}, chapters()
    if not only:
        readers = [each for each in every if planned.intersection(each.experiments)]
        general = [each for each in every if each.reads_all or not each.experiments]  # the method, and the verdicts
        return [each for each in every if each in readers or (readers and each in general)], planned
    selected = []
    experiments: set[str] = set()
    for name in only:
        chapter = next((each for each in every if name in each.outputs), None)
        if chapter is None:
            raise unknown("figure or table", name, [output for each in every for output in each.outputs])
        selected.append(chapter)
        own = [experiment for experiment in chapter.experiments if experiment.startswith(name.split("_")[0])]
        experiments.update(own or (planned if chapter.reads_all else chapter.experiments))
    return [each for each in every if each in selected], experiments


def reproduce(
    profile: Profile, store: Store, out: Path, only: Sequence[str], train: bool, draw: bool, **how: Any
) -> Path | None:
    """Returns the report's path, if one is drawn. `how` is as for `launch`."""
    only = tuple(name.lower().replace(" ", "") for name in only)
    selected, experiments = _select(profile, only)
    cells = [cell for cell in profile.cells if cell.experiment in experiments]
    runs = distinct(cells)
    check_writable(out)
    outcomes = launch(runs, store, wait=draw, **how) if train else Counter()
    if not draw:
        return None
    if outcomes["trained"] and how.get("deadline") and how["deadline"] - time.time() < DRAWING_SECONDS:
        raise OutOfTime("Every run is trained, but too little time is left to draw. Run the same command again.")
    records = [record for run in runs if (record := store.get(run))]
    if not train:
        say(f"Reused {len(records)} runs and trained 0; {len(runs) - len(records)} have no record, and are marked so.")

    # Outputs gather apart, so the report holds nothing stale, and --only leaves every other file as it was.
    with tempfile.TemporaryDirectory(dir=out, prefix=".drawing-") as folder:
        settings = {"profile": str(profile.path), "overrides": profile.overrides, "runs": str(store.folder)}
        execute([each.path for each in selected], out / "notebooks", settings | {"out": folder, "train": False})
        names = [name for each in selected for name in each.outputs if not only or name.startswith(only)]
        # An experiment of the user's own, which no notebook reads, still gets its table.
        read = {experiment for each in selected for experiment in each.experiments}
        for experiment in sorted(experiments - read) if not only else ():
            from smclib.report import frames, tables

            frame = frames.results(profile.name, [cell for cell in cells if cell.experiment == experiment], store)
            tables.arms(frame, experiment, against=frame.arm.iloc[0]).save(Path(folder) / experiment)
            names.append(experiment)
        files = [path.replace(out / path.name) for name in names for path in sorted(Path(folder).glob(f"{name}.*"))]

    from smclib.report import page

    shown = [path for path in files if path.suffix in (".png", ".md")]
    page.write(out / "report.html", f"SMC: the {profile.name} profile", profile.summary, shown, records)
    return out / "report.html"
