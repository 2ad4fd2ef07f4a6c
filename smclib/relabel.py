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

ALPHA, TAU, SHARPENING = 0.7, 1.0, 0.5
NEWEST_BATCH = 0.02  # its share of the running mean of the teacher's probabilities


def running_mean(earlier: Tensor, teachers: Tensor) -> Tensor:
    """The teachers' mean probabilities, with one more batch of their logits in it. It starts from zeros."""
    mean = teachers.softmax(dim=2).mean(dim=0).mean(dim=0)
    return torch.where(earlier.sum() > 0, earlier, mean).lerp(mean, NEWEST_BATCH)


def believed(teachers: Tensor, mean: Tensor, class_shares: Tensor | float | None) -> Tensor:
    """The teachers' probabilities, (batch, classes), from their logits.

    A teacher that favours some classes would teach the student to favour them more. So its probabilities are scaled
    by each class's true share over their own running `mean`, unless `class_shares` is None.
    """
    beliefs = teachers.softmax(dim=2).mean(dim=0)
    if class_shares is None:
        return beliefs
    return F.normalize(beliefs * class_shares / mean.clamp(min=torch.finfo(mean.dtype).tiny), p=1, dim=1)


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
        earlier = self.carried.latest.get("mean", torch.zeros(())).to(teachers)
        self.carried.put(mean=running_mean(earlier, teachers / self.tau))

    def objective(self, logits: Tensor, labels: Tensor, blend: float) -> Tensor:
        targets = F.one_hot(labels, logits.shape[1]).to(logits)
        if "teachers" in self.carried.latest:
            teachers, mean = (self.carried.latest[name].to(logits) for name in ("teachers", "mean"))
            beliefs = believed(teachers / self.tau, mean, self.class_shares.to(logits))
            targets = relabelled(targets, beliefs, self.weight.to(logits), self.sharpening)
        return F.cross_entropy(logits, mixed(targets, blend))
