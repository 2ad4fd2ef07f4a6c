"""SMC as a part, with the controls that take it apart. The loss itself is in smclib/smc.py."""

from typing import Annotated, ClassVar, Literal

from pydantic import AfterValidator, Field, ValidationInfo
from torch import Tensor

from smclib.errors import SMCError
from smclib.methods.method import Batch, Method, Others, Settings, Traits
from smclib.smc import SMC
from smclib.values import Fraction, NonNegative, Positive, Whole, Word


def _as_number(kl_weight: float | str, info: ValidationInfo) -> float | str:
    return info.data.get("tau", 1) ** 2 if kl_weight == "tau^2" else kl_weight


class SelfDiscipline(Method):
    title = "SMC-{channels}"
    defaults_on: ClassVar = {"cifar100": {"tau": 1.5}}
    search_ranges: ClassVar = {"alpha": (0.3, 1), "tau": (0.5, 4)}
    reads_predictions = False
    advances_beside_backward = True

    @staticmethod
    def traits(settings: Settings, others: Others) -> Traits:
        if settings["teacher"] == "ema" and not any(other.overrides("scored_network") for other in others):
            raise SMCError("teacher = ema needs averaged weights to teach with; add +ema to the method")
        has_kl = not any(other.takes_over_teacher for other in others)
        if settings["teacher"] != "none":
            unread = () if has_kl else ("kl_weight",)
            return Traits(plain_passes=settings["channels"] - 1, has_teacher=True, unread=unread)
        if not has_kl:
            raise SMCError("teacher = none leaves no teacher to relabel with")
        return Traits(unread=("tau", "channels", "views", "kl_weight"))

    def setup(
        self,
        alpha: Fraction = 0.9,
        tau: Positive = 1.0,
        channels: Annotated[Whole, Field(ge=2, le=16)] = 2,
        views: Annotated[Literal["independent", "shared"], Word] = "independent",
        teacher: Annotated[Literal["previous_step", "same_step", "ema", "none"], Word] = "previous_step",
        kl_weight: Annotated[NonNegative | Literal["tau^2"], AfterValidator(_as_number)] = 1.0,
    ) -> None:
        self.smc = SMC(self.model, self.task.total_steps, alpha, tau, float(kl_weight))
        self.carried, self.teacher = self.smc.carried, teacher
        self.channels = 1 if teacher == "none" else channels
        self.shared_views = views == "shared"
        self.freezes_statistics = teacher in ("previous_step", "same_step")  # channel B's pass updates them

    def start_step(self, step: int) -> None:
        self.smc.seek(step)

    def start_batch(self, batch: Batch) -> None:
        if self.teacher == "same_step":
            self.smc.teach(batch.others[: self.channels - 1])

    def teacher_logits(self) -> Tensor | None:
        return self.carried.latest["teachers"][0] if self.carried.latest else None

    def add_terms(self, batch: Batch, logits: Tensor, loss: Tensor) -> Tensor:
        if any(part.takes_over_teacher for part in self.combination.parts):
            return loss
        return self.smc.with_teachers(loss, logits, self.combination.mix_rows)

    def advance(self, batch: Batch, logits: Tensor) -> None:
        if self.teacher in ("previous_step", "ema"):
            network = self.combination.scored if self.teacher == "ema" else self.model
            self.smc.teach(batch.ahead[: self.channels - 1], network)
