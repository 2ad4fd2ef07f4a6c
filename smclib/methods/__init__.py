"""The parts that a run's method is made of, one file each, and how a name such as smc+mixup finds them."""

import inspect
import math
import pkgutil
import re
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

from pydantic import BaseModel, ConfigDict, create_model

from smclib import own_code
from smclib.errors import SMCError, unknown
from smclib.methods.method import Method, Others, Settings, Traits
from smclib.registry import is_own, match

# A run's parts are named, and act, in this order, whatever order they were given in. The user's own come last.
BUILT_IN = {
    "vanilla": "smclib.methods.method:Method",
    "smc": "smclib.methods.smc:SelfDiscipline",
    "relabel": "smclib.methods.relabel:Relabelling",
    "dlb": "smclib.methods.dlb:DLB",
    "lsr": "smclib.methods.lsr:LabelSmoothing",
    "softtarget": "smclib.methods.softtarget:SoftTarget",
    "pskd": "smclib.methods.pskd:PSKD",
    "elr": "smclib.methods.elr:ELR",
    "mixup": "smclib.methods.mixup:Mixup",
    "sam": "smclib.methods.sam:SAM",
    "ema": "smclib.methods.ema:EMA",
}


class Part(NamedTuple):
    """One part of a planned run."""

    name: str
    kind: type[Method]
    settings: dict[str, Any]
    traits: Traits

    @property
    def label(self) -> str:
        return self.name if is_own(self.name) else self.kind.title.format(**self.settings)


def find(name: str) -> type[Method]:
    kind = own_code.load(name) if is_own(name) else _built_in(name)
    if not (isinstance(kind, type) and issubclass(kind, Method)):
        raise SMCError(f"{name} is not a subclass of smclib.Method")
    return kind


@cache
def _built_in(name: str) -> type[Method]:
    return pkgutil.resolve_name(BUILT_IN[name])


@cache
def settings_of(setup: Callable[..., None]) -> type[BaseModel]:
    """The arguments of a part's `setup`, as a model that converts and checks each by its annotation."""
    fields: dict[str, Any] = {}
    for argument in list(inspect.signature(setup, eval_str=True).parameters.values())[1:]:
        if argument.kind not in (argument.VAR_POSITIONAL, argument.VAR_KEYWORD):
            annotation = Any if argument.annotation is argument.empty else argument.annotation
            fields[argument.name] = annotation, ... if argument.default is argument.empty else argument.default
    config = ConfigDict(arbitrary_types_allowed=True, protected_namespaces=())
    return create_model("Settings", __config__=config, **fields)


@cache
def takers() -> dict[str, list[str]]:
    """For each setting of a built-in part, the parts that take it."""
    found: dict[str, list[str]] = {}
    for name in BUILT_IN:
        for key in settings_of(find(name).setup).model_fields:
            found.setdefault(key, []).append(name)
    return found


def spelled(method: str, given: Settings) -> dict[str, Any]:
    """The settings that a typed method stands for, as records hold them: `SAM + SMC-3` is smc, sam and channels."""
    names, implied = [], {}
    for word in map(str.strip, method.split("+")):
        if numbered := re.fullmatch(r"smc[-_ ]?(\d+)", word, re.IGNORECASE):
            word, implied["channels"] = "smc", int(numbered[1])
            if str(given.get("channels", numbered[1])) != numbered[1]:
                raise SMCError(f"method {numbered[0]} contradicts channels = {given['channels']}")
        name = word if is_own(word) else "vanilla" if word.lower() == "sgd" else match(word, BUILT_IN)
        if name is None:
            raise unknown("method", word, BUILT_IN)
        if name in names:
            raise SMCError(f"method {method} names {name} twice")
        names.append(name)
    if "sam" in names:  # it has a setting of its own, which adds it to any method
        implied["sam"] = True
    rest = [name for name in names if name not in ("vanilla", "sam")] or ["sam" if "sam" in names else "vanilla"]
    return {"method": "+".join(_in_order(rest)), **implied}


def names_of(method: str, sam: bool) -> list[str]:
    """The parts that the settings `method` and `sam` ask for."""
    names = {*method.split("+"), *(["sam"] if sam else [])}
    return _in_order(list(names - {"vanilla"})) or ["vanilla"]


def _in_order(names: list[str]) -> list[str]:
    return [name for name in BUILT_IN if name in names] + sorted(filter(is_own, names))


def planned(names: Sequence[str], settings: Settings, data: str) -> list[Part]:
    """The parts with their settings checked and completed. It raises SMCError if they make no sense together."""
    kinds = {name: find(name) for name in names}
    for hooks, job in ((("loss", "logits"), "take the loss"), (("scored_network",), "choose the weights to score")):
        if len(rivals := [name for name, kind in kinds.items() if kind.overrides(*hooks)]) > 1:
            raise SMCError(f"method {'+'.join(names)}: {' and '.join(rivals)} would each {job} in a way of its own")
    changed = {key: value for kind in kinds.values() for key, value in kind.defaults_of_others.items()}
    parts = []
    for name, kind in kinds.items():
        values = dict(settings_of(kind.setup).model_validate({**kind.defaults_on.get(data, {}), **changed, **settings}))
        traits = kind.traits(values, [other for key, other in kinds.items() if key != name])
        parts.append(Part(name, kind, values, traits))
    return parts


def needs_unmixed(kinds: Others, audit: bool) -> bool:
    """Whether a part mixes the student's images while predictions are stored, which must be of whole images."""
    stores = audit or any(kind.overrides("advance") and kind.reads_predictions for kind in kinds)
    return stores and any(kind.overrides("mix_rows") for kind in kinds)


def passes(parts: Sequence[Part], audit: bool) -> float:
    """Compute for each training image, in forward passes; a backward pass counts as two."""
    traits = [part.traits for part in parts]
    unmixed = needs_unmixed([part.kind for part in parts], audit) and not any(each.has_teacher for each in traits)
    return 3 * math.prod(each.gradients for each in traits) + sum(each.plain_passes for each in traits) + unmixed
