"""An exponential moving average of the weights. The averaged network is the one that is scored and kept."""

import copy
import math
from collections.abc import Iterator
from itertools import islice
from typing import ClassVar

import torch
from torch import Tensor, nn

from smclib.methods.method import Method, Others, Settings, Traits
from smclib.passes import batch_norms
from smclib.state import scalar
from smclib.values import BelowOne

MEASURED_SHARE = 0.1  # of an epoch's batches, on which the averaged network's batch norm is measured


class EMA(Method):
    title = "EMA"
    search_ranges: ClassVar = {"ema_decay": (0.9, 0.999)}

    @staticmethod
    def traits(settings: Settings, others: Others) -> Traits:
        return Traits(plain_passes=MEASURED_SHARE)

    def setup(self, ema_decay: BelowOne = 0.99) -> None:
        self.highest_decay = ema_decay
        self.decay = scalar(self.model)
        self.average = copy.deepcopy(self.model).requires_grad_(False)

    def start_step(self, step: int) -> None:
        self.decay.fill_(min(self.highest_decay, step / (step + 9)))  # low at first, to forget the random weights

    def after_update(self) -> None:
        pairs = zip(self.average.parameters(), self.model.parameters(), strict=True)
        averages, weights = zip(*(pair for pair in pairs if pair[1].requires_grad), strict=True)
        torch._foreach_mul_(averages, self.decay)
        torch._foreach_add_(averages, torch._foreach_mul(weights, 1 - self.decay))

    def scored_network(self) -> nn.Module:
        return self.average

    def before_scoring(self, views: Iterator[Tensor]) -> None:
        """Averaged weights give other activations than the student's, so batch norm's statistics are measured anew."""
        for ours, students in zip(self.average.buffers(), self.model.buffers(), strict=True):
            ours.copy_(students)
        momenta = {layer: layer.momentum for layer in batch_norms(self.average)}
        batches = math.ceil(MEASURED_SHARE * self.task.total_steps / self.task.epochs) if momenta else 0
        for count, view in enumerate(islice(views, batches), start=1):
            for layer in momenta:
                layer.momentum = 1 / count  # the plain mean of the batches so far
            self.average(view)
        for layer, momentum in momenta.items():
            layer.momentum = momentum
