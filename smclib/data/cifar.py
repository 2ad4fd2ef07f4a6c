"""Finding CIFAR-10 and CIFAR-100 (Krizhevsky, Nair and Hinton): in the data folder, in torchvision's, or online."""

import io
import os
from pathlib import Path

import filelock
import numpy as np
from PIL import Image

from smclib.errors import SMCError, say
from smclib.files import check_writable, data_dir, replacing, workspace

_NAMES_10 = "airplane automobile bird cat deer dog frog horse ship truck"
_NAMES_100 = """
    apple aquarium_fish baby bear beaver bed bee beetle bicycle bottle bowl boy bridge bus butterfly camel can
    castle caterpillar cattle chair chimpanzee clock cloud cockroach couch crab crocodile cup dinosaur dolphin
    elephant flatfish forest fox girl hamster house kangaroo keyboard lamp lawn_mower leopard lion lizard lobster
    man maple_tree motorcycle mountain mouse mushroom oak_tree orange orchid otter palm_tree pear pickup_truck
    pine_tree plain plate poppy porcupine possum rabbit raccoon ray road rocket rose sea seal shark shrew skunk
    skyscraper snail snake spider squirrel streetcar sunflower sweet_pepper table tank telephone television tiger
    tractor train trout tulip turtle wardrobe whale willow_tree wolf woman worm
"""
CLASSES = {"cifar10": _NAMES_10.split(), "cifar100": _NAMES_100.split()}
# The University of Toronto's repositories on Hugging Face: folder, label column, and each split's SHA-256.
DOWNLOADS = {
    "cifar10": ("plain_text", "label", {
        "train": "8428b53a88a11ac374111006708df51469e315a22ac6d66470afd9c78d2ae883",
        "test": "841389e6f2d64f28bf17310e430aebac20ec3ba611a3c5e231dc93c645ce84de",
    }),
    "cifar100": ("cifar100", "fine_label", {
        "train": "694865d6b990e234804f01268586c41e88bcbbb75e20858432c05ad4081aca23",
        "test": "98776c529bb146a9c791229df74a5cf076be9b43d82dbbd334b6a7788d73dc68",
    }),
}  # fmt: skip
Arrays = tuple[np.ndarray, np.ndarray]


def locate(name: str) -> Path:
    """The data folder's NAME.npz, made first if it is not there."""
    path = data_dir() / f"{name}.npz"
    if path.exists():
        return path
    check_writable(path.parent)
    with filelock.FileLock(path.with_suffix(".lock")):
        if not path.exists():
            x_train, y_train = _from_torchvision(name, "train") or _downloaded(name, "train")
            x_test, y_test = _from_torchvision(name, "test") or _downloaded(name, "test")
            with replacing(path) as file:
                np.savez(file, x_train=x_train, y_train=y_train, x_test=x_test, y_test=y_test, classes=CLASSES[name])
    return path


def _from_torchvision(name: str, split: str) -> Arrays | None:
    from torchvision.datasets import CIFAR10, CIFAR100

    reader = CIFAR10 if name == "cifar10" else CIFAR100
    for root in (data_dir(), workspace() / "data"):
        if (root / reader.base_folder).is_dir():
            try:
                copy = reader(root, train=split == "train")  # it checks each file's sum before unpickling it
                return copy.data, np.array(copy.targets)
            except RuntimeError:
                say(f"{root / reader.base_folder} is incomplete or altered, so it is not used.")
    return None


def _downloaded(name: str, split: str) -> Arrays:
    import pooch
    import pyarrow.parquet

    folder, column, sums = DOWNLOADS[name]
    host = os.environ.get("HF_ENDPOINT", "https://huggingface.co").rstrip("/")
    url, file = f"{host}/datasets/uoft-cs/{name}/resolve/main/{folder}/", f"{split}-00000-of-00001.parquet"
    source = pooch.create(data_dir() / name, url, registry={file: sums[split]}, retry_if_failed=2)
    try:
        table = pyarrow.parquet.read_table(source.fetch(file, progressbar=True))
    except (OSError, ValueError) as error:
        cause = "its checksum is wrong" if "SHA256" in str(error) else str(error)
        raise SMCError(
            f"cannot download {url}{file}: {cause}. Save it by hand as {source.abspath / file}, or put {name}.npz "
            f"or torchvision's copy in {data_dir()}"
        ) from None
    pixels = [np.asarray(Image.open(io.BytesIO(row["bytes"]), formats=["PNG"])) for row in table["img"].to_pylist()]
    return np.stack(pixels), table[column].to_numpy()
