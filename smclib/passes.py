"""Running a network for self-distillation: its logits, its batch norm, mixed batches and the KL between two passes."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.modules.lazy import LazyModuleMixin

Mix = Callable[[Tensor], Tensor]


def logits_of(output: Any) -> Tensor:
    """A network's output, or its `.logits` if it has them, in float32 or wider: no loss is taken in half precision."""
    logits: Tensor = getattr(output, "logits", output)
    return logits.to(torch.promote_types(logits.dtype, torch.float32))


def batch_norms(model: nn.Module) -> list[_BatchNorm]:
    """The layers whose running statistics the next pass would update. A lazy one has none before its first pass."""
    layers = [layer for layer in model.modules() if isinstance(layer, _BatchNorm) and layer.training]
    return [layer for layer in layers if layer.track_running_stats and not isinstance(layer, LazyModuleMixin)]


@contextmanager
def frozen_statistics(model: nn.Module, frozen: bool = True) -> Iterator[None]:
    """Within this, batch norm uses the batch's statistics and leaves its running ones alone."""
    layers = batch_norms(model) if frozen else []
    try:
        for layer in layers:
            layer.track_running_stats = False
        yield
    finally:
        for layer in layers:
            layer.track_running_stats = True


def mixed(rows: Tensor, weight: Tensor | float) -> Tensor:
    """Blend each row with the one before it. A batch comes in random order, so that is a random partner."""
    return weight * rows + (1 - weight) * rows.roll(1, dims=0)


def soft_kl(teacher: Tensor, student: Tensor, tau: float, mix: Mix | None = None) -> Tensor:
    """KL(softmax(teacher / tau) || softmax(student / tau)), summed over classes and averaged over the batch.

    If the student saw mixed images, `mix` blends the teacher's probabilities in the same way.
    """
    target = F.log_softmax(teacher / tau, dim=1).exp()
    return F.kl_div(F.log_softmax(student / tau, dim=1), mix(target) if mix else target, reduction="batchmean")
