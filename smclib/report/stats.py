"""The statistics behind the verdicts."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy.stats

from smclib.store import Record, unpacked

LEVEL = 0.05
RESAMPLES = 2000


class Estimate(NamedTuple):
    """A mean paired difference, with its 95% interval and two-sided p. One seed gives no interval."""

    n: int
    mean: float = math.nan
    low: float = math.nan
    high: float = math.nan
    p: float = 1.0


def paired(differences: Sequence[float] | np.ndarray) -> Estimate:
    """The t interval of the differences, one for each seed."""
    n = len(differences)
    if not n:
        return Estimate(0)
    # Accuracies come in steps of one test image, so a few seeds can tie exactly. That is luck, not certainty.
    if np.ptp(differences) < 1e-9:
        return Estimate(n, float(np.mean(differences)))
    test = scipy.stats.ttest_1samp(differences, 0)
    return Estimate(n, *map(float, (np.mean(differences), *test.confidence_interval(1 - LEVEL), test.pvalue)))


def holm(p_values: Sequence[float]) -> list[float]:
    """The p-values adjusted so that the chance of any false finding among them stays at the level."""
    order = np.argsort(p_values)
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(np.asarray(p_values)[order] * np.arange(len(order), 0, -1))
    return np.minimum(adjusted, 1).tolist()


def correct(record: Record, selected: bool = False) -> np.ndarray:
    """For each test image, 1 if the run had it right at its last epoch, or at the one that validation selected."""
    bits = unpacked((record["selected"] if selected else record)["correct"], "u1")
    return np.unpackbits(bits, count=record["test_size"])


def resampled(differences: np.ndarray, images: int) -> tuple[float, float]:
    """A 95% percentile interval for the mean of a (seeds, test images) table, drawing seeds and `images` images."""
    random, seeds = np.random.default_rng(0), len(differences)
    # Many images have the same column, so it is far quicker to draw how often each distinct column comes up.
    columns, counts = np.unique(differences, axis=1, return_counts=True)
    by_seed = random.multinomial(images, counts / counts.sum(), RESAMPLES) @ columns.T / images
    means = np.take_along_axis(by_seed, random.integers(seeds, size=(RESAMPLES, seeds)), axis=1).mean(axis=1)
    low, high = np.quantile(means, [LEVEL / 2, 1 - LEVEL / 2])
    return float(low), float(high)
