"""Mixup (Zhang et al., arXiv 1710.09412): train on blends of two images, towards the same blend of their targets."""

from typing import ClassVar

from torch import Tensor

from smclib.methods.method import Method
from smclib.passes import mixed
from smclib.seeding import generator
from smclib.state import scalar
from smclib.values import Positive


class Mixup(Method):
    title = "Mixup"
    search_ranges: ClassVar = {"mixup_alpha": (0.1, 8)}

    def setup(self, mixup_alpha: Positive = 1.0) -> None:
        self.alpha = mixup_alpha
        self.weight = scalar(self.model)

    def start_step(self, step: int) -> None:
        self.weight.fill_(generator(self.task.seed, "mixup", step).beta(self.alpha, self.alpha))

    def mix_rows(self, rows: Tensor) -> Tensor:
        return mixed(rows, self.weight)
