"""SoftTarget regularisation (Aghajanyan, arXiv 1609.06693): blend the labels with an average of past predictions."""

import torch.nn.functional as F
from torch import Tensor

from smclib.methods.base import Batch, Method, Predict
from smclib.methods.tools import scalar


class SoftTarget(Method):
    def setup(self, beta: float, gamma: float, burn_in: int, hold: int) -> None:
        self.beta, self.gamma, self.burn_in, self.hold = beta, gamma, burn_in, hold  # the paper's n_b and n_t
        self.share = scalar(self.model)  # gamma, or 0 during the burn-in
        self.average = self.share.new_zeros(self.task.train_size, self.task.num_classes)  # H

    def start_epoch(self, epoch: int, predict: Predict) -> None:
        if epoch < self.burn_in or (epoch - self.burn_in) % self.hold:
            return
        start = 0
        for logits in predict():
            rows = self.average[start : start + len(logits)]
            rows.lerp_(logits.softmax(dim=1), 1.0 if epoch == self.burn_in else 1 - self.beta)
            start += len(logits)
        self.share.fill_(self.gamma)

    def loss(self, batch: Batch) -> tuple[Tensor, Tensor]:
        logits = self.logits(batch.view)
        # Cross-entropy is linear in its target, so this is the loss on gamma * H + (1 - gamma) * one-hot.
        soft, hard = F.cross_entropy(logits, self.average[batch.rows]), F.cross_entropy(logits, batch.labels)
        return self.share * soft + (1 - self.share) * hard, logits
