"""Self-distillation from the last mini-batch (Shen et al., arXiv 2203.16172)."""

import torch
import torch.nn.functional as F
from torch import Tensor

from smclib.methods.base import Batch, Method
from smclib.methods.tools import soft_kl


class DLB(Method):
    channels = 2

    def setup(self, alpha: float, tau: float) -> None:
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
