"""Training many runs: longest first, on every GPU or core, under one progress display."""

import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from smclib.errors import SMCError, say
from smclib.files import check_writable
from smclib.plans import cost
from smclib.registry import DATASETS, MODELS
from smclib.store import Job, Run, Store
from smclib.study.worker import Event, Worker

PROCESS_MEGABYTES = 900  # torch, and CIFAR
Listener = Callable[[Job, Event], None]


class Slot(NamedTuple):
    device: str
    threads: int


def slots(runs: Sequence[Run], device: str | None = None, workers: int | None = None) -> list[Slot]:
    """A worker for each GPU, or for each core as memory allows.

    This depends on the whole plan, not on what is left of it, so an interrupted sweep keeps its thread counts.
    """
    import joblib
    import torch

    from smclib.engine.machine import find_device

    found, cores = find_device(device), joblib.cpu_count(only_physical_cores=True)
    if found.type == "cpu":
        threads = max(run.config.threads or 1 for run in runs)
        fitting = _memory_megabytes() // (PROCESS_MEGABYTES + max(_megabytes(run) for run in runs))
        devices = ["cpu"] * max(1, min(cores // threads, fitting))
    elif found.type == "cuda" and ":" not in (device or ""):
        devices = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    else:
        devices = [str(found)]
    count = min(workers or len(devices), len(runs))
    return [Slot(devices[i % len(devices)], max(1, cores // count)) for i in range(count)]


def _megabytes(run: Run) -> int:
    config = run.config
    side = config.image_size or (DATASETS[config.data].image_size if config.data in DATASETS else 64)
    model = MODELS.get(config.model, MODELS["vgg19_bn"])
    return round(model.megabytes * max(1, config.batch_size / 128 * (side / 32) ** 2) * (1 + (config.method == "dlb")))


def _memory_megabytes() -> int:
    import psutil

    limit = Path("/sys/fs/cgroup/memory.max")  # a container may be allowed less than its host has
    allowed = limit.read_text().strip() if limit.exists() else "max"
    return int(0.85 * min(psutil.virtual_memory().total, float(allowed.replace("max", "inf"))) / 2**20)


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
    """Train the runs that the store lacks. A failed run lets the others finish, and is then raised."""
    jobs = [job for run in runs if not store.is_done(job := Job(run, fresh=fresh, keep=keep, wait=False))]
    outcomes = Counter(reused=len(runs) - len(jobs), trained=0)
    failures: list[str] = []
    if jobs:
        check_writable(store.folder / "records")
        jobs.sort(key=lambda job: -cost.seconds(job.run.config))
        with _Progress(jobs, outcomes, failures) as progress:
            if ray is None:
                _in_pool(jobs, store, slots(runs, device, workers), progress)
            else:
                from smclib.study.cluster import on_cluster

                on_cluster(jobs, store, ray, progress)
    say(f"Reused {outcomes['reused']} runs and trained {outcomes['trained']}.")
    if failures:
        raise SMCError("\n  ".join([f"{len(failures)} of {len(runs)} runs failed; the others are kept.", *failures]))
    return outcomes


class _Progress:
    """One bar for the whole sweep, weighted by each run's estimated cost."""

    def __init__(self, jobs: list[Job], outcomes: Counter[str], failures: list[str]) -> None:
        self._outcomes, self._failures, self._lock = outcomes, failures, threading.Lock()
        self._weights = {job.run.id: cost.seconds(job.run.config) for job in jobs}
        self._shown: dict[str, float] = {}
        self._ended, self._logged = 0, time.monotonic()

    def __enter__(self) -> "_Progress":
        from tqdm import tqdm

        # With disable=None the bar shows only on a terminal, so logs and saved notebooks hold none.
        layout = "{percentage:3.0f}%|{bar}| {desc} [{elapsed}<{remaining}]"
        self._bar = tqdm(
            total=sum(self._weights.values()) * 1.0001, bar_format=layout, disable=None, leave=False, delay=1
        )
        return self

    def __exit__(self, *_: object) -> None:
        self._bar.close()

    def __call__(self, job: Job, event: Event) -> None:
        run = job.run
        with self._lock:
            share = event["epoch"]["epoch"] / run.config.epochs if "epoch" in event else 1
            if "outcome" in event:
                self._ended += 1
                self._outcomes[event["outcome"]] += 1
                if event["outcome"] == "failed":
                    self._failures.append(f"{run}: {event['cause']}")
                    self._bar.clear()
                    say(f"Failed: {run}")
                elif self._bar.disable and time.monotonic() - self._logged > 60:  # a log gets a line a minute
                    self._logged = time.monotonic()
                    say(f"{self._ended} of {len(self._weights)} runs are done.")
            self._bar.set_description_str(f"{self._ended}/{len(self._weights)} runs", refresh=False)
            self._bar.update((share - self._shown.get(run.id, 0)) * self._weights[run.id])
            self._shown[run.id] = share


def _in_pool(jobs: list[Job], store: Store, places: list[Slot], listener: Listener) -> None:
    from smclib.engine.run import check

    waiting, places = deque(jobs), places[: len(jobs)]

    def serve(worker: Worker, slot: Slot) -> None:
        while True:
            try:
                job = waiting.popleft()._replace(device=slot.device, threads=slot.threads)
            except IndexError:
                return
            for event in worker.run(job, store):
                if event.get("outcome") == "busy":  # another invocation has it: do the rest, then wait for it
                    waiting.append(job._replace(wait=True, fresh=False))
                elif not stopping.is_set():
                    listener(job, event)

    stopping = threading.Event()
    with ThreadPoolExecutor(len(places)) as threads, ExitStack() as cleanup:
        workers = [Worker() for _ in places]
        for worker in workers:
            cleanup.callback(worker.close)
            worker.start()  # it loads torch while the runs are checked
        cleanup.callback(stopping.set)
        check(job.run for job in jobs)
        devices = ", ".join(dict.fromkeys(slot.device for slot in places))
        say(f"Training {len(jobs)} runs on {devices}: {len(places)} at a time, {places[0].threads} thread(s) each.")
        for served in [threads.submit(serve, worker, slot) for worker, slot in zip(workers, places, strict=True)]:
            served.result()
