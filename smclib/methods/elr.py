"""Early-learning regularisation (Liu et al., arXiv 2007.00151): pull each image towards its past predictions."""

import torch.nn.functional as F
from torch import Tensor

from smclib.methods.base import Batch, Method
from smclib.methods.tools import scalar


class ELR(Method):
    def setup(self, elr_beta: float, elr_weight: float) -> None:
        self.beta, self.weight = elr_beta, elr_weight
        self.targets = scalar(self.model).new_zeros(self.task.train_size, self.task.num_classes)

    def _updated(self, batch: Batch, logits: Tensor) -> tuple[Tensor, Tensor]:
        """The clamped predictions, and the batch's targets with those predictions averaged in."""
        predictions = logits.softmax(dim=1).clamp(1e-4, 1 - 1e-4)
        latest = F.normalize(predictions.detach(), p=1, dim=1)
        return predictions, self.beta * self.targets[batch.rows] + (1 - self.beta) * latest

    def loss(self, batch: Batch) -> tuple[Tensor, Tensor]:
        loss, logits = super().loss(batch)
        predictions, targets = self._updated(batch, logits)
        return loss + self.weight * (1 - (targets * predictions).sum(dim=1)).log().mean(), logits

    def advance(self, batch: Batch, logits: Tensor) -> None:
        self.targets.index_copy_(0, batch.rows, self._updated(batch, logits)[1])
