"""Labelled images, and the ways to take some of them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np

from smclib.registry import DATASETS

CIFAR_MEAN, CIFAR_STD = (0.4914, 0.4822, 0.4465), (0.2023, 0.1994, 0.2010)  # as in the released code
IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


@dataclass(frozen=True)
class OnDisk:
    """An array in an .npy file. Rows are read, not mapped, so memory stays flat whatever its size."""

    path: Path

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        layout = np.load(self.path, mmap_mode="r")
        images = np.empty((len(rows), *layout.shape[1:]), np.uint8)
        with self.path.open("rb", buffering=0) as file:
            for image, row in zip(images, rows.tolist(), strict=True):
                file.seek(layout.offset + row * image.nbytes)
                file.readinto(image.data)
        return images


@dataclass(frozen=True)
class Split:
    """Some rows of `source`, which holds uint8 images (n, side, side, 3) or, for ImageNet, their paths."""

    source: np.ndarray | OnDisk
    rows: np.ndarray
    labels: np.ndarray
    pictures: np.ndarray  # a number for each image, which exact copies share

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, positions: np.ndarray | slice) -> Self:
        return replace(
            self, rows=self.rows[positions], labels=self.labels[positions], pictures=self.pictures[positions]
        )

    def read(self, positions: np.ndarray | slice = slice(None)) -> np.ndarray:
        return self.source[self.rows[positions]]

    def ranks(self) -> np.ndarray:
        """Each image's place among those of its class."""
        order = np.argsort(self.labels, kind="stable")
        ranks = np.empty(len(self), np.int64)
        ranks[order] = np.arange(len(self)) - np.searchsorted(self.labels[order], self.labels[order])
        return ranks

    def balanced(self, size: int | None) -> Self:
        """The first `size` images when the classes take turns."""
        return self.take(np.sort(np.lexsort((self.labels, self.ranks()))[:size]))

    def cut(self, share: float) -> tuple[np.ndarray, np.ndarray]:
        """Positions (kept, held out), holding out the first `share` of each class but never the whole of one.

        Copies of a picture count once and stay together, so that nothing held out is also trained on.
        """
        originals = self.take(np.sort(np.unique(self.pictures, return_index=True)[1]))
        counts = np.bincount(originals.labels)
        quotas = np.minimum(np.maximum(np.round(counts * share), 1), counts - 1)
        held = np.isin(self.pictures, originals.pictures[originals.ranks() < quotas[originals.labels]])
        return np.flatnonzero(~held), np.flatnonzero(held)


@dataclass(frozen=True)
class Dataset:
    train: Split
    test: Split
    classes: tuple[str, ...]
    fingerprint: str
    image_size: int
    notes: tuple[str, ...] = ()  # choices made while reading, to tell the user

    @property
    def is_photos(self) -> bool:
        """Whether the splits hold paths of full-size photographs, to be decoded and cropped at each use."""
        return self.train.read(slice(1)).ndim == 1

    @cached_property
    def normalisation(self) -> tuple[Sequence[float], Sequence[float]]:
        """Each channel's mean and deviation: the recipe's for the paper's data, else those of the training images."""
        if self.is_photos:
            return IMAGENET_MEAN, IMAGENET_STD
        if self.fingerprint in (DATASETS["cifar10"].fingerprint, DATASETS["cifar100"].fingerprint):
            return CIFAR_MEAN, CIFAR_STD
        sample = self.train.read(slice(max(64, 2**22 // self.image_size**2))).reshape(-1, 3)  # the order is random
        counts = np.stack([np.bincount(channel, minlength=256) for channel in sample.T]) / len(sample)
        levels = np.arange(256) / 255
        mean = (counts * levels).sum(axis=1)
        std = np.sqrt((counts * (levels - mean[:, None]) ** 2).sum(axis=1))
        return mean.round(4).tolist(), np.maximum(std, 0.01).round(4).tolist()

    def in_memory(self) -> Self:
        """The data set with its pixels inside it, to send to another machine."""
        if not isinstance(self.train.source, OnDisk):
            return self
        pixels = np.asarray(np.load(self.train.source.path, mmap_mode="r"))
        return replace(self, train=replace(self.train, source=pixels), test=replace(self.test, source=pixels))

    def describe(self) -> str:
        names = ", ".join(self.classes[:100]) + (", ..." if len(self.classes) > 100 else "")
        sizes = f"{len(self.train):,} training and {len(self.test):,} test images at {self.image_size} px"
        return " ".join([f"{sizes}; {len(self.classes)} classes: {names}.", *self.notes])
