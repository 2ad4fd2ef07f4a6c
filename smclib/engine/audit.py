"""Which labels a run doubts. A network learns the right labels before it memorises the wrong ones."""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from smclib.data.splits import Splits
from smclib.store import packed

EPOCHS = 30  # only this many count, since a longer run has time to fit every label
SURE_SHARE = 1 / 3


def added(beliefs: Tensor | None, seen: Tensor, labels: Tensor) -> Tensor:
    """The sum of the epochs' probabilities so far. An epoch counts less as the training `labels` come to be fitted."""
    error = (seen[: len(labels)].argmax(dim=1) != labels).float().mean().clamp(min=1e-3)
    return error * seen if beliefs is None else beliefs + error * seen


def summary(beliefs: Tensor, splits: Splits) -> dict[str, Any]:
    """For each training and then each validation image, the best class other than its label, and how far it leads.

    Where the network is surest it is seldom wrong, so the share of labels that it disputes there is taken for the
    share of wrong labels everywhere. That many are flagged.
    """
    labels = torch.from_numpy(np.concatenate([split.labels for split in (splits.train, splits.val) if split]))
    beliefs = F.normalize(beliefs.double(), p=1, dim=1)
    own = beliefs.gather(1, labels[:, None])[:, 0]
    rival, suggested = beliefs.scatter(1, labels[:, None], -1).max(dim=1)
    sure = beliefs.amax(dim=1).argsort(descending=True, stable=True)[: max(1, round(SURE_SHARE * len(labels)))]
    disputed = rival > own
    return {
        "scores": packed((rival / (rival + own)).numpy(), "<f4"),
        "suggested": packed(suggested.numpy(), "<u2"),
        "flagged": min(round(float(disputed[sure].double().mean()) * len(labels)), int(disputed.sum())),
    }
