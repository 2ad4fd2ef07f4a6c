"""SoftTarget regularisation (Aghajanyan, arXiv 1609.06693): blend the labels with an average of past predictions."""

from typing import ClassVar

from torch import Tensor

from smclib.methods.method import Batch, Method, Others, Predict, Settings, Traits
from smclib.state import scalar
from smclib.values import Count, Fraction


class SoftTarget(Method):
    title = "SoftTarget"
    search_ranges: ClassVar = {"beta": (0.5, 0.95), "gamma": (0.1, 0.9)}

    @staticmethod
    def traits(settings: Settings, others: Others) -> Traits:
        return Traits(plain_passes=1 / settings["hold"])

    def setup(self, beta: Fraction = 0.7, gamma: Fraction = 0.5, burn_in: Count = 2, hold: Count = 2) -> None:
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

    def shape_target(self, batch: Batch, target: Tensor) -> Tensor:
        return target.lerp(self.average[batch.rows], self.share)
