"""ImageNet: where its files are and which class each belongs to, as lists that training streams."""

import csv
import hashlib
from dataclasses import replace
from pathlib import Path

import numpy as np

from smclib.data.assembly import assemble, digests
from smclib.data.dataset import Dataset, Row
from smclib.data.images import SUFFIXES
from smclib.data.layout import Folder
from smclib.errors import SMCError
from smclib.files import data_dir
from smclib.registry import DATASETS


def load(image_size: int | None) -> Dataset:
    entry = DATASETS["imagenet"]
    rows = listing()
    counts = tuple(sum(row.split == split for row in rows) for split in ("train", "test"))
    official = looks_official()
    if official and counts != (entry.train_size, entry.test_size):
        raise SMCError(
            f"{root()} holds {counts[0]:,} training and {counts[1]:,} validation images, "
            f"where ImageNet has {entry.train_size:,} and {entry.test_size:,}"
        )
    paths = [row.path for row in rows]
    # Reading every pixel would take an hour, so the file names stand in for the content in the canonical order.
    hashes = digests(np.frombuffer(Path(path).name.encode(), np.uint8) for path in paths)
    source = np.array([path.encode() for path in paths])
    size = image_size or entry.image_size
    dataset = assemble(root(), source, hashes, rows, size, published=True)
    notes = () if official else ("These are not the official files, so their runs are kept apart from ImageNet's.",)
    return replace(dataset, fingerprint=fingerprint(), notes=notes)


def root() -> Path:
    return data_dir() / "imagenet"


def _images() -> Path:
    kaggle = root() / "ILSVRC" / "Data" / "CLS-LOC"
    return kaggle if kaggle.is_dir() else root()


def is_present() -> bool:
    return (_images() / "train").is_dir()


def how_to_supply() -> str:
    return (
        f"Put ImageNet (ILSVRC2012) in {root()}, as train/CLASS/*.JPEG and val/, or as Kaggle's archive unpacks; "
        "SMC_DATA_DIR moves that folder"
    )


def looks_official() -> bool:
    """A quick look, for planning; loading checks the counts. With no files at all, the real thing is meant."""
    if not is_present():
        return True
    classes = Folder(_images() / "train").subfolders
    return len(classes) == 1000 and len(_photos(Folder(classes[0]))) == 1300


def _photos(folder: Folder) -> list[str]:
    return [path for path in folder.below() if path.lower().endswith(SUFFIXES)]


def fingerprint() -> str:
    """The official set goes by its name and counts; a stand-in by its files, so that it never passes for it."""
    if looks_official():
        return DATASETS["imagenet"].fingerprint
    files = [(Path(row.path), row.label) for row in listing()]
    stamps = [(path.name, name, path.stat().st_size, path.stat().st_mtime_ns) for path, name in files]
    return hashlib.sha256(repr(stamps).encode()).hexdigest()[:16]


def listing() -> list[Row]:
    train, val = _images() / "train", _images() / "val"
    if not (train.is_dir() and val.is_dir()):
        raise SMCError(f"ImageNet's train and val folders were not found. {how_to_supply()}")
    rows = []
    for split, folder in (("train", Folder(train)), ("test", Folder(val))):
        rows += [Row(path, inner.name, split) for inner in folder.folders for path in _photos(inner)]
    if not folder.folders:
        files = _photos(folder)
        rows += [Row(path, label, "test") for path, label in zip(files, _flat_labels(val, files), strict=True)]
    return rows


def _flat_labels(val: Path, files: list[str]) -> list[str]:
    """The classes of a validation folder that has no class folders, from Kaggle's file or the official devkit."""
    kaggle, devkit = root() / "LOC_val_solution.csv", root() / "ILSVRC2012_devkit_t12" / "data"
    if kaggle.is_file():
        rows = csv.reader(kaggle.read_text("utf-8-sig").splitlines())
        labels = {row[0]: row[1].split(" ")[0] for row in rows if len(row) > 1}
    elif devkit.is_dir():
        from scipy.io import loadmat

        # The devkit numbers the classes in an order of its own, not that of the folders.
        names = {int(row[0]): str(row[1]) for row in loadmat(devkit / "meta.mat", squeeze_me=True)["synsets"]}
        numbers = (devkit / "ILSVRC2012_validation_ground_truth.txt").read_text().split()
        labels = {f"ILSVRC2012_val_{i:08d}": names[int(number)] for i, number in enumerate(numbers, start=1)}
    else:
        raise SMCError(
            f"{val} has no class folders, so its labels are unknown. Put Kaggle's {kaggle.name}, or the unpacked "
            f"official {devkit.parent.name}, in {root()}"
        )
    if unlabelled := [path for path in files if Path(path).stem not in labels]:
        raise SMCError(f"{unlabelled[0]} has no label in {kaggle if kaggle.is_file() else devkit}")
    return [labels[Path(path).stem] for path in files]
