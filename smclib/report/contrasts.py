"""One arm against another, over paired seeds, and the rule that turns that into a verdict."""

import re
from typing import NamedTuple

import numpy as np
import pandas as pd

from smclib.report import stats
from smclib.report.frames import LOWER_IS_BETTER, METRICS

RULE = (
    "A claim is consistent when the 95% t interval of its paired difference over seeds lies wholly on the claimed "
    "side of zero, contradicted when it lies wholly on the other, not tested with no pair of runs, and otherwise "
    "inconclusive. A primary contrast also needs Holm's adjusted p below 0.05, and an interval that excludes zero "
    "when test images are resampled with the seeds. An arm that diverged more often than its rival cannot win, and "
    "loses if it never finished. With no true difference, the rule errs at most 5% of the time for each exploratory "
    "claim, and for the primary contrasts together."
)


class Difference(NamedTuple):
    """Arm a minus arm b."""

    estimate: stats.Estimate
    metric: str
    a: pd.DataFrame  # the runs that were paired
    b: pd.DataFrame
    diverged: tuple[int, int]
    finished: tuple[int, int]

    @property
    def decimals(self) -> int:
        return 3 if "loss" in self.metric else 2

    def text(self) -> str:
        return self.estimate.text(self.decimals)

    def resampled(self) -> tuple[float, float]:
        """The interval of the difference in accuracy, at the last or the selected epoch, over seeds and test images."""

        def table(runs: pd.DataFrame) -> np.ndarray:
            right = runs.record.map(lambda record: stats.correct(record, self.metric == "selected_accuracy"))
            return np.array([np.mean(list(group), axis=0) for _, group in right.groupby(runs.seed)])

        return stats.resampled(100 * (table(self.a) - table(self.b)))

    def verdict(self, confirmed: bool = True) -> str:
        """On the claim that a does better than b. `confirmed` is the primary contrasts' extra test."""
        if self.finished[0] == 0 < min(self.diverged[0], self.finished[1]):
            return "contradicted"
        if self.finished[1] == 0 < min(self.diverged[1], self.finished[0]) and self.diverged[0] <= self.diverged[1]:
            return "consistent"
        if not self.estimate.n:
            return "inconclusive" if any(self.diverged) else "not tested"
        winner = int((self.estimate.mean > 0) == (self.metric in LOWER_IS_BETTER))
        if self.estimate.p >= stats.LEVEL or not confirmed or self.diverged[winner] > self.diverged[1 - winner]:
            return "inconclusive"
        return ("consistent", "contradicted")[winner]

    def sentence(self, a: str, b: str, resample: bool = True) -> str:
        """The result in words, with no full stop. With `resample`, a win must also outlast resampled test images."""
        n, verdict = self.estimate.n, self.verdict()
        failures = [
            f"{count} of {name}'s runs diverged" for name, count in zip((a, b), self.diverged, strict=True) if count
        ]
        if not n:
            return "; ".join([f"{a} and {b} have no finished pair of runs", *failures])
        lead = {"consistent": f"{a} beats {b}", "contradicted": f"{a} loses to {b}"}.get(verdict)
        lead = lead or f"{n} seed{'s' * (n > 1)} cannot tell {a} and {b} apart"
        measure = re.sub(r", (?=last|best)", " at the ", METRICS[self.metric].partition(" (")[0].lower())
        mean, _, interval = self.text().partition(" ")
        basis = f"95% interval {interval} over {n} paired seeds" if interval else "no interval"
        if resample and verdict != "inconclusive" and np.prod(wider := self.resampled()) <= 0:
            lead = f"{self.a.record.iloc[0]['test_size']:,} test images are too few to tell {a} and {b} apart"
            basis += f", but {stats.interval(*wider)} with the images resampled too"
        unit = "" if "loss" in self.metric else " points"
        return f"{lead}: the difference in {measure} is {mean}{unit} ({'; '.join([basis, *failures])})"


def difference(a: pd.DataFrame, b: pd.DataFrame, metric: str = "test_accuracy", median: bool = False) -> Difference:
    """Seeds are the unit. A seed's difference is averaged over conditions, then over the models that have records."""

    def by_seed(runs: pd.DataFrame) -> pd.Series:
        return runs.groupby(["seed", "model"])[metric].agg(lambda values: values.mean(skipna=False))

    def count(status: str) -> tuple[int, int]:
        return int((a.status == status).sum()), int((b.status == status).sum())

    table = pd.DataFrame()
    if len(a) and len(b):
        table = (by_seed(a) - by_seed(b)).unstack("model").dropna(axis=1, how="all")
        table = table.dropna() if len(table.columns) else pd.DataFrame()
    estimate = stats.paired((table.median(axis=1) if median else table.mean(axis=1)).to_numpy())
    used = [runs[runs.seed.isin(table.index) & runs.model.isin(table.columns)] for runs in (a, b)]
    return Difference(estimate, metric, used[0], used[1], count("diverged"), count("finished"))


def between(frame: pd.DataFrame, a: str, b: str, metric: str = "test_accuracy") -> Difference:
    return difference(frame[frame.arm == a], frame[frame.arm == b], metric)
