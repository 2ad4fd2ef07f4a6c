"""Training one run in this process."""

import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

from smclib.data.dataset import Dataset
from smclib.engine.attempt import OnEpoch
from smclib.engine.group import Event, Group
from smclib.engine.lane import set_threads
from smclib.errors import SMCError
from smclib.store import Job, Store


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
