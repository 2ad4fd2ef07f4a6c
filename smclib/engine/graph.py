"""Replaying the whole step as one CUDA graph, once it has been proved against the eager step."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map

from smclib.engine.step import Step
from smclib.errors import say
from smclib.methods.base import Batch

Replay = Callable[[], None]
Capture = Callable[[Step, Batch], Replay]
PROOF_STEPS = 3
_say_once = cache(say)


def capture_cuda(step: Step, inputs: Batch) -> Replay:
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for _ in range(3):  # cuDNN picks its algorithms and the compiler finishes before the capture
            step(inputs)
    torch.cuda.current_stream().wait_stream(stream)
    with torch.cuda.graph(graph, stream=stream):
        step(inputs)
    return graph.replay


class Stepper:
    """Takes each step in the fastest way that is known to be right for it.

    Only a regular step is replayed or compiled: a full batch, with a full batch before and after it.
    """

    def __init__(self, step: Step, capture: Capture | None) -> None:
        self.step, self._capture = step, capture
        self.replay: Replay | None = None
        self.preparation_seconds = 0.0
        self._inputs: Batch | None = None

    def __call__(self, batch: Batch, number: int, regular: bool) -> None:
        if regular and self._inputs is None:
            self._prepare(batch)
        self.step.method.start_step(number)
        if regular:
            self._regular(batch)
        else:
            self.step(batch)

    def _regular(self, batch: Batch) -> None:
        if self.replay is None:
            with self.step.machine.compiler(on=True):
                self.step(batch)
        else:
            torch._foreach_copy_(tree_leaves(self._inputs), tree_leaves(batch))
            self.replay()

    def _prepare(self, batch: Batch) -> None:
        started = time.perf_counter()
        self._inputs = tree_map(torch.clone, batch)
        if self.step.machine.compiled:
            with self._undone():
                self._regular(batch)
        if self._capture is not None:
            try:
                self._prove(batch, self._capture)
            except RuntimeError as error:
                self.replay = None
                _say_once(f"Training without a CUDA graph: {str(error).splitlines()[0]}")
        self.preparation_seconds = time.perf_counter() - started

    def _prove(self, batch: Batch, capture: Capture) -> None:
        """Capture the step, and raise unless replaying it does what running it does."""
        assert self._inputs is not None
        expected, again = self._trial(batch), self._trial(batch)
        with self._undone(), self.step.machine.compiler(on=True):
            self.replay = capture(self.step, self._inputs)
        for kind, change in self._trial(batch).items():
            # GPU kernels may add in any order, so two eager trials show how much difference means nothing.
            allowed = 0.01 * expected[kind].norm() + 4 * (again[kind] - expected[kind]).norm()
            if not (change - expected[kind]).norm() <= min(allowed, 0.25 * expected[kind].norm()):
                raise RuntimeError(f"its replay changed the {kind} otherwise than the eager step did")

    def _trial(self, batch: Batch) -> dict[str, Tensor]:
        """How a few steps change each kind of state. Inputs and schedules vary, to expose any that is frozen in."""
        with self._undone() as saved:
            for k in range(1, PROOF_STEPS + 1):
                self.step.lr.fill_(1e-3 * k)
                self.step.method.start_step(self.step.method.task.total_steps * k // (PROOF_STEPS + 1))
                self._regular(
                    Batch(*(tree_map(lambda t, by=k + i: t.roll(by, 0), part) for i, part in enumerate(batch)))
                )
            changes = defaultdict(list)
            for (kind, tensor), before in zip(self.step.tensors(), saved, strict=True):
                changes[kind].append((tensor - before).flatten().float())
            return {kind: torch.cat(parts) for kind, parts in changes.items()}

    @contextmanager
    def _undone(self) -> Iterator[list[Tensor]]:
        """Put all state back afterwards, in place: a graph holds on to addresses."""
        tensors = [tensor for _, tensor in self.step.tensors()]
        saved, lr = [tensor.clone() for tensor in tensors], self.step.lr.clone()
        try:
            yield saved
        finally:
            self.step.model.zero_grad()
            for tensor, before in zip([*tensors, self.step.lr], [*saved, lr], strict=True):
                tensor.copy_(before)
