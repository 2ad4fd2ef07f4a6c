"""Early-learning regularisation (Liu et al., arXiv 2007.00151): pull each image towards its past predictions."""

from typing import ClassVar

import torch.nn.functional as F
from torch import Tensor

from smclib.methods.method import Batch, Method
from smclib.state import scalar
from smclib.values import BelowOne, NonNegative


def _clamped(logits: Tensor) -> Tensor:
    return logits.softmax(dim=1).clamp(1e-4, 1 - 1e-4)


class ELR(Method):
    title = "ELR"
    defaults_on: ClassVar = {"cifar100": {"elr_beta": 0.9, "elr_weight": 7}}
    search_ranges: ClassVar = {"elr_beta": (0.5, 0.95), "elr_weight": (1, 10)}

    def setup(self, elr_beta: BelowOne = 0.7, elr_weight: NonNegative = 3.0) -> None:
        self.beta, self.weight = elr_beta, elr_weight
        self.targets = scalar(self.model).new_zeros(self.task.train_size, self.task.num_classes)

    def _updated(self, batch: Batch, logits: Tensor) -> Tensor:
        """The batch's targets, with these predictions averaged in."""
        return self.beta * self.targets[batch.rows] + (1 - self.beta) * F.normalize(_clamped(logits), p=1, dim=1)

    def add_terms(self, batch: Batch, logits: Tensor, loss: Tensor) -> Tensor:
        targets = self.combination.mix_rows(self._updated(batch, self.combination.unmixed(logits)))
        return loss + self.weight * (1 - (targets * _clamped(logits)).sum(dim=1)).log().mean()

    def advance(self, batch: Batch, logits: Tensor) -> None:
        self.targets.index_copy_(0, batch.rows, self._updated(batch, logits))
