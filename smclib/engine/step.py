"""The training step. A CPU runs it as it stands; a GPU captures this same code as a graph."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.optim.sgd import sgd

from smclib.engine.machine import Machine
from smclib.methods.base import Batch, Method
from smclib.methods.sam import uphill
from smclib.methods.tools import batch_norms, frozen_statistics, scalar
from smclib.recipe import RunConfig


class Step:
    """Everything that changes between steps is a tensor updated in place, and no value is read back to the host."""

    def __init__(self, method: Method, config: RunConfig, machine: Machine) -> None:
        self.method, self.model, self.config, self.machine = method, method.model, config, machine
        self.parameters = [parameter for parameter in self.model.parameters() if parameter.requires_grad]
        self.momenta = [torch.zeros_like(parameter) for parameter in self.parameters]
        self.lr = scalar(self.model, config.lr)
        self.totals = self.lr.new_zeros(2)  # the epoch's summed loss and right answers
        self._norms = batch_norms(self.model)
        # SAM moves the weights between its two passes, so nothing may read them meanwhile.
        overlaps = machine.device.type == "cuda" and method.advances_beside_backward and not config.sam
        self.side = torch.cuda.Stream(machine.device) if overlaps else None

    def __call__(self, batch: Batch) -> None:
        with torch.no_grad(), self.machine.autocast():
            self.method.start_batch(batch)
        loss, logits = self._backward(batch)
        if self.config.sam:
            with uphill(self.parameters, self.config.rho), frozen_statistics(self._norms):
                self._backward(batch)
        with torch.no_grad():
            with self.machine.autocast(), self._beside_backward():
                self.method.advance(batch, logits)
            self._descend()
            self.totals += torch.stack([loss * len(logits), (logits.argmax(dim=1) == batch.labels).sum()])

    def _backward(self, batch: Batch) -> tuple[Tensor, Tensor]:
        with self.machine.autocast():
            loss, logits = self.method.loss(batch)
        if self.side is not None:
            self.side.wait_stream(torch.cuda.current_stream())
        loss.backward()
        return loss.detach(), logits.detach()

    @contextmanager
    def _beside_backward(self) -> Iterator[None]:
        """On a GPU, work queued within this waits only for the forward pass, and so fills the backward pass's gaps."""
        if self.side is None:
            yield
            return
        with torch.cuda.stream(self.side):
            yield
        torch.cuda.current_stream().wait_stream(self.side)

    def _descend(self) -> None:
        used = [(p, p.grad, m) for p, m in zip(self.parameters, self.momenta, strict=True) if p.grad is not None]
        parameters, gradients, momenta = map(list, zip(*used, strict=True))
        sgd(
            parameters, gradients, momenta, fused=True, lr=self.lr, momentum=self.config.momentum,
            weight_decay=self.config.weight_decay, dampening=0, nesterov=False, maximize=False,
        )  # fmt: skip
        for parameter in parameters:
            parameter.grad = None

    def state_dict(self) -> dict[str, Any]:
        return {"model": dict(self.model.state_dict()), "momenta": self.momenta, "method": self.method.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.model.load_state_dict(state["model"])
        torch._foreach_copy_(self.momenta, state["momenta"])
        self.method.load_state_dict(state["method"])

    def tensors(self) -> Iterator[tuple[str, Tensor]]:
        """Every tensor that a step reads or writes, with the kind of state that it is."""
        method = self.method.state_dict()
        yield from (("weights", parameter.detach()) for parameter in self.parameters)
        yield from (("momenta", momentum) for momentum in self.momenta)
        yield from ((name.rpartition(".")[2], buffer) for name, buffer in self.model.named_buffers())
        yield from ((name, value) for name, value in (method | method["carried"]).items() if isinstance(value, Tensor))
        yield "totals", self.totals
