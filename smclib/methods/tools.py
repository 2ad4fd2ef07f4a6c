"""What several methods need: a safe KL, frozen batch norm, and tensors carried from one step to the next."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm


def wide(logits: Tensor) -> Tensor:
    """The logits in float32 or wider: no loss is computed in half precision."""
    return logits.to(torch.promote_types(logits.dtype, torch.float32))


def scalar(model: nn.Module, value: float = 0.0) -> Tensor:
    """A number kept beside the model's weights, which a captured step reads afresh at each replay."""
    return wide(next(model.parameters()).new_zeros(())).fill_(value)


def soft_kl(teachers: Tensor, student: Tensor, tau: float) -> Tensor:
    """KL(softmax(teacher / tau) || softmax(student / tau)): summed over classes and teachers, averaged over the batch.

    `student` is (batch, classes); `teachers` is that, or (teachers, batch, classes).
    """
    log_teacher, log_student = F.log_softmax(teachers / tau, dim=-1), F.log_softmax(student / tau, dim=-1)
    return (log_teacher.exp() * (log_teacher - log_student)).sum() / len(student)


def batch_norms(model: nn.Module) -> list[_BatchNorm]:
    return [module for module in model.modules() if isinstance(module, _BatchNorm)]


@contextmanager
def frozen_statistics(layers: Sequence[_BatchNorm]) -> Iterator[None]:
    """Within this, batch norm uses the batch's statistics and leaves its running ones alone."""
    tracking = [layer for layer in layers if layer.track_running_stats]
    try:
        for layer in tracking:
            layer.track_running_stats = False
        yield
    finally:
        for layer in tracking:
            layer.track_running_stats = True


class Carried:
    """Named tensors that one step leaves for the next.

    Each name and shape has one home that is overwritten in place, so a captured step finds its tensors at the same
    addresses even after the short last batch has come between.
    """

    def __init__(self) -> None:
        self.latest: dict[str, Tensor] = {}
        self._homes: dict[tuple[object, ...], Tensor] = {}

    def put(self, **tensors: Tensor) -> None:
        for name, tensor in tensors.items():
            key = (name, tensor.shape, tensor.dtype, tensor.device)
            if key not in self._homes:
                self._homes[key] = torch.empty_like(tensor)
            self.latest[name] = self._homes[key].copy_(tensor.detach())
