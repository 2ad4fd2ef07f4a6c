"""Relabelling as a part. It puts SMC's teacher to its own use, in place of the KL; the rule is in smclib/relabel.py."""

from typing import ClassVar

from torch import Tensor

from smclib import relabel
from smclib.errors import SMCError
from smclib.methods.method import Batch, Method, Others, Settings, Traits
from smclib.methods.smc import SelfDiscipline
from smclib.smc import SMC
from smclib.state import scalar
from smclib.values import Positive


class Relabelling(Method):
    title = "Relabel"
    defaults_of_others: ClassVar = {"alpha": relabel.ALPHA, "tau": relabel.TAU}
    search_ranges: ClassVar = {"sharpening": (0.25, 1)}
    takes_over_teacher = True

    @staticmethod
    def traits(settings: Settings, others: Others) -> Traits:
        if SelfDiscipline not in others:
            raise SMCError("relabel needs SMC's teacher; write the method as smc+relabel, or smc+relabel+mixup")
        return Traits()

    def setup(self, sharpening: Positive = relabel.SHARPENING, align: bool = True) -> None:
        self.sharpening, self.align = sharpening, align
        self.mean = scalar(self.model).new_zeros(self.task.num_classes)

    @property
    def _smc(self) -> SMC:
        return next(part.smc for part in self.combination.parts if isinstance(part, SelfDiscipline))

    def start_batch(self, batch: Batch) -> None:
        if (teachers := self._smc.carried.latest.get("teachers")) is not None:
            self.mean.copy_(relabel.running_mean(self.mean, teachers / self._smc.tau))

    def shape_target(self, batch: Batch, target: Tensor) -> Tensor:
        smc = self._smc
        if (teachers := smc.carried.latest.get("teachers")) is None:  # the first step has none
            return target
        beliefs = relabel.believed(teachers / smc.tau, self.mean, self.task.class_shares if self.align else None)
        return relabel.relabelled(target, beliefs, smc.weight, self.sharpening)
