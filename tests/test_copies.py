"""Exact copies of an image never let a run train on what it is scored on."""

from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from helpers import write_folder, write_npz
from hypothesis import given
from hypothesis import strategies as st

from smclib import RunConfig, SMCError
from smclib.data import assembly, sources, splits
from smclib.registry import DATASETS


def seen(split):
    return {image.tobytes() for image in split.read()}


def repeated(pictures, times):
    return pictures | {key: pictures[key].repeat(times, axis=0) for key in ("x_train", "y_train")}


def with_test_images_in_training(pictures, chosen):
    return pictures | {
        f"{k}_train": np.concatenate([pictures[f"{k}_train"], pictures[f"{k}_test"][chosen]]) for k in "xy"
    }


@given(st.lists(st.integers(1, 4), min_size=42, max_size=42), st.integers(0, 100), st.booleans(), st.booleans())
def test_no_picture_is_in_two_splits(pictures, times, seed, has_test, mislabelled):
    arrays = repeated(pictures, times)
    if mislabelled:  # one picture filed under two classes
        arrays["x_train"][arrays["y_train"].argmax()] = arrays["x_train"][arrays["y_train"].argmin()]
    source = np.concatenate([arrays["x_train"], arrays["x_test"][: 18 * has_test]])
    names = arrays["y_train"].astype(str), arrays["y_test"][: 18 * has_test].astype(str)
    dataset = assembly.assemble(Path(), source, assembly.digests(source), *names, 16)
    parts = splits.for_run(dataset, RunConfig.of(val_fraction=0.2, seed=seed))
    train, val, test = seen(parts.train), seen(parts.val), seen(parts.test)
    assert not (train & val or train & test or val & test)
    assert sorted([*parts.train.rows, *parts.val.rows, *parts.test.rows]) == list(range(len(source)))
    assert abs(len(val) - 0.2 * len(train | val)) <= 1.5


def test_training_copies_of_test_images_are_left_out_and_announced(pictures, tmp_path):
    clean = sources.load(write_npz(tmp_path / "clean.npz", pictures))
    leaky = sources.load(str(write_folder(tmp_path / "leaky", with_test_images_in_training(pictures, slice(5)))))
    assert leaky.fingerprint == clean.fingerprint and np.array_equal(leaky.train.read(), clean.train.read())
    assert "copies of test images: 5." in leaky.describe() and "copies" not in clean.describe()


def test_a_test_split_that_is_the_training_split_is_refused(pictures, tmp_path):
    same = pictures | {"x_test": pictures["x_train"], "y_test": pictures["y_train"]}
    with pytest.raises(SMCError, match="every training image of the class 'bag' is also a test image"):
        sources.load(write_npz(tmp_path / "same.npz", same))


def test_a_published_data_set_keeps_its_official_splits(pictures, tmp_path):
    """CIFAR-100 has such copies."""
    arrays = with_test_images_in_training(repeated(pictures, 2), slice(5))
    path = write_npz(tmp_path / "official.npz", arrays)
    source = np.concatenate([arrays["x_train"], arrays["x_test"]])
    names = (arrays["classes"][arrays[key]] for key in ("y_train", "y_test"))
    official = assembly.assemble(Path(), source, assembly.digests(source), *names, 16, published=True)
    entry = DATASETS["cifar100"]._replace(fingerprint=official.fingerprint, train_size=89, test_size=18)
    with (
        mock.patch.dict(DATASETS, cifar100=entry),
        mock.patch("smclib.data.cifar.locate", return_value=Path(path)),
        mock.patch.dict("smclib.data.cifar.CLASSES", cifar100=list(arrays["classes"])),
        mock.patch.object(sources, "_built_in", sources._built_in.__wrapped__),
    ):
        loaded = sources.load("cifar100"), sources.load("cifar100", 8), sources.load(path)
    assert [len(dataset.train) for dataset in loaded] == [89, 89, 89]
