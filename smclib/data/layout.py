"""Finding the splits, classes and image files in a folder as people really keep one."""

import os
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from functools import cached_property
from pathlib import Path

from smclib.data.dataset import Row
from smclib.data.images import is_image
from smclib.errors import SMCError

OUTPUT_MARK = ".smc-comparison"  # a file in each folder that `smc compare` writes
UNLABELLED = ("", "-1", "unlabelled", "unlabeled")
_SPLITS = {
    "train": "train", "training": "train", "val": "val", "valid": "val", "validation": "val", "dev": "val",
    "test": "test", "testing": "test", "eval": "val", "evaluation": "val", "holdout": "test",
}  # fmt: skip
_CLUTTER = ("__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN", "lost+found", "Thumbs.db", "desktop.ini")
_PICTURES = re.compile(r"images?|imgs?", re.IGNORECASE)
_MASKS = re.compile(r"(.*[-_ ])?(masks?|labels?|annotations?|seg|segmentations?|gt|ground[-_ ]?truths?)", re.IGNORECASE)
_MASK_ENDING = re.compile(r"[-_ ](mask|seg|segmentation|gt)([-_ ]?\d+)?$", re.IGNORECASE)


class Folder:
    """A folder's files and subfolders, without the clutter that systems and editors leave, or our own output."""

    def __init__(self, path: Path) -> None:
        self.path, self.name = path, path.name
        with os.scandir(path) as scan:
            entries = [entry for entry in scan if not entry.name.startswith(".") and entry.name not in _CLUTTER]
        self.links = [entry.path for entry in entries if entry.is_symlink()]
        self.files = sorted(entry.path for entry in entries if not entry.is_dir())
        self.subfolders = sorted(Path(entry.path) for entry in entries if entry.is_dir())

    @cached_property
    def folders(self) -> list["Folder"]:
        here = self.path.resolve()
        inner = [Folder(path) for path in self.subfolders if not here.is_relative_to(path.resolve())]  # no link back up
        return [folder for folder in inner if not folder._is_output()]

    def _is_output(self) -> bool:
        if (self.path / OUTPUT_MARK).exists() or (self.path / "comparison.tex").exists():
            return True
        is_store = any((self.path / name).is_dir() for name in ("records", "locks"))
        return (is_store or self.name in ("runs", "comparisons")) and not self.has_images

    @cached_property
    def has_images(self) -> bool:
        return any(map(is_image, self.below()))

    def below(self) -> Iterator[str]:
        yield from self.files
        for folder in self.folders:
            yield from folder.below()

    def filled(self) -> list["Folder"]:
        """The subfolders that hold images, other than masks that lie beside a folder of images."""
        for link in self.links:
            if not Path(link).exists():
                raise SMCError(f"{link} is a broken link to {Path(link).readlink()}; mend it or remove it")
        folders = [folder for folder in self.folders if folder.has_images]
        if any(_PICTURES.fullmatch(folder.name) for folder in folders):
            return [folder for folder in folders if not _MASKS.fullmatch(folder.name)]
        return folders

    def unwrapped(self, classes: Collection[str] = ()) -> "Folder":
        """The folder itself, or the one that it only wraps, as when an archive unpacks to train/train/."""
        inner = self.filled()
        if len(inner) == 1 and inner[0].filled() and inner[0].name not in classes:
            return inner[0].unwrapped(classes)
        return self

    def classes(self, known: Collection[str] = ()) -> set[str]:
        return {folder.name for folder in self.unwrapped(known).filled()}


def words(name: str) -> list[str]:
    """The words of a name, in lower case: those of seg_train, TrainingSet and trainset2 alike."""
    return re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z]|set\b|data\b)", " ", name).lower())


def split_named(name: str) -> str | None:
    return next((_SPLITS[word] for word in words(name) if word in _SPLITS), None)


def left_out(why: str, paths: Sequence[str], root: Path) -> list[str]:
    """A note on these files, if there are any. It has no full path, since it goes into a report."""
    if not paths:
        return []
    example = os.path.relpath(paths[0], root)
    return [f"Left out, {why}: {len(paths):,} ({'such as ' if len(paths) > 1 else ''}{example})."]


def stem(path: str) -> str:
    return path.rpartition(os.sep)[2].rsplit(".", 1)[0]  # a Path for each of a million files is slow


def listing(whole: Folder) -> tuple[list[Row], list[str]]:
    """A row for each file in a class folder, and notes on the rest. With no class folders there are no rows."""
    root, top = whole.path, whole.unwrapped()
    splits = _splits(top)
    if not splits:
        near = [inner for folder in (top, *top.folders) for inner in folder.folders]
        return [], [f"{folder.path} holds no images." for folder in near if not folder.has_images][:1]
    rows: list[Row] = []
    masks: list[str] = []
    classes = splits["train"].classes()
    for split, folder in splits.items():
        folder = folder.unwrapped(classes)
        if split == "train" and (empty := [inner for inner in folder.folders if not inner.has_images]):
            raise SMCError(f"the class folder {empty[0].path} holds no images that can be read; fill it or remove it")
        for inner in folder.filled():
            parts = inner.unwrapped().filled() if folder is top and _holds_splits(inner) else [inner]
            for part in parts if inner.name.lower() not in UNLABELLED else ():
                own = split if part is inner else split_named(part.name) or split
                rows += [Row(path, inner.name, own) for path in _without_masks(part, masks)]
    used = {row.path for row in rows}.union(masks)
    rest = [path for path in whole.below() if path not in used]
    notes = [f"Read {f.name}/ as {split}." for split, f in splits.items() if f is not top and f.name.lower() != split]
    return rows, notes + left_out("as masks", masks, root) + left_out("having no class in any split", rest, root)


def _splits(top: Folder) -> dict[str, Folder]:
    """The folder of each split. If `top` holds the classes itself, it is the training split."""
    folders = top.filled()
    named = {split: [f for f in folders if split_named(f.name) == split] for split in ("train", "val", "test")}
    # A split holds classes. So "train" may be a class beside "bus", and a folder of loose images is no split.
    nested = [folder for folder in folders if len(folder.classes()) > 1 and not _holds_splits(folder)]
    twins = _twins(nested)
    nameless = [folder for folder in twins if not split_named(folder.name)]
    trains = [folder for folder in named["train"] if folder in nested]
    if not twins and sum(map(len, named.values())) < 2:  # freight_train may be a class that has subfolders
        trains = [folder for folder in trains if folder.name.lower() in _SPLITS]
    if not trains and len(nameless) == 1 and any(folder in twins for folder in named["test"]):
        trains = [nameless.pop()]
    if not trains:
        _check_are_classes(folders, nested, twins if top.name.lower() != "train" else [])
        # train_images beside test_images is a split whose labels are elsewhere, but train beside test_tube is a class.
        rests = {split: {tuple(w for w in words(f.name) if w not in _SPLITS) for f in named[split]} for split in named}
        return {"train": top} if len(folders) > 1 and not rests["train"] & (rests["val"] | rests["test"]) else {}
    splits = {"train": _plainest(trains)}
    classes = splits["train"].classes()
    for split in ("val", "test"):
        # A lone folder that is no class, as in test/unknown/, holds images with no label.
        if labelled := [folder for folder in named[split] if folder in nested or folder.classes(classes) & classes]:
            splits[split] = _plainest(labelled)
    if "test" not in splits and len(nameless) == 1 and not named["test"] and not named["val"]:
        splits["test"] = nameless[0]
    return splits


def _holds_splits(folder: Folder) -> bool:
    splits = [split_named(name) for name in folder.classes()]
    return len(splits) > 1 and "train" in splits and all(splits)


def _twins(folders: list[Folder]) -> list[Folder]:
    """Those whose subfolders' names are mostly another's too, and those others."""
    classes = {folder: folder.classes() for folder in folders}
    counts = Counter(name for names in classes.values() for name in names)
    repeating = [names for names in classes.values() if 2 * sum(counts[name] > 1 for name in names) > len(names)]
    shared = set().union(*repeating)
    return [folder for folder in folders if classes[folder] & shared]


def _check_are_classes(folders: list[Folder], nested: list[Folder], twins: list[Folder]) -> None:
    if held := [folder for folder in nested if folder.name.lower() in _SPLITS]:
        raise SMCError(f"{held[0].path} holds classes, but there is no train folder beside it that does")
    if twins:
        raise SMCError(
            f"{twins[0].path} holds the same folders as another beside it, such as {min(twins[0].classes())}. If they "
            "are splits, name them train, val and test. If they are classes, move them into a folder called train"
        )
    if 0 < len(whole := list(filter(_holds_splits, folders))) < len(folders):
        raise SMCError(f"{whole[0].path} holds splits, but the folders beside it do not; give that folder as the data")


def _plainest(folders: list[Folder]) -> Folder:
    """Of train and train_old, train. Between train1 and train2 there is no choosing."""
    plain = [folder for folder in folders if folder.name.lower() in _SPLITS] or folders
    if len(plain) > 1:
        raise SMCError(f"{plain[0].path} and {plain[1].path} are named as the same split; merge them or move one away")
    return plain[0]


def _without_masks(folder: Folder, masks: list[str]) -> Iterator[str]:
    """The files of one class, however deep they lie. Its masks are added to `masks` instead."""
    stems = list(map(stem, folder.files))
    present = set(stems)
    for path, name in zip(folder.files, stems, strict=True):
        if (ending := _MASK_ENDING.search(name)) and name[: ending.start()] in present:
            masks.append(path)
        else:
            yield path
    has_others = any(not _MASKS.fullmatch(inner.name) for inner in folder.filled()) or any(map(is_image, folder.files))
    for inner in folder.folders:
        if _MASKS.fullmatch(inner.name) and has_others:
            masks += inner.below()
        else:
            yield from _without_masks(inner, masks)
