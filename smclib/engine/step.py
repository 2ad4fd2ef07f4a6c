"""The training step. A CPU runs it as it stands; a GPU captures this same code as a graph."""

import math
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.optim.adamw import adamw
from torch.optim.sgd import sgd

from smclib.engine.lane import Lane
from smclib.methods.combination import Combination
from smclib.methods.method import Batch, Method
from smclib.recipe import RunConfig
from smclib.state import scalar


def learning_rate(config: RunConfig, step: int, steps_per_epoch: int) -> float:
    """Cosine decay by the epoch, or a tenth after each third of the epochs. Warm-up scales it linearly, by the step."""
    epoch = step // steps_per_epoch
    warmth = min(1, (step + 1) / (config.warmup * steps_per_epoch)) if config.warmup else 1
    if config.schedule == "step":
        return warmth * config.lr * 0.1 ** (3 * epoch // config.epochs)
    return warmth * config.lr * (1 + math.cos(math.pi * epoch / config.epochs)) / 2


class Step:
    """Everything that changes between steps is a tensor updated in place, and no value is read back to the host."""

    def __init__(self, method: Combination, config: RunConfig, lane: Lane) -> None:
        self.method, self.model, self.config, self.machine = method, method.task.model, config, lane.machine
        self.lr = scalar(self.model, config.lr)
        self.totals = self.lr.new_zeros(2)  # the epoch's summed loss and right answers
        # For an audit: the probabilities that each training image was last given.
        self.seen = self.lr.new_zeros(method.task.train_size, method.task.num_classes) if config.audit else None
        self.optimizer = {"momenta": list(map(torch.zeros_like, method.parameters))}
        if config.optimizer == "adamw":
            self.optimizer["squares"] = list(map(torch.zeros_like, method.parameters))
            self.optimizer["counts"] = [self.lr.new_zeros((), dtype=torch.float32) for _ in method.parameters]
        # A part that revises the gradient may move the weights, and nothing may read them meanwhile.
        self.side = None if any(part.overrides("revise_gradient") for part in method.parts) else lane.side

    def __call__(self, batch: Batch) -> None:
        with torch.no_grad(), self.machine.autocast():
            self.method.start_batch(batch)
        loss, logits = self._backward(batch)
        for part in self.method.parts:
            part.revise_gradient(partial(self._backward, batch))
        with torch.no_grad():
            for part in self.method.parts:
                self._advance(part, batch, self.method.unmixed(logits))
            if self.seen is not None:
                self.seen.index_copy_(0, batch.rows, self.method.unmixed(logits).softmax(dim=1))
            self._descend()
            for part in self.method.parts:
                part.after_update()
            self.totals += torch.stack([loss * len(logits), (logits.argmax(dim=1) == batch.labels).sum()])

    def _backward(self, batch: Batch) -> tuple[Tensor, Tensor]:
        with self.machine.autocast():
            loss, logits = self.method.loss(batch)
        if self.side is not None and any(part.advances_beside_backward for part in self.method.parts):
            self.side.wait_stream(torch.cuda.current_stream())
        loss.backward()
        return loss.detach(), logits.detach()

    def _advance(self, part: Method, batch: Batch, logits: Tensor) -> None:
        with self.machine.autocast():
            if self.side is None or not part.advances_beside_backward:
                part.advance(batch, logits)
                return
            with torch.cuda.stream(self.side):  # it waits only for the forward pass, and fills the backward pass's gaps
                part.advance(batch, logits)
            torch.cuda.current_stream().wait_stream(self.side)

    def _descend(self) -> None:
        """Torch's optimisers as functions: their classes take seconds to import, and make their state only on use."""
        rows = zip(self.method.parameters, *self.optimizer.values(), strict=True)
        used = [(parameter, parameter.grad, *state) for parameter, *state in rows if parameter.grad is not None]
        parameters, gradients, momenta, *rest = map(list, zip(*used, strict=True))
        shared: dict[str, Any] = {
            "fused": True,
            "lr": self.lr,
            "weight_decay": self.config.weight_decay,
            "maximize": False,
        }
        if self.config.optimizer == "adamw":
            squares, counts = rest
            betas: dict[str, Any] = {"beta1": self.config.momentum, "beta2": 0.999}
            adamw(parameters, gradients, momenta, squares, [], counts, amsgrad=False, eps=1e-8, **betas, **shared)
        else:
            sgd(parameters, gradients, momenta, momentum=self.config.momentum, dampening=0, nesterov=False, **shared)
        for parameter in parameters:
            parameter.grad = None

    def state_dict(self) -> dict[str, Any]:
        """All that a step reads or writes. A checkpoint copies it, and the start-up proof compares it."""
        parts = [part.state_dict() for part in self.method.parts]
        counts = {"totals": self.totals} | ({} if self.seen is None else {"seen": self.seen})
        return {"model": dict(self.model.state_dict()), **self.optimizer, "parts": parts, **counts}

    @torch.no_grad()
    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.model.load_state_dict(state["model"])
        for name, tensors in self.optimizer.items():
            torch._foreach_copy_(tensors, state[name])
        for part, held in zip(self.method.parts, state["parts"], strict=False):
            part.load_state_dict(held)
        self.totals.copy_(state["totals"])
        if self.seen is not None:
            self.seen.copy_(state["seen"])
