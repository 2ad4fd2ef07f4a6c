"""A run's recipe: its data, noise, model, optimiser and method, as one frozen and checked value."""

import reprlib
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from smclib import methods
from smclib.errors import SMCError, unknown
from smclib.pretrained import weights
from smclib.registry import DATASETS, MODELS, is_own, match
from smclib.values import BelowOne, Count, Epochs, Fraction, NonNegative, Option, Positive, Whole, Word, as_literal

AUTOAUGMENT_FILL = 128  # the grey that shows where a rotation or a shear leaves no pixel
_ADAMW = {"lr": 1e-3, "weight_decay": 0.01}  # torch's own defaults; SGD's would wreck it
_READERS = {  # of the settings that only some runs read
    "cutout": "augment = cutout",
    "noise_kind": "a run with label_noise above 0",
    "fit": "a run on your own images",
    "freeze": "a pretrained model, such as timm/resnet18,",
    "options": "a method of your own",
}


class RunConfig(BaseModel):
    """Everything that decides a run's result. Build one with `RunConfig.of`; docs/settings.md explains each field.

    Beside these fields it has the settings of its method's parts, such as `alpha`. Each part's file declares those.
    """

    model_config = ConfigDict(frozen=True, extra="allow", allow_inf_nan=False)

    data: str = "fashion-sample"
    model: str = "small_vgg"
    method: str = "smc"
    sam: bool = False
    options: dict[str, Option] = Field(default_factory=dict)
    epochs: Annotated[Count, Field(le=100_000)] = 200
    seed: Annotated[Whole, Field(ge=0)] = 0

    train_size: Annotated[Whole, Field(ge=2)] | None = None
    test_size: Count | None = None
    curve_size: Count | None = None
    val_fraction: BelowOne = 0.0
    label_noise: Fraction = 0.0
    noise_kind: Annotated[Literal["uniform", "pair"], Word] = "uniform"
    image_size: Annotated[Whole, Field(ge=4, le=1024)] | None = None
    fit: Annotated[Literal["whole", "crop"], Word] = "whole"
    augment: Annotated[Literal["standard", "cutout", "autoaugment", "none"], Word] = "standard"
    flip: bool = True
    cutout: Fraction = 0.5

    optimizer: Annotated[Literal["sgd", "adamw"], Word] = "sgd"
    batch_size: Annotated[Whole, Field(ge=2)] = 128
    lr: Positive = 0.1
    momentum: BelowOne = 0.9
    weight_decay: NonNegative = 5e-4
    schedule: Annotated[Literal["cosine", "step"], Word] = "cosine"
    warmup: Epochs = 0.0
    dropout: BelowOne = 0.0
    freeze: bool = False
    balance: bool | None = None  # left out, it becomes true if the user's own classes turn out to be uneven
    colabels: bool = False
    audit: bool = False

    # These change only the rounding. Left out, they are chosen for the machine and are no part of the identity.
    device: str | None = None
    precision: Annotated[Literal["float32", "bfloat16"], Word] | None = None
    threads: Annotated[Count, Field(le=1024)] | None = None
    compile: bool | None = None

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...

    @classmethod
    def of(cls, **settings: Any) -> Self:
        """Check settings as people type them, and fill the rest from the recipe of their data, model and method."""
        config = cls.taking(**settings)
        check_read(_given(settings), [config])
        return config

    @classmethod
    def taking(cls, **settings: Any) -> Self:
        """As `of`, for one of several runs that share settings: it passes over those that its method does not take."""
        given = _given(settings)
        data, model, method = (str(given.get(key, default_of(key))).strip() for key in ("data", "model", "method"))
        given |= {"data": _data(data), "model": model_name(model), **methods.spelled(method, given)}
        general = {key: value for key, value in given.items() if key in cls.model_fields}
        general["options"] = {key.removeprefix("options."): given[key] for key in given if key.startswith("options.")}
        try:
            return cls.model_validate(_recipe(given) | general)._with_parts(given)
        except ValidationError as error:
            raise SMCError(_in_words(error)) from None

    def _with_parts(self, given: dict[str, Any]) -> Self:
        """Add the parts' settings. Those of the user's own parts stay under `options`, and only as they were given."""
        named = {key: value for key, value in given.items() if key in methods.takers()}
        for key in named.keys() & self.options.keys():
            raise SMCError(f"{key} is given twice, once as options.{key}")
        values = {key: as_literal(value) for key, value in named.items()} | self.options
        flat: dict[str, Any] = {}
        options: dict[str, Any] = {}
        for part in methods.planned(methods.names_of(self.method, self.sam), values, self.data):
            if is_own(part.name):
                options |= {key: values[key] for key in part.settings if key in values}
            else:
                flat |= part.settings
        return self.model_copy(update=flat | {"options": options})

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.dropout and (self.model not in MODELS or self.model == "alexnet"):
            raise ValueError(f"dropout: it cannot be added to {self.model}, only to the built-in CIFAR networks")
        if self.data == "imagenet" and (self.augment != "standard" or not self.flip):
            raise ValueError("augment, flip: ImageNet takes only the standard augmentation")
        if self.warmup > self.epochs:
            raise ValueError(f"warmup = {self.warmup:g} epochs, but the whole training has {self.epochs}")
        return self

    @property
    def source(self) -> tuple[str, int | None, str]:
        """The arguments of `sources.load`."""
        return self.data, self.image_size, self.fit

    @property
    def parts(self) -> list[methods.Part]:
        names, flat = methods.names_of(self.method, self.sam), self.model_extra or {}
        return methods.planned(names, flat | self.options, self.data)

    @property
    def passes(self) -> float:
        return methods.passes(self.parts, self.audit)

    @property
    def label(self) -> str:
        return " + ".join(part.label for part in self.parts)

    def settings(self) -> dict[str, Any]:
        """The settings in force: without those left to the machine, and those that this run ignores."""
        read = {
            "cutout": self.augment == "cutout",
            "noise_kind": self.label_noise > 0,
            "fit": self.data not in DATASETS,
            "freeze": weights.is_pretrained(self.model),
            "audit": self.audit,
            "options": self.options,
        }
        return self.model_dump(exclude={key for key in read if not read[key]}, exclude_none=True)

    def flat_settings(self) -> dict[str, Any]:
        """As `settings`, with each option under a key of its own, as users type them."""
        settings = {key: value for key, value in self.settings().items() if key != "options"}
        return settings | {f"options.{key}": value for key, value in self.options.items()}

    def reads(self, key: str) -> bool:
        """Whether this setting has its effect on the run."""
        if key in type(self).model_fields:
            return key in self.settings() or key not in _READERS
        name = key.removeprefix("options.")
        for part in self.parts:
            if name in part.settings:
                # A record lists even the unread settings, at their defaults, and must be accepted as a recipe.
                usual = part.kind.defaults_on.get(self.data, {}).get(name, default_of(name))
                if name not in part.traits.unread or part.settings[name] == usual:
                    return True
        return False


def _names() -> list[str]:
    return [*RunConfig.model_fields, *methods.takers()]


@cache
def default_of(key: str) -> Any:
    """The plain default of a setting. If several parts take it, it is the first one's."""
    if key in methods.takers():
        return methods.settings_of(methods.find(methods.takers()[key][0]).setup).model_fields[key].default
    return RunConfig.model_fields[key].default if key in RunConfig.model_fields else None


def check_key(key: str) -> None:
    if key not in _names() and not key.startswith("options."):
        raise unknown("setting", key, _names())


def check_read(keys: Iterable[str], configs: Iterable[RunConfig]) -> None:
    """Raise unless each of these settings is read by at least one of the runs."""
    configs = list(configs)
    for key in keys:
        if key.partition(".")[0] not in _names() or any(config.reads(key) for config in configs):
            continue
        name, parts = key.removeprefix("options."), [part for config in configs for part in config.parts]
        if any(name in part.settings for part in parts):
            raise SMCError(f"{key} would have no effect, given the method's other settings")
        if name != key and (known := [each for part in parts if is_own(part.name) for each in part.settings]):
            raise unknown("option", name, known)
        takers = methods.takers().get(name)
        reader = f"the method {' or '.join(takers)}" if takers else _READERS[key.partition(".")[0]]
        raise SMCError(f"{key} would have no effect: only {reader} takes it, and this command has no such run")


def divided(settings: dict[str, Any], compared: Sequence[str]) -> list[dict[str, Any]]:
    """The settings for each of several methods. One that two of their parts take, such as alpha, goes to the first."""
    names = [set(methods.spelled(method, {})["method"].split("+")) for method in compared]
    rivals = {key: [name for name in methods.takers().get(key, ()) if name in set().union(*names)] for key in settings}
    return [{key: settings[key] for key in settings if own.isdisjoint(rivals[key][1:])} for own in names]


def _in_words(error: ValidationError) -> str:
    first = error.errors()[0]
    cause = first["msg"].removeprefix("Value error, ").replace("Input should", "should")
    if not first["loc"]:
        return cause
    key = first["loc"][0] if first["loc"][0] in _names() else f"options.{first['loc'][0]}"
    return f"{key} must be given" if first["type"] == "missing" else f"{key} = {reprlib.repr(first['input'])}: {cause}"


def _given(settings: dict[str, Any]) -> dict[str, Any]:
    """The settings that are not left to their defaults, with each option under a key of its own."""
    given: dict[str, Any] = {}
    for key, value in settings.items():
        check_key(key)
        if key == "options" and value is not None:
            if not isinstance(value, dict):
                raise SMCError("options: give each one as options.NAME=VALUE")
            given |= {f"options.{name}": option for name, option in value.items()}
        elif key.startswith("options.") or value not in (None, "null", "~", "auto"):
            given[key] = value
    return given


def _recipe(given: dict[str, Any]) -> dict[str, Any]:
    """The defaults that follow from the model, the data and the optimiser."""
    recipe = {"weight_decay": MODELS[given["model"]].weight_decay} if given["model"] in MODELS else {}
    recipe |= DATASETS[given["data"]].recipe if given["data"] in DATASETS else {}
    optimizer = str(given.get("optimizer", "")).strip().lower()
    if weights.is_pretrained(given["model"]):
        frozen = RunConfig.model_validate({"freeze": given.get("freeze", False)}).freeze
        return recipe | (_ADAMW if optimizer != "sgd" else {}) | weights.recipe(given["model"], optimizer, frozen)
    return recipe | (_ADAMW if optimizer == "adamw" else {})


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
    if weights.is_pretrained(name):
        return weights.full_name(name)
    from torchvision import models  # slow, so only for a name that is not one of ours

    classifiers = models.list_models(module=models)
    if known := match(name, classifiers):
        return known
    raise unknown("model", name, [*MODELS, *classifiers])
