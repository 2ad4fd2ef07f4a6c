"""The parts of one run, working together."""

import weakref
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves, tree_map

from smclib.errors import SMCError
from smclib.methods import Part, needs_unmixed, passes
from smclib.methods.method import Batch, Method, Task
from smclib.passes import frozen_statistics


class Combination:
    def __init__(self, planned: Sequence[Part], task: Task, audit: bool = False) -> None:
        self.task, self.parts = task, [self._built(part, task) for part in planned]
        self.passes = passes(planned, audit)
        self.channels = max(part.channels for part in self.parts)
        self.shared_views = any(part.shared_views for part in self.parts)
        self.scored = self._first_with("scored_network").scored_network()
        held = tree_leaves([task.model, *(part.attributes() for part in self.parts)])
        self.parameters = list(dict.fromkeys(each for leaf in held for each in _trainable(leaf)))
        self.loss_was_shaped = False
        self._needs_unmixed = needs_unmixed([part.kind for part in planned], audit)
        self._unmixed: Tensor | None = None

    def _built(self, planned: Part, task: Task) -> Method:
        part, device = planned.kind(task), next(task.model.parameters()).device
        part.combination = weakref.proxy(self)  # a cycle would keep an ended run's memory until Python's next sweep
        part.setup(**planned.settings)
        for name, value in part.attributes().items():
            setattr(part, name, tree_map(lambda leaf: _moved(leaf, device), value))
        return part

    def _first_with(self, *hooks: str) -> Method:
        return next((part for part in self.parts if part.overrides(*hooks)), self.parts[0])

    def start_step(self, step: int) -> None:
        for part in self.parts:
            part.start_step(step)

    def start_batch(self, batch: Batch) -> None:
        for part in self.parts:
            part.start_batch(batch)
        if self._needs_unmixed:
            taught = self._first_with("teacher_logits").teacher_logits()
            if taught is not None:
                self._unmixed = taught.clone()  # the teacher's next pass overwrites its own copy
            else:
                with frozen_statistics(self.task.model):
                    self._unmixed = self._first_with("logits").logits(batch.view)

    def loss(self, batch: Batch) -> tuple[Tensor, Tensor]:
        leader = self._first_with("loss", "logits")
        result = leader.loss(batch)
        if not self.loss_was_shaped and any(part.shapes_loss() for part in self.parts if part is not leader):
            raise SMCError(f"{type(leader).__name__}.loss must call super().loss(batch), or the other parts do nothing")
        return result

    def mix_rows(self, rows: Tensor) -> Tensor:
        for part in self.parts:
            rows = part.mix_rows(rows)
        return rows

    def unmixed(self, logits: Tensor) -> Tensor:
        """This batch's logits on unmixed images, without gradient. With no mixing, they are the student's own."""
        return logits.detach() if self._unmixed is None else self._unmixed


def _trainable(leaf: Any) -> list[Tensor]:
    tensors = leaf.parameters() if isinstance(leaf, nn.Module) else [leaf] if isinstance(leaf, Tensor) else []
    return [tensor for tensor in tensors if tensor.requires_grad and tensor.is_leaf]


def _moved(leaf: Any, device: torch.device) -> Any:
    if isinstance(leaf, Tensor) and leaf.device != device:
        return leaf.detach().to(device).requires_grad_(leaf.requires_grad)
    return leaf.to(device) if isinstance(leaf, nn.Module) else leaf
