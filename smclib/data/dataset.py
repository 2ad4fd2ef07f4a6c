"""Labelled images, and the ways to take some of them."""

import math
import threading
import weakref
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np

from smclib.data.depth import Scale
from smclib.errors import SMCError
from smclib.registry import DATASETS

if TYPE_CHECKING:
    from smclib.recipe import RunConfig

CIFAR_MEAN, CIFAR_STD = (0.4914, 0.4822, 0.4465), (0.2023, 0.1994, 0.2010)  # as in the released code
IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class Row(NamedTuple):
    """What a source says of one image."""

    path: str
    label: str
    split: str  # train, val or test
    group: str = ""  # images that share one stay in one split


class OnDisk:
    """An array in an .npy file. Rows are read, not mapped, so memory stays flat whatever its size.

    The file is held open, so it can be read to the end of the run even if it is deleted.
    """

    def __init__(self, path: Path) -> None:
        self._file, self._lock = path.open("rb"), threading.Lock()
        weakref.finalize(self, self._file.close)
        np.lib.format.read_magic(self._file)
        self.shape = np.lib.format.read_array_header_1_0(self._file)[0]
        self._start = self._file.tell()

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        images = np.empty((len(rows), *self.shape[1:]), np.uint8)
        for image, row in zip(images, rows.tolist(), strict=True):
            self._read(row, image)
        return images

    def whole(self) -> np.ndarray:
        return self._read(0, np.empty(self.shape, np.uint8))

    def pieces(self) -> Iterator[np.ndarray]:
        step = max(1, 2**20 // math.prod(self.shape[1:]))
        for row in range(0, self.shape[0], step):
            yield self._read(row, np.empty((min(step, self.shape[0] - row), *self.shape[1:]), np.uint8))

    def _read(self, row: int, into: np.ndarray) -> np.ndarray:
        with self._lock:
            self._file.seek(self._start + row * math.prod(self.shape[1:]))
            if self._file.readinto(into.data) < into.nbytes:
                raise SMCError(f"the cache {self._file.name} was cut short while it was in use; start again")
        return into


@dataclass(frozen=True)
class Split:
    """Some rows of `source`, which holds uint8 images (n, side, side, 3) or, for ImageNet, their paths."""

    source: np.ndarray | OnDisk
    rows: np.ndarray
    labels: np.ndarray
    pictures: np.ndarray  # a number for each image, shared by those that must stay in one split

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, positions: np.ndarray | slice) -> Self:
        return replace(
            self, rows=self.rows[positions], labels=self.labels[positions], pictures=self.pictures[positions]
        )

    def read(self, positions: np.ndarray | slice = slice(None)) -> np.ndarray:
        return self.source[self.rows[positions]]

    @property
    def is_uneven(self) -> bool:
        """Whether one class has more than twice the images of another."""
        counts = np.unique(self.labels, return_counts=True)[1]
        return bool(counts.max() > 2 * counts.min())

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
        _, firsts, group = np.unique(self.pictures, return_index=True, return_inverse=True)
        # A group that spans classes, as a patient's images may, counts towards the rarest of them.
        rarest_first = np.lexsort((self.labels, np.bincount(self.labels)[self.labels]))
        labels = self.labels[rarest_first[np.unique(group[rarest_first], return_index=True)[1]]]
        originals = replace(self, labels=labels[group]).take(np.sort(firsts))
        counts = np.bincount(originals.labels)
        quotas = np.minimum(np.maximum(np.round(counts * share), 1), counts - 1)
        held = np.isin(self.pictures, originals.pictures[originals.ranks() < quotas[originals.labels]])
        for label in np.setdiff1d(self.labels, self.labels[~held]):
            held &= group != group[self.labels == label][0]
        return np.flatnonzero(~held), np.flatnonzero(held)


@dataclass(frozen=True)
class Dataset:
    train: Split
    test: Split
    classes: tuple[str, ...]
    fingerprint: str
    image_size: int
    notes: tuple[str, ...] = ()  # choices made while reading, to tell the user
    val: Split | None = None  # the user's own validation split
    scale: Scale | None = None  # for images of more than 8 bits
    fit: str | None = None  # how the images were made square, unless they all were
    files: Sequence[str] = ()  # by row of the source: each image's path, or its place in an archive
    given_labels: np.ndarray | None = None  # by row of the source: fallible labels to train on, in place of the true

    @property
    def is_photos(self) -> bool:
        """Whether the splits hold paths of full-size photographs, to be decoded and cropped at each use."""
        return self.train.read(slice(1)).ndim == 1

    @cached_property
    def normalisation(self) -> tuple[Sequence[float], Sequence[float]]:
        """Each channel's mean and deviation: the recipe's for the paper's data, else those of the training images."""
        if self.is_photos:
            return IMAGENET_MEAN, IMAGENET_STD
        if self.fingerprint.startswith((DATASETS["cifar10"].fingerprint, DATASETS["cifar100"].fingerprint)):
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
        pixels = self.train.source.whole()
        train, test = replace(self.train, source=pixels), replace(self.test, source=pixels)
        return replace(self, train=train, test=test, val=replace(self.val, source=pixels) if self.val else None)

    def describe(self, config: "RunConfig | None" = None) -> str:
        """What was read, and with a `config`, what its run will see of it."""
        from smclib.data import summary  # it needs the splits, which need this module

        return summary.text(self, config)
