"""Label smoothing regularisation (Szegedy et al., 2016)."""

from typing import ClassVar

from torch import Tensor

from smclib.methods.method import Batch, Method
from smclib.values import Fraction


class LabelSmoothing(Method):
    title = "LSR"
    search_ranges: ClassVar = {"smoothing": (0.02, 0.5)}

    def setup(self, smoothing: Fraction = 0.1) -> None:
        self.smoothing = smoothing

    def shape_target(self, batch: Batch, target: Tensor) -> Tensor:
        return (1 - self.smoothing) * target + self.smoothing / self.task.num_classes
