"""The runs that one process holds, taking turns. On a GPU their work overlaps, as each has streams of its own."""

import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch

from smclib.data.dataset import Dataset
from smclib.engine import proof
from smclib.engine.attempt import Attempt
from smclib.engine.lane import set_threads
from smclib.engine.trainer import REPLAYS_A_PIECE, Trainer
from smclib.errors import say_once
from smclib.store import Job, Store

MAX_RUNS = 12  # each takes two of torch's 32 streams
Event = dict[str, Any]  # {"epoch": history entry}, or at the end {"outcome": ...} and for "failed" an "error"


class Group:
    """Add jobs while it has room, and let it take turns. It holds `size` runs at first, and on a GPU learns better."""

    def __init__(self, report: Callable[[Job, Event], None], size: int = 1) -> None:
        self.report, self.size, self.most = report, size, MAX_RUNS
        self.attempts: list[Attempt] = []
        self._set_aside: deque[tuple[Job, Store, Dataset | None]] = deque()  # for lack of memory
        self._verdicts: dict[tuple[Any, ...], int] = {}

    def __len__(self) -> int:
        return len(self.attempts) + len(self._set_aside)

    @property
    def has_room(self) -> bool:
        """A run that cannot be replayed keeps the host busy, so no more join while one is here, or may be."""
        sharing = [attempt.trainer for attempt in self.attempts if attempt.job.shares_device]
        return len(self) < self.size and all(trainer and trainer.stepper.capture for trainer in sharing)

    def add(self, job: Job, store: Store, dataset: Dataset | None = None) -> None:
        for other in self.attempts:  # runs that share their data set share its copy on the device too
            if (other.job.run.fingerprint, other.job.run.config.source) == (job.run.fingerprint, job.run.config.source):
                dataset = other.dataset or dataset
        lane = min(set(range(len(self.attempts) + 1)) - {other.lane_number for other in self.attempts})
        self.attempts.append(Attempt(job, store, lambda entry: self.report(job, {"epoch": entry}), dataset, lane))

    def turn(self) -> None:
        """Advance each run that can go on. All of them share the time that it takes."""
        if self._set_aside and len(self.attempts) < self.size:
            self.add(*self._set_aside.popleft())
        active = self.attempts[: self.size]
        works = [partial(self._advance, attempt) for attempt in active if attempt.is_ready]
        for work in works or [partial(time.sleep, 1e-4)]:
            started = time.perf_counter()
            work()
            training = [attempt for attempt in active if attempt.trainer is not None]
            for attempt in training:
                attempt.charge((time.perf_counter() - started) / len(training))

    def _advance(self, attempt: Attempt) -> None:
        try:
            attempt.advance()
            if trainer := attempt.trainer:
                set_threads(trainer.lane.machine.threads)  # so that its lane need not switch them at every piece
                if (
                    attempt.job.shares_device
                    and trainer.pause.after == "compilation"
                    and len(trainer.stepper.graphs) == 1
                ):
                    self._resize(trainer)
            event: Event = {"outcome": attempt.outcome}
        except Exception as error:
            event = {"outcome": "failed", "error": error}
        if event["outcome"] is None:
            return
        self.attempts.remove(attempt)
        attempt.close()
        if isinstance(event.get("error"), torch.OutOfMemoryError) and self.attempts:
            self.size = self.most = min(self.size, len(self.attempts))
            self._set_aside.append((attempt.job, attempt.store, attempt.dataset))  # to go on from its checkpoint
            event.clear()  # the error's traceback holds the run's memory
        else:
            self.report(attempt.job, event)

    def _resize(self, newcomer: Trainer) -> None:
        """Grow while each new run's work is hidden beside the others', and while memory allows."""
        active = [attempt.trainer for attempt in self.attempts[: self.size] if attempt.trainer is not None]
        others = [trainer for trainer in active if trainer.stepper.graphs and trainer is not newcomer]
        key = len(others), newcomer.config.model, newcomer.config.batch_size, newcomer.feed.dataset.image_size
        try:
            if key not in self._verdicts:
                self._verdicts[key] = _verdict(others, newcomer) if others else 1
        except proof.MismatchError as error:
            say_once(f"Training one run at a time on each GPU: when several were replayed together, {error}")
            self.size = self.most = 1
            return
        change = self._verdicts[key] if _has_memory(newcomer, len(active)) else min(0, self._verdicts[key])
        self.size = max(1, min(self.most, len(active) + change))

    def stop(self) -> None:
        """Checkpoint every run where it stands, and let go of it."""
        with ExitStack() as ending:
            ending.callback(self.close)
            for attempt in self.attempts:
                ending.callback(attempt.checkpoint)

    def close(self) -> None:
        while self.attempts:
            self.attempts.pop().close()


def _has_memory(trainer: Trainer, runs: int) -> bool:
    """Whether the GPU has room for two more runs of the present ones' size."""
    device = trainer.lane.machine.device
    return device.type != "cuda" or torch.cuda.mem_get_info(device)[0] > 2 * torch.cuda.memory_reserved(device) / runs


def _verdict(others: list[Trainer], newcomer: Trainer) -> int:
    """Prove that the runs can be replayed together, and time it: 1 if more would pay, -1 if this one slows them."""
    everyone = [*others, newcomer]
    for trainer, found in zip(everyone, _changes(everyone), strict=True):
        proof.compare(found, _changes([trainer])[0], _changes([trainer])[0])
    with _undone(everyone):
        with_it, without_it, by_itself = (
            min(_seconds(runs), _seconds(runs)) for runs in (everyone, others, [newcomer])
        )
    added = (with_it - without_it) / by_itself
    return 1 if added < 0.8 else 0 if added < 1 else -1


def _changes(trainers: list[Trainer]) -> list[proof.Changes]:
    """What a few of these runs' steps would change, if replayed at the same time."""
    with _undone(trainers) as befores:
        for number in range(1, proof.PROOF_STEPS + 1):
            for trainer in trainers:
                _replay_varied(trainer, number)
        found = []
        for trainer, before in zip(trainers, befores, strict=True):
            with trainer.lane.entered():
                found.append(proof.changes(trainer.step, before))
    return found


def _replay_varied(trainer: Trainer, number: int) -> None:
    graph = next(iter(trainer.stepper.graphs.values()))
    with trainer.lane.entered():
        trainer.stepper.replay(graph, proof.varied(trainer.step, graph.example, number))


def _seconds(trainers: list[Trainer]) -> float:
    """How long a piece of each of these runs takes, if they are replayed at the same time."""
    started = time.perf_counter()
    for trainer in trainers:
        with trainer.lane.entered():
            for _ in range(REPLAYS_A_PIECE):
                next(iter(trainer.stepper.graphs.values())).replay()
    for trainer in trainers:
        trainer.lane.drain()
    return time.perf_counter() - started


@contextmanager
def _undone(trainers: list[Trainer]) -> Iterator[list[Any]]:
    """`proof.undone` for each run, in its own lane. The block starts and ends with the device idle."""
    undoing, befores = [ExitStack() for _ in trainers], []
    try:
        for trainer, undo in zip(trainers, undoing, strict=True):
            with trainer.lane.entered():
                befores.append(undo.enter_context(proof.undone(trainer.step, trainer.lane)))
            trainer.lane.drain()
        yield befores
    finally:
        for trainer, undo in zip(trainers, undoing, strict=True):
            with trainer.lane.entered():
                undo.close()
            trainer.lane.drain()
