"""The images and labels that one run sees: its subset, its label noise and its validation split."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from smclib.data import cifar
from smclib.data.dataset import Dataset, Split
from smclib.errors import SMCError
from smclib.recipe import RunConfig
from smclib.seeding import generator

MAX_CORRUPTED = 500  # how many wrongly labelled images are scored after each epoch
LOOK_ALIKES = {"truck": "automobile", "bird": "airplane", "deer": "horse", "cat": "dog", "dog": "cat"}


class Splits(NamedTuple):
    train: Split
    val: Split | None  # the user's own, or else cut from the training data; its labels are as noisy as those
    test: Split
    curve: Split  # the test images that are scored after each epoch
    corrupted: Split | None  # training images whose label the noise made wrong, with that label


def with_noise(labels: np.ndarray, share: float, num_classes: int, seed: int) -> np.ndarray:
    """Redraw each label with probability `share`, uniformly over all classes, so that it may stay right."""
    random = generator(seed, "label noise")
    return np.where(random.random(len(labels)) < share, random.integers(num_classes, size=len(labels)), labels)


def with_pair_noise(labels: np.ndarray, share: float, classes: Sequence[str], seed: int) -> np.ndarray:
    """Move each label, with probability `share`, to one other class: on CIFAR-10 its look-alike, elsewhere the next."""
    partners = np.roll(np.arange(len(classes)), -1)
    if list(classes) == cifar.CLASSES["cifar10"]:
        partners = np.array([classes.index(LOOK_ALIKES.get(name, name)) for name in classes])
    return np.where(generator(seed, "label noise").random(len(labels)) < share, partners[labels], labels)


def for_run(dataset: Dataset, config: RunConfig) -> Splits:
    for key, size, split in (("train", config.train_size, dataset.train), ("test", config.test_size, dataset.test)):
        if size and size > len(split):
            raise SMCError(f"{key}_size = {size}, but {config.data} has only {len(split):,} {key} images")
    if config.train_size and config.train_size < len(dataset.classes):
        raise SMCError(f"train_size = {config.train_size} is too few for {len(dataset.classes)} classes")
    clean, test = dataset.train.balanced(config.train_size), dataset.test.balanced(config.test_size)
    labels = clean.labels if dataset.given_labels is None else dataset.given_labels[clean.rows]
    labels = np.concatenate([labels, dataset.val.labels]) if dataset.val else labels
    if config.noise_kind == "pair":
        labels = with_pair_noise(labels, config.label_noise, dataset.classes, config.seed)
    else:
        labels = with_noise(labels, config.label_noise, len(dataset.classes), config.seed)
    train = replace(clean, labels=labels[: len(clean)])
    val = None
    if dataset.val:
        val = replace(dataset.val, labels=labels[len(clean) :])
    elif config.val_fraction:
        order = generator(config.seed, "validation").permutation(len(clean))
        kept, held = (np.sort(order[positions]) for positions in clean.take(order).cut(config.val_fraction))
        if not len(held):
            raise SMCError("val_fraction: with one training picture or group in each class, none can be held out")
        clean, train, val = clean.take(kept), train.take(kept), train.take(held)
    wrong = np.flatnonzero(train.labels != clean.labels)[:MAX_CORRUPTED]
    return Splits(train, val, test, test.balanced(config.curve_size), train.take(wrong) if len(wrong) else None)
