"""Scoring a run's network: after each epoch, and at the end."""

import math
from collections.abc import Generator, Iterator
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from smclib.data.dataset import Split
from smclib.data.splits import Splits
from smclib.engine import audit
from smclib.engine.feed import Feed
from smclib.engine.lane import Pause, fetched, sent
from smclib.engine.machine import Machine
from smclib.passes import logits_of
from smclib.store import EXAMPLES, packed, val_score

CALIBRATION_BINS = 15
_SELECTED = ("epoch", "val_accuracy", "val_balanced_accuracy")
Entry = dict[str, Any]


def rounded(value: float) -> float | None:
    """Five decimals keep records small. JSON has no NaN, so that is None."""
    return round(float(value), 5) if math.isfinite(value) else None


def measures(logits: Tensor, labels: Tensor) -> Tensor:
    """The rows of `Scores`, with a column for each image."""
    confidence, guess = logits.softmax(dim=1).max(dim=1)
    return torch.stack([F.cross_entropy(logits, labels, reduction="none"), guess, labels, confidence])


class Scores(NamedTuple):
    losses: np.ndarray
    guesses: np.ndarray
    labels: np.ndarray
    confidence: np.ndarray

    @property
    def right(self) -> np.ndarray:
        return self.guesses == self.labels

    def brief(self, prefix: str) -> Entry:
        return {f"{prefix}_loss": rounded(self.losses.mean()), f"{prefix}_accuracy": rounded(100 * self.right.mean())}

    def full(self, with_guesses: bool) -> Entry:
        entry = self.brief("test") | {"balanced_accuracy": self.balanced_accuracy()}
        entry |= {
            "calibration_error": rounded(self.calibration_error()),
            "correct": packed(np.packbits(self.right), "u1"),
        }
        return entry | ({"guesses": packed(self.guesses, "<u2")} if with_guesses else {})

    def balanced_accuracy(self) -> float | None:
        return rounded(100 * np.mean([self.right[self.labels == label].mean() for label in np.unique(self.labels)]))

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
        self.beliefs: Tensor | None = None  # for an audit, a row for each training and then each validation image

    def state_dict(self) -> dict[str, Any]:
        return {"history": self.history, "colabels": self.colabels, "kept": self.kept, "beliefs": self.beliefs}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.history, self.colabels, self.kept = state["history"], state["colabels"], state["kept"]
        self.beliefs = state.get("beliefs")

    def add_epoch(self, entry: Entry, seen: Tensor | None, offsets: Tensor) -> Generator[Pause, None, None]:
        """Complete an epoch's entry, and add it to the history.

        `seen` holds the training images' probabilities, and `offsets` what training added to their logits.
        """
        splits, config = self.splits, self.feed.config
        entry |= (yield from self._scores(splits.curve)).brief("test")
        if splits.val:
            logits: list[Tensor] = []
            val = yield from self._scores(splits.val, logits)
            entry |= val.brief("val") | ({"val_balanced_accuracy": val.balanced_accuracy()} if config.balance else {})
            if seen is not None:
                seen = torch.cat([seen, (torch.cat(logits) + offsets).softmax(dim=1)])
        if splits.corrupted:
            entry["corrupted_fitted"] = rounded(100 * (yield from self._scores(splits.corrupted)).right.mean())
        if config.colabels and entry["epoch"] in (2, config.epochs):
            self.colabels[str(entry["epoch"])] = colabels((yield from self.all_logits(splits.train)))
        self.history.append(entry)  # only after the last pause, so that a checkpoint never holds half an entry
        if seen is not None and entry["epoch"] <= audit.EPOCHS:
            self.beliefs = audit.added(self.beliefs, seen, sent(splits.train.labels, seen.device))
        for split, needed in (("test", len(splits.curve) < len(splits.test)), ("val", splits.val)):
            if needed and self._peak(split) is entry:
                self.kept[split] = self._weights()

    def results(self) -> Generator[Pause, None, Entry]:
        """The final scores. This leaves the network at its best validation epoch, if it has a validation split."""
        self.kept.setdefault("last", self._weights())  # it may have been stopped below, with other weights in place
        test, val, config = self.splits.test, self.splits.val, self.feed.config
        scores: dict[int, Scores] = {}
        epochs = {name: self.history[-1] if name == "last" else self._peak(name) for name in self.kept}
        for name, entry in epochs.items():
            if entry["epoch"] not in scores:
                self.network.load_state_dict(self.kept[name])
                scores[entry["epoch"]] = yield from self._scores(test)
        by_class = bool(config.balance or config.audit)
        results = scores[len(self.history)].full(by_class)
        results |= {"labels": packed(test.labels, "<u2")} if by_class else {}
        results["best"] = {key: self._peak("test")[key] for key in ("epoch", "test_accuracy")}
        if "test" in epochs:  # the curve saw only some test images, so that epoch was scored again on all of them
            results["best"]["test_accuracy"] = scores[epochs["test"]["epoch"]].brief("test")["test_accuracy"]
        self.network.load_state_dict(self.kept["val" if val else "last"])
        if val:
            examples = yield from self.all_logits(val.take(slice(EXAMPLES)))
            results["selected"] = {
                **{key: value for key, value in epochs["val"].items() if key in _SELECTED},
                **scores[epochs["val"]["epoch"]].full(by_class),
                "example_logits": examples.double().nan_to_num().round(decimals=3).tolist(),
            }
        if self.beliefs is not None:
            results["audit"] = audit.summary((yield from fetched(self.beliefs, "evaluation")), self.splits)
        return results

    def _weights(self) -> dict[str, Tensor]:
        return {name: tensor.clone() for name, tensor in self.network.state_dict().items()}

    def _peak(self, split: str) -> Entry:
        return max(self.history, key=val_score if split == "val" else itemgetter("test_accuracy"))

    @torch.no_grad()
    def logits(self, split: Split) -> Iterator[Tensor]:
        self.network.eval()
        for images in self.feed.plain(split):
            with self.machine.autocast():
                output = self.network(images)
            yield logits_of(output)

    def _scores(self, split: Split, kept_logits: list[Tensor] | None = None) -> Generator[Pause, None, Scores]:
        labels, pieces = sent(split.labels, self.machine.device), []
        for logits in self.logits(split):
            pieces.append(measures(logits, labels[: len(logits)]))
            labels = labels[len(logits) :]
            if kept_logits is not None:
                kept_logits.append(logits)
            yield Pause("evaluation")
        return Scores(*(yield from fetched(torch.cat(pieces, dim=1), "evaluation")).double().numpy())

    def all_logits(self, split: Split) -> Generator[Pause, None, Tensor]:
        pieces = []
        for logits in self.logits(split):
            pieces.append(logits)
            yield Pause("evaluation")
        return (yield from fetched(torch.cat(pieces), "evaluation"))
