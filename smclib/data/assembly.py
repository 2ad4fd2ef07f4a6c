"""Images to a data set in canonical order: the same images give the same one, wherever they came from."""

import hashlib
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from smclib.data.dataset import Dataset, OnDisk, Split
from smclib.errors import SMCError
from smclib.registry import DATASETS

TEST_SHARE = 0.2  # of each class, where the source has no test split


def digests(images: Iterable[np.ndarray]) -> np.ndarray:
    return np.array([hashlib.sha256(np.ascontiguousarray(image).data).digest()[:16] for image in images], "S16")


def _natural(name: str) -> tuple[list[int | str], str]:
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"(\d+)", name))], name


def _spelled(names: Iterable[str]) -> Iterator[str]:
    """Names as valid text with composed accents: macOS decomposes them, and a file name may be any bytes."""
    return (unicodedata.normalize("NFC", name.encode(errors="backslashreplace").decode()) for name in names)


def assemble(
    where: Path,
    source: np.ndarray | OnDisk,
    hashes: np.ndarray,
    train: Sequence[str],
    test: Sequence[str],
    size: int,
    published: bool = False,
) -> Dataset:
    """Put images in canonical form. `source` holds those whose class names are `train`, then those of `test`.

    A `published` data set keeps its official splits, copies and all, so that its results compare with other people's.
    """
    classes = tuple(sorted(set(_spelled(train)), key=_natural))
    if len(classes) < 2:
        raise SMCError(f"{where}: training needs at least 2 classes; found {list(classes)}")
    if strangers := sorted(set(_spelled(test)) - set(classes)):
        raise SMCError(f"{where}: the test class {strangers[0]!r} is not among the training classes")
    number = {name: label for label, name in enumerate(classes)}
    labels = np.array([number[name] for name in _spelled([*train, *test])], np.int64)

    def ordered(rows: np.ndarray) -> Split:
        rows = rows[np.lexsort((labels[rows], hashes[rows]))]
        return Split(source, rows, labels[rows], pictures=rows)

    def fingerprint(training: Split, testing: Split) -> str:
        digest = hashlib.sha256(repr((classes, len(training))).encode())
        for split in (training, testing):
            digest.update(hashes[split.rows].tobytes() + split.labels.astype("<i8").tobytes())
        if copies := len(training) - len(np.unique(training.pictures)):  # they change how validation is cut
            digest.update(repr(copies).encode())
        return digest.hexdigest()[:16]

    splits = ordered(np.arange(len(train))), ordered(np.arange(len(train), len(labels)))
    alike = [e.fingerprint for e in DATASETS.values() if (e.train_size, e.test_size) == (len(train), len(test))]
    if published or alike:
        dataset = Dataset(*splits, classes, fingerprint(*splits), size)
        if published or dataset.fingerprint in alike:
            return dataset
    pictures = np.unique(hashes, return_inverse=True)[1]
    training, testing = (replace(split, pictures=pictures[split.rows]) for split in splits)
    training, testing, notes = _apart(where, training, testing)
    if lost := sorted(set(range(len(classes))) - set(training.labels.tolist())):
        raise SMCError(
            f"{where}: every training image of the class {classes[lost[0]]!r} is also a test image; "
            "keep each image in one split and one class only"
        )
    return Dataset(training, testing, classes, fingerprint(training, testing), size, notes)


def _apart(where: Path, train: Split, test: Split) -> tuple[Split, Split, tuple[str, ...]]:
    """A training and a test split with no picture in common, and what it took to get them."""
    if len(test):
        seen = np.isin(train.pictures, test.pictures)
        note = f"Training images left out for being copies of test images: {seen.sum():,}."
        return train.take(~seen), test, (note,) if seen.any() else ()
    kept, held = train.cut(TEST_SHARE)
    if not len(held):
        raise SMCError(f"{where}: with one distinct image in each class, none can be set aside for testing")
    note = f"There was no test split, so {TEST_SHARE:.0%} of each class is set aside, seeded by the pixels."
    return train.take(kept), train.take(held), (note,)
