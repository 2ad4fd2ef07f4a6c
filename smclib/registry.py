"""The methods, models and data sets that have names, and how a name, built-in or the user's own, finds its code.

Nothing here imports torch, so a plan can be made and checked at once.
"""

import hashlib
import importlib
import importlib.util
import re
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from smclib.errors import SMCError
from smclib.files import workspace


class MethodEntry(NamedTuple):
    code: str
    label: str
    settings: tuple[str, ...] = ()  # the RunConfig fields that it reads; the rest are no part of a run's identity
    passes: float = 3  # forward passes an image, a backward pass counting as two


class ModelEntry(NamedTuple):
    code: str
    label: str
    arguments: tuple[Any, ...]  # they come before num_classes
    weight_decay: float = 5e-4
    megabytes: int = 300  # to train on batches of 128 images at 32 px, beyond what torch itself takes


class DataEntry(NamedTuple):
    label: str
    fingerprint: str
    train_size: int
    test_size: int
    image_size: int
    recipe: dict[str, Any]  # where the paper's recipe for it differs from RunConfig's defaults


_SMC = ("alpha", "tau", "channels", "views", "teacher", "kl_weight")
_SOFTTARGET = ("beta", "gamma", "burn_in", "hold")
METHODS = {
    "vanilla": MethodEntry("smclib.methods.base:Method", "Vanilla"),
    "lsr": MethodEntry("smclib.methods.lsr:LabelSmoothing", "LSR", ("smoothing",)),
    "dlb": MethodEntry("smclib.methods.dlb:DLB", "DLB", ("alpha", "tau"), passes=6),
    "sam": MethodEntry("smclib.methods.base:Method", "SAM"),
    "smc": MethodEntry("smclib.methods.smc_variants:SMCMethod", "SMC", _SMC),
    "softtarget": MethodEntry("smclib.methods.softtarget:SoftTarget", "SoftTarget", _SOFTTARGET),
    "mixup": MethodEntry("smclib.methods.mixup:Mixup", "Mixup", ("mixup_alpha",)),
    "elr": MethodEntry("smclib.methods.elr:ELR", "ELR", ("elr_beta", "elr_weight")),
}

MODELS = {
    "vgg19_bn": ModelEntry("smclib.models.vgg:vgg", "VGG19-BN", ("vgg19",), megabytes=1000),
    "resnet56": ModelEntry("smclib.models.resnet:resnet", "ResNet-56", (56,), 1e-4, 800),
    "resnet110": ModelEntry("smclib.models.resnet:resnet", "ResNet-110", (110,), 1e-4, 1400),
    "preresnet110": ModelEntry("smclib.models.resnet:preresnet", "PreResNet-110", (110,), 1e-4, 1400),
    "wrn28_10": ModelEntry("smclib.models.resnet:wide_resnet", "WRN-28-10", (28, 10), megabytes=3500),
    "densenet100_12": ModelEntry("smclib.models.densenet:densenet", "DenseNet-100-12", (100, 12), 1e-4, 5000),
    "resnet8": ModelEntry("smclib.models.resnet:resnet", "ResNet-8", (8,), 1e-4),
    "resnet20": ModelEntry("smclib.models.resnet:resnet", "ResNet-20", (20,), 1e-4, 400),
    "small_vgg": ModelEntry("smclib.models.vgg:vgg", "Small VGG", ("small",)),
    "tiny_vgg": ModelEntry("smclib.models.vgg:vgg", "Tiny VGG", ("tiny",), megabytes=100),
    "alexnet": ModelEntry("torchvision.models:alexnet", "AlexNet", (), 1e-4, 50),
}

_CIFAR100 = {"tau": 1.5, "rho": 0.1, "cutout": 0.25, "elr_beta": 0.9, "elr_weight": 7}
_IMAGENET = {"epochs": 90, "batch_size": 256, "lr": 0.01, "schedule": "step", "weight_decay": 1e-4}
DATASETS = {
    "fashion-sample": DataEntry("Fashion-MNIST sample", "32b0c3a5d1187798", 3000, 2000, 28, {}),
    "cifar10": DataEntry("CIFAR-10", "6f4c8a62f771f0ec", 50_000, 10_000, 32, {}),
    "cifar100": DataEntry("CIFAR-100", "864e6f4be218b7b0", 50_000, 10_000, 32, _CIFAR100),
    "imagenet": DataEntry("ImageNet", "imagenet-1281167-50000", 1_281_167, 50_000, 224, _IMAGENET),
}


def match(name: str, known: Iterable[str]) -> str | None:
    """The known name that `name` spells, whatever its case, hyphens, underscores and spaces."""
    ignored = str.maketrans("", "", "-_ ")
    return next((key for key in known if key.lower().translate(ignored) == name.lower().translate(ignored)), None)


def is_own(name: str) -> bool:
    """Whether the name is the user's own code, `package.module:name`."""
    return re.fullmatch(r"\w+(\.\w+)*:\w+", name) is not None


def _module_file(name: str) -> Path:
    if str(workspace()) not in sys.path:  # a console script, unlike `python`, does not look in the current folder
        sys.path.append(str(workspace()))
    module = name.partition(":")[0]
    try:
        spec = importlib.util.find_spec(module)
    except ImportError:
        spec = None
    if spec is None or not spec.has_location or spec.origin is None:
        raise SMCError(f"{name}: no module {module!r} is installed or in {workspace()}")
    return Path(spec.origin)


def source_digest(name: str) -> str:
    """A digest of the file that defines the user's model or method, so that editing it starts new runs."""
    return hashlib.sha256(_module_file(name).read_bytes()).hexdigest()[:16]


_imported: dict[str, str] = {}


def load(name: str) -> Any:
    """The object that `package.module:name` names, as its file now stands."""
    module_name, _, attribute = name.partition(":")
    digest = source_digest(name)
    try:
        module = importlib.import_module(module_name)
        # A kernel outlives edits. Running its old code would store a wrong record under the new file's identity.
        if _imported.get(module_name, digest) != digest:
            Path(importlib.util.cache_from_source(str(_module_file(name)))).unlink(missing_ok=True)
            module = importlib.reload(module)
        _imported[module_name] = digest
        return getattr(module, attribute)
    except Exception as error:
        raise SMCError(f"cannot load {name}: {type(error).__name__}: {error}") from error
