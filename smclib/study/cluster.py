"""A sweep on a Ray cluster. Nodes need no shared disk: data goes out, and checkpoints and records come back."""

import logging
import os
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from smclib.data import sources
from smclib.data.dataset import Dataset
from smclib.engine.attempt import check
from smclib.engine.group import Event, Group
from smclib.errors import SMCError, say
from smclib.files import write_bytes
from smclib.store import Job, Store
from smclib.study.backlog import Backlog
from smclib.study.worker import FOR_GROUPS, sendable

RETRIES = 3  # for a run whose node or process was lost; an error in the run itself is reported at once
REPORT_SECONDS = 2  # how long a node trains before it reports


class Report(NamedTuple):
    events: list[Event]  # the last one of a trained run has its "record"
    files: dict[Path, bytes]  # new checkpoints and kept models, by their path in the runs folder
    has_room: bool


class Node:
    """A Ray actor: a group of runs on one GPU or core, with a runs folder of its own."""

    def __init__(self) -> None:
        for name, value in FOR_GROUPS.items():
            os.environ.setdefault(name, value)
        self._folder = tempfile.TemporaryDirectory()
        self._store, self._group = Store(self._folder.name), Group(self._note)
        self._events: list[Event] = []
        self._sent: dict[Path, int] = {}  # the time at which each file was written, when the driver last had it

    def _note(self, job: Job, event: Event) -> None:
        self._events.append(sendable(job, event) | {"record": self._store.get(job.run) if "outcome" in event else None})

    def work(self, job: Job | None = None, dataset: Dataset | None = None, checkpoint: bytes | None = None) -> Report:
        if job is not None:
            if checkpoint is not None:
                write_bytes(self._store.checkpoint_path(job.run), checkpoint)
            self._group.add(job, self._store, dataset)
        until, had_room = time.time() + REPORT_SECONDS, self._group.has_room
        while len(self._group) and time.time() < until and (had_room or not self._group.has_room):
            self._group.turn()
        return self._report()

    def stop(self) -> Report:
        self._group.stop()
        return self._report()

    def _report(self) -> Report:
        files = {}
        for path in self._store.folder.glob("*/*.pt"):
            if self._sent.get(path) != (written := path.stat().st_mtime_ns):
                self._sent[path], files[path.relative_to(self._store.folder)] = written, path.read_bytes()
        events, self._events = self._events, []
        return Report(events, files, self._group.has_room)

    def clean(self) -> None:
        self._folder.cleanup()


@dataclass
class _Remote:
    actor: Any
    call: Any  # the one whose report is awaited
    started: bool = False
    jobs: dict[str, tuple[Job, ExitStack]] = field(default_factory=dict)  # each with its lock


class Cluster:
    def __init__(self, backlog: Backlog, store: Store, address: str, device: str | None, workers: int | None) -> None:
        if address in ("", "local"):  # Ray would start a cluster of its own
            raise SMCError("--ray takes the address of a running cluster; leave it out to use this machine")
        if device not in (None, "cpu", "cuda"):
            raise SMCError(f"on Ray the device is cpu or cuda, not {device}; Ray chooses among the GPUs")
        try:
            import ray
        except ImportError:
            raise SMCError('--ray needs Ray: in the checkout, run pip install ".[ray]"') from None
        self._ray, self._backlog, self._store = ray, backlog, store
        self._address, self._device, self._workers = address, device, workers
        self._remotes: list[_Remote] = []
        self._datasets: dict[object, Any] = {}
        self._losses: Counter[str] = Counter()

    def drive(self) -> None:
        ray, backlog = self._ray, self._backlog
        check(job.run for job in backlog.waiting)
        try:
            ray.init(self._address, logging_level=logging.ERROR, log_to_driver=False)
        except (ConnectionError, ValueError) as error:
            raise SMCError(f"cannot reach a Ray cluster at {self._address}: {error}") from None
        with ExitStack() as cleanup:
            cleanup.callback(ray.shutdown)
            cleanup.callback(self._stop)
            resources = ray.cluster_resources()
            self._device = self._device or ("cuda" if resources.get("GPU") else "cpu")
            on_gpus = self._device == "cuda"
            self._threads = max(1, int(resources.get("CPU", 1) / resources.get("GPU", 8) / 2)) if on_gpus else 1
            cores = max(job.run.config.threads or self._threads for job in backlog.waiting)
            node = ray.remote(num_cpus=cores, num_gpus=int(on_gpus))(Node)
            say(f"Training {len(backlog.open)} runs on Ray, {'on its GPUs' if on_gpus else 'a core for each run'}.")
            while backlog.goes_on:
                self._ask_for_nodes(node)
                ready = ray.wait([remote.call for remote in self._remotes], timeout=0.5)[0]
                for remote in [remote for remote in self._remotes if remote.call in ready]:
                    self._serve(remote)

    def _ask_for_nodes(self, node: Any) -> None:
        """Ask for up to twice as many as have started: an autoscaler grows only while requests are waiting."""
        started, unstarted = sum(each.started for each in self._remotes), [e for e in self._remotes if not e.started]
        now = int(self._ray.cluster_resources().get("GPU" if self._device == "cuda" else "CPU", 0))
        wanted = min(len(self._backlog.waiting), (self._workers or 2 * max(1, now)) - started)
        for remote in unstarted[max(0, wanted) :]:
            self._dismiss(remote)
        for _ in range(wanted - len(unstarted)):
            actor = node.remote()
            self._remotes.append(_Remote(actor, actor.work.remote()))

    def _serve(self, remote: _Remote) -> None:
        try:
            report = self._ray.get(remote.call)
        except self._ray.exceptions.RayError as error:
            self._lose(remote, f"{type(error).__name__}: {str(error).strip().splitlines()[-1]}")
            return
        remote.started, remote.call = True, None
        self._collect(remote, report)
        order = self._next_order(remote) if report.has_room else ()
        if remote.jobs or self._backlog.waiting:
            time.sleep(0 if remote.jobs else 0.2)  # all that is waiting is with other invocations
            remote.call = remote.actor.work.remote(*order)
        else:
            self._dismiss(remote)

    def _next_order(self, remote: _Remote) -> tuple[Any, ...]:
        """Claim the next job for this node. Only what can start is claimed, so other invocations can share the rest."""
        store = self._store
        while job := self._backlog.take():
            lock, config, checkpoint = ExitStack(), job.run.config, store.checkpoint_path(job.run)
            claimed = lock.enter_context(store.claim(job.run))
            if not claimed or store.is_done(job):
                lock.close()
                self._backlog.report(job, {"outcome": "reused" if claimed else "busy"})
                continue
            remote.jobs[job.run.id] = job, lock
            if job.fresh and not self._losses[job.run.id]:
                checkpoint.unlink(missing_ok=True)
            if config.source not in self._datasets:  # ImageNet is too large to send, so each node reads its own
                dataset = None if config.data == "imagenet" else sources.load(*config.source).in_memory()
                self._datasets[config.source] = self._ray.put(dataset)
            shares = self._device == "cuda" and self._workers is None and not self._losses[job.run.id]
            there = job._replace(device=self._device, threads=self._threads, fresh=False, shares_device=shares)
            return there, self._datasets[config.source], checkpoint.read_bytes() if checkpoint.exists() else None
        return ()

    def _collect(self, remote: _Remote, report: Report) -> None:
        for path, content in report.files.items():
            if path.stem in remote.jobs:
                write_bytes(self._store.folder / path, content)
        for event in report.events:
            job, lock = remote.jobs.pop(event["id"]) if "outcome" in event else remote.jobs[event["id"]]
            if "outcome" in event:
                with lock:
                    if event["record"] is not None:
                        self._store.put(job, event["record"])
            self._backlog.report(job, event)

    def _lose(self, remote: _Remote, cause: str) -> None:
        self._dismiss(remote)
        jobs = [job for job, _ in remote.jobs.values()]
        if not remote.started and (job := self._backlog.take()):  # so a node that cannot start is not tried for ever
            jobs.append(job)
        for job in jobs:
            self._losses[job.run.id] += 1
            if self._losses[job.run.id] > RETRIES:
                self._backlog.report(job, {"outcome": "failed", "cause": cause})
            else:
                self._backlog.waiting.appendleft(job)

    def _dismiss(self, remote: _Remote) -> None:
        self._remotes.remove(remote)
        for _, lock in remote.jobs.values():
            lock.close()
        if remote.started:
            self._ray.wait([remote.actor.clean.remote()], timeout=0.5)
        self._ray.kill(remote.actor)

    def _stop(self) -> None:
        """Bring each unfinished run's checkpoint home."""
        calls = [(remote, remote.call) for remote in self._remotes if remote.jobs and remote.call is not None]
        calls += [(remote, remote.actor.stop.remote()) for remote in self._remotes if remote.jobs]
        until = time.time() + self._backlog.grace
        for remote, call in calls:
            with suppress(self._ray.exceptions.RayError):  # its last checkpoint will have to do
                self._collect(remote, self._ray.get(call, timeout=max(0.1, until - time.time())))
        for remote in list(self._remotes):
            self._dismiss(remote)
