"""ImageNet, as lists of files that training streams."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from smclib.data import imagenet_files
from smclib.data.assembly import assemble, digests
from smclib.data.dataset import Dataset
from smclib.errors import SMCError
from smclib.registry import DATASETS


def load(image_size: int | None) -> Dataset:
    entry = DATASETS["imagenet"]
    rows = imagenet_files.listing()
    counts = tuple(sum(row.split == split for row in rows) for split in ("train", "test"))
    official = imagenet_files.looks_official()
    if official and counts != (entry.train_size, entry.test_size):
        raise SMCError(
            f"{imagenet_files.root()} holds {counts[0]:,} training and {counts[1]:,} validation images, "
            f"where ImageNet has {entry.train_size:,} and {entry.test_size:,}"
        )
    paths = [row.path for row in rows]
    # Reading every pixel would take an hour, so the file names stand in for the content in the canonical order.
    hashes = digests(np.frombuffer(Path(path).name.encode(), np.uint8) for path in paths)
    source = np.array([path.encode() for path in paths])
    size = image_size or entry.image_size
    dataset = assemble(imagenet_files.root(), source, hashes, rows, size, published=True)
    notes = () if official else ("These are not the official files, so their runs are kept apart from ImageNet's.",)
    return replace(dataset, fingerprint=imagenet_files.fingerprint(), notes=notes)
