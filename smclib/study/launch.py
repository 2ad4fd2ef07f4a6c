"""Starting a sweep as a user would want: the cost first, and a question if it is large."""

import math
import os
import time
from collections import Counter
from collections.abc import Sequence
from typing import Any

import torch

from smclib.data import imagenet_files
from smclib.errors import SMCError, say
from smclib.plans import cost
from smclib.store import Run, Store
from smclib.study.sweep import sweep


def launch(runs: Sequence[Run], store: Store, yes: bool = False, fresh: bool = False, **how: Any) -> Counter[str]:
    """Train what is missing, leaving out ImageNet's runs if its files are not here. `how` is as for `sweep`."""
    missing = [run for run in runs if fresh or store.get(run) is None]
    if not imagenet_files.is_present():
        absent = {run.id for run in missing if run.config.data == "imagenet"}
        if absent:
            say(f"Leaving out {len(absent)} ImageNet runs. {imagenet_files.how_to_supply()}.")
        runs, missing = ([run for run in group if run.id not in absent] for group in (runs, missing))
    device = how.get("device")
    if missing:
        say(f"{len(runs)} runs, {len(missing)} of them to train. {cost.describe(missing, device)}")
        kind = cost.kind_of(device)
        at_once = torch.cuda.device_count() if kind == "cuda" else os.cpu_count()
        allowed = (how.get("deadline") or math.inf) - time.time()
        if not yes and min(allowed, cost.estimate(missing)[kind] / (at_once or 1)) > cost.DAY:
            _ask()
    return sweep(cost.cheapest_first((("", run) for run in runs), device), store, fresh=fresh, **how)


def _ask() -> None:
    try:
        answer = input("That may take more than a day. It can be stopped and resumed at any time. Start? [y/N] ")
    except (EOFError, NotImplementedError):
        answer = ""
    if answer.strip().lower() not in ("y", "yes"):
        raise SMCError("nothing was started; pass --yes to start without being asked")
