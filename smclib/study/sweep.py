"""Training many runs, so that a sweep which is cut short holds whole comparisons."""

import math
import os
import time
from collections import Counter
from collections.abc import Sequence
from typing import Any

import torch

from smclib.data import imagenet
from smclib.errors import OutOfTime, SMCError, say
from smclib.files import check_writable
from smclib.plans import cost, tuning
from smclib.plans.profile import Cell
from smclib.store import Job, Run, Store
from smclib.study.backlog import Backlog
from smclib.study.cluster import Cluster
from smclib.study.pool import Pool, slots


def launch(cells: Sequence[Cell], store: Store, yes: bool = False, fresh: bool = False, **how: Any) -> Counter[str]:
    """Give the cost, ask if it is large, and train what is missing. `how` is as for `sweep`.

    ImageNet's runs are left out if its files are not here. Tuned cells come last, after their trials.
    """
    device = how.get("device")
    runs = cost.cheapest_first([*tuning.trials(cells), *tuning.decided(cells, store)], device)
    missing = [run for run in runs if fresh or store.get(run) is None]
    if not imagenet.is_present():
        absent = {run.id for run in missing if run.config.data == "imagenet"}
        if absent:
            say(f"Leaving out {len(absent)} ImageNet runs. {imagenet.how_to_supply()}.")
        runs, missing = ([run for run in group if run.id not in absent] for group in (runs, missing))
    if missing:
        say(f"{len(runs)} runs, {len(missing)} of them to train. {cost.describe(missing, device)}")
        kind = cost.kind_of(device)
        at_once = torch.cuda.device_count() if kind == "cuda" else os.cpu_count()
        allowed = (how.get("deadline") or math.inf) - time.time()
        if not yes and min(allowed, cost.estimate(missing)[kind] / (at_once or 1)) > cost.DAY:
            _ask()
    tuned = [cell for cell in cells if cell.trials]
    if not tuned:
        return sweep(runs, store, fresh=fresh, **how)
    later = {cell.run.id for cell in tuning.decided(tuned, store)}
    unkept = {key: value for key, value in how.items() if key != "keep"}
    outcomes = sweep([run for run in runs if run.id not in later], store, fresh=fresh, **unkept)
    winners = cost.cheapest_first(tuning.decided(tuned, store), device)
    # A run stays undecided while another invocation has one of its trials. That invocation will train it.
    outcomes.update(sweep([run for run in winners if tuning.UNDECIDED not in run.id], store, fresh=fresh, **how))
    return outcomes


def _ask() -> None:
    try:
        answer = input("That may take more than a day. It can be stopped and resumed at any time. Start? [y/N] ")
    except (EOFError, NotImplementedError):
        answer = ""
    if answer.strip().lower() not in ("y", "yes"):
        raise SMCError("nothing was started; pass --yes to start without being asked")


def sweep(
    runs: Sequence[Run],
    store: Store,
    *,
    device: str | None = None,
    workers: int | None = None,
    ray: str | None = None,
    fresh: bool = False,
    keep: bool = False,
    wait: bool = True,
    deadline: float | None = None,
) -> Counter[str]:
    """Train, in order, the runs that the store lacks. A failed run lets the others finish, and is then raised.

    With `wait`, it waits for runs that another invocation is training. `deadline` is on the clock of `time.time`.
    """
    jobs = [job for run in runs if not store.is_done(job := Job(run, fresh=fresh, keep=keep, wait=False))]
    outcomes = Counter(reused=len(runs) - len(jobs), trained=0)
    if not jobs:
        say(f"Reused {len(runs)} runs and trained 0.")
        return outcomes
    check_writable(store.folder / "records")
    backlog = Backlog(jobs, wait, deadline)
    try:
        with backlog.bar:
            if ray is None:
                Pool(backlog, store, slots(runs, device, workers)).drive()
            else:
                Cluster(backlog, store, ray, device, workers).drive()
    except (KeyboardInterrupt, SystemExit):
        say("Stopped. Finished runs are kept, and the others will go on from their checkpoints.")
        raise
    outcomes.update(backlog.outcomes)
    elsewhere = f" Other invocations have {outcomes['busy']} more." if outcomes["busy"] else ""
    say(f"Reused {outcomes['reused']} runs and trained {outcomes['trained']}.{elsewhere}")
    if backlog.failures:
        heading = f"{len(backlog.failures)} of {len(runs)} runs failed; the others are kept."
        raise SMCError("\n  ".join([heading, *backlog.failures]))
    if left := [job.run for job in jobs if job.run.id in backlog.open]:
        begun = sum(store.checkpoint_path(run).exists() for run in left)
        raise OutOfTime(
            f"Time is up, with {len(left)} runs left, {begun} of them part-way. The same command goes on from here.\n"
            + cost.describe(left, device)
        )
    return outcomes
