"""`smc train`: one run, and what a user takes away from it."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from smclib.data import sources
from smclib.engine import machine
from smclib.engine.attempt import OnEpoch
from smclib.engine.run import execute
from smclib.errors import SMCError, in_notebook, say
from smclib.files import check_writable, write_bytes
from smclib.recipe import RunConfig
from smclib.store import Job, Record, Store


def train(
    *,
    runs: Path | str | None = None,
    keep: Path | str | None = None,
    suspects: Path | str | None = None,
    fresh: bool = False,
    on: str | None = None,
    verbose: bool = False,
    **settings: Any,
) -> Record:
    """Train one run with the given settings, unless `runs` already holds it, and return its record.

    `keep` is a file for the trained model, and `suspects` one for the labels to check. `on` is the device, if not
    the best one present. With `verbose` it describes the data and each epoch on standard error.
    """
    if suspects is not None:
        from smclib.practice import sheets  # these bring pandas, which training alone does without
        from smclib.practice import suspects as doubts

        sheets.check(Path(suspects), doubts.COLUMNS)
        settings = {"audit": True} | settings
    (run,), store = sources.identify([RunConfig.of(**settings)]), Store(runs)
    if suspects is not None and not run.config.audit:
        raise SMCError("suspects come from the run's audit, so audit cannot be false")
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
        write_bytes(Path(keep), store.model_path(run).read_bytes())
    if suspects is not None and record["status"] == "finished":
        found = doubts.table(record, run.config, dataset or sources.load(*run.config.source))
        sheets.write(Path(suspects), found)
        if verbose:
            say(f"{doubts.sentence(found)}. They come first in {suspects}")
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
