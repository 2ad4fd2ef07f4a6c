"""Training one run in this process."""

import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import torch

from smclib.data import sources
from smclib.data.dataset import Dataset
from smclib.engine import machine
from smclib.engine.attempt import OnEpoch
from smclib.engine.group import Event, Group
from smclib.engine.lane import set_threads
from smclib.errors import SMCError, in_notebook, say
from smclib.files import check_writable, replacing
from smclib.recipe import RunConfig
from smclib.store import Job, Record, Store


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
        say(f"{dataset.describe(run.config)}\nTraining {run} on {device} ({machine.hardware(device)}).")
    with _showing_epochs(run.config.epochs, verbose) as on_epoch:
        outcome = execute(job, store, on_epoch, dataset)
    if verbose:
        trained = int(outcome == "trained")
        say(f"Reused {1 - trained} runs and trained {trained}. The record is {store.record_path(run)}")
    record = store.get(run)
    assert record is not None
    if keep is not None and record["status"] == "finished":
        with replacing(Path(keep)) as file:
            file.write(store.model_path(run).read_bytes())
    return record


@contextmanager
def _showing_epochs(epochs: int, verbose: bool) -> Iterator[OnEpoch | None]:
    if verbose or not in_notebook():
        yield _say_epoch if verbose else None
        return
    from tqdm.auto import tqdm

    with tqdm(total=epochs, unit="epoch", leave=False) as bar:
        yield lambda entry: bar.update()


def _say_epoch(entry: dict[str, Any]) -> None:
    measures = (f"{key.replace('_', ' ')} {value:.2f}" for key, value in entry.items() if isinstance(value, float))
    say(f"Epoch {entry['epoch']}: {', '.join(measures)}")


def execute(job: Job, store: Store, on_epoch: OnEpoch | None = None, dataset: Dataset | None = None) -> str:
    """See that the store has the job's record. Returns "trained", "reused", or "busy" if it would have to wait."""
    events: list[Event] = []
    group = Group(lambda job, event: events.append(event))
    group.add(job, store, dataset)
    with _signals_held() as signals, ExitStack() as cleanup:
        cleanup.callback(set_threads, torch.get_num_threads())
        cleanup.callback(group.close)
        while not signals:
            group.turn()
            while events:
                event = events.pop(0)
                if "error" in event:
                    raise event["error"]
                if "outcome" in event:
                    return event["outcome"]
                if on_epoch:
                    on_epoch(event["epoch"])
        group.stop()
    raise SMCError("the run was stopped; the same call goes on from its checkpoint")


@contextmanager
def _signals_held() -> Iterator[list[int]]:
    """Ctrl-C and SIGTERM wait until the block ends, so that it can finish a step and save. A second one does not."""
    held: list[int] = []
    in_main = threading.current_thread() is threading.main_thread()
    usual: dict[int, Any] = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM) if in_main}
    usual = {number: handler for number, handler in usual.items() if handler not in (None, signal.SIG_IGN)}

    def release() -> None:
        for number, handler in usual.items():
            signal.signal(number, handler)

    def hold(number: int, frame: object) -> None:
        held.append(number)
        release()

    for number in usual:
        signal.signal(number, hold)
    try:
        yield held
    finally:
        release()
    for number in held:
        signal.raise_signal(number)
