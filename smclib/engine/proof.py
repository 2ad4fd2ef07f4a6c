"""Showing that a faster way to take a step does what the plain step does, on the run's own state."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_flatten_with_path, tree_map

from smclib.engine.lane import Lane
from smclib.engine.step import Step
from smclib.methods.method import Batch

PROOF_STEPS = 3
Changes = dict[str, Tensor]  # for each kind of state, how all of its values moved
Way = Callable[[Batch], None]


class MismatchError(RuntimeError):
    """The faster way changed the run's state otherwise than the plain step did."""


def _tensors(state: dict[str, Any]) -> dict[tuple[Any, ...], Tensor]:
    return {path: leaf for path, leaf in tree_flatten_with_path(state)[0] if isinstance(leaf, Tensor)}


def shapes(step: Step, batch: Batch) -> tuple[Any, ...]:
    """Steps with the same shapes, of the batch and of what the last step left, run the same operations."""
    carried = [tensor for part in step.method.parts for tensor in part.carried.latest.values()]
    return tuple(tensor.shape for tensor in (batch.view, *batch.ahead, *carried))


@contextmanager
def undone(step: Step, lane: Lane) -> Iterator[dict[tuple[Any, ...], Tensor]]:
    """Put all state back afterwards, in place, since a graph holds on to addresses. Yields the values before."""
    state, random, lr = step.state_dict(), lane.random_state(), step.lr.clone()
    homes = [list(part.carried.homes.values()) for part in step.method.parts]  # a graph may read those of any shape
    tensors = _tensors(state | {"homes": homes})
    before = {path: tensor.clone() for path, tensor in tensors.items()}
    try:
        yield before
    finally:
        for parameter in step.method.parameters:
            parameter.grad = None
        for path, tensor in tensors.items():
            tensor.copy_(before[path])
        step.load_state_dict(state)
        step.lr.copy_(lr)
        lane.set_random_state(random)


def varied(step: Step, batch: Batch, number: int) -> Batch:
    """Set up a trial's step with other inputs and schedules than the last, to expose any that is frozen in."""
    step.lr.fill_(1e-3 * number)
    step.method.start_step(step.method.task.total_steps * number // (PROOF_STEPS + 1))
    return Batch(*(tree_map(lambda t, by=number + i: t.roll(by, 0), field) for i, field in enumerate(batch)))


def changes(step: Step, before: dict[tuple[Any, ...], Tensor]) -> Changes:
    found = defaultdict(list)
    for path, tensor in _tensors(step.state_dict()).items():
        names = [str(key).strip("[']").rpartition(".")[2] for key in path]
        kind = " ".join(name for name in names if not name.isdigit())  # such as "model running_mean"
        start = before[path] if path in before and before[path].shape == tensor.shape else torch.zeros_like(tensor)
        found[kind].append((tensor.float() - start.float()).flatten())
    return {kind: torch.cat(parts) for kind, parts in found.items()}


def trial(step: Step, lane: Lane, batch: Batch, way: Way, steps: int = PROOF_STEPS) -> Changes:
    """What a few steps taken in this way would change."""
    with undone(step, lane) as before:
        expected = shapes(step, batch)
        for number in range(1, steps + 1):
            if shapes(step, batch) == expected:  # a step beside an epoch's short batch cannot follow itself
                way(varied(step, batch, number))
        return changes(step, before)


def for_replay(rounding: float) -> float:
    """A replay runs the same kernels, so only the order of their additions may differ."""
    return min(0.01 + 4 * rounding, 0.25)


def for_compiled(rounding: float) -> float:
    """Compiled code rounds otherwise, but no worse. In bfloat16, a deep network's gradient can be off by half."""
    return 0.03 + 1.5 * rounding


def compare(found: Changes, expected: Changes, other: Changes, allowed: Callable[[float], float] = for_replay) -> None:
    """Raise unless `found` is near enough to `expected`. `other` is a second right answer, which shows the rounding."""
    for kind, change in expected.items():
        gap, rounding = (float((each[kind] - change).norm() / (change.norm() + 1e-30)) for each in (found, other))
        if not gap <= allowed(rounding):
            raise MismatchError(f"it changed the {kind} otherwise than the plain step did")
