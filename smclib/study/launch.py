"""Starting a sweep as a user would want: the cost first, and a question if it is large."""

import os
from collections import Counter
from collections.abc import Sequence
from typing import Any

from smclib.data import imagenet_files
from smclib.errors import SMCError, say
from smclib.plans import cost
from smclib.store import Run, Store
from smclib.study.sweep import sweep

DAY = 86_400


def launch(runs: Sequence[Run], store: Store, yes: bool = False, fresh: bool = False, **how: Any) -> Counter[str]:
    """Train what is missing, leaving out ImageNet's runs if its files are not here. `how` is as for `sweep`."""
    missing = [run for run in runs if fresh or store.get(run) is None]
    if not imagenet_files.is_present():
        absent = {run.id for run in missing if run.config.data == "imagenet"}
        if absent:
            say(f"Leaving out {len(absent)} ImageNet runs. {imagenet_files.how_to_supply()}.")
        runs, missing = ([run for run in group if run.id not in absent] for group in (runs, missing))
    if missing:
        say(f"{len(runs)} runs, {len(missing)} of them to train. {cost.describe(missing)}")
        if not yes and _wall_seconds(missing) > DAY:
            _ask()
    return sweep(runs, store, fresh=fresh, **how)


def _wall_seconds(runs: list[Run]) -> float:
    """On this machine's cores at the slowest speed on record, which is an upper bound where it has a GPU."""
    return max(cost.estimate(runs).values()) / (os.cpu_count() or 1)


def _ask() -> None:
    try:
        answer = input("That may take more than a day. It can be stopped and resumed at any time. Start? [y/N] ")
    except (EOFError, NotImplementedError):
        answer = ""
    if answer.strip().lower() not in ("y", "yes"):
        raise SMCError("nothing was started; pass --yes to start without being asked")
