"""From a config's `data` setting to its images and their fingerprint."""

from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

from smclib.errors import SMCError
from smclib.recipe import RunConfig
from smclib.registry import DATASETS
from smclib.store import Run

if TYPE_CHECKING:
    from smclib.data.dataset import Dataset

# The readers are imported where they are used: planning on built-in data needs neither them nor numpy.


def load(data: str, image_size: int | None = None, fit: str = "whole") -> "Dataset":
    """The images that `data` names: a built-in data set, an .npz file or a folder."""
    from smclib.data import archive, folder, imagenet

    if data == "imagenet":
        return imagenet.load(image_size)
    if data in DATASETS:
        return _built_in(data, image_size)
    return folder.load(Path(data), image_size) if Path(data).is_dir() else archive.load(Path(data), image_size)


@lru_cache(maxsize=2)
def _built_in(name: str, image_size: int | None) -> "Dataset":
    from smclib.data import archive, cifar

    if name == "fashion-sample":
        path, classes = Path(__file__).with_name("fashion-sample.npz"), None
    else:
        path, classes = cifar.locate(name), cifar.CLASSES[name]
    dataset = archive.load(path, None, classes, published=True)
    if dataset.fingerprint != DATASETS[name].fingerprint:
        raise SMCError(
            f"{path} does not hold the images and labels of {DATASETS[name].label}. Move it away to have the real "
            "ones fetched, or pass its path as the data to train on it as it is"
        )
    if image_size in (None, dataset.image_size):
        return dataset
    return archive.load(path, image_size, classes, published=True)


def fingerprint(data: str, image_size: int | None) -> str:
    if data == "imagenet":
        from smclib.data import imagenet_files

        return imagenet_files.fingerprint()
    return DATASETS[data].fingerprint if data in DATASETS else load(data, image_size).fingerprint


def identify(configs: Iterable[RunConfig]) -> list[Run]:
    """Tie each config to its data's content, reading each source of the user's own once."""
    known = lru_cache(maxsize=None)(fingerprint)
    return [Run.of(config, known(config.data, config.image_size)) for config in configs]
