"""One run's epochs, and the record that they leave."""

import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from smclib.data.dataset import Dataset, Split
from smclib.data.splits import Splits
from smclib.engine import build
from smclib.engine.feed import Feed
from smclib.engine.graph import Stepper, capture_cuda
from smclib.engine.machine import Machine, software
from smclib.engine.scores import Scores, colabels, rounded
from smclib.engine.step import Step
from smclib.methods.base import Batch, Task
from smclib.methods.tools import wide
from smclib.registry import METHODS, MODELS
from smclib.schedule import learning_rate
from smclib.seeding import torch_seed
from smclib.store import FORMAT, NUMERICS, Record, Run

EXAMPLES = 6  # validation images whose logits go into the record, for the explorer's soft labels


class Trainer:
    def __init__(self, run: Run, dataset: Dataset, splits: Splits, machine: Machine) -> None:
        self.run, self.config, self.dataset, self.splits, self.machine = run, run.config, dataset, splits, machine
        config = run.config
        self.feed = Feed(dataset, splits.train, config, machine.device)
        self.model, self.feed.layout = build.model_for(config, dataset)
        self.model.to(machine.device)
        total_steps = config.epochs * self.feed.steps_per_epoch
        task = Task(self.model, total_steps, len(splits.train), len(dataset.classes), config.seed)
        self.step = Step(build.method_for(config, task), config, machine)
        # Random draws cannot be replayed, and the user's own code may do anything between steps.
        ours = config.model in MODELS and config.method in METHODS
        replayable = ours and not any(isinstance(module, nn.Dropout) for module in self.model.modules())
        self.stepper = Stepper(self.step, capture_cuda if replayable and machine.device.type == "cuda" else None)
        if machine.compiled:
            build.compile_model(self.model, whole_graphs=ours)

        self.history: list[dict[str, Any]] = []
        self.colabels: dict[str, Any] = {}
        self.kept: dict[str, dict[str, Tensor]] = {}  # the weights at the best epoch so far, by "test" and by "val"
        self.seconds: Counter[str] = Counter()
        self._batches: Iterator[Batch] | None = None

    @property
    def diverged(self) -> bool:
        last = self.history[-1:]
        ended = len(self.history) == self.config.epochs
        return any(entry["train_loss"] is None or (ended and entry["test_loss"] is None) for entry in last)

    @property
    def finished(self) -> bool:
        return len(self.history) == self.config.epochs or self.diverged

    def epoch(self) -> dict[str, Any]:
        """Train one more epoch, and return its entry in the history."""
        with self.machine.compiler(on=False):
            with self.timed("train"):
                entry = self._train(len(self.history))
            with self.timed("evaluation"):
                self._evaluate(entry)
        return entry

    def _train(self, epoch: int) -> dict[str, Any]:
        config, method, steps = self.config, self.step.method, self.feed.steps_per_epoch
        self._batches = self._batches or self.feed.batches(epoch, method.channels, method.shared_views)
        torch.manual_seed(torch_seed(config.seed, "dropout", epoch))
        method.start_epoch(epoch, lambda: self._logits(self.splits.train))
        self.model.train()
        self.step.lr.fill_(learning_rate(config.lr, config.schedule, epoch, config.epochs))
        self.step.totals.zero_()
        for position in range(steps):
            self.stepper(next(self._batches), epoch * steps + position, regular=0 < position < steps - 2)
        loss, right = (total / len(self.splits.train) for total in self.step.totals.tolist())
        return {"epoch": epoch + 1, "train_loss": rounded(loss), "train_accuracy": rounded(100 * right)}

    def _evaluate(self, entry: dict[str, Any]) -> None:
        splits = self.splits
        self.history.append(entry)
        entry |= self._scores(splits.curve).brief("test")
        if splits.val:
            entry |= self._scores(splits.val).brief("val")
        if splits.corrupted:
            entry["corrupted_fitted"] = rounded(100 * self._scores(splits.corrupted).right.mean())
        for split, needed in (("test", len(splits.curve) < len(splits.test)), ("val", splits.val)):
            if needed and self._peak(split) is entry:
                self.kept[split] = {name: tensor.clone() for name, tensor in self.model.state_dict().items()}
        if self.config.colabels and entry["epoch"] in (2, self.config.epochs):
            self.colabels[str(entry["epoch"])] = colabels(self._logits(splits.train))

    def _peak(self, split: str) -> dict[str, Any]:
        return max(self.history, key=lambda entry: entry[f"{split}_accuracy"])

    @torch.no_grad()
    def _logits(self, split: Split) -> Iterator[Tensor]:
        self.model.eval()
        for images in self.feed.plain(split):
            with self.machine.autocast():
                logits = self.model(images)
            yield wide(logits)

    def _scores(self, split: Split) -> Scores:
        return Scores.of(self._logits(split), split.labels)

    @contextmanager
    def timed(self, part: str) -> Iterator[None]:
        started, prepared = time.perf_counter(), self.stepper.preparation_seconds
        yield
        preparation = self.stepper.preparation_seconds - prepared
        self.seconds.update({part: time.perf_counter() - started - preparation, "compilation": preparation})

    def conclude(self) -> Record:
        """The run's record. This leaves the model at its best validation epoch, if it has a validation split."""
        results: dict[str, Any] = dict.fromkeys(("test_accuracy", "test_loss", "calibration_error", "best", "selected"))
        if not self.diverged:
            with self.machine.compiler(on=False), self.timed("evaluation"):
                results |= self._results()
        splits = self.splits
        return {
            "format": FORMAT,
            "id": self.run.id,
            "numerics": NUMERICS,
            "fingerprint": self.run.fingerprint,
            "config": self.config.settings(),
            "status": "diverged" if self.diverged else "finished",
            "classes": list(self.dataset.classes),
            "image_size": self.dataset.image_size,
            "train_size": len(splits.train),
            "val_size": len(splits.val or ()),
            "test_size": len(splits.test),
            **results,
            "history": self.history,
            "colabels": self.colabels,
            "cost": {"passes": self.config.passes * len(self.history)}
            | {f"{part}_seconds": round(seconds, 3) for part, seconds in sorted(self.seconds.items())},
            "machine": self.machine.describe() | {"graph": self.stepper.replay is not None},
            **software(),
        }

    def _results(self) -> dict[str, Any]:
        results = self._scores(self.splits.test).full()
        results["best"] = {key: self._peak("test")[key] for key in ("epoch", "test_accuracy")}
        if "test" in self.kept:  # the curve saw only some test images, so score that epoch on all of them
            self.model.load_state_dict(self.kept["test"])
            results["best"]["test_accuracy"] = self._scores(self.splits.test).brief("test")["test_accuracy"]
        if self.splits.val:
            self.model.load_state_dict(self.kept["val"])
            examples = torch.cat(list(self._logits(self.splits.val.take(slice(EXAMPLES)))))
            results["selected"] = {
                **{key: self._peak("val")[key] for key in ("epoch", "val_accuracy")},
                **self._scores(self.splits.test).full(),
                "example_logits": examples.cpu().double().nan_to_num().round(decimals=3).tolist(),
            }
        return results

    def state_dict(self) -> dict[str, Any]:
        progress = {"history": self.history, "colabels": self.colabels, "kept": self.kept}
        return {"step": self.step.state_dict(), "seconds": dict(self.seconds), **progress}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.step.load_state_dict(state["step"])
        self.history, self.colabels, self.kept = state["history"], state["colabels"], state["kept"]
        self.seconds.update(state["seconds"])
