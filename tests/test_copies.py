"""Copies of an image, exact or near, never let a run train on what it is scored on."""

import io
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from helpers import write_folder, write_npz
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageEnhance, ImageOps

from smclib import RunConfig, SMCError
from smclib.data import assembly, copies, sources, splits
from smclib.data.dataset import Row, Split
from smclib.registry import DATASETS


def seen(split):
    return {image.tobytes() for image in split.read()}


def assembled(arrays, parts, **options):
    source = np.concatenate([arrays[f"x_{part}"] for part in parts])
    rows = [Row("", str(arrays["classes"][label]), part) for part in parts for label in arrays[f"y_{part}"]]
    return assembly.assemble(Path(), source, assembly.digests(source), rows, source.shape[1], **options)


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
    dataset = assembled(arrays, ("train", "test") if has_test else ("train",))
    parts = splits.for_run(dataset, RunConfig.of(val_fraction=0.2, seed=seed))
    train, val, test = seen(parts.train), seen(parts.val), seen(parts.test)
    assert not (train & val or train & test or val & test)
    assert sorted([*parts.train.rows, *parts.val.rows, *parts.test.rows]) == list(range(len(dataset.train.source)))
    assert abs(len(val) - 0.2 * len(train | val)) <= 1.5


def test_training_copies_of_test_images_are_left_out_and_announced(pictures, tmp_path):
    clean = sources.load(write_npz(tmp_path / "clean.npz", pictures))
    leaky = sources.load(str(write_folder(tmp_path / "leaky", with_test_images_in_training(pictures, slice(5)))))
    assert leaky.fingerprint == clean.fingerprint and np.array_equal(leaky.train.read(), clean.train.read())
    assert "copies of test images or in their groups: 5." in leaky.describe() and "copies" not in clean.describe()


def test_a_test_split_that_is_the_training_split_is_refused(pictures, tmp_path):
    same = pictures | {"x_test": pictures["x_train"], "y_test": pictures["y_train"]}
    with pytest.raises(SMCError, match="every training image of the class 'bag' is also a test image"):
        sources.load(write_npz(tmp_path / "same.npz", same))


def test_a_published_data_set_keeps_its_official_splits(pictures, tmp_path):
    """CIFAR-100 has such copies."""
    arrays = with_test_images_in_training(repeated(pictures, 2), slice(5))
    path = write_npz(tmp_path / "official.npz", arrays)
    official = assembled(arrays, ("train", "test"), published=True)
    entry = DATASETS["cifar100"]._replace(fingerprint=official.fingerprint, train_size=89, test_size=18)
    with (
        mock.patch.dict(DATASETS, cifar100=entry),
        mock.patch("smclib.data.cifar.locate", return_value=Path(path)),
        mock.patch.dict("smclib.data.cifar.CLASSES", cifar100=list(arrays["classes"])),
        mock.patch.object(sources, "_built_in", sources._built_in.__wrapped__),
    ):
        loaded = sources.load("cifar100"), sources.load("cifar100", 8), sources.load(path)
    assert [len(dataset.train) for dataset in loaded] == [89, 89, 89]


def scenes(count, seed=0):
    """Smooth random pictures, as unlike each other as photographs are."""
    coarse = np.random.default_rng(seed).integers(20, 215, (count, 6, 6, 3), np.uint8)
    return [Image.fromarray(each).resize((32, 32), Image.Resampling.BICUBIC) for each in coarse]


def compressed(image):
    image.save(buffer := io.BytesIO(), "JPEG", quality=50)
    return Image.open(buffer)


ALTERATIONS = [
    lambda image: ImageEnhance.Brightness(image).enhance(0.7),
    lambda image: image.point(lambda value: min(value + 90, 255)),  # the highlights burn out
    compressed,
    lambda image: image.resize((20, 20)).resize((32, 32)),
    ImageOps.mirror,
    ImageOps.flip,
    lambda image: compressed(ImageOps.mirror(ImageEnhance.Brightness(image).enhance(1.1))),
]


def found(images, labels=None):
    source = np.stack(images)
    labels = np.zeros(len(source), int) if labels is None else labels
    return copies.pictures(source, assembly.digests(source), labels, [""] * len(source))


def test_near_copies_are_found_among_many_and_nothing_else_is():
    originals = scenes(1500)
    altered = [ALTERATIONS[number % 7](image) for number, image in enumerate(originals[:210])]
    pictures = found([*originals, *altered, ImageOps.invert(originals[0])])
    assert np.array_equal(pictures[1500:-1], pictures[:210]) and len(set(pictures)) == 1501


def test_near_copies_cross_no_split_whatever_their_order():
    x = np.stack([alter(image) for image in scenes(40) for alter in ALTERATIONS])
    original = {bytes(image): number // 7 for number, image in enumerate(x)}
    arrays = {"x_train": x, "y_train": np.arange(280) // 7 % 2, "classes": "ab"}
    dataset = assembled(arrays, ["train"])
    parts = splits.for_run(dataset, RunConfig.of(val_fraction=0.25))
    assert [len({original[image] for image in seen(split)}) for split in parts[:3]] == [24, 8, 8]
    backwards = arrays | {key: arrays[key][::-1] for key in ("x_train", "y_train")}
    assert assembled(backwards, ["train"]).fingerprint == dataset.fingerprint


def test_near_copies_of_the_users_test_and_validation_images_are_not_trained_on():
    x, y = scenes(40), np.arange(40) % 2
    arrays = {"x_train": np.stack(x), "y_train": y, "classes": "ab"}
    arrays |= {"x_test": np.stack([*map(compressed, x[:4])]), "y_test": y[:4]}
    arrays |= {"x_val": np.stack([*map(ImageOps.mirror, x[2:8])]), "y_val": y[2:8]}
    dataset = assembled(arrays, ["train", "val", "test"])
    assert seen(dataset.train) == {image.tobytes() for image in x[8:]} and len(dataset.val) == 4


def test_garments_of_one_shape_are_not_copies():
    train = sources.load("fashion-sample").train
    for start in range(0, 1200, 60):
        assert len(set(found(train.read(slice(start, start + 60))))) == 60


@pytest.mark.parametrize("count", [20, 200])
def test_a_class_of_look_alikes_is_not_one_picture(count):
    """As from a fixed camera above a production line, or a drawing program."""
    random, labels = np.random.default_rng(0), np.arange(count) % 2
    noisy = np.stack(scenes(2))[labels] + random.normal(0, 2, (count, 32, 32, 3))
    assert len(set(found(noisy.clip(0, 255).astype(np.uint8), labels))) == count
    blank = np.arange(count, dtype=np.uint8).repeat(192).reshape(count, 8, 8, 3)
    assert len(set(found(blank, labels))) == count


@pytest.mark.parametrize(
    ("names", "together"),
    [
        (["a/IMG_1_jpg.rf.9f3c.jpg", "a/IMG_1_jpg.rf.77ab.jpg"], True),
        (["a/a_original_1.png_" + "0f-" * 12 + ".png", "a/a_original_1.png_" + "1e-" * 12 + ".png"], True),
        (["a/7.png", "a/7_aug_2.png", "a/7 - Copy.png", "a/7_rot90.jpg", "a/7_flipped.png"], True),
        (["a/1_jpg.rf.9f3c.jpg", "b/1_jpg.rf.77ab.jpg"], False),
        (["a/7.png", "a/7.jpg", "a/7 (2).png", "a/7_1.png", "a/7_carrot.png"], False),
        ([f"a/cat_aug_{number}.png" for number in range(30)], False),
    ],
)
def test_files_named_after_one_original_are_one_group(names, together):
    rows = [
        Row(str(Path(name)), name[0], "train") for name in [*names, *(f"{c}/x{n}.png" for c in "ab" for n in range(9))]
    ]
    groups = {row.group or row.path for row in copies.grouped_by_name(rows)[: len(names)]}
    assert len(groups) == (1 if together else len(names))


def test_crops_that_an_export_tool_named_alike_stay_together(tmp_path):
    for number, image in enumerate(scenes(60)):
        (home := tmp_path / "export" / "ab"[number // 30]).mkdir(parents=True, exist_ok=True)
        image.save(home / f"{number // 3}_png.rf.{number:x}.png")
    dataset = sources.load(str(tmp_path / "export"))
    assert np.unique(dataset.test.pictures, return_counts=True)[1].tolist() == [3] * 4


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 9)), min_size=1, max_size=50), st.floats(0.05, 0.9))
def test_a_cut_parts_no_group_and_takes_no_whole_class(images, share):
    labels, groups = np.array(images).T
    kept, held = Split(None, np.arange(len(images)), labels, groups).cut(share)
    assert not set(groups[kept]) & set(groups[held]) and set(labels[kept]) == set(labels)


def test_groups_that_span_every_class_are_cut_by_the_share():
    order = np.random.default_rng(0).permutation(50)
    assert len(Split(None, order, order % 5, order // 5).cut(0.2)[1]) == 10
