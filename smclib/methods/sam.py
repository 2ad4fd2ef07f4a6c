"""Sharpness-aware minimisation (Foret et al., arXiv 2010.01412): a way to take a step, so it fits any loss."""

from collections.abc import Callable
from typing import ClassVar

import torch

from smclib.methods.method import Method, Others, Settings, Traits
from smclib.passes import frozen_statistics
from smclib.values import Positive


class SAM(Method):
    title = "SAM"
    defaults_on: ClassVar = {"cifar100": {"rho": 0.1}}
    search_ranges: ClassVar = {"rho": (0.01, 0.5)}

    @staticmethod
    def traits(settings: Settings, others: Others) -> Traits:
        return Traits(gradients=2)

    def setup(self, rho: Positive = 0.05) -> None:
        self.rho = rho

    def revise_gradient(self, backward: Callable[[], object]) -> None:
        """Replace the gradient by the one found at distance rho uphill."""
        moved = [parameter for parameter in self.combination.parameters if parameter.grad is not None]
        gradients = [parameter.grad for parameter in moved if parameter.grad is not None]
        with torch.no_grad():
            originals = torch._foreach_mul(moved, 1)
            torch._foreach_mul_(gradients, self.rho / (torch.nn.utils.get_total_norm(gradients) + 1e-12))
            torch._foreach_add_(moved, gradients)
        for parameter in moved:
            parameter.grad = None
        with frozen_statistics(self.model):
            backward()
        with torch.no_grad():
            torch._foreach_copy_(moved, originals)
