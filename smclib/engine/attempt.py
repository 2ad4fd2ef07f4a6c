"""Seeing that a run has its record: reuse it, or resume the run's checkpoint, or start the run."""

import time
from collections.abc import Callable, Iterable
from contextlib import ExitStack

import torch

from smclib import methods
from smclib.data import sources, splits
from smclib.data.dataset import Dataset
from smclib.engine import checkpoints, kept, machine
from smclib.engine.feed import batch_edges
from smclib.engine.lane import Lane
from smclib.engine.scores import Entry
from smclib.engine.trainer import Trainer
from smclib.errors import SMCError
from smclib.files import check_writable
from smclib.registry import DATASETS, is_own
from smclib.store import FORMAT, NUMERICS, Job, Record, Run, Store

MAX_LOST_SECONDS = 10.0  # a kill loses at most this much of a run's time, or one epoch if that is longer
OnEpoch = Callable[[Entry], None]


class Attempt:
    """Advance it until it has an outcome: "trained", "reused", or "busy" if another process has the run."""

    def __init__(self, job: Job, store: Store, on_epoch: OnEpoch, dataset: Dataset | None, lane_number: int) -> None:
        self.job, self.store, self.on_epoch, self.dataset, self.lane_number = job, store, on_epoch, dataset, lane_number
        self.outcome: str | None = None
        self.trainer: Trainer | None = None
        self._writer = checkpoints.Writer(store.checkpoint_path(job.run))
        self._held = ExitStack()
        self._reported = 0  # epochs
        self._saved_at = self._epoch_ended_at = 0.0  # in seconds of this run's own time

    @property
    def is_ready(self) -> bool:
        return self.trainer is None or self.trainer.lane.is_ready(self.trainer.pause)

    def advance(self) -> None:
        if self.trainer is None:
            self._begin()
            return
        trainer, epochs = self.trainer, len(self.trainer.history)
        trainer.advance()
        if trainer.results is not None:
            self._conclude(trainer)
        elif not trainer.trained:
            self._writer.raise_if_failed()  # a checkpoint that could not be written stops the run now, not at its end
        if len(trainer.history) > epochs:
            self._checkpoint_if_due(trainer)
        for entry in trainer.history[self._reported :]:
            self._reported += 1
            self.on_epoch(entry)

    def charge(self, seconds: float) -> None:
        if self.trainer is not None:
            self.trainer.seconds[self.trainer.pause.after] += seconds

    def checkpoint(self) -> None:
        """Save the run where it stands."""
        if self.trainer is not None and self.outcome is None:
            self._writer.start(self.trainer)
            self._writer.finish()

    def close(self) -> None:
        self._writer.close()
        self._held.close()
        trainer, self.trainer = self.trainer, None
        if trainer is not None:
            trainer.close()

    def _begin(self) -> None:
        job, store = self.job, self.store
        if store.is_done(job):
            self.outcome = "reused"
        elif not self._held.enter_context(store.claim(job.run)):
            self._held.close()
            if job.wait:
                time.sleep(0.2)
            else:
                self.outcome = "busy"
        elif store.is_done(job):
            self.outcome = "reused"
        else:
            check_writable(store.record_path(job.run).parent)
            if job.fresh:
                self._writer.path.unlink(missing_ok=True)
            self.trainer = self._resumed()
            self._saved_at = self._epoch_ended_at = sum(self.trainer.seconds.values())

    def _resumed(self) -> Trainer:
        run, config = self.job.run, self.job.run.config
        device = machine.find_device(config.device or self.job.device)
        self.dataset = dataset = self.dataset or sources.load(*config.source)
        if Run.of(config, run.fingerprint if config.data in DATASETS else dataset.fingerprint).id != run.id:
            raise SMCError("its images, or its model's or method's file, changed after it was planned; start again")
        parts = splits.for_run(dataset, config)
        total_steps = config.epochs * (len(batch_edges(len(parts.train), config.batch_size)) - 1)
        chosen = machine.choose(config, device, self.job.threads, total_steps)
        checkpoint = checkpoints.read(self._writer.path, device)
        if checkpoint and checkpoint["machine"]["device"] == device.type:  # the same rounding as before
            chosen = chosen._replace(
                **{key: checkpoint["machine"][key] for key in ("precision", "threads", "compiled")}
            )
        trainer = Trainer(config, dataset, parts, Lane(chosen, self.lane_number))
        if checkpoint:
            with trainer.lane.entered():
                trainer.load_state_dict(checkpoint["trainer"])
                trainer.lane.drain()  # the checkpoint's tensors belong to another stream, which may now reuse them
        return trainer

    def _checkpoint_if_due(self, trainer: Trainer) -> None:
        """At an epoch's end, if waiting one more would put too much at risk."""
        now = sum(trainer.seconds.values())
        at_risk, self._epoch_ended_at = (now - self._saved_at) + (now - self._epoch_ended_at), now
        if at_risk >= MAX_LOST_SECONDS:
            self._writer.start(trainer)
            self._saved_at = now
            trainer.pause = trainer.pause._replace(after="checkpoint")

    def _conclude(self, trainer: Trainer) -> None:
        assert self.dataset is not None
        self._writer.close()  # or a checkpoint might land after the record, and stay
        if self.job.keep and not trainer.diverged:
            with trainer.lane.entered():
                kept.save_model(
                    self.store.model_path(self.job.run), trainer.method.scored, trainer.config, self.dataset
                )
        self.store.put(self.job, record_of(self.job.run, trainer, self.dataset))
        self.outcome = "trained"


def record_of(run: Run, trainer: Trainer, dataset: Dataset) -> Record:
    """docs/records.md describes each field."""
    parts, stepper = trainer.splits, trainer.stepper
    seconds = {kind: trainer.seconds[kind] for kind in ("checkpoint", "compilation", "evaluation", "startup", "train")}
    return {
        "format": FORMAT,
        "id": run.id,
        "numerics": NUMERICS,
        "fingerprint": run.fingerprint,
        "config": run.config.settings(),
        "status": "diverged" if trainer.diverged else "finished",
        "classes": list(dataset.classes),
        "image_size": dataset.image_size,
        "train_size": len(parts.train),
        "val_size": len(parts.val or ()),
        "test_size": len(parts.test),
        **dict.fromkeys(("test_accuracy", "balanced_accuracy", "test_loss", "calibration_error", "best", "selected")),
        **(trainer.results or {}),
        "history": trainer.history,
        "colabels": trainer.scorer.colabels,
        "cost": {"passes": round(trainer.method.passes * len(trainer.history), 5)}
        | {f"{kind}_seconds": round(spent, 3) for kind, spent in seconds.items()},
        "machine": trainer.lane.machine.describe() | {"compiled": stepper.compiles, "graph": bool(stepper.graphs)},
        **machine.software(),
    }


def check(runs: Iterable[Run]) -> None:
    """Raise now whatever one of these runs would raise on starting: bad data, sizes, models, methods or devices."""
    seen: set[str] = set()
    datasets: dict[object, Dataset] = {}
    lane = Lane(machine.Machine(torch.device("cpu"), "float32", torch.get_num_threads(), False))
    for run in runs:
        config = run.config
        own = [name for name in methods.names_of(config.method, config.sam) if is_own(name)]
        sizes = config.train_size, config.test_size, config.val_fraction
        key = repr((config.source, sizes, config.model, own, config.options, config.device))
        if key not in seen:
            seen.add(key)
            machine.find_device(config.device or "cpu")
            if config.source not in datasets:
                datasets[config.source] = sources.load(*config.source)
            Trainer(config, datasets[config.source], splits.for_run(datasets[config.source], config), lane).close()
