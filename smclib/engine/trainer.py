"""One run in progress. It holds all of its own state, and advances a piece at a time."""

from collections import defaultdict
from collections.abc import Generator
from itertools import islice
from typing import Any

import torch
from torch import nn

from smclib.data.dataset import Dataset
from smclib.data.splits import Splits
from smclib.engine.feed import Feed
from smclib.engine.graph import CudaCapture, Stepper
from smclib.engine.lane import Lane, Pause, fetched
from smclib.engine.network import Network
from smclib.engine.scores import Entry, Scorer, rounded
from smclib.engine.step import Step, learning_rate
from smclib.methods.combination import Combination
from smclib.methods.method import Task
from smclib.pretrained import head, weights
from smclib.recipe import RunConfig
from smclib.registry import MODELS, is_own
from smclib.seeding import torch_seed

REPLAYS_A_PIECE = 8  # a replay costs the host so little that a pause after each would cost it more


class Trainer:
    def __init__(self, config: RunConfig, dataset: Dataset, splits: Splits, lane: Lane) -> None:
        self.config, self.splits, self.lane = config, splits, lane
        device, parts = lane.machine.device, config.parts
        with lane.entered():
            lane.seed(torch_seed(config.seed, "weights"))
            self.network = Network(config, dataset)
            self.feed = Feed(dataset, splits.train, config, device, self.network.layout)
            model, steps = self.network.model.to(device), config.epochs * self.feed.steps_per_epoch
            task = Task(model, steps, len(splits.train), len(dataset.classes), config.seed, config.epochs)
            self._offsets = torch.zeros(task.num_classes, device=device)
            if config.balance is not None:  # otherwise the classes count as even
                counts = torch.from_numpy(splits.train.labels).bincount(minlength=task.num_classes).clamp(min=1)
                task = task._replace(class_shares=(shares := (counts / counts.sum()).to(device)))
                if config.balance:
                    self.network.lean(self._offsets.copy_(shares.log()))
            self.method = Combination(parts, task, config.audit)
            self.step = Step(self.method, config, lane)
        # Random draws cannot be replayed, and the user's own code may do anything between steps.
        ours = config.model in MODELS and not any(is_own(part.name) for part in parts)
        replayable = ours and not any(isinstance(module, nn.Dropout) for module in model.modules())
        capture = CudaCapture() if replayable and device.type == "cuda" else None
        self.stepper = Stepper(self.step, lane, self.network, capture, whole_graphs=ours)
        self.scorer = Scorer(self.method.scored, splits, self.feed, lane.machine)

        self.position = 0  # the steps taken in the epoch that the history does not have yet
        self.seconds: dict[str, float] = defaultdict(float)  # by kind of work; whoever advances the run adds to it
        self.results: Entry | None = None
        self.pause = Pause("startup")
        self._pieces = self._all_pieces()

    @property
    def history(self) -> list[Entry]:
        return self.scorer.history

    @property
    def diverged(self) -> bool:
        ended = len(self.history) == self.config.epochs
        return any(entry["train_loss"] is None or (ended and entry["test_loss"] is None) for entry in self.history[-1:])

    @property
    def trained(self) -> bool:
        """Whether only the final scoring is left."""
        return len(self.history) == self.config.epochs or self.diverged

    def advance(self) -> None:
        """Do the next piece: a step or a few, or a batch of scoring. The last one sets `results`."""
        with self.lane.entered():
            self.pause = next(self._pieces)

    def close(self) -> None:
        """Let go of the device's memory at once, as another run may be waiting for it."""
        self._pieces.close()
        self.lane.drain()
        self.stepper.graphs.clear()  # destroyed later, they would free a workspace under this lane's next graphs

    def _all_pieces(self) -> Generator[Pause, None, None]:
        method, steps = self.method, self.feed.steps_per_epoch
        batches = self.feed.batches(len(self.history), self.position, method.channels, method.shared_views)
        if weights.is_pretrained(self.config.model) and not self.history and not self.position:
            yield from self._fit_head()
        while not self.trained:
            epoch = len(self.history)
            self._start_epoch(epoch)
            for batch in islice(batches, steps - self.position):
                number = epoch * steps + self.position
                prepared = number > 0 and self.stepper.prepare(batch)  # step 0 is like no other
                self.step.lr.fill_(learning_rate(self.config, number, steps))
                method.start_step(number)
                replayed = self.stepper(batch)
                self.position += 1
                if prepared or not replayed or self.position % REPLAYS_A_PIECE == 0:
                    yield Pause("compilation" if prepared else "train")
            yield from self._end_epoch(epoch)
        self.results = {} if self.diverged else (yield from self.scorer.results())
        yield Pause("evaluation")

    def _fit_head(self) -> Generator[Pause, None, None]:
        body, linear = self.network.model.children()
        features = yield from Scorer(body, self.splits, self.feed, self.lane.machine).all_logits(self.splits.train)
        head.fit(linear, features, torch.from_numpy(self.splits.train.labels), bool(self.config.balance))

    def _start_epoch(self, epoch: int) -> None:
        if self.position == 0:
            self.lane.seed(torch_seed(self.config.seed, "dropout", epoch))
            self.step.totals.zero_()
            for part in self.method.parts:
                part.start_epoch(epoch, lambda: (z + self._offsets for z in self.scorer.logits(self.splits.train)))
        for model in {self.network.model, self.method.scored}:
            self.network.set_training(model)

    def _end_epoch(self, epoch: int) -> Generator[Pause, None, None]:
        loss, right = (
            total / len(self.splits.train) for total in (yield from fetched(self.step.totals, "train")).tolist()
        )
        self.lane.seed(torch_seed(self.config.seed, "scoring", epoch))
        for part in self.method.parts:
            with torch.no_grad(), self.lane.machine.autocast():
                part.before_scoring(self.feed.views(epoch))
        entry = {"epoch": epoch + 1, "train_loss": rounded(loss), "train_accuracy": rounded(100 * right)}
        yield from self.scorer.add_epoch(entry, self.step.seen, self._offsets)
        self.position = 0
        yield Pause("evaluation")

    def state_dict(self) -> dict[str, Any]:
        """Call this and the next within the run's lane."""
        progress = {"position": self.position, "random": self.lane.random_state(), "seconds": dict(self.seconds)}
        return {"step": self.step.state_dict(), **progress, **self.scorer.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.step.load_state_dict(state["step"])
        self.position = state["position"]
        self.lane.set_random_state(state["random"])
        self.seconds.update(state["seconds"])
        self.scorer.load_state_dict(state)
