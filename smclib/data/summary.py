"""What was read, in words, so that the user can see a misreading before any training."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from smclib.data import splits
from smclib.data.dataset import Dataset, Split
from smclib.errors import printable
from smclib.recipe import RunConfig

MAX_LISTED = 100  # classes, in a terminal


class Summary(NamedTuple):
    sizes: str
    counts: dict[str, np.ndarray]  # for each split, its images of each class
    notes: list[str]


def baseline(labels: np.ndarray) -> str:
    """What a model scores on these test labels without looking at the images."""
    _, sizes = np.unique(labels, return_counts=True)
    return (
        f"Always answering the largest class would score {100 * sizes.max() / sizes.sum():.1f}%, or "
        f"{100 / len(sizes):.1f}% in balanced accuracy, the mean of the classes' recalls."
    )


def unevenness(test: Split) -> list[str]:
    """A note to read the accuracies by, if the classes are uneven."""
    return [f"The classes are uneven. {baseline(test.labels)}"] if test.is_uneven else []


def of(dataset: Dataset, config: RunConfig | None) -> Summary:
    # The counts are of the labels as they were read, so no noise is added.
    parts = splits.for_run(dataset, config.model_copy(update={"label_noise": 0})) if config else dataset
    named = {"training": parts.train, "validation": parts.val, "test": parts.test}
    counts = {name: np.bincount(split.labels, minlength=len(dataset.classes)) for name, split in named.items() if split}
    notes = list(dataset.notes)
    if parts.val:
        notes.append(f"The validation split is {'your own' if dataset.val else 'cut from the training images'}.")
    if dataset.fit:
        notes.append(f"Each image is {'cropped' if dataset.fit == 'crop' else 'kept whole, and squeezed'} to a square.")
    if dataset.scale:
        notes.append("Values of more than 8 bits are scaled: {:g} is black and {:g} is white.".format(*dataset.scale))
    if config:
        mirrored = config.flip and config.augment != "none"
        advice = " at random; for digits, text or anything with a left and a right, set flip=false"
        notes.append(f"Training images will be mirrored{advice}." if mirrored else "No image will be mirrored.")
    if config and config.balance:
        notes.append("The loss and the choice of epoch count every class alike, however rare; balance=false ends that.")
    notes += unevenness(parts.test)
    return Summary(f"{_listed(counts, np.sum)} at {dataset.image_size} px", counts, notes)


def _listed(counts: dict[str, np.ndarray], number: Callable[[np.ndarray], int]) -> str:
    *others, last = (f"{number(each):,} {name}" for name, each in counts.items())
    return f"{', '.join(others)} and {last} images"


def text(dataset: Dataset, config: RunConfig | None) -> str:
    sizes, counts, notes = of(dataset, config)
    names = list(map(printable, dataset.classes[:MAX_LISTED]))
    more = ["..."] if len(dataset.classes) > MAX_LISTED else []
    lines = [f"{sizes}; {len(dataset.classes)} classes: {', '.join(names + more)}."]
    if all(each.min() == each.max() for each in counts.values()):
        lines.append(f"Each class has {_listed(counts, np.max)}.")
    else:  # the names come last, where the widths of other scripts cannot upset the columns
        lines.append("".join(f"{name:>12}" for name in counts))
        lines += ["".join(f"{each[i]:12,}" for each in counts.values()) + f"  {name}" for i, name in enumerate(names)]
    return "\n".join(lines + notes)
