"""The user's folder: the notebooks and profiles to edit, the published records, and where figures go."""

import re
import shutil
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from smclib.files import BUNDLED, workspace, write_text
from smclib.plans.profile import Profile, needed
from smclib.store import Store, read_lines, results_file, serialise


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


def open_store(runs: Path | str | None, profile: str = "") -> Store:
    """The runs folder, backed by every published record. A run has one identity, whichever profile asks for it."""
    store = Store(runs, results_file(profile))
    names = {path.parent.name for root in (workspace(), BUNDLED) for path in root.glob("results/*/records.jsonl")}
    for name in sorted(names - {profile}):
        store.published = {record["id"]: record for record in read_lines(results_file(name))} | store.published
    return store


def export(profile: Profile, runs: Path | None) -> tuple[Path, int, int]:
    """Add the profile's finished records to its results file. Returns the file, and the runs in it and in all."""
    target = workspace() / "results" / profile.name / "records.jsonl"
    cells = profile.select(profile.experiments)
    profile.check_effect(cells)
    store = Store(runs, results_file(profile.name))
    planned = needed(cells, store)
    found = {run.id: record for run in planned if (record := store.get(run))}
    for record in found.values():  # a published record names the user's own data without the path to it
        record["config"]["data"] = Path(record["config"]["data"]).name
    records = found | store.published  # what is published stays as it is, even if the plan has moved on
    if records:
        write_text(target, "".join(serialise(records[key]) for key in sorted(records)))
    return target, len(found), len(planned)


def changed(name: str, changes: Mapping[str, Any]) -> str:
    """A profile's name, followed by what was changed in it."""
    shown = {key: Path(str(value)).name if key == "data" else value for key, value in changes.items()}
    words = ", ".join(f"{key}={value}" for key, value in shown.items()).replace("'", "")
    return f"{name} with {words}" if changes else name


def figures(name: str, changes: Mapping[str, Any]) -> Path:
    """Where a profile's figures go. Changed settings get a folder of their own, and so never overwrite them."""
    if changes:
        words = re.sub(r"[^\w.=]+", "-", changed(name, changes)).strip("-.")
        name = words if len(words) <= 80 else f"{words[:70]}-{zlib.crc32(words.encode()):08x}"
    return workspace() / "figures" / name
