"""Training in another process, which can crash or be stopped alone, and which never outlives its parent for long.

The parent writes one job a line to the worker's input, and reads one event a line from its output.
"""

import json
import os
import queue
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from smclib.engine.group import Event, Group
from smclib.errors import SMCError, say
from smclib.recipe import RunConfig
from smclib.store import Job, Run, Store

GRACE_SECONDS = 25  # to finish a step and write the checkpoints; Slurm kills 30 s after it has sent SIGTERM
FOR_GROUPS = {"CUDA_DEVICE_MAX_CONNECTIONS": "32"}  # with CUDA's usual 8, a group's streams would queue
Inbox = queue.SimpleQueue[tuple["Worker", Event]]


class Worker:
    """It loads torch once for all its jobs.

    Its events go to `inbox`: a group's, each with its run's "id"; {"room": True} when it can take another job; and
    last {"ended": why}.
    """

    def __init__(self, inbox: Inbox | None = None) -> None:
        self.inbox = inbox or Inbox()
        self.jobs: dict[str, Job] = {}  # those that it holds, by id
        path = {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "smclib.study.worker"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=FOR_GROUPS | os.environ | path,
            process_group=0 if os.name == "posix" else None,  # Ctrl-C is for the parent to handle
        )
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def _read(self) -> None:
        assert self._process.stdout
        with self._process.stdout as lines, suppress(ValueError):  # a kill may cut the last line short
            for line in lines:
                self.inbox.put((self, json.loads(line)))
        status = self._process.wait()
        hint = " (killed, most likely for lack of memory)" if status == -9 else ""
        self.inbox.put((self, {"ended": f"its process ended with status {status}{hint}"}))

    def send(self, job: Job, store: Store) -> None:
        self.jobs[job.run.id] = job
        run = job.run._asdict() | {"config": job.run.config.model_dump()}
        order = json.dumps(job._asdict() | {"run": run, "runs": str(store.folder)})
        with suppress(OSError, ValueError):  # it has ended, and its last event says so
            print(order, file=self._process.stdin, flush=True)

    def run(self, job: Job, store: Store) -> Iterator[Event]:
        """Carry out one job, yielding {"epoch": history entry} for each epoch and at last {"outcome": ...}."""
        self.send(job, store)
        while job.run.id in self.jobs:
            _, event = self.inbox.get()
            if "ended" in event:
                self.inbox.put((self, event))  # for any later job too
                event = {"outcome": "failed", "cause": event["ended"]}
            if "outcome" in event:
                del self.jobs[job.run.id]
            if "room" not in event:
                yield event

    def ask_to_stop(self) -> None:
        assert self._process.stdin
        with suppress(OSError):
            self._process.stdin.close()

    def close(self, seconds: float = GRACE_SECONDS) -> None:
        """End the process, giving it this long to checkpoint the runs that it holds."""
        self.ask_to_stop()
        try:
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(seconds if self.jobs else 0)
        finally:
            self._process.kill()
            self._process.wait()
        self._reader.join(1)


def sendable(job: Job, event: Event) -> Event:
    """A group's event as plain data, which names its run."""
    event = event | {"id": job.run.id}
    if error := event.pop("error", None):
        event["cause"] = str(error) if isinstance(error, SMCError) else f"{type(error).__name__}: {error}"
    return event


def _received(line: str) -> tuple[Job, Store]:
    order: dict[str, Any] = json.loads(line)
    store, run = Store(order.pop("runs")), order.pop("run")
    return Job(Run(RunConfig(**run.pop("config")), **run), **order), store


def _serve() -> None:
    events = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # whatever a user's model prints must not pass for an event
    pipe = os.fdopen(os.dup(0))  # not sys.stdin, whose lock a forked loader process would inherit, held
    orders: queue.SimpleQueue[str] = queue.SimpleQueue()  # an empty line means stop

    def listen() -> None:
        for line in pipe:
            orders.put(line)
        orders.put("")  # the pipe closes however the parent ends, even by SIGKILL
        time.sleep(GRACE_SECONDS)
        os._exit(1)

    def emit(event: Event) -> None:
        with suppress(BrokenPipeError):
            print(json.dumps(event), file=events, flush=True)

    signal.signal(signal.SIGTERM, lambda *_: orders.put(""))
    threading.Thread(target=listen, daemon=True).start()
    group, asked = Group(lambda job, event: emit(sendable(job, event))), False
    while True:
        if group.has_room and not asked:
            emit({"room": True})
            asked = True
        if len(group) and orders.empty():
            group.turn()
        elif line := orders.get():
            group.add(*_received(line))
            asked = False
        else:
            break
    try:
        group.stop()
    except SMCError as error:
        say(f"Error: {error}")
    os._exit(0)  # an orderly exit would take seconds to unload torch


if __name__ == "__main__":
    _serve()
