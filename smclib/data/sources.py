"""From a config's `data` setting to its images and their fingerprint."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

from smclib.errors import SMCError, say
from smclib.registry import DATASETS

if TYPE_CHECKING:
    from smclib.data.dataset import Dataset, Split
    from smclib.recipe import RunConfig
    from smclib.store import Run

# Imports wait until they are used: planning on built-in data needs no reader, and reading images needs no torch.


def load(data: str, image_size: int | None = None, fit: str = "whole") -> "Dataset":
    """The images that `data` names: a built-in data set, an .npz file, a folder or a table of labels."""
    from smclib.data import archive, folder, imagenet, table

    if data == "imagenet":
        return imagenet.load(image_size)
    if data in DATASETS:
        return _built_in(data, image_size)
    path = Path(data)
    if path.is_dir() or path.suffix.lower() in table.SUFFIXES:
        return folder.load(path, image_size, fit)
    return archive.load(path, image_size, fit)


@lru_cache(maxsize=2)
def _built_in(name: str, image_size: int | None) -> "Dataset":
    from smclib.data import archive, cifar, cifar10n

    if name in cifar10n.KEYS:
        given = cifar10n.labels(name, _built_in("cifar10", None).train)
        dataset = _built_in("cifar10", image_size)
        fingerprint = dataset.fingerprint + name.removeprefix("cifar10n")
        return replace(dataset, given_labels=given, fingerprint=fingerprint, notes=(cifar10n.CREDIT,))
    if name == "fashion-sample":
        path, classes = Path(__file__).with_name("fashion-sample.npz"), None
    else:
        path, classes = cifar.locate(name), cifar.CLASSES[name]
    dataset = archive.load(path, None, classes=classes, published=True)
    if dataset.fingerprint != DATASETS[name].fingerprint:
        raise SMCError(
            f"{path} does not hold the images and labels of {DATASETS[name].label}. Move it away to have the real "
            "ones fetched, or pass its path as the data to train on it as it is"
        )
    if image_size in (None, dataset.image_size):
        return dataset
    return archive.load(path, image_size, classes=classes, published=True)


def has_val(config: "RunConfig") -> bool:
    """Whether the data comes with a validation split."""
    return config.data not in DATASETS and bool(load(*config.source).val)


def _survey(configs: list["RunConfig"]) -> tuple[str, "Split | None"]:
    """The fingerprint of the one source that these runs share and, if it is the user's own, its training images.

    Only the images can show that a setting is idle, so that is said here.
    """
    data, _, fit = configs[0].source
    if data == "imagenet":
        from smclib.data import imagenet

        return imagenet.fingerprint(), None
    if data in DATASETS:
        return DATASETS[data].fingerprint, None
    dataset = load(*configs[0].source)
    if dataset.val and any(config.val_fraction for config in configs):
        say(f"val_fraction has no effect: {data} has a validation split of its own, and that is used.")
    if fit == "crop" and not dataset.fit:
        say(f"fit has no effect on training: every image of {data} is square.")
    return dataset.fingerprint, dataset.train


def identify(configs: Iterable["RunConfig"]) -> list["Run"]:
    """Tie each config to its data's content, reading each source of the user's own once."""
    from smclib.store import Run

    configs, sharing = list(configs), defaultdict(list)
    for config in configs:
        sharing[config.source].append(config)
    known = {source: _survey(group) for source, group in sharing.items()}
    runs = []
    for config in configs:
        fingerprint, train = known[config.source]
        if config.balance is None and train and train.balanced(config.train_size).is_uneven:
            config = config.model_copy(update={"balance": True})
        runs.append(Run.of(config, fingerprint))
    return runs
