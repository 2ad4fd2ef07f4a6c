"""Training a run exactly once: reuse its record, or resume its checkpoint, or start it."""

import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import torch

from smclib.data import sources, splits
from smclib.data.dataset import Dataset
from smclib.engine import build, kept, machine, tensor_files
from smclib.engine.feed import batch_edges
from smclib.engine.trainer import Trainer
from smclib.errors import SMCError, say
from smclib.files import check_writable, replacing
from smclib.methods.base import Task
from smclib.recipe import RunConfig
from smclib.registry import DATASETS
from smclib.store import DamagedError, Job, Record, Run, Store

MAX_LOST_SECONDS = 10.0  # a kill loses at most this, or one epoch if that is longer
OnEpoch = Callable[[dict[str, Any]], None]


def train(
    *,
    runs: Path | str | None = None,
    keep: Path | str | None = None,
    fresh: bool = False,
    on: str | None = None,
    verbose: bool = False,
    **settings: Any,
) -> Record:
    """Train one run with the given settings, unless `runs` already holds it, and return its record.

    `keep` is a file for the trained model, and `on` the device, if not the best one present. With `verbose`
    it describes the data and each epoch on standard error.
    """
    (run,), store = sources.identify([RunConfig.of(**settings)]), Store(runs)
    if keep is not None:
        check_writable(Path(keep).parent)
        if Path(keep).is_dir():
            raise SMCError(f"{keep} is a folder; name a file for the kept model")
    job, dataset = Job(run, on, fresh=fresh, keep=keep is not None), None
    if verbose and not store.is_done(job):
        device = machine.find_device(run.config.device or on)
        dataset = sources.load(*run.config.source)
        say(f"{dataset.describe()}\nTraining {run} on {device} ({machine.hardware(device)}).")
    outcome = execute(job, store, _say_epoch if verbose else None, dataset)
    if verbose:
        trained = int(outcome == "trained")
        say(f"Reused {1 - trained} runs and trained {trained}. The record is {store.record_path(run)}")
    record = store.get(run)
    assert record is not None
    if keep is not None and record["status"] == "finished":
        with replacing(Path(keep)) as file:
            file.write(store.model_path(run).read_bytes())
    return record


def _say_epoch(entry: dict[str, Any]) -> None:
    measures = (f"{key.replace('_', ' ')} {value:.2f}" for key, value in entry.items() if isinstance(value, float))
    say(f"Epoch {entry['epoch']}: {', '.join(measures)}")


def execute(job: Job, store: Store, on_epoch: OnEpoch | None = None, dataset: Dataset | None = None) -> str:
    """See that the store has the job's record. Returns "trained", "reused", or "busy" if it would have to wait."""
    if store.is_done(job):
        return "reused"
    with store.claim(job.run, job.wait) as claimed:
        if not claimed:
            return "busy"
        if store.is_done(job):
            return "reused"
        check_writable(store.record_path(job.run).parent)
        store.put(job, _train(job, store, on_epoch, dataset))
    return "trained"


def check(runs: Iterable[Run]) -> None:
    """Raise now whatever one of these runs would raise on starting: bad data, sizes, models, options or devices."""
    seen: set[str] = set()
    datasets: dict[tuple[str, int | None], Dataset] = {}
    for run in runs:
        config = run.config
        sizes = config.train_size, config.test_size, config.val_fraction
        own_method = config.method if config.options or ":" in config.method else None
        key = repr((config.data, config.image_size, sizes, config.model, own_method, config.options, config.device))
        if key not in seen:
            seen.add(key)
            machine.find_device(config.device)
            if (source := (config.data, config.image_size)) not in datasets:
                datasets[source] = sources.load(*source)
            splits.for_run(datasets[source], config)
            with torch.random.fork_rng([]):
                model, _ = build.model_for(config, datasets[source])
                build.method_for(config, Task(model, 1, 2, len(datasets[source].classes), config.seed))


def _train(job: Job, store: Store, on_epoch: OnEpoch | None, dataset: Dataset | None) -> Record:
    started = time.perf_counter()
    run, config, path = job.run, job.run.config, store.checkpoint_path(job.run)
    device = machine.find_device(config.device or job.device)
    if dataset is None:
        dataset = sources.load(*config.source)
    if Run.of(config, run.fingerprint if config.data in DATASETS else dataset.fingerprint).id != run.id:
        raise SMCError("its images, or its model's or method's file, changed after it was planned; start again")
    parts = splits.for_run(dataset, config)
    total_steps = config.epochs * (len(batch_edges(len(parts.train), config.batch_size)) - 1)
    chosen = machine.choose(config, device, job.threads, total_steps)
    checkpoint = _checkpoint(path, device)
    if checkpoint and checkpoint["machine"]["device"] == device.type:  # the same rounding as before
        chosen = chosen._replace(**{key: checkpoint["machine"][key] for key in ("precision", "threads", "compiled")})

    with machine.configured(chosen), tensor_files.saving_behind(path) as save:
        trainer = Trainer(run, dataset, parts, chosen)
        if checkpoint:
            trainer.load_state_dict(checkpoint.pop("trainer"))
        trainer.seconds.update({"startup": time.perf_counter() - started, "checkpoint": 0})
        report = on_epoch or (lambda entry: None)
        for entry in trainer.history:
            report(entry)
        saved = time.perf_counter()
        while not trainer.finished:
            began = time.perf_counter()
            entry = trainer.epoch()
            now = time.perf_counter()
            if not trainer.finished and (now - saved) + (now - began) >= MAX_LOST_SECONDS:  # if we waited one more
                with trainer.timed("checkpoint"):
                    save({"machine": chosen.describe(), "trainer": trainer.state_dict()})
                saved = now
            report(entry)
        record = trainer.conclude()
        if job.keep and not trainer.diverged:
            kept.save_model(store.model_path(run), trainer.model, config, dataset)
    return record


def _checkpoint(path: Path, device: torch.device) -> dict[str, Any] | None:
    try:
        return tensor_files.load(path, device) if path.exists() else None
    except DamagedError as error:
        say(f"{error}. Its run starts again.")
        return None
