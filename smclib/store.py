"""A run's identity, and the folder that stores its record. docs/records.md describes the format."""

import base64
import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple, Self

import filelock
import numpy as np
from pydantic_core import from_json

from smclib import own_code
from smclib.errors import SMCError, say
from smclib.files import BUNDLED, workspace, write_text, writing
from smclib.recipe import AUTOAUGMENT_FILL, RunConfig, default_of
from smclib.registry import is_own

FORMAT = 1  # of records; checkpoints and kept models have versions of their own
NUMERICS = 1  # raise it with any change that alters a run's result by more than rounding
EXAMPLES = 6  # validation images whose logits go into the record, for the explorer's soft labels

Record = dict[str, Any]
_REQUIRED = {"id", "config", "status", "history", "test_accuracy", "best", "selected", "cost", "machine"}


class DamagedError(SMCError):
    """A stored file that is cut short or is not what its name says."""


class Run(NamedTuple):
    """A config, tied to the content of its data and of the user's own code."""

    config: RunConfig
    fingerprint: str
    id: str

    @classmethod
    def of(cls, config: RunConfig, fingerprint: str) -> Self:
        # A setting at its default is left out, so that adding a setting leaves every stored identity as it is.
        # Changing a default would make old identities mean something else, and so needs NUMERICS raised.
        settings = {key: value for key, value in config.settings().items() if value != default_of(key)}
        if config.augment == "autoaugment":  # this keeps them apart from stored runs that filled with black
            settings["fill"] = AUTOAUGMENT_FILL
        code = [own_code.digest(name) for name in (config.model, *config.method.split("+")) if is_own(name)]
        identity = json.dumps([settings | {"data": fingerprint}, code, NUMERICS], sort_keys=True)
        return cls(config, fingerprint, hashlib.sha256(identity.encode()).hexdigest()[:16])

    def __str__(self) -> str:
        config = self.config
        return f"{config.label}, {config.model}, {Path(config.data).name}, seed {config.seed} ({self.id})"


class Job(NamedTuple):
    """A run, and how to carry it out. Nothing here but the run is part of its identity."""

    run: Run
    device: str | None = None
    threads: int | None = None
    fresh: bool = False  # train it even if it has a record
    keep: bool = False  # store its weights too
    wait: bool = True  # for another process that is training it
    shares_device: bool = False  # whether its GPU may take more runs beside it


def check_format(stored: Any, source: object, newest: int = FORMAT) -> None:
    if not isinstance(stored, dict) or not isinstance(stored.get("format"), int):
        raise DamagedError(f"{source} is damaged: it has no format version")
    if stored["format"] > newest:
        raise SMCError(f"{source} has format version {stored['format']}; this smclib reads {newest}. Upgrade smclib")


def parse(text: bytes, source: object) -> Record:
    try:
        record = from_json(text)
    except ValueError as error:
        raise DamagedError(f"{source} is damaged: {error}") from None
    check_format(record, source)
    if missing := _REQUIRED - record.keys():
        raise DamagedError(f"{source} is damaged: it lacks {', '.join(sorted(missing))}")
    return record


def serialise(record: Record) -> str:
    return json.dumps(record, separators=(",", ":"), allow_nan=False) + "\n"


def packed(values: np.ndarray, kind: str) -> str:
    """An array with a value for each image, as text for a record. `kind` is its NumPy type."""
    return base64.b64encode(values.astype(kind).tobytes()).decode()


def unpacked(text: str, kind: str) -> np.ndarray:
    return np.frombuffer(base64.b64decode(text), kind)


def val_score(entry: dict[str, Any]) -> float:
    """What epochs and runs are chosen by. A run that balances its classes is judged by balanced accuracy."""
    return entry.get("val_balanced_accuracy", entry["val_accuracy"])


def read_lines(path: Path) -> Iterator[Record]:
    """The records in a results file, one a line."""
    with path.open("rb") as file:
        for number, line in enumerate(file, start=1):
            if line.strip():
                yield parse(line, f"{path}, line {number},")


def results_file(profile: str) -> Path:
    """The profile's published records: those exported here, or else those that came bundled."""
    here, bundled = (root / "results" / profile / "records.jsonl" for root in (workspace(), BUNDLED))
    return here if here.exists() else bundled


class Store:
    """The user's runs folder. Records in `published`, a results file, serve where the folder has none."""

    def __init__(self, folder: Path | str | None = None, published: Path | None = None) -> None:
        self.folder = Path(folder or workspace() / "runs").expanduser().resolve()
        self.published = {r["id"]: r for r in read_lines(published)} if published and published.exists() else {}
        self._reported: set[Path] = set()

    def record_path(self, run: Run) -> Path:
        return self.folder / "records" / f"{run.id}.json"

    def checkpoint_path(self, run: Run) -> Path:
        return self.folder / "checkpoints" / f"{run.id}.pt"

    def model_path(self, run: Run) -> Path:
        return self.folder / "models" / f"{run.id}.pt"

    def read(self, path: Path) -> Record | None:
        """The record at `path`. A damaged one counts as missing, so its run is trained again."""
        try:
            record = parse(path.read_bytes(), path)
            if record["id"] != path.stem:
                raise DamagedError(f"{path} is damaged: it holds the record of another run, {record['id']}")
            return record
        except (FileNotFoundError, NotADirectoryError):
            return None
        except DamagedError as error:
            if path not in self._reported:
                self._reported.add(path)
                say(f"{error}. Its run counts as missing.")
            return None

    def get(self, run: Run) -> Record | None:
        return self.read(self.record_path(run)) or self.published.get(run.id)

    def __iter__(self) -> Iterator[Record]:
        return filter(None, map(self.read, sorted(self.folder.glob("records/*.json"))))

    def is_done(self, job: Job) -> bool:
        record = None if job.fresh else self.get(job.run)
        if record is None:
            return False
        return not job.keep or record["status"] == "diverged" or self.model_path(job.run).exists()

    def put(self, job: Job, record: Record) -> None:
        """Store the record; only then drop the checkpoint, and any half-written one that a kill left behind."""
        run = job.run
        if job.fresh and (not job.keep or record["status"] == "diverged"):
            self.model_path(run).unlink(missing_ok=True)  # those weights belong to the record that is replaced
        if job.fresh or self.get(run) is None:  # or else it was trained again only for its weights
            write_text(self.record_path(run), serialise(record))
        for leftover in [self.checkpoint_path(run), *self.folder.glob(f"checkpoints/.{run.id}.*.partial")]:
            leftover.unlink(missing_ok=True)

    @contextmanager
    def claim(self, run: Run) -> Iterator[bool]:
        """Hold the run's lock; yields False if another process has it. The system frees a dead process's lock."""
        lock = filelock.FileLock(self.folder / "locks" / f"{run.id}.lock")
        with writing(Path(lock.lock_file)), suppress(filelock.Timeout):
            lock.acquire(blocking=False)
        try:
            yield lock.is_locked
        finally:
            lock.release()
