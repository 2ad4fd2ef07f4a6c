"""Self-discipline on multiple channels: Algorithm 1 of Zhao, Luo and Wang (arXiv 2304.14224)."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from smclib.errors import SMCError
from smclib.lookahead import Pairing
from smclib.passes import Mix, frozen_statistics, logits_of, mixed, soft_kl
from smclib.seeding import generator
from smclib.state import Carried, scalar


def kl_share(alpha: float, progress: float) -> float:
    """Lambda in Eq. 8: the share of the loss that the teachers get, as `progress` goes from 0 to 1."""
    return alpha * (1 - math.cos(math.pi * progress)) / 2


class SMC(nn.Module):
    """The SMC loss, for any model that returns logits, or an object with `.logits`.

    Call it once a batch, as `smc(views[0], labels, next_views[1:])`; `total_steps` counts those calls. A call is
    `loss` and then `advance`, which an optimiser such as SAM, that takes the loss twice, uses apart.
    `criterion(logits, labels)` replaces the cross-entropy. With `mixup_alpha`, it mixes each batch itself.
    """

    model: nn.Module
    weight: Tensor  # lambda

    def __init__(
        self,
        model: nn.Module,
        total_steps: int,
        alpha: float = 0.9,
        tau: float = 1.5,
        kl_weight: float = 1.0,
        *,
        criterion: Callable[[Tensor, Tensor], Tensor] = F.cross_entropy,
        mixup_alpha: float = 0.0,
    ) -> None:
        if not (total_steps >= 1 and 0 <= alpha <= 1 and tau > 0 and kl_weight >= 0 and mixup_alpha >= 0):
            raise SMCError(
                "SMC needs total_steps >= 1, alpha from 0 to 1, tau > 0, kl_weight >= 0 and mixup_alpha >= 0; "
                f"got {total_steps=}, {alpha=}, {tau=}, {kl_weight=}, {mixup_alpha=}"
            )
        super().__init__()
        object.__setattr__(self, "model", model)  # not a submodule, or a checkpoint would hold its weights twice
        self.total_steps, self.alpha, self.tau, self.kl_weight = total_steps, alpha, tau, kl_weight
        self.criterion, self.mixup_alpha = criterion, mixup_alpha
        self.step = 0
        self.register_buffer("weight", scalar(model), persistent=False)
        self.carried = Carried()
        self._pairing = Pairing()

    def forward(self, view: Tensor, labels: Tensor, next_views: Sequence[Tensor]) -> Tensor:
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
        if not self._pairing.holds(view, labels):
            self.carried.latest.pop("teachers", None)
        blend = generator(0, "mixup", self.step).beta(self.mixup_alpha, self.mixup_alpha) if self.mixup_alpha else 1
        with frozen_statistics(self.model):
            logits = logits_of(self.model(mixed(view, blend) if self.mixup_alpha else view))  # (batch, classes); Eq. 4
        return self.objective(logits, labels, blend), logits

    def objective(self, logits: Tensor, labels: Tensor, blend: float) -> Tensor:
        """The loss, given the student's logits. `blend` is each image's own share of its mix, or 1."""
        hard = self.criterion(logits, labels)  # Eq. 6, at temperature 1 as in Algorithm 1
        if not self.mixup_alpha:
            return self.with_teachers(hard, logits)
        hard = blend * hard + (1 - blend) * self.criterion(logits, labels.roll(1, dims=0))
        return self.with_teachers(hard, logits, partial(mixed, weight=blend))

    def with_teachers(self, hard: Tensor, logits: Tensor, mix: Mix | None = None) -> Tensor:
        """Eq. 7, from the loss on the labels."""
        loss = (1 - self.weight) * hard
        for teacher in self.carried.latest.get("teachers", ()):  # (channels - 1, batch, classes)
            kl = soft_kl(teacher.to(logits.device), logits, self.tau, mix)  # Eq. 5
            loss = loss + self.weight * self.kl_weight * kl
        return loss

    @torch.no_grad()
    def teach(self, views: Sequence[Tensor], network: nn.Module | None = None) -> None:
        """Run channels B, C, ... on their views. Only B's pass updates batch norm's running statistics."""
        if isinstance(views, Tensor) or not views:
            raise SMCError("SMC needs a list of the next batch's other views: next_views[1:], from MultiView")
        network, outputs = self.model if network is None else network, []
        for number, view in enumerate(views):
            with frozen_statistics(network, number > 0):
                outputs.append(logits_of(network(view)))
        self.carried.put(teachers=torch.stack(outputs))
        self._pairing = Pairing.expecting(views[0])

    def seek(self, step: int) -> None:
        self.step = step
        self.weight.fill_(kl_share(self.alpha, step / self.total_steps))  # Eq. 8

    # Torch calls these two for `state_dict` and `load_state_dict`, of this module and of any that holds it.

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        carried = {name: tensor.clone() for name, tensor in self.carried.latest.items()}
        state = {"step": self.step, "carried": carried, "size": self._pairing.size, "mark": self._pairing.mark}
        destination.update({prefix + key: value for key, value in state.items()})

    def _load_from_state_dict(
        self, state: dict[str, Any], prefix: str, metadata: Any, strict: bool, missing: list[str], *_: Any
    ) -> None:
        if prefix + "step" not in state:
            missing.append(prefix + "step")
            return
        self.seek(state[prefix + "step"])
        self.carried.load_state_dict(state[prefix + "carried"])
        self._pairing = Pairing(state[prefix + "size"], state[prefix + "mark"], restored=True)
