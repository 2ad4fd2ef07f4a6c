"""Images to a data set in canonical order: the same images give the same one, wherever they came from."""

import hashlib
import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from smclib.data import copies
from smclib.data.dataset import Dataset, OnDisk, Row, Split
from smclib.data.depth import USUAL, Scale
from smclib.errors import SMCError
from smclib.registry import DATASETS

TEST_SHARE = 0.2  # of each class, where the source has no test split


def digests(images: Iterable[np.ndarray]) -> np.ndarray:
    return np.array([hashlib.sha256(np.ascontiguousarray(image).data).digest()[:16] for image in images], "S16")


def _natural(name: str) -> tuple[list[int | str], str]:
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"(\d+)", name))], name


def spelled(name: str) -> str:
    """The name as valid text with composed accents: macOS decomposes them, and a file name may be any bytes."""
    return unicodedata.normalize("NFC", name.encode(errors="backslashreplace").decode())


def assemble(
    where: Path,
    source: np.ndarray | OnDisk,
    hashes: np.ndarray,
    rows: Sequence[Row],
    size: int,
    scale: Scale | None = None,
    published: bool = False,
) -> Dataset:
    """Put images in canonical form. `source` holds them in the order of `rows`.

    A `published` data set keeps its official splits, copies and all, so that its results compare with other people's.
    """
    classes, labels = _numbered(where, rows)
    places = np.array([row.split for row in rows])

    def ordered(split: str) -> Split:
        chosen = np.flatnonzero(places == split)
        chosen = chosen[np.lexsort((labels[chosen], hashes[chosen]))]
        return Split(source, chosen, labels[chosen], pictures=chosen)

    def finished(train: Split, val: Split, test: Split, notes: Sequence[str]) -> Dataset:
        digest = hashlib.sha256(repr((classes, len(train))).encode())
        for split in (train, test, val):
            digest.update(hashes[split.rows].tobytes() + split.labels.astype("<i8").tobytes())
        _, firsts, group = np.unique(train.pictures, return_index=True, return_inverse=True)
        if len(firsts) < len(train):  # copies change how validation is cut
            digest.update(firsts[group].astype("<i8").tobytes())
        if len(val):
            digest.update(repr(len(val)).encode())
        if scale and scale not in USUAL:  # a stored model holds its scale, so it serves no other
            digest.update(repr(scale).encode())
        fingerprint, files = digest.hexdigest()[:16], [row.path for row in rows]
        return Dataset(train, test, classes, fingerprint, size, tuple(notes), val or None, scale, files=files)

    train, val, test = map(ordered, ("train", "val", "test"))
    alike = [e.fingerprint for e in DATASETS.values() if (e.train_size, e.test_size) == (len(train), len(test))]
    if published or alike:
        dataset = finished(train, val, test, ())
        if published or dataset.fingerprint in alike:
            return dataset
    pictures = copies.pictures(source, hashes, labels, [row.group for row in rows])
    train, val, test = (replace(split, pictures=pictures[split.rows]) for split in (train, val, test))
    train, val, test, notes = _apart(where, train, val, test)
    if lost := sorted(set(range(len(classes))) - set(train.labels.tolist())):
        raise SMCError(
            f"{where}: every training image of the class {classes[lost[0]]!r} is also a test image or a validation "
            "image, or is a copy of one or in its group; keep each picture in one split only"
        )
    return finished(train, val, test, notes)


def _numbered(where: Path, rows: Sequence[Row]) -> tuple[tuple[str, ...], np.ndarray]:
    """The training classes, and each row's number among them."""
    found = {(row.split, row.label) for row in rows}
    classes = tuple(sorted({spelled(name) for split, name in found if split == "train"}, key=_natural))
    if len(classes) < 2:
        raise SMCError(f"{where}: training needs at least 2 classes; found {list(classes)}")
    numbers = {name: label for label, name in enumerate(classes)}
    for split, name in sorted(found):
        if spelled(name) not in numbers:
            raise SMCError(f"{where}: the {split} class {spelled(name)!r} is not among the training classes")
        numbers[name] = numbers[spelled(name)]
    return classes, np.array([numbers[row.label] for row in rows], np.int64)


def _apart(where: Path, train: Split, val: Split, test: Split) -> tuple[Split, Split, Split, list[str]]:
    """Splits with no picture in common, and what it took to get them. Only the validation split may be empty."""
    notes = []

    def without(split: Split, name: str, other: Split, other_name: str) -> Split:
        if (seen := np.isin(split.pictures, other.pictures)).any():
            notes.append(f"Left out of {name}, as copies of {other_name} images or in their groups: {seen.sum():,}.")
        return split.take(~seen)

    if len(val) and not len(test):
        val, test = test, val
        notes.append("There is no labelled test split, so the validation split serves as one.")
    val = without(val, "validation", test, "test")
    train = without(without(train, "training", test, "test"), "training", val, "validation")
    if (tied := (np.bincount(train.pictures)[train.pictures] > 1).sum()) > 0:
        notes.append(f"Kept in one split with their copies or their group: {tied:,} images.")
    if not len(test):
        kept, held = train.cut(TEST_SHARE)
        if not len(held):
            raise SMCError(f"{where}: with one picture or group in each class, none can be set aside for testing")
        train, test = train.take(kept), train.take(held)
        notes.append(f"There was no test split, so {TEST_SHARE:.0%} of each class is set aside, seeded by the pixels.")
    return train, val, test, notes
