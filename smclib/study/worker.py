"""Training in another process, which can crash or be stopped alone, and which never outlives its parent.

The parent writes one job a line to the worker's input, and reads one event a line from its output.
"""

import json
import os
import queue
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from smclib.errors import SMCError
from smclib.recipe import RunConfig
from smclib.store import Job, Run, Store

Event = dict[str, Any]  # {"epoch": history entry}, or at the end {"outcome": ...} and for "failed" a "cause"


class Worker:
    """It starts on first use, and again after a crash. It loads torch once for all its jobs."""

    def __init__(self) -> None:
        self._process: subprocess.Popen[str] | None = None
        self._closed = False
        self._lock = threading.Lock()

    def start(self) -> "subprocess.Popen[str]":
        with self._lock:
            if self._closed:
                raise SMCError("the worker was stopped")
            if self._process is None or self._process.poll() is not None:
                self._process = subprocess.Popen(
                    [sys.executable, "-P", "-m", "smclib.study.worker"],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    text=True,
                    env=os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
                    start_new_session=True,  # Ctrl-C is for the parent to handle
                )
            return self._process

    def run(self, job: Job, store: Store) -> Iterator[Event]:
        process = self.start()
        assert process.stdin and process.stdout
        run = {"config": job.run.config.model_dump(), "fingerprint": job.run.fingerprint, "id": job.run.id}
        with suppress(OSError, ValueError):  # it has died, or been closed
            print(json.dumps({**job._asdict(), "run": run, "runs": str(store.folder)}), file=process.stdin, flush=True)
            for line in process.stdout:
                yield (event := json.loads(line))
                if "outcome" in event:
                    return
        status = process.wait()
        hint = " (killed, most likely for lack of memory)" if status == -9 else ""
        yield {"outcome": "failed", "cause": f"its process ended with status {status}{hint}"}

    def close(self) -> None:
        with self._lock:
            self._closed = True
            if self._process is not None:
                self._process.kill()
                self._process.wait()


def attempt(job: Job, store: Store, emit: Callable[[Event], None], dataset: Any = None) -> Event:
    """Carry out a job, here, and turn whatever happens into the closing event."""
    from smclib.engine.run import execute

    try:
        return {"outcome": execute(job, store, lambda entry: emit({"epoch": entry}), dataset)}
    except Exception as error:
        cause = str(error) if isinstance(error, SMCError) else f"{type(error).__name__}: {error}"
        return {"outcome": "failed", "cause": cause}


def _serve() -> None:
    events = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # whatever a user's model prints must not pass for an event
    jobs: queue.Queue[str] = queue.Queue()
    orders = os.fdopen(os.dup(0))  # not sys.stdin, whose lock a forked loader process would inherit, held

    def listen() -> None:
        for line in orders:
            jobs.put(line)
        os._exit(0)  # the pipe closes however the parent ends, even by SIGKILL

    def emit(event: Event) -> None:
        try:
            print(json.dumps(event), file=events, flush=True)
        except BrokenPipeError:
            os._exit(0)

    threading.Thread(target=listen, daemon=True).start()
    import smclib.engine.run  # noqa: F401 (so that a worker started ahead of its first job is ready for it)

    while True:
        order = json.loads(jobs.get())
        store, planned = Store(order.pop("runs")), order.pop("run")
        run = Run(RunConfig(**planned["config"]), planned["fingerprint"], planned["id"])
        event = attempt(Job(run, **order), store, emit)
        emit(event)


if __name__ == "__main__":
    _serve()
