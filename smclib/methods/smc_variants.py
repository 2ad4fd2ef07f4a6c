"""The public SMC class as a method of the suite, with the variants that take it apart."""

from torch import Tensor

from smclib.methods.base import Batch, Method
from smclib.smc import SMC


class SMCMethod(Method):
    advances_beside_backward = True

    def setup(self, alpha: float, tau: float, channels: int, views: str, teacher: str, kl_weight: float) -> None:
        self.smc = SMC(self.model, self.task.total_steps, alpha, tau, kl_weight)
        self.carried, self.teacher = self.smc.carried, teacher
        self.channels = 1 if teacher == "none" else channels
        self.shared_views = views == "shared"

    def start_step(self, step: int) -> None:
        self.smc.seek(step)

    def start_batch(self, batch: Batch) -> None:
        if self.teacher == "same_step":
            self.smc.teach(batch.others)

    def loss(self, batch: Batch) -> tuple[Tensor, Tensor]:
        if self.teacher == "none":  # only the shrinking weight on the cross-entropy is left
            loss, logits = super().loss(batch)
            return (1 - self.smc.weight) * loss, logits
        return self.smc.loss_and_logits(batch.view, batch.labels)

    def advance(self, batch: Batch, logits: Tensor) -> None:
        if self.teacher == "previous_step":
            self.smc.teach(batch.ahead)
