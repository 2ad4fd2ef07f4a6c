"""Mixup (Zhang et al., arXiv 1710.09412): train on blends of two images and of their labels."""

import torch.nn.functional as F
from torch import Tensor

from smclib.methods.base import Batch, Method
from smclib.methods.tools import scalar
from smclib.seeding import generator


class Mixup(Method):
    def setup(self, mixup_alpha: float) -> None:
        self.alpha = mixup_alpha
        self.weight = scalar(self.model)

    def start_step(self, step: int) -> None:
        self.weight.fill_(generator(self.task.seed, "mixup", step).beta(self.alpha, self.alpha))

    def loss(self, batch: Batch) -> tuple[Tensor, Tensor]:
        # A batch comes in random order, so its neighbour is a random partner, and the step needs no draw.
        logits = self.logits(self.weight * batch.view + (1 - self.weight) * batch.view.roll(1, dims=0))
        own, partner = F.cross_entropy(logits, batch.labels), F.cross_entropy(logits, batch.labels.roll(1))
        return self.weight * own + (1 - self.weight) * partner, logits
