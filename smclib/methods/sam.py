"""Sharpness-aware minimisation (Foret et al., arXiv 2010.01412): a way to take a step, so it fits any loss."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor


@contextmanager
def uphill(parameters: Sequence[Tensor], rho: float) -> Iterator[None]:
    """Within this, the weights stand at distance `rho` along their gradient, and that gradient is cleared."""
    moved = [parameter for parameter in parameters if parameter.grad is not None]
    gradients = [parameter.grad for parameter in parameters if parameter.grad is not None]
    with torch.no_grad():
        originals = torch._foreach_mul(moved, 1)
        norm = torch.nn.utils.get_total_norm(gradients, foreach=True)
        torch._foreach_mul_(gradients, rho / (norm + 1e-12))
        torch._foreach_add_(moved, gradients)
    for parameter in moved:
        parameter.grad = None
    try:
        yield
    finally:
        with torch.no_grad():
            torch._foreach_copy_(moved, originals)
