"""Scoring a run's network: after each epoch, and at the end."""

import base64
import math
from collections.abc import Generator, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from smclib.data.dataset import Split
from smclib.data.splits import Splits
from smclib.engine.feed import Feed
from smclib.engine.lane import Pause, fetched, sent
from smclib.engine.machine import Machine
from smclib.passes import logits_of

CALIBRATION_BINS = 15
EXAMPLES = 6  # validation images whose logits go into the record, for the explorer's soft labels
Entry = dict[str, Any]


def rounded(value: float) -> float | None:
    """Five decimals keep records small. JSON has no NaN, so that is None."""
    return round(float(value), 5) if math.isfinite(value) else None


def measures(logits: Tensor, labels: Tensor) -> Tensor:
    """The three rows of `Scores`, with a column for each image."""
    confidence, guess = logits.softmax(dim=1).max(dim=1)
    return torch.stack([F.cross_entropy(logits, labels, reduction="none"), guess == labels, confidence])


class Scores(NamedTuple):
    losses: np.ndarray
    right: np.ndarray
    confidence: np.ndarray

    def brief(self, prefix: str) -> Entry:
        return {f"{prefix}_loss": rounded(self.losses.mean()), f"{prefix}_accuracy": rounded(100 * self.right.mean())}

    def full(self) -> Entry:
        correct = base64.b64encode(np.packbits(self.right.astype(bool)).tobytes()).decode()
        return self.brief("test") | {"calibration_error": rounded(self.calibration_error()), "correct": correct}

    def calibration_error(self) -> float:
        """The gap between confidence and accuracy, in points, averaged over equal-width bins of confidence."""
        gaps, _ = np.histogram(self.confidence, CALIBRATION_BINS, (0, 1), weights=self.right - self.confidence)
        return float(100 * np.abs(gaps).sum() / len(self.right))


def colabels(logits: Tensor) -> list[list[float]]:
    """SoftTarget's co-label similarities: the covariance of the predictions, diagonal zeroed, scaled to 0-1."""
    covariance = logits.softmax(dim=1).double().T.cov().fill_diagonal_(0)
    scaled = (covariance - covariance.min()) / (covariance.max() - covariance.min())
    return scaled.nan_to_num().round(decimals=3).tolist()


class Scorer:
    """Its generators pause between batches, and return their result."""

    def __init__(self, network: nn.Module, splits: Splits, feed: Feed, machine: Machine) -> None:
        self.network, self.splits, self.feed, self.machine = network, splits, feed, machine
        self.history: list[Entry] = []
        self.colabels: dict[str, Any] = {}
        self.kept: dict[str, dict[str, Tensor]] = {}  # the weights at the best epoch so far, by "test" and by "val"

    def add_epoch(self, entry: Entry) -> Generator[Pause, None, None]:
        """Complete an epoch's entry, and add it to the history."""
        splits, config = self.splits, self.feed.config
        entry |= (yield from self._scores(splits.curve)).brief("test")
        if splits.val:
            entry |= (yield from self._scores(splits.val)).brief("val")
        if splits.corrupted:
            entry["corrupted_fitted"] = rounded(100 * (yield from self._scores(splits.corrupted)).right.mean())
        if config.colabels and entry["epoch"] in (2, config.epochs):
            self.colabels[str(entry["epoch"])] = colabels((yield from self._all_logits(splits.train)))
        self.history.append(entry)  # only after the last pause, so that a checkpoint never holds half an entry
        for split, needed in (("test", len(splits.curve) < len(splits.test)), ("val", splits.val)):
            if needed and self._peak(split) is entry:
                self.kept[split] = self._weights()

    def results(self) -> Generator[Pause, None, Entry]:
        """The final scores. This leaves the network at its best validation epoch, if it has a validation split."""
        self.network.load_state_dict(self.kept.setdefault("last", self._weights()))  # it may have been stopped below
        test, val = self.splits.test, self.splits.val
        scores = yield from self._scores(test)
        recalls = [scores.right[test.labels == label].mean() for label in np.unique(test.labels)]
        results: Entry = scores.full() | {"balanced_accuracy": rounded(100 * float(np.mean(recalls)))}
        results["best"] = {key: self._peak("test")[key] for key in ("epoch", "test_accuracy")}
        if "test" in self.kept:  # the curve saw only some test images, so score that epoch on all of them
            self.network.load_state_dict(self.kept["test"])
            results["best"]["test_accuracy"] = (yield from self._scores(test)).brief("test")["test_accuracy"]
        self.network.load_state_dict(self.kept["val" if val else "last"])
        if val:
            examples = yield from self._all_logits(val.take(slice(EXAMPLES)))
            results["selected"] = {
                **{key: self._peak("val")[key] for key in ("epoch", "val_accuracy")},
                **(yield from self._scores(test)).full(),
                "example_logits": examples.double().nan_to_num().round(decimals=3).tolist(),
            }
        return results

    def _weights(self) -> dict[str, Tensor]:
        return {name: tensor.clone() for name, tensor in self.network.state_dict().items()}

    def _peak(self, split: str) -> Entry:
        return max(self.history, key=lambda entry: entry[f"{split}_accuracy"])

    @torch.no_grad()
    def logits(self, split: Split) -> Iterator[Tensor]:
        self.network.eval()
        for images in self.feed.plain(split):
            with self.machine.autocast():
                output = self.network(images)
            yield logits_of(output)

    def _scores(self, split: Split) -> Generator[Pause, None, Scores]:
        labels, pieces = sent(split.labels, self.machine.device), []
        for logits in self.logits(split):
            pieces.append(measures(logits, labels[: len(logits)]))
            labels = labels[len(logits) :]
            yield Pause("evaluation")
        return Scores(*(yield from fetched(torch.cat(pieces, dim=1), "evaluation")).double().numpy())

    def _all_logits(self, split: Split) -> Generator[Pause, None, Tensor]:
        pieces = []
        for logits in self.logits(split):
            pieces.append(logits)
            yield Pause("evaluation")
        return (yield from fetched(torch.cat(pieces), "evaluation"))
