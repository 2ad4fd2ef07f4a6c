"""Self-discipline on multiple channels: Algorithm 1 of Zhao, Luo and Wang (arXiv 2304.14224)."""

import math
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from smclib.errors import SMCError
from smclib.lookahead import Pairing
from smclib.methods.tools import Carried, batch_norms, frozen_statistics, scalar, soft_kl, wide


def kl_share(alpha: float, progress: float) -> float:
    """Lambda in Eq. 8: the share of the loss that the teachers get, as `progress` goes from 0 to 1."""
    return alpha * (1 - math.cos(math.pi * progress)) / 2


class SMC:
    """The SMC loss, for any model that returns logits.

    Call it once a batch, as `smc(views[0], labels, next_views[1:])`; `total_steps` counts those calls. A call is
    `loss` and then `advance`, which an optimiser such as SAM, that takes the loss twice, uses apart.
    """

    def __init__(
        self, model: nn.Module, total_steps: int, alpha: float = 0.9, tau: float = 1.5, kl_weight: float = 1.0
    ) -> None:
        if not (total_steps >= 1 and 0 <= alpha <= 1 and tau > 0 and kl_weight >= 0):
            raise SMCError(
                "SMC needs total_steps >= 1, alpha from 0 to 1, tau > 0 and kl_weight >= 0; "
                f"got {total_steps=}, {alpha=}, {tau=}, {kl_weight=}"
            )
        self.model, self.total_steps, self.alpha, self.tau, self.kl_weight = model, total_steps, alpha, tau, kl_weight
        self.step = 0
        self.weight = scalar(model)  # lambda
        self.carried = Carried()
        self._norms = batch_norms(model)
        self._pairing = Pairing()

    def __call__(self, view: Tensor, labels: Tensor, next_views: Sequence[Tensor]) -> Tensor:
        loss = self.loss(view, labels)
        self.advance(next_views)
        return loss

    def loss(self, view: Tensor, labels: Tensor) -> Tensor:
        """The loss on channel A's view of this batch, against the teachers stored one step earlier."""
        return self.loss_and_logits(view, labels)[0]

    def advance(self, next_views: Sequence[Tensor]) -> None:
        """Store the teachers for the next batch and count the step. Call it before the optimiser moves."""
        self.teach(next_views)
        self.seek(self.step + 1)

    def loss_and_logits(self, view: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        if self.step >= self.total_steps:
            raise SMCError(f"SMC was called more than total_steps={self.total_steps} times; it counts every batch")
        teachers = self.carried.latest.get("teachers")  # (channels - 1, batch, classes)
        with frozen_statistics(self._norms):
            logits = wide(self.model(view))  # (batch, classes); Eq. 4
        loss = (1 - self.weight) * F.cross_entropy(logits, labels)  # Eq. 6, at temperature 1 as in Algorithm 1
        if teachers is not None and self._pairing.holds(view, labels):
            kl = soft_kl(teachers.to(logits.device), logits, self.tau)  # Eq. 5
            loss = loss + self.weight * self.kl_weight * kl  # Eq. 7
        return loss, logits

    @torch.no_grad()
    def teach(self, views: Sequence[Tensor]) -> None:
        """Run channels B, C, ... on their views. Only B's pass updates batch norm's running statistics."""
        if isinstance(views, Tensor) or not views:
            raise SMCError("SMC needs a list of the next batch's other views: next_views[1:], from MultiView")
        outputs = [self.model(views[0])]
        for view in views[1:]:
            with frozen_statistics(self._norms):
                outputs.append(self.model(view))
        self.carried.put(teachers=wide(torch.stack(outputs)))
        self._pairing = Pairing.expecting(views[0])

    def seek(self, step: int) -> None:
        self.step = step
        self.weight.fill_(kl_share(self.alpha, step / self.total_steps))  # Eq. 8

    def state_dict(self) -> dict[str, Any]:
        carried = {name: tensor.clone() for name, tensor in self.carried.latest.items()}
        return {"step": self.step, "carried": carried, "size": self._pairing.size, "mark": self._pairing.mark}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.seek(state["step"])
        self.carried.latest.clear()
        self.carried.put(**state["carried"])
        self._pairing = Pairing(state["size"], state["mark"], restored=True)
