"""What a run has to itself within a process, and how it moves data without making the other runs wait."""

from collections import deque
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from smclib.engine.machine import Machine

PIECES_AHEAD = 3  # how much work a run may queue on a GPU: enough to keep it busy while the host serves other runs


class Pause(NamedTuple):
    """A run yields one after each piece of its work, so that other runs can take their turn."""

    after: str  # the kind of work, which the record's cost is told by
    for_results: bool = False  # whether the next piece reads what the device has yet to finish


def sent(values: np.ndarray | Tensor, device: torch.device) -> Tensor:
    """The values on the device. Only a copy from pinned memory lets the host go on meanwhile."""
    tensor = torch.from_numpy(values) if isinstance(values, np.ndarray) else values
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor.to(device)


def fetched(tensor: Tensor, after: str) -> Generator[Pause, None, Tensor]:
    """The tensor on the host, as `yield from fetched(...)`. Other runs go on until it has arrived."""
    copy = tensor.to("cpu", non_blocking=tensor.is_cuda)
    yield Pause(after, for_results=True)
    return copy


@cache
def _streams(device: torch.device, number: int) -> tuple[torch.cuda.Stream, torch.cuda.Stream]:
    """Kept for the next run, since torch has only 32 streams and would go on to hand out those still in use."""
    return torch.cuda.Stream(device), torch.cuda.Stream(device)


class Lane:
    """A run's own random generators and threads and, on a GPU, its two streams."""

    stream: torch.cuda.Stream | None
    side: torch.cuda.Stream | None  # for work that can go on beside the backward pass

    def __init__(self, machine: Machine, number: int = 0) -> None:
        self.machine, on_gpu = machine, machine.device.type == "cuda"
        self.stream, self.side = _streams(machine.device, number) if on_gpu else (None, None)
        self._devices = list(dict.fromkeys([torch.device("cpu"), machine.device]))
        self._random = self.random_state()
        self._queued: deque[torch.cuda.Event] = deque(maxlen=PIECES_AHEAD)

    @contextmanager
    def entered(self) -> Iterator[None]:
        """Models draw from torch's default generators, so the run's own state stands in them while it works."""
        outer, threads, benchmark = self.random_state(), torch.get_num_threads(), torch.backends.cudnn.benchmark
        self.set_random_state(self._random)
        set_threads(self.machine.threads)
        torch.backends.cudnn.benchmark = True
        try:
            with torch.cuda.device(self.machine.device if self.stream else -1), self._on_stream():
                yield
        finally:
            self._random = self.random_state()
            self.set_random_state(outer)
            set_threads(threads)
            torch.backends.cudnn.benchmark = benchmark

    @contextmanager
    def _on_stream(self) -> Iterator[None]:
        if self.stream is None:
            yield
            return
        with torch.cuda.stream(self.stream):
            yield
        self._queued.append(self.stream.record_event())

    def is_ready(self, pause: Pause) -> bool:
        """Whether the run's next piece can start without waiting for the device."""
        if not self._queued or (len(self._queued) < PIECES_AHEAD and not pause.for_results):
            return True
        return self._queued[-1 if pause.for_results else 0].query()

    def drain(self) -> None:
        if self.stream is not None:
            self.stream.synchronize()

    # The next three act on torch's default generators, so a run calls them while its lane is entered.

    def seed(self, seed: int) -> None:
        self.set_random_state([torch.Generator(device).manual_seed(seed).get_state() for device in self._devices])

    def random_state(self) -> list[Tensor]:
        others = (torch.get_device_module(device).get_rng_state(device) for device in self._devices[1:])
        return [torch.get_rng_state(), *others]

    def set_random_state(self, states: list[Tensor]) -> None:
        torch.set_rng_state(states[0].cpu())
        for device, state in zip(self._devices[1:], states[1:], strict=False):
            torch.get_device_module(device).set_rng_state(state.cpu(), device)


def set_threads(count: int) -> None:
    if torch.get_num_threads() != count:  # setting them empties torch's cache of convolution kernels
        torch.set_num_threads(count)
