"""Two plain SMC-2 loops to measure the suite against. They share only its model definitions."""

import math
from collections.abc import Callable, Iterator
from itertools import chain, pairwise, repeat
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms as T

from smclib import MultiView
from smclib.data.dataset import CIFAR_MEAN, CIFAR_STD
from smclib.passes import frozen_statistics

BATCH, WORKERS = 128, 4


class Pictures(Dataset[Any]):
    def __init__(self, pixels: np.ndarray, labels: np.ndarray, transform: Callable[[Any], Any]) -> None:
        self.pixels, self.labels, self.transform = pixels, labels, transform

    def __len__(self) -> int:
        return 50_000  # an epoch of CIFAR's length, so that starting workers weighs what it does in real use

    def __getitem__(self, index: int) -> tuple[Any, int]:
        index %= len(self.pixels)
        return self.transform(Image.fromarray(self.pixels[index])), int(self.labels[index])


def _cutout(view: Tensor) -> Tensor:
    y, x = torch.randint(32, (2,)).tolist()
    view[:, max(y - 4, 0) : y + 4, max(x - 4, 0) : x + 4] = 0
    return view


def _transform(augment: str) -> Callable[[Any], Any]:
    policy = [T.AutoAugment(T.AutoAugmentPolicy.CIFAR10)] if augment == "autoaugment" else []
    basic = [T.RandomCrop(32, 4), T.RandomHorizontalFlip(), *policy, T.ToTensor(), T.Normalize(CIFAR_MEAN, CIFAR_STD)]
    return T.Compose(basic + [_cutout] * (augment == "cutout"))


def _steps(model: nn.Module, batches: Iterator[Any], autocast: torch.autocast, fused: bool) -> Iterator[Any]:
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9, weight_decay=5e-4, fused=fused or None)
    teacher = None
    for step, (view, labels, next_view) in enumerate(batches):
        share = 0.9 * (1 - math.cos(math.pi * step / 78_200)) / 2
        with autocast:
            with frozen_statistics(model):
                logits = model(view).float()
            with torch.no_grad():
                upcoming = model(next_view).float()
        loss = (1 - share) * F.cross_entropy(logits, labels)
        if teacher is not None and len(teacher) == len(logits):
            soft = F.kl_div(F.log_softmax(logits / 1.5, 1), F.softmax(teacher / 1.5, 1), reduction="batchmean")
            loss = loss + share * soft
        teacher = upcoming
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        yield loss, logits, labels


def released(model: nn.Module, data: Any, augment: str, device: torch.device, precision: str) -> Iterator[None]:
    """The authors' kind of loop: two loaders of PIL transforms, NCHW, float32, three values read back a step."""
    torch.backends.cudnn.deterministic, torch.backends.cudnn.benchmark = True, False
    pictures = Pictures(data["x_train"], data["y_train"], _transform(augment))
    loaders = [DataLoader(pictures, BATCH, True, num_workers=WORKERS, generator=torch.Generator()) for _ in range(2)]
    first, second = (chain.from_iterable(repeat(loader)) for loader in loaders)
    next(second)
    batches = ((a.to(device), y.to(device), b.to(device)) for (a, y), (b, _) in zip(first, second, strict=True))
    for loss, logits, labels in _steps(model.to(device), batches, torch.autocast(device.type, enabled=False), False):
        hits = logits.topk(5).indices == labels[:, None]
        loss.item(), hits[:, 0].sum().item(), hits.sum().item()
        yield


def careful(model: nn.Module, data: Any, augment: str, device: torch.device, precision: str) -> Iterator[None]:
    """An hour's work by a good engineer: one persistent loader, autocast, channels-last, nothing read back."""
    torch.backends.cudnn.benchmark = True
    pictures = Pictures(data["x_train"], data["y_train"], MultiView(_transform(augment)))
    options: dict[str, Any] = {"persistent_workers": True, "pin_memory": device.type == "cuda"}
    loader = DataLoader(pictures, BATCH, True, num_workers=WORKERS, **options)

    def moved(view: Tensor) -> Tensor:
        return view.to(device, non_blocking=True, memory_format=torch.channels_last)

    pairs = pairwise(chain.from_iterable(repeat(loader)))
    batches = ((moved(now[0]), y.to(device, non_blocking=True), moved(then[1])) for (now, y), (then, _) in pairs)
    autocast = torch.autocast(device.type, torch.bfloat16, precision == "bfloat16")
    for _ in _steps(model.to(device, memory_format=torch.channels_last), batches, autocast, True):  # type: ignore[call-overload]
        yield
