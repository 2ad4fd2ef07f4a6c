"""Small data sets with doubtful labels, cut from CIFAR and the Fashion-MNIST sample."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from smclib.data import sources
from smclib.data.splits import with_noise


class Cut(NamedTuple):
    data: str
    counts: dict[int, int]  # training images, by class of that data set
    noise: float = 0  # the share of the labels that is made wrong
    held_out: int = 100  # clean images of each class to score on
    for_report: bool = False  # whether those are test images; otherwise they are unused training images


def _uneven(*classes: int) -> dict[int, int]:
    return dict(zip(classes, (500, 300, 200, 120, 50, 30), strict=True))


CUTS = {
    # Defaults are chosen on these.
    "animals": Cut("cifar10", _uneven(3, 7, 2, 6, 5, 4), 0.2, 300),
    "clothes": Cut("fashion-sample", {8: 240, 2: 240, 7: 160, 3: 100, 0: 50, 6: 30}, 0.2, 60),
    "things": Cut("cifar100", dict.fromkeys(range(5, 100, 10), 60), 0, 60),
    "human-3600": Cut("cifar10n-worst", dict.fromkeys(range(10), 360), 0, 500),
    "hundred-4500": Cut("cifar100", dict.fromkeys(range(100), 45), 0.4, 50),
    "uneven-1950": Cut("cifar10", dict(enumerate((500, 400, 300, 250, 150, 120, 80, 60, 50, 40))), 0.2, 300),
    # Results are reported on these.
    "wildlife": Cut("cifar100", _uneven(3, 34, 38, 42, 66, 97), 0.2, for_report=True),
    "human": Cut("cifar10n-worst", dict.fromkeys(range(10), 150), for_report=True),
    "planted": Cut("cifar10", dict.fromkeys(range(10), 150), 0.2, for_report=True),
    "clean": Cut("cifar10", dict.fromkeys(range(10), 150), for_report=True),
}


def write(name: str, seed: int, folder: Path) -> tuple[Path, np.ndarray]:
    """Write the data set as an .npz file. Returns its path, and which of its training labels are wrong."""
    cut, random = CUTS[name], np.random.default_rng([seed, *name.encode()])
    dataset = sources.load(cut.data)
    pools = [random.permutation(np.flatnonzero(dataset.train.labels == label)) for label in cut.counts]
    chosen = [pool[:count] for pool, count in zip(pools, cut.counts.values(), strict=True)]
    train = dataset.train.take(np.concatenate(chosen))
    if cut.for_report:
        test = dataset.test.take(np.isin(dataset.test.labels, list(cut.counts))).balanced(cut.held_out * len(pools))
    else:
        test = dataset.train.take(np.concatenate([pool[-cut.held_out :] for pool in pools]))
    classes = sorted(cut.counts)
    true = np.searchsorted(classes, train.labels)
    given = true if dataset.given_labels is None else dataset.given_labels[train.rows]
    given = with_noise(given, cut.noise * len(classes) / (len(classes) - 1), len(classes), seed)
    names, path = np.array(dataset.classes)[classes], folder / f"{name}-{seed}.npz"
    folder.mkdir(parents=True, exist_ok=True)
    np.savez(
        path, x_train=train.read(), y_train=names[given],
        x_test=test.read(), y_test=names[np.searchsorted(classes, test.labels)],
    )  # fmt: skip
    return path, given != true
