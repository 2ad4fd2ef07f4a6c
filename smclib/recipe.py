"""A run's settings: one frozen, typed, validated value."""

import re
import reprlib
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from smclib.errors import SMCError, unknown
from smclib.registry import DATASETS, METHODS, MODELS, MethodEntry, is_own, match


def _number(value: Any) -> Any:
    """Accept 40% and 0,9. Any other comma might be a decimal mark, a thousands mark or a list."""
    if isinstance(value, bool):
        raise ValueError("should be a number")
    if not isinstance(value, str):
        return value
    text = re.sub(r"^0,(?=\d+\s*%?$)", "0.", value.strip())
    if "," in text:
        raise ValueError("the comma is ambiguous; write 1.5 for a decimal, 1500 for thousands or [1, 5] for a list")
    return float(text[:-1] + "e-2") if re.fullmatch(r"[\d.]+%", text := text.replace(" %", "%")) else text


def _whole(value: Any) -> Any:
    if isinstance(value, str) and re.search("[,%]", value):
        raise ValueError("should be a whole number with no comma or percent sign; write [0, 1] for a list")
    return _number(value)


def _literal(value: Any) -> Any:
    """An option has no field to give it a type, so text that spells a number or a truth value becomes one."""
    if not isinstance(value, str):
        return value
    with suppress(ValueError):
        return int(value)
    with suppress(ValueError):
        return float(_number(value))
    return {"true": True, "false": False}.get(value.lower(), value)


AUTOAUGMENT_FILL = 128  # the grey that shows where a rotation or a shear leaves no pixel
METHOD_SETTINGS = {key for entry in METHODS.values() for key in entry.settings}
Real = Annotated[float, BeforeValidator(_number)]
Whole = Annotated[int, BeforeValidator(_whole)]
Fraction = Annotated[Real, Field(ge=0, le=1)]
Positive = Annotated[Real, Field(gt=0)]
Count = Annotated[Whole, Field(ge=1)]
Word = BeforeValidator(lambda value: re.sub("[- ]", "_", value.strip().lower()) if isinstance(value, str) else value)


class RunConfig(BaseModel):
    """Everything that decides a run's result. Build one with `RunConfig.of`; docs/settings.md explains each field."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    data: str = "fashion-sample"
    model: str = "small_vgg"
    method: str = "smc"
    epochs: Annotated[Count, Field(le=100_000)] = 200
    seed: Annotated[Whole, Field(ge=0)] = 0

    train_size: Annotated[Whole, Field(ge=2)] | None = None
    test_size: Count | None = None
    curve_size: Count | None = None
    val_fraction: Annotated[Fraction, Field(lt=1)] = 0.0
    label_noise: Fraction = 0.0
    noise_kind: Annotated[Literal["uniform", "pair"], Word] = "uniform"
    fit: Annotated[Literal["whole", "crop"], Word] = "whole"
    image_size: Annotated[Whole, Field(ge=4, le=1024)] | None = None
    augment: Annotated[Literal["standard", "cutout", "autoaugment", "none"], Word] = "standard"
    flip: bool = True
    cutout: Fraction = 0.5

    batch_size: Annotated[Whole, Field(ge=2)] = 128
    lr: Positive = 0.1
    momentum: Annotated[Fraction, Field(lt=1)] = 0.9
    weight_decay: Annotated[Real, Field(ge=0)] = 5e-4
    schedule: Annotated[Literal["cosine", "step"], Word] = "cosine"
    dropout: Annotated[Fraction, Field(lt=1)] = 0.0
    sam: bool = False
    rho: Positive = 0.05
    colabels: bool = False

    alpha: Fraction = 0.9
    tau: Positive = 1.0
    channels: Annotated[Whole, Field(ge=2, le=16)] = 2
    views: Annotated[Literal["independent", "shared"], Word] = "independent"
    teacher: Annotated[Literal["previous_step", "same_step", "none"], Word] = "previous_step"
    kl_weight: Annotated[Real, Field(ge=0)] | Literal["tau^2"] = 1.0
    smoothing: Fraction = 0.1
    beta: Fraction = 0.7
    gamma: Fraction = 0.5
    burn_in: Count = 2
    hold: Count = 2
    mixup_alpha: Positive = 1.0
    elr_beta: Annotated[Fraction, Field(lt=1)] = 0.7
    elr_weight: Annotated[Real, Field(ge=0)] = 3.0
    options: dict[str, Annotated[bool | int | float | str, BeforeValidator(_literal)]] = Field(default_factory=dict)

    # These change only the rounding. Left out, they are chosen for the machine and are no part of the identity.
    device: str | None = None
    precision: Annotated[Literal["float32", "bfloat16"], Word] | None = None
    threads: Annotated[Count, Field(le=1024)] | None = None
    compile: bool | None = None

    @classmethod
    def of(cls, **settings: Any) -> Self:
        return cls.taking(**settings)

    @classmethod
    def taking(cls, **settings: Any) -> Self:
        """Check settings as people type them, and fill the rest from the recipe of their data, model and method."""
        given: dict[str, Any] = {}
        for key, value in settings.items():
            check_key(key)
            if key.startswith("options."):
                given["options"] = {**given.get("options", {}), key.removeprefix("options."): value}
            elif value not in (None, "null", "~", "auto"):
                given[key] = value
        given |= _names(given)
        if is_own(given["method"]) and isinstance(options := given.get("options", {}), dict):
            # The user's method may well have an alpha or a tau of its own.
            given["options"] = {key: given.pop(key) for key in METHOD_SETTINGS & given.keys()} | options
        recipe = {"weight_decay": MODELS[given["model"]].weight_decay} if given["model"] in MODELS else {}
        recipe |= DATASETS[given["data"]].recipe if given["data"] in DATASETS else {}
        recipe |= {"alpha": 1.0, "tau": 3.0} if given["method"] == "dlb" else {}
        try:
            config = cls.model_validate(recipe | given)
        except ValidationError as error:
            first = error.errors()[0]
            cause = first["msg"].removeprefix("Value error, ").replace("Input should", "should")
            raise SMCError(
                f"{first['loc'][0]} = {reprlib.repr(first['input'])}: {cause}" if first["loc"] else cause
            ) from None
        return config.model_copy(update={"kl_weight": config.tau**2}) if config.kl_weight == "tau^2" else config

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.dropout and (self.model not in MODELS or self.model == "alexnet"):
            raise ValueError(f"dropout: it cannot be added to {self.model}, only to the built-in CIFAR networks")
        if self.data == "imagenet" and (self.augment != "standard" or not self.flip):
            raise ValueError("augment, flip: ImageNet takes only the standard augmentation")
        return self

    @property
    def source(self) -> tuple[str, int | None, str]:
        """The arguments of `sources.load`."""
        return self.data, self.image_size, self.fit

    @property
    def entry(self) -> MethodEntry:
        return METHODS.get(self.method) or MethodEntry(self.method, self.method)

    def settings(self) -> dict[str, Any]:
        """The settings in force: without those left to the machine, and those that this run ignores."""
        ignored = METHOD_SETTINGS - set(self.entry.settings)
        ignored |= set() if self.sam else {"rho"}
        ignored |= set() if self.augment == "cutout" else {"cutout"}
        ignored |= set() if self.label_noise else {"noise_kind"}
        ignored |= {"fit"} if self.data in DATASETS else set()
        ignored |= set() if self.options else {"options"}
        return self.model_dump(exclude=ignored, exclude_none=True)

    @property
    def passes(self) -> float:
        """Compute for each training image, in forward passes; a backward pass counts as two."""
        extra = self.channels - 1 if self.method == "smc" and self.teacher != "none" else 0
        refresh = 1 / self.hold if self.method == "softtarget" else 0
        return self.entry.passes * (2 if self.sam else 1) + extra + refresh

    @property
    def label(self) -> str:
        name = f"SMC-{self.channels}" if self.method == "smc" else self.entry.label
        return f"{name} + SAM" if self.sam and self.method != "sam" else name


def check_key(key: str) -> None:
    if key not in RunConfig.model_fields and not key.startswith("options."):
        raise unknown("setting", key, RunConfig.model_fields)


def check_read(keys: Iterable[str], configs: Iterable[RunConfig]) -> None:
    """Raise unless each of these settings is read by at least one of the runs."""
    read = {key for config in configs for key in config.settings()}
    for key in sorted(set(keys) & (METHOD_SETTINGS | {"rho", "cutout", "noise_kind", "fit"}) - read):
        raise SMCError(f"{key} would have no effect: no run of this command reads it")


def _names(given: dict[str, Any]) -> dict[str, Any]:
    """The data, model and method under their own names, from spellings such as CIFAR-100, ResNet-56 and SMC-3."""
    data, model, method = (str(given.get(key, RunConfig.model_fields[key].default)).strip() for key in _NAMED)
    return {"data": _data(data), "model": model_name(model), **_method(method, given)}


_NAMED = ("data", "model", "method")


def _data(name: str) -> str:
    if name in DATASETS:
        return name
    if name and Path(name).expanduser().exists():
        return str(Path(name).expanduser().resolve())
    if known := match(name, DATASETS):
        return known
    raise SMCError(f"data: there is no file or folder {name!r}, and it is an {unknown('data set', name, DATASETS)}")


def model_name(name: str) -> str:
    if known := name if is_own(name) else match(name, MODELS):
        return known
    from torchvision import models  # slow, so only for a name that is not one of ours

    classifiers = models.list_models(module=models)
    if known := match(name, classifiers):
        return known
    raise unknown("model", name, [*MODELS, *classifiers])


def _method(name: str, given: dict[str, Any]) -> dict[str, Any]:
    implied: dict[str, Any] = {}
    if with_sam := re.fullmatch(r"(.+?)\s*\+\s*sam", name, re.IGNORECASE):
        name, implied["sam"] = with_sam[1], True
    if numbered := re.fullmatch(r"smc[-_ ]?(\d+)", name, re.IGNORECASE):
        name, implied["channels"] = "smc", int(numbered[1])
        if str(given.get("channels", numbered[1])) != numbered[1]:
            raise SMCError(f"method {numbered[0]} contradicts channels = {given['channels']}")
    known = name if is_own(name) else "vanilla" if name.lower() == "sgd" else match(name, METHODS)
    if known is None:
        raise unknown("method", name, METHODS)
    return {"method": known, **implied, **({"sam": True} if known == "sam" else {})}
