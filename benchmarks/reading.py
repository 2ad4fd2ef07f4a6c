"""How long the user's own images take to load, and how well near-copies are told from distinct pictures.

    python benchmarks/reading.py times
    python benchmarks/reading.py copies cifar10 cifar100 fashion.npz

`copies` takes data sets by name or path, searches their training images, and draws some of the groups that it finds in
copies-NAME.png. Whether those are false is for the eye to judge; a group that spans two classes is counted.
"""

import io
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image, ImageEnhance, ImageOps

from smclib.data import archive, copies, sources
from smclib.data.assembly import digests
from smclib.registry import DATASETS

PLANTED = 300  # of each alteration
_TIMED = """
import sys, time
wall, cpu = time.perf_counter(), time.process_time()
from smclib.data import sources
sources.load(sys.argv[1])
print(f"{time.perf_counter() - wall:.2f} s, {time.process_time() - cpu:.2f} s of CPU")
"""


def times(scratch: Path) -> None:
    """Each load is in a fresh process, and includes its imports."""
    random = np.random.default_rng(0)
    for count in (5000, 50_000):
        root, names = scratch / str(count), [f"{number % 10}/{number}.png" for number in range(count)]
        for name in names:
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(random.integers(256, size=(32, 32, 3), dtype=np.uint8)).save(root / name)
        table = scratch / "labels.csv"
        table.write_text("\n".join(["file,label", *(f"{count}/{name},c{name[0]}" for name in names)]))
        for kind, data in (("folder", root), ("table", table)):
            environment = os.environ | {"SMC_CACHE_DIR": str(scratch / f"cache-{kind}")}
            for when in ("first", "again"):
                took = subprocess.check_output([sys.executable, "-c", _TIMED, data], text=True, env=environment)
                print(f"{count:,} files, {kind}, {when}: {took}", end="")


def compressed(image: Image.Image) -> Image.Image:
    image.save(buffer := io.BytesIO(), "JPEG", quality=50)
    return Image.open(buffer)


ALTERATIONS: dict[str, Callable[[Image.Image], Image.Image]] = {
    "30% darker": lambda image: ImageEnhance.Brightness(image).enhance(0.7),
    "20% brighter": lambda image: ImageEnhance.Brightness(image).enhance(1.2),
    "JPEG at quality 50": compressed,
    "three quarters the size": lambda image: image.resize((image.width * 3 // 4,) * 2).resize(image.size),
    "mirrored": ImageOps.mirror,
}


def search(data: str) -> None:
    train = (sources.load(data) if data in DATASETS else archive.load(Path(data), None, published=True)).train
    pixels, labels = train.read(), train.labels
    hashes, started = digests(pixels), time.process_time()
    found = copies.pictures(pixels, hashes, labels, [""] * len(labels))
    seconds = time.process_time() - started
    groups = [np.flatnonzero(found == each) for each in np.flatnonzero(np.bincount(found) > 1)]
    groups = [rows for rows in groups if len(set(hashes[rows])) > 1]
    mixed = sum(len(set(labels[rows])) > 1 for rows in groups)
    print(f"{data}: {len(labels):,} images, {seconds:.1f} s of CPU. Groups that are not exact copies: {len(groups)},")
    print(f"  of {sum(map(len, groups))} images and at most {max(map(len, groups), default=0)}; {mixed} span classes")
    pairs = [np.vstack([pixels[rows[0]], pixels[rows[-1]]]) for rows in groups[:100]]
    pairs += [np.zeros_like(np.vstack([pixels[0]] * 2))] * (100 - len(pairs))
    sheet = np.vstack([np.hstack(pairs[start : start + 20]) for start in range(0, 100, 20)])
    Image.fromarray(sheet.repeat(3, axis=0).repeat(3, axis=1)).save(f"copies-{Path(data).stem}.png")

    subsets = [slice(start, start + 300) for start in range(0, len(labels) - 299, 300)][:100]
    each = [copies.pictures(pixels[rows], hashes[rows], labels[rows], [""] * 300) for rows in subsets]
    tied = sum(len(set(numbers)) < len(set(hashes[rows])) for numbers, rows in zip(each, subsets, strict=True))
    print(f"  of {len(subsets)} subsets of 300 images, {tied} have such a group")

    changes = [change for change in ALTERATIONS.values() for _ in range(PLANTED)]
    planted = np.array([change(Image.fromarray(image)) for change, image in zip(changes, pixels, strict=False)])
    pixels, labels = np.concatenate([pixels, planted]), np.concatenate([labels, labels[: len(planted)]])
    found = copies.pictures(pixels, digests(pixels), labels, [""] * len(labels))
    shares = (found[: len(planted)] == found[-len(planted) :]).reshape(-1, PLANTED).mean(axis=1)
    print(
        "  planted copies found:", ", ".join(f"{n} {share:.1%}" for n, share in zip(ALTERATIONS, shares, strict=True))
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.environ["SMC_CACHE_DIR"] = folder
        if sys.argv[1:] == ["times"]:
            times(Path(folder))
        elif sys.argv[1:2] == ["copies"]:
            for each in sys.argv[2:]:
                search(each)
        else:
            sys.exit(__doc__)
