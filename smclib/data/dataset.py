"""Labelled images in canonical order: the same images give the same data set, wherever they came from."""

import hashlib
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np

from smclib.errors import SMCError
from smclib.registry import DATASETS

CIFAR_MEAN, CIFAR_STD = (0.4914, 0.4822, 0.4465), (0.2023, 0.1994, 0.2010)  # as in the released code
IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
TEST_SHARE = 0.2  # of each class, where the source has no test split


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

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, positions: np.ndarray | slice) -> Self:
        return replace(self, rows=self.rows[positions], labels=self.labels[positions])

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
        """Positions (kept, held out), holding out the first `share` of each class but never the whole of one."""
        counts = np.bincount(self.labels)
        held = self.ranks() < np.minimum(np.maximum(np.round(counts * share), 1), counts - 1)[self.labels]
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

    def describe(self) -> str:
        names = ", ".join(self.classes[:100]) + (", ..." if len(self.classes) > 100 else "")
        sizes = f"{len(self.train):,} training and {len(self.test):,} test images at {self.image_size} px"
        return " ".join([f"{sizes}; {len(self.classes)} classes: {names}.", *self.notes])


def digests(images: Iterable[np.ndarray]) -> np.ndarray:
    return np.array([hashlib.sha256(np.ascontiguousarray(image).data).digest()[:16] for image in images], "S16")


def _natural(name: str) -> tuple[list[int | str], str]:
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"(\d+)", name))], name


def _spelled(names: Iterable[str]) -> Iterator[str]:
    """Names as valid text with composed accents: macOS decomposes them, and a file name may be any bytes."""
    return (unicodedata.normalize("NFC", name.encode(errors="backslashreplace").decode()) for name in names)


def assemble(
    where: Path, source: np.ndarray | OnDisk, hashes: np.ndarray, train: Sequence[str], test: Sequence[str], size: int
) -> Dataset:
    """Put images in canonical form. `source` holds those whose class names are `train`, then those of `test`."""
    classes = tuple(sorted(set(_spelled(train)), key=_natural))
    if len(classes) < 2:
        raise SMCError(f"{where}: training needs at least 2 classes; found {list(classes)}")
    if strangers := sorted(set(_spelled(test)) - set(classes)):
        raise SMCError(f"{where}: the test class {strangers[0]!r} is not among the training classes")
    number = {name: label for label, name in enumerate(classes)}
    labels = np.array([number[name] for name in _spelled([*train, *test])], np.int64)

    def ordered(rows: np.ndarray) -> Split:
        rows = rows[np.lexsort((labels[rows], hashes[rows]))]
        return Split(source, rows, labels[rows])

    training, testing = ordered(np.arange(len(train))), ordered(np.arange(len(train), len(labels)))
    notes: tuple[str, ...] = ()
    if not len(testing):
        kept, held = training.cut(TEST_SHARE)
        if not len(held):
            raise SMCError(f"{where}: with one image in each class, none can be set aside for testing")
        training, testing = training.take(kept), training.take(held)
        notes = (f"There was no test split, so {TEST_SHARE:.0%} of each class is set aside, seeded by the pixels.",)
    digest = hashlib.sha256(repr((classes, len(training))).encode())
    for split in (training, testing):
        digest.update(hashes[split.rows].tobytes() + split.labels.astype("<i8").tobytes())
    return Dataset(training, testing, classes, digest.hexdigest()[:16], size, notes)
