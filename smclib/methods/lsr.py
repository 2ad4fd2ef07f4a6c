"""Label smoothing regularisation (Szegedy et al., 2016)."""

import torch.nn.functional as F
from torch import Tensor

from smclib.methods.base import Batch, Method


class LabelSmoothing(Method):
    def setup(self, smoothing: float) -> None:
        self.smoothing = smoothing

    def loss(self, batch: Batch) -> tuple[Tensor, Tensor]:
        logits = self.logits(batch.view)
        return F.cross_entropy(logits, batch.labels, label_smoothing=self.smoothing), logits
