"""Copying into the user's folder: the notebooks and profiles to edit, and finished records to publish."""

import shutil
from pathlib import Path

from smclib.files import BUNDLED, workspace, write_text
from smclib.plans.profile import Profile, distinct
from smclib.store import Store, results_file, serialise


def init(folder: Path) -> int:
    """Copy notebooks/, params/ and results/ to `folder`, never over a file that is there. Returns how many."""
    copied = 0
    for name in ("notebooks", "params", "results"):
        for source in sorted((BUNDLED / name).rglob("*")):
            target = folder / source.relative_to(BUNDLED)
            if source.is_file() and ".ipynb_checkpoints" not in source.parts and not target.exists():
                target.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(source, target)
                copied += 1
    return copied


def export(profile: Profile, runs: Path | None) -> tuple[Path, int, int]:
    """Add the profile's finished records to its results file. Returns the file, and the runs in it and in all."""
    target = workspace() / "results" / profile.name / "records.jsonl"
    store, planned = Store(runs, results_file(profile.name)), distinct(profile.cells)
    found = {run.id: record for run in planned if (record := store.get(run))}
    for record in found.values():  # a published record names the user's own data without the path to it
        record["config"]["data"] = Path(record["config"]["data"]).name
    records = found | store.published  # what is published stays as it is, even if the plan has moved on
    write_text(target, "".join(serialise(records[key]) for key in sorted(records)))
    return target, len(found), len(planned)
