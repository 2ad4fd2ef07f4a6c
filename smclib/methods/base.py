"""What the training loop asks of a method. The base class is vanilla training."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch.nn.functional as F
from torch import Tensor, nn

from smclib.methods.tools import Carried, wide

Predict = Callable[[], Iterator[Tensor]]  # the model's logits on the unaugmented training set, in order, in pieces


class Batch(NamedTuple):
    view: Tensor  # channel A: (batch, 3, side, side), normalised
    labels: Tensor
    rows: Tensor  # each image's position in the training set
    others: tuple[Tensor, ...] = ()  # the other channels' views of this batch
    ahead: tuple[Tensor, ...] = ()  # the other channels' views of the next batch


class Task(NamedTuple):
    """The run that a method is part of."""

    model: nn.Module
    total_steps: int
    train_size: int
    num_classes: int
    seed: int


class Method:
    """A way to turn a batch into a loss. A subclass takes its settings as the keyword arguments of `setup`.

    `start_batch`, `loss` and `advance` are the training step, which a GPU may capture; the other hooks run outside it.
    Attributes that are tensors, numbers or modules, and whatever is in `carried`, are checkpointed.
    """

    channels = 1  # how many views of each batch it needs
    shared_views = False
    advances_beside_backward = False  # whether `advance` reads no gradient and writes nothing that one depends on

    def __init__(self, task: Task) -> None:
        self.task, self.model = task, task.model
        self.carried = Carried()

    def _no_settings(self) -> None:
        """A subclass's `setup` takes its settings, and creates any state."""

    setup: Callable[..., None] = _no_settings

    def start_epoch(self, epoch: int, predict: Predict) -> None:
        """Called before each epoch, counted from 0."""

    def start_step(self, step: int) -> None:
        """Called before each step, counted from 0 over the whole training: the place for schedules and random draws."""

    def start_batch(self, batch: Batch) -> None:
        """Update the state that the loss reads: once a step, without gradient."""

    def loss(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """The loss, and the logits of `batch.view`. SAM calls it twice a step, so it should change no state."""
        logits = self.logits(batch.view)
        return F.cross_entropy(logits, batch.labels), logits

    def advance(self, batch: Batch, logits: Tensor) -> None:
        """Update the state: once a step, without gradient, before the optimiser moves."""

    def logits(self, view: Tensor) -> Tensor:
        return wide(self.model(view))

    def state_dict(self) -> dict[str, Any]:
        state: dict[str, Any] = {"carried": dict(self.carried.latest)}
        for name, value in vars(self).items():
            if isinstance(value, Tensor | int | float):
                state[name] = value
            elif isinstance(value, nn.Module) and value is not self.model:
                state[name] = value.state_dict()
        return state

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, value in state.items():
            if name == "carried":
                self.carried.put(**value)
            elif isinstance(current := getattr(self, name, None), nn.Module):
                current.load_state_dict(value)
            else:
                setattr(self, name, value)
