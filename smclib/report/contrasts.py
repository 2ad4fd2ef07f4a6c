"""One arm against another, over paired seeds, and the one rule that says which is better."""

import re
from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from smclib.errors import SMCError
from smclib.report import frames, stats
from smclib.report.frames import LOWER_IS_BETTER, METRICS, TASK
from smclib.store import unpacked

RULE = (
    "Two methods are compared seed by seed. One is better or worse only if the 95% interval of their difference "
    "excludes zero; otherwise the runs cannot tell. For a test accuracy, that interval covers both the t interval "
    "over seeds and a bootstrap that resamples the seeds and the test images together. For any other measure it is "
    "the t interval. One seed gives no interval. A method that diverged more often than its rival cannot be better, "
    "and is worse if it never finished. A primary contrast also needs Holm's adjusted p below 0.05."
)
BETTER, WORSE, UNCLEAR, UNTESTED = "better", "worse", "cannot tell", "not tested"
_ON_TEST_IMAGES = ("test_accuracy", "selected_accuracy", "selected_balanced", "best_accuracy", "mean_accuracy", "fall")


class Difference(NamedTuple):
    """Arm a minus arm b."""

    estimate: stats.Estimate
    metric: str
    diverged: tuple[int, int]
    finished: tuple[int, int]

    def verdict(self, adjusted_p: float = 0) -> str:
        """How a does against b. Every sentence, table and claim gets its answer here."""
        for side, verdict in ((0, WORSE), (1, BETTER)):
            never_finished = self.diverged[side] and not self.finished[side]
            if never_finished and self.finished[1 - side] and self.diverged[side] >= self.diverged[1 - side]:
                return verdict
        if not self.estimate.n:
            return UNCLEAR if any(self.diverged) else UNTESTED
        leader = 0 if (self.estimate.mean < 0) == (self.metric in LOWER_IS_BETTER) else 1
        excludes_zero = self.estimate.low > 0 or self.estimate.high < 0
        if excludes_zero and adjusted_p < stats.LEVEL and self.diverged[leader] <= self.diverged[1 - leader]:
            return (BETTER, WORSE)[leader]
        return UNCLEAR

    def text(self) -> str:
        n, mean, low, high, _ = self.estimate
        mean_text, low_text, high_text = (signed(value, self.metric) for value in (mean, low, high))
        return "–" if not n else mean_text if np.isnan(low) else f"{mean_text} [{low_text}, {high_text}]"

    def sentence(self, a: str, b: str) -> str:
        """The result in words, with no full stop."""
        n = self.estimate.n
        failures = [
            f"{count} of {name}'s runs diverged" for name, count in zip((a, b), self.diverged, strict=True) if count
        ]
        if not n:
            return "; ".join([f"{a} and {b} have no finished pair of runs", *failures])
        leads = {BETTER: f"{a} beats {b}", WORSE: f"{a} loses to {b}", UNCLEAR: f"The runs cannot tell {a} from {b}"}
        measure = re.sub(r", ", " at the ", METRICS[self.metric].partition(" (")[0].lower())
        mean, _, interval = self.text().partition(" ")
        basis = f"{f'95% interval {interval}' if interval else 'no interval'}, {n} paired seed{'s' * (n > 1)}"
        unit = "" if "loss" in self.metric else " points"
        return f"{leads[self.verdict()]}: the difference in {measure} is {mean}{unit} ({'; '.join([basis, *failures])})"


def signed(value: float, metric: str = "test_accuracy") -> str:
    return f"{value:+.{3 if 'loss' in metric else 2}f}".replace("-", "−")


def difference(a: pd.DataFrame, b: pd.DataFrame, metric: str = "test_accuracy") -> Difference:
    """The runs of a, less those of b under the same seeds."""
    if not (a.seed.is_unique and b.seed.is_unique):
        raise SMCError("only runs that differ in the seed alone can be pooled; select one value of each other setting")
    first, second = a.set_index("seed"), b.set_index("seed")
    gaps = (first[metric] - second[metric]).dropna().sort_index()
    estimate = stats.paired(gaps.to_numpy())
    if metric in _ON_TEST_IMAGES and not np.isnan(estimate.low):
        low, high = _resampled(list(first.record[gaps.index]), list(second.record[gaps.index]), gaps.to_numpy(), metric)
        estimate = estimate._replace(low=min(estimate.low, low), high=max(estimate.high, high))

    def count(status: str) -> tuple[int, int]:
        return int((a.status == status).sum()), int((b.status == status).sum())

    return Difference(estimate, metric, count("diverged"), count("finished"))


def _resampled(a: list[dict], b: list[dict], gaps: np.ndarray, metric: str) -> tuple[float, float]:
    if a[0]["test_size"] != b[0]["test_size"]:
        raise SMCError("two arms with different test images cannot be compared")
    right = [np.array([stats.correct(r, metric.startswith("selected")) for r in records], float) for records in (a, b)]
    table = 100 * (right[0] - right[1])
    if metric == "selected_balanced":  # an image of a rare class counts for more
        _, classes, sizes = np.unique(unpacked(a[0]["labels"], "<u2"), return_inverse=True, return_counts=True)
        table *= (sizes.mean() / sizes)[classes]
    # Records keep which images were right only at the last and the selected epoch. For a measure from other epochs,
    # the last epoch supplies the scatter between images, around that measure's own difference for each seed.
    table += (gaps - table.mean(axis=1))[:, None]
    images = table.shape[1]
    if metric == "mean_accuracy":  # it is read from the curve, which may use fewer images
        images = min(images, a[0]["config"].get("curve_size", images))
    return stats.resampled(table, images)


def between(frame: pd.DataFrame, a: str, b: str, metric: str = "test_accuracy") -> Difference:
    return difference(frame[frame.arm == a], frame[frame.arm == b], metric)


def pairs(a: pd.DataFrame, b: pd.DataFrame, free: Collection[str] = ()) -> Iterator[tuple[pd.DataFrame, pd.DataFrame]]:
    """Each group of a's seeds with each group of b's that it can fairly be set against.

    The two share their task, and the value of every setting that is swept in both arms and is not `free`.
    """
    swept = set(frames.varying(a, TASK)) & set(frames.varying(b, TASK))
    shared, rivals = {*TASK, *swept} - set(free), frames.repeats(b)
    for ours in frames.repeats(a):
        for theirs in rivals:
            if all(ours.settings.iloc[0].get(key) == theirs.settings.iloc[0].get(key) for key in shared):
                yield ours, theirs


def place(pair: tuple[pd.DataFrame, pd.DataFrame], keys: Collection[str]) -> str:
    """The values of these settings in a pair, such as "ResNet-56, alpha 0.9 against alpha 0.1"."""
    labels = [{frames.label(key, runs[key].iloc[0]): 0 for runs in pair if runs[key].notna().any()} for key in keys]
    return ", ".join(" against ".join(each) for each in labels if each)
