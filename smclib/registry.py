"""The models and data sets that have names."""

import re
from collections.abc import Iterable
from typing import Any, NamedTuple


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


MODELS = {
    "vgg19_bn": ModelEntry("smclib.models.vgg:vgg", "VGG19-BN", ("vgg19",), megabytes=1000),
    "resnet56": ModelEntry("smclib.models.resnet:resnet", "ResNet-56", (56,), 1e-4, 800),
    "resnet110": ModelEntry("smclib.models.resnet:resnet", "ResNet-110", (110,), 1e-4, 1400),
    "preresnet110": ModelEntry("smclib.models.resnet:preresnet", "PreResNet-110", (110,), 1e-4, 1400),
    "wrn28_10": ModelEntry("smclib.models.resnet:wide_resnet", "WRN-28-10", (28, 10), megabytes=3500),
    "densenet100_12": ModelEntry("smclib.models.densenet:densenet", "DenseNet-100-12", (100, 12), 1e-4, 5000),
    "resnet8": ModelEntry("smclib.models.resnet:resnet", "ResNet-8", (8,), 1e-4),
    "resnet20": ModelEntry("smclib.models.resnet:resnet", "ResNet-20", (20,), 1e-4, 400),
    "cifar_resnet18": ModelEntry("smclib.models.resnet:cifar_resnet", "ResNet-18", ((2, 2, 2, 2),), megabytes=1200),
    "cifar_resnet34": ModelEntry("smclib.models.resnet:cifar_resnet", "ResNet-34", ((3, 4, 6, 3),), megabytes=1800),
    "small_vgg": ModelEntry("smclib.models.vgg:vgg", "Small VGG", ("small",)),
    "tiny_vgg": ModelEntry("smclib.models.vgg:vgg", "Tiny VGG", ("tiny",), megabytes=100),
    "alexnet": ModelEntry("torchvision.models:alexnet", "AlexNet", (), 1e-4, 50),
}

_IMAGENET = {"epochs": 90, "batch_size": 256, "lr": 0.01, "schedule": "step", "weight_decay": 1e-4}
DATASETS = {
    "fashion-sample": DataEntry("Fashion-MNIST sample", "32b0c3a5d1187798", 3000, 2000, 28, {}),
    "cifar10": DataEntry("CIFAR-10", "6f4c8a62f771f0ec", 50_000, 10_000, 32, {}),
    "cifar10n-worst": DataEntry("CIFAR-10N worst", "6f4c8a62f771f0ec-worst", 50_000, 10_000, 32, {}),
    "cifar10n-aggregate": DataEntry("CIFAR-10N aggregate", "6f4c8a62f771f0ec-aggregate", 50_000, 10_000, 32, {}),
    "cifar100": DataEntry("CIFAR-100", "864e6f4be218b7b0", 50_000, 10_000, 32, {"cutout": 0.25}),
    "imagenet": DataEntry("ImageNet", "imagenet-1281167-50000", 1_281_167, 50_000, 224, _IMAGENET),
}
COMPARED = ("vanilla", "smc", "smc+relabel+mixup")  # the methods that `smc compare` starts with


def match(name: str, known: Iterable[str]) -> str | None:
    """The known name that `name` spells, whatever its case, hyphens, underscores and spaces. An exact one wins."""
    ignored = str.maketrans("", "", "-_ ")
    alike = [key for key in known if key.lower().translate(ignored) == name.lower().translate(ignored)]
    return name if name in alike else next(iter(alike), None)


def is_own(name: str) -> bool:
    """Whether the name is the user's own code, `package.module:name`."""
    return re.fullmatch(r"\w+(\.\w+)*:\w+", name) is not None
