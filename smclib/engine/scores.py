"""Measuring a model on a split."""

import base64
import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

CALIBRATION_BINS = 15


def rounded(value: float) -> float | None:
    """Five decimals keep records small. JSON has no NaN, so that is None."""
    return round(float(value), 5) if math.isfinite(value) else None


class Scores(NamedTuple):
    losses: np.ndarray
    right: np.ndarray
    confidence: np.ndarray

    @classmethod
    def of(cls, logits: Iterable[Tensor], labels: np.ndarray) -> "Scores":
        pieces, start, targets = [], 0, torch.from_numpy(labels)
        for piece in logits:
            targets = targets.to(piece.device)
            truth = targets[start : start + len(piece)]
            confidence, guess = piece.softmax(dim=1).max(dim=1)
            pieces.append(torch.stack([F.cross_entropy(piece, truth, reduction="none"), guess == truth, confidence]))
            start += len(piece)
        return cls(*torch.cat(pieces, dim=1).cpu().double().numpy())

    def brief(self, prefix: str) -> dict[str, Any]:
        return {f"{prefix}_loss": rounded(self.losses.mean()), f"{prefix}_accuracy": rounded(100 * self.right.mean())}

    def full(self) -> dict[str, Any]:
        correct = base64.b64encode(np.packbits(self.right.astype(bool)).tobytes()).decode()
        return self.brief("test") | {"calibration_error": rounded(self.calibration_error()), "correct": correct}

    def calibration_error(self) -> float:
        """The gap between confidence and accuracy, in points, averaged over equal-width bins of confidence."""
        gaps, _ = np.histogram(self.confidence, CALIBRATION_BINS, (0, 1), weights=self.right - self.confidence)
        return float(100 * np.abs(gaps).sum() / len(self.right))


def colabels(logits: Iterable[Tensor]) -> list[list[float]]:
    """SoftTarget's co-label similarities: the covariance of the predictions, diagonal zeroed, scaled to 0-1."""
    covariance = torch.cat(list(logits)).softmax(dim=1).cpu().double().T.cov().fill_diagonal_(0)
    scaled = (covariance - covariance.min()) / (covariance.max() - covariance.min())
    return scaled.nan_to_num().round(decimals=3).tolist()
