"""A sweep on this machine: a worker for each GPU, or for each core as memory allows."""

import os
import queue
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import joblib
import torch

from smclib.engine.attempt import check
from smclib.engine.group import Event
from smclib.engine.machine import find_device
from smclib.errors import say
from smclib.memory import allowed_bytes
from smclib.registry import DATASETS, MODELS
from smclib.store import Run, Store
from smclib.study.backlog import Backlog
from smclib.study.worker import Inbox, Worker

PROCESS_MEGABYTES = 900  # torch, and CIFAR


class Slot(NamedTuple):
    device: str
    threads: int
    shares_device: bool = False


def slots(runs: Sequence[Run], device: str | None = None, workers: int | None = None) -> list[Slot]:
    """This depends on the whole plan, not on what is left of it, so an interrupted sweep keeps its thread counts."""
    found, cores = find_device(device), joblib.cpu_count(only_physical_cores=True)
    if found.type == "cpu":
        threads = max(run.config.threads or 1 for run in runs)
        fitting = int(0.85 * allowed_bytes() / 2**20) // (PROCESS_MEGABYTES + max(_megabytes(run) for run in runs))
        devices = ["cpu"] * max(1, min(cores // threads, fitting))
    elif found.type == "cuda" and ":" not in (device or ""):
        devices = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    else:
        devices = [str(found)]
    count = min(workers or len(devices), len(runs))
    allowed = torch.get_num_threads() if "OMP_NUM_THREADS" in os.environ else cores
    threads, in_groups = max(1, min(allowed, cores // count)), found.type == "cuda" and workers is None
    return [Slot(devices[i % len(devices)], threads, in_groups) for i in range(count)]


def _megabytes(run: Run) -> int:
    config = run.config
    side = config.image_size or (DATASETS[config.data].image_size if config.data in DATASETS else 64)
    model, gradients = MODELS.get(config.model, MODELS["vgg19_bn"]), max(part.traits.gradients for part in config.parts)
    return round(model.megabytes * max(1, config.batch_size / 128 * (side / 32) ** 2) * gradients)


class Pool:
    def __init__(self, backlog: Backlog, store: Store, places: list[Slot]) -> None:
        self._backlog, self._store, self._places = backlog, store, places[: len(backlog.open)]
        self._inbox = Inbox()
        self._workers: dict[Worker, Slot] = {}
        self._with_room: list[Worker] = []

    def drive(self) -> None:
        backlog, places = self._backlog, self._places
        try:
            for slot in places:
                self._workers[Worker(self._inbox)] = slot  # it loads torch while the runs are checked
            check(job.run for job in backlog.waiting)
            devices = ", ".join(dict.fromkeys(slot.device for slot in places))
            manner = "several at a time on each" if places[0].shares_device else f"{len(places)} at a time"
            say(f"Training {len(backlog.open)} runs on {devices}: {manner}, {places[0].threads} thread(s) each.")
            while backlog.goes_on:
                while self._with_room and (job := backlog.take()):
                    worker = self._with_room.pop(0)
                    worker.send(job._replace(**self._workers[worker]._asdict()), self._store)
                with suppress(queue.Empty):
                    self._handle(*self._inbox.get(timeout=0.2))
        finally:
            self._stop()

    def _handle(self, worker: Worker, event: Event) -> None:
        if "room" in event:
            self._with_room.append(worker)
        elif "ended" in event:
            self._replace(worker, event["ended"])
        else:
            job = worker.jobs.pop(event["id"]) if "outcome" in event else worker.jobs[event["id"]]
            self._backlog.report(job, event)

    def _replace(self, worker: Worker, cause: str) -> None:
        slot, jobs = self._workers.pop(worker), list(worker.jobs.values())
        worker.close()
        self._with_room = [other for other in self._with_room if other is not worker]
        if len(jobs) > 1:  # any of them may be to blame
            say(f"Training one run at a time on {slot.device}: with {len(jobs)} at once, {cause}.")
            self._backlog.waiting.extendleft(reversed(jobs))
            slot = slot._replace(shares_device=False)
        elif job := jobs[0] if jobs else self._backlog.take():
            # An idle worker's end fails a job too, or one that cannot start would be restarted for ever.
            self._backlog.report(job, {"outcome": "failed", "cause": cause})
        self._workers[Worker(self._inbox)] = slot

    def _stop(self) -> None:
        for worker in self._workers:
            worker.ask_to_stop()  # all of them first, so that they write their checkpoints side by side
        for worker in self._workers:
            worker.close(self._backlog.grace)
        while not self._inbox.empty():
            worker, event = self._inbox.get()
            if "outcome" in event:
                self._handle(worker, event)
