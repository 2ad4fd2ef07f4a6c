"""Self-distillation from the last mini-batch (Shen et al., arXiv 2203.16172)."""

from typing import ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor

from smclib.errors import SMCError
from smclib.methods.method import Batch, Method, Others, Settings, Traits
from smclib.passes import soft_kl
from smclib.values import Fraction, Positive


class DLB(Method):
    title = "DLB"
    search_ranges: ClassVar = {"alpha": (0.1, 1), "tau": (1, 10)}
    channels = 2

    @staticmethod
    def traits(settings: Settings, others: Others) -> Traits:
        if any(other.shapes_loss() for other in others):
            raise SMCError("method dlb takes its own loss over two batches, so no other part can change that loss")
        return Traits(gradients=2)

    def setup(self, alpha: Fraction = 1.0, tau: Positive = 3.0) -> None:
        self.alpha, self.tau = alpha, tau

    def loss(self, batch: Batch) -> tuple[Tensor, Tensor]:
        last = self.carried.latest
        if not last:
            return super().loss(batch)
        logits, again = self.logits(batch.view), self.logits(last["view"])
        hard = F.cross_entropy(torch.cat([logits, again]), torch.cat([batch.labels, last["labels"]]))
        return hard + self.alpha * self.tau**2 * soft_kl(last["logits"], again, self.tau), logits

    def advance(self, batch: Batch, logits: Tensor) -> None:
        self.carried.put(view=batch.others[0], labels=batch.labels, logits=logits)
