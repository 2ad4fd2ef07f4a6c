"""The statistics behind the verdicts."""

import base64
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import stdtr, stdtrit

from smclib.store import Record

LEVEL = 0.05
RESAMPLES = 2000


class Estimate(NamedTuple):
    """A mean paired difference, with its 95% t interval and two-sided p. One seed gives no interval."""

    n: int
    mean: float = math.nan
    low: float = math.nan
    high: float = math.nan
    p: float = 1.0

    def text(self, decimals: int = 2) -> str:
        if not self.n:
            return ""
        mean = _signed(self.mean, decimals)
        return mean if math.isnan(self.low) else f"{mean} {interval(self.low, self.high, decimals)}"


def _signed(value: float, decimals: int) -> str:
    return f"{value:+.{decimals}f}".replace("-", "−")


def interval(low: float, high: float, decimals: int = 2) -> str:
    return f"[{_signed(low, decimals)}, {_signed(high, decimals)}]"


def paired(differences: Sequence[float] | np.ndarray) -> Estimate:
    n = len(differences)
    if not n:
        return Estimate(0)
    mean = float(np.mean(differences))
    error = float(np.std(differences, ddof=1)) / math.sqrt(n) if n > 1 else 0
    # Accuracies come in steps of one test image, so a few seeds can tie exactly. That is luck, not certainty.
    if error < 1e-9:
        return Estimate(n, mean)
    half = float(stdtrit(n - 1, 1 - LEVEL / 2)) * error
    return Estimate(n, mean, mean - half, mean + half, float(2 * stdtr(n - 1, -abs(mean) / error)))


def holm(p_values: Sequence[float]) -> list[float]:
    """The p-values adjusted so that the chance of any false finding among them stays at the level."""
    order = np.argsort(p_values)
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(np.asarray(p_values)[order] * np.arange(len(order), 0, -1))
    return np.minimum(adjusted, 1).tolist()


def correct(record: Record, selected: bool = False) -> np.ndarray:
    """For each test image, 1 if the run had it right at its last epoch, or at the one that validation selected."""
    bits = base64.b64decode((record["selected"] if selected else record)["correct"])
    return np.unpackbits(np.frombuffer(bits, np.uint8), count=record["test_size"])


def resampled(differences: np.ndarray) -> tuple[float, float]:
    """A 95% percentile interval for the mean of a (seeds, test images) table, resampling both."""
    random, (seeds, images) = np.random.default_rng(0), differences.shape
    means = np.empty(RESAMPLES)
    for i in range(RESAMPLES):
        by_seed = differences @ np.bincount(random.integers(images, size=images), minlength=images) / images
        means[i] = by_seed[random.integers(seeds, size=seeds)].mean()
    low, high = np.quantile(means, [LEVEL / 2, 1 - LEVEL / 2])
    return float(low), float(high)
