"""A part of a run's method, and the points at which it takes part in training. The base class is vanilla training."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import torch.nn.functional as F
from torch import Tensor, nn

from smclib.passes import frozen_statistics, logits_of
from smclib.state import Carried, restored, saved

if TYPE_CHECKING:
    from smclib.methods.combination import Combination

Predict = Callable[[], Iterator[Tensor]]  # the logits on the unaugmented training set, in order, in pieces
Settings = Mapping[str, Any]
Others = Sequence[type["Method"]]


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
    epochs: int = 1
    class_shares: Tensor | float = 1.0  # each class's share of the training labels; one number if they count as even


class Traits(NamedTuple):
    """What a plan needs to know of a part, before there is a model."""

    gradients: int = 1  # it multiplies the number of forward and backward passes by this
    plain_passes: float = 0  # further forward passes an image, without gradient
    has_teacher: bool = False  # whether `teacher_logits` gives any
    unread: tuple[str, ...] = ()  # those of its settings that the others leave with no effect


class Method:
    """A subclass takes its settings as the arguments of `setup`, and overrides the hooks that it needs.

    Whatever it keeps in attributes is moved to the device and checkpointed, and any layers among them are trained.
    The hooks from `start_batch` to `after_update` are the training step, which a GPU may capture.
    """

    title = "Vanilla"  # its name in tables; a setting may stand in it, in braces
    defaults_on: ClassVar[dict[str, Settings]] = {}  # by data set, where they differ from those of `setup`
    defaults_of_others: ClassVar[Settings] = {}  # the other parts' defaults that change when this one is beside them
    search_ranges: ClassVar[dict[str, tuple[float, float]]] = {}  # the values worth trying, when tuning

    channels = 1  # how many views of each batch it needs
    shared_views = False
    freezes_statistics = False  # whether the student's pass should leave batch norm's running statistics alone
    takes_over_teacher = False  # whether it uses SMC's teacher in place of SMC's own KL
    reads_predictions = True  # whether `advance` uses its logits
    advances_beside_backward = False  # whether `advance` reads no gradient and writes nothing that one depends on

    combination: "Combination"  # all the parts of the run

    @staticmethod
    def traits(settings: Settings, others: Others) -> Traits:
        """Its cost. This raises SMCError if it makes no sense beside the run's other parts."""
        return Traits()

    @classmethod
    def overrides(cls, *hooks: str) -> bool:
        return any(getattr(cls, hook) is not getattr(Method, hook) for hook in hooks)

    @classmethod
    def shapes_loss(cls) -> bool:
        return cls.overrides("mix_rows", "shape_target", "add_terms")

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

    def teacher_logits(self) -> Tensor | None:
        """Logits of this batch's unmixed images, if it has some at hand. They save the other parts a pass."""
        return None

    def loss(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """The loss, and the student's logits. SAM calls it twice a step, so it should change no state.

        This one puts together the next three hooks of every part. One part of a run may override it, or `logits`.
        """
        run = self.combination
        run.loss_was_shaped = True
        with frozen_statistics(self.model, any(part.freezes_statistics for part in run.parts)):
            logits = self.logits(run.mix_rows(batch.view))
        target = logits.new_zeros(logits.shape).scatter_(1, batch.labels[:, None], 1)
        for part in run.parts:
            target = part.shape_target(batch, target)
        loss = F.cross_entropy(logits, run.mix_rows(target))
        for part in run.parts:
            loss = part.add_terms(batch, logits, loss)
        return loss, logits

    def mix_rows(self, rows: Tensor) -> Tensor:
        """Blend the student's images, or anything with a row for each of them that the student is pulled towards."""
        return rows

    def shape_target(self, batch: Batch, target: Tensor) -> Tensor:
        """The probabilities that the cross-entropy aims at, for the unmixed images. They start as one-hot labels."""
        return target

    def add_terms(self, batch: Batch, logits: Tensor, loss: Tensor) -> Tensor:
        """The loss with this part's own terms."""
        return loss

    def logits(self, view: Tensor) -> Tensor:
        return logits_of(self.model(view))

    def revise_gradient(self, backward: Callable[[], object]) -> None:
        """Change the gradient before the optimiser uses it. `backward` takes the loss and its gradient again."""

    def advance(self, batch: Batch, logits: Tensor) -> None:
        """Update the state: once a step, without gradient, before the optimiser moves. The logits are unmixed."""

    def after_update(self) -> None:
        """Called once a step, without gradient, after the optimiser has moved."""

    def scored_network(self) -> nn.Module:
        """The network that is scored and kept."""
        return self.model

    def before_scoring(self, views: Iterator[Tensor]) -> None:
        """Called after each epoch, without gradient. `views` gives that epoch's batches of images again."""

    def attributes(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("task", "model", "combination")}

    def state_dict(self) -> dict[str, Any]:
        return {name: saved(value) for name, value in self.attributes().items()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, value in state.items():
            setattr(self, name, restored(getattr(self, name, None), value))
