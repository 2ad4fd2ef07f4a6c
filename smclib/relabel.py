"""Relabelling, this suite's addition to SMC: each label is trusted only as far as the teacher agrees with it.

Its pieces are label refinement (DivideMix, arXiv 2002.07394; self-adaptive training, arXiv 2002.10319) and
distribution alignment (ReMixMatch, arXiv 1911.09785).
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from smclib.errors import SMCError
from smclib.passes import mixed
from smclib.smc import SMC
from smclib.state import Carried

ALPHA, TAU, SHARPENING = 0.7, 1.0, 0.5
NEWEST_BATCH = 0.02  # its share of the running mean of the teacher's probabilities


def believe(carried: Carried, teachers: Tensor, class_shares: Tensor | float | None) -> None:
    """Store the teachers' probabilities for a batch, as `beliefs`. Call it once a batch.

    A teacher that favours some classes would teach the student to favour them more. So its probabilities are scaled
    by each class's true share over their own running mean, unless `class_shares` is None.
    """
    beliefs = teachers.softmax(dim=2).mean(dim=0)  # (batch, classes)
    if class_shares is not None:
        mean = beliefs.mean(dim=0)
        mean = carried.latest.get("mean", mean).to(mean.device).lerp(mean, NEWEST_BATCH)
        beliefs = F.normalize(beliefs * class_shares / mean.clamp(min=torch.finfo(mean.dtype).tiny), p=1, dim=1)
        carried.put(mean=mean)
    carried.put(beliefs=beliefs)


def relabelled(one_hot: Tensor, beliefs: Tensor, share: Tensor, sharpening: float) -> Tensor:
    """The targets. A label that the teacher ranks first stays; one that it rules out gives up `share` to it."""
    relative = beliefs / beliefs.amax(dim=1, keepdim=True)
    doubt = 1 - (relative * one_hot).sum(dim=1, keepdim=True)
    return one_hot.lerp(F.normalize(relative ** (1 / sharpening), p=1, dim=1), share * doubt)


class Relabel(SMC):
    """The loss of `smc+relabel+mixup`, called as `SMC` is.

    It takes the classes to be equally common. If they are not, give their `class_shares`, or their counts.
    """

    def __init__(
        self,
        model: nn.Module,
        total_steps: int,
        alpha: float = ALPHA,
        tau: float = TAU,
        *,
        sharpening: float = SHARPENING,
        class_shares: Sequence[float] | Tensor | None = None,
        mixup_alpha: float = 1.0,
    ) -> None:
        self.class_shares = torch.as_tensor(1.0 if class_shares is None else class_shares)
        if not (sharpening > 0 and (self.class_shares > 0).all()):
            raise SMCError(f"Relabel needs sharpening and class_shares above 0; got {sharpening=}, {class_shares=}")
        super().__init__(model, total_steps, alpha, tau, mixup_alpha=mixup_alpha)
        self.sharpening = sharpening

    def teach(self, views: Sequence[Tensor], network: nn.Module | None = None) -> None:
        super().teach(views, network)
        teachers = self.carried.latest["teachers"]
        believe(self.carried, teachers / self.tau, self.class_shares.to(teachers))

    def targets(self, labels: Tensor, num_classes: int) -> Tensor:
        """What the student is pulled towards on the coming batch, before mixing."""
        one_hot = F.one_hot(labels, num_classes).to(self.weight.dtype)
        if "teachers" not in self.carried.latest:
            return one_hot
        beliefs = self.carried.latest["beliefs"].to(one_hot)
        return relabelled(one_hot, beliefs, self.weight.to(one_hot), self.sharpening)

    def objective(self, logits: Tensor, labels: Tensor, blend: float) -> Tensor:
        return F.cross_entropy(logits, mixed(self.targets(labels, logits.shape[1]), blend))
