import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
from PIL import Image

from smclib import RunConfig, methods
from smclib.data import sources
from smclib.engine import attempt
from smclib.engine.run import execute
from smclib.store import Job, Store

ROOT = Path(__file__).parents[1]
SMC = [sys.executable, "-P", "-m", "smclib"]
METHODS = [
    *(name for name in methods.BUILT_IN if name != "relabel"),
    "smc+relabel+mixup",
    "smc-3",
    "smc+sam",
    "smc+elr+mixup+ema",
]


def smc(*arguments, **options):
    return subprocess.run([*SMC, *map(str, arguments)], capture_output=True, text=True, input="", **options)


def sets(settings):
    return [word for key, value in settings.items() for word in ("--set", f"{key}={value}")]


def outcome(record):
    """A record, less what depends on when and where it was made."""
    return {key: value for key, value in record.items() if key not in ("cost", "commit")}


def job(**settings):
    return Job(*sources.identify([RunConfig.of(**settings)]))


def kill_after(epoch, job, store=None):
    def on_epoch(entry):
        if entry["epoch"] == epoch:
            raise KeyboardInterrupt

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(attempt, "MAX_LOST_SECONDS", 0)
        execute(job, store or Store(), on_epoch)


def write_folder(root, pictures, splits=None, save=None):
    for split, name in (splits or {"train": "train", "test": "test"}).items():
        for index, (pixels, label) in enumerate(zip(pictures[f"x_{split}"], pictures[f"y_{split}"], strict=True)):
            folder = root / name / pictures["classes"][label]
            folder.mkdir(parents=True, exist_ok=True)
            if save:
                save(pixels, folder, index)
            else:
                Image.fromarray(pixels).save(folder / f"{split}{index}.png")
    return root


def write_npz(path, arrays):
    np.savez(path, **arrays)
    return str(path)


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return value


def alive(processes):
    def running(process):
        try:
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    return [process for process in processes if running(process)]


def children(pid, word=""):
    """The live descendants of a process that we started, with `word` in their command line."""
    found = []
    for child in alive(psutil.Process(pid).children(recursive=True)):
        try:
            found += [child] if word in " ".join(child.cmdline()) else []
        except psutil.NoSuchProcess:
            continue
    return found
