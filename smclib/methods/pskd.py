"""Progressive self-knowledge distillation (Kim et al., arXiv 2006.12000): blend in the last epoch's predictions."""

from typing import ClassVar

from torch import Tensor

from smclib.methods.method import Batch, Method, Predict
from smclib.state import scalar
from smclib.values import Fraction


class PSKD(Method):
    title = "PS-KD"
    search_ranges: ClassVar = {"pskd_alpha": (0.1, 1)}

    def setup(self, pskd_alpha: Fraction = 0.8) -> None:
        self.alpha = pskd_alpha
        self.share = scalar(self.model)
        self.predictions = self.share.new_zeros(self.task.train_size, self.task.num_classes)

    def start_epoch(self, epoch: int, predict: Predict) -> None:
        self.share.fill_(self.alpha * epoch / self.task.epochs)  # 0 in the first epoch, which has no predictions yet

    def shape_target(self, batch: Batch, target: Tensor) -> Tensor:
        return target.lerp(self.predictions[batch.rows], self.share)

    def advance(self, batch: Batch, logits: Tensor) -> None:
        self.predictions.index_copy_(0, batch.rows, logits.softmax(dim=1))
