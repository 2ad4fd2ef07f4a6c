"""The user's images, as they are really kept."""

import re
import shutil
import struct
import unicodedata
import zipfile
import zlib
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import write_folder, write_npz
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import smclib
from smclib import RunConfig, SMCError
from smclib.data import archive, folder, sources, splits
from smclib.data.dataset import OnDisk, Split


def load(path, size=None):
    return sources.load(str(path), size)


@pytest.fixture
def clean(tmp_path, pictures):
    return write_folder(tmp_path / "clean", pictures)


def save_messily(pixels, where, index):
    image, name = Image.fromarray(pixels), where / f"größe {index}"
    if index % 2:  # these are grey
        grey = pixels[..., 0]
        forms = [
            (Image.fromarray(grey), ".PNG"),
            (Image.fromarray(grey.astype(np.uint16) * 257), ".png"),
            (Image.fromarray(grey.astype(np.uint16) * 257), ".tif"),
            (Image.fromarray(grey.astype(np.uint16) * 257), ".pgm"),
            (Image.fromarray(grey).convert("P"), ".gif"),
            (Image.fromarray(grey).convert("LA"), ".png"),
        ]
    else:
        exif = Image.Exif()
        exif[0x0112] = 6
        sideways = image.transpose(Image.Transpose.ROTATE_90)
        sideways.info["exif"] = exif.tobytes()
        forms = [
            (image.convert("RGBA"), ".png"),
            (image.convert("CMYK"), ".tiff"),
            (image.resize((48, 48), Image.Resampling.NEAREST), ".BMP"),
            (sideways, ".png"),
            (image, ".webp"),
            (image.resize((32, 16), Image.Resampling.NEAREST), ".ppm"),
        ]
    image, suffix = forms[index // 2 % 6]
    image.save(f"{name}{suffix}", lossless=True, exif=image.info.get("exif", b""))


def test_a_messy_folder_trains_to_the_history_of_the_clean_one(tmp_path, clean, pictures):
    messy = write_folder(tmp_path / "my data" / "export", pictures, {"train": "Train", "test": "VALID"}, save_messily)
    for junk in (".DS_Store", "Train/bag/Thumbs.db", "Train/bag/._0.jpg", "Train/bag/notes.txt", "__MACOSX/a/b.png",
                 "Train/.ipynb_checkpoints/x.png", "Train/shoe/.ipynb_checkpoints/x.png"):  # fmt: skip
        (messy / junk).parent.mkdir(parents=True, exist_ok=True)
        (messy / junk).write_text("not an image")
    (messy / "VALID/café coat").rename(messy / "VALID" / unicodedata.normalize("NFD", "café coat"))
    first, second = (
        smclib.train(data=data, runs=tmp_path / f"runs{i}", model="tiny_vgg", epochs=2, batch_size=16)
        for i, data in enumerate((clean, messy.parent))
    )
    assert first["history"] == second["history"]
    assert (first["id"], first["classes"]) == (second["id"], ["bag", "café coat", "shoe"])


def each_split(change, part):
    return lambda a: a | {f"{part}_{split}": change(a[f"{part}_{split}"]) for split in ("train", "test")}


def renamed(arrays, x, y):
    forms = {"x": x, "y": y}
    return {forms[key[0]].format(split=key[2:]) if key[0] in forms else key: value for key, value in arrays.items()}


def with_more_rows(arrays, label):
    more = {"x_train": 255 - arrays["x_train"][:5], "y_train": [label] * 5}
    return arrays | {key: np.concatenate([value, arrays[key]]) for key, value in more.items()}


NAMES = np.array(["bag", "café coat", "shoe"])
ARCHIVES = {
    "clean": lambda a: a,
    "floats": each_split(lambda x: x / np.float32(255), "x"),
    "whole floats": each_split(lambda x: x.astype(float), "x"),
    "wide integers": each_split(lambda x: x.astype(np.int64), "x"),
    "16 bits": each_split(lambda x: x.astype(np.uint16) * 257, "x"),
    "channels first": each_split(lambda x: x.transpose(0, 3, 1, 2), "x"),
    "alpha": each_split(lambda x: np.pad(x, ((0, 0),) * 3 + ((0, 1),), constant_values=255), "x"),
    "column of labels": each_split(lambda y: y[:, None], "y"),
    "labels from 1": each_split(lambda y: y + 1, "y"),
    "float labels": each_split(lambda y: y.astype(float), "y"),
    "one-hot": each_split(lambda y: np.eye(3)[y], "y"),
    "names": each_split(lambda y: NAMES[y], "y"),
    "byte names": each_split(lambda y: np.strings.encode(NAMES[y]), "y"),
    "byte classes": lambda a: a | {"classes": np.strings.encode(NAMES)},
    "classes reversed": lambda a: each_split(lambda y: 2 - y, "y")(a) | {"classes": NAMES[::-1]},
    "rows reversed": lambda a: {key: value if key == "classes" else value[::-1] for key, value in a.items()},
    "MedMNIST's names": lambda a: renamed(a, "{split}_images", "{split}_labels"),
    "Keras's names": lambda a: renamed(a, "{split}X", "{split}Y"),
    "val for test": lambda a: {key.replace("test", "Valid"): value for key, value in a.items()},
    "unlabelled rows": lambda a: with_more_rows(a, -1),
    "rows labelled NaN": lambda a: with_more_rows(a, np.nan),
    "rows with no name": lambda a: with_more_rows(each_split(lambda y: NAMES[y], "y")(a), ""),
    "capital X": lambda a: {key.replace("x_", "X_"): value for key, value in a.items()},
}


@pytest.mark.parametrize("form", ARCHIVES)
def test_an_archive_in_any_form_equals_the_folder(form, tmp_path, clean, pictures):
    ours, theirs = load(write_npz(tmp_path / "a.npz", ARCHIVES[form](pictures))), load(clean)
    assert ours.fingerprint == theirs.fingerprint
    assert np.array_equal(ours.train.read(), theirs.train.read())


BAD_ARCHIVES = {
    "unnormalised": each_split(lambda x: x / 128 - 1, "x"),
    "shape": each_split(lambda x: x.reshape(len(x), -1), "x"),
    "one label each": lambda a: a | {"y_train": a["y_train"][1:]},
    "whole numbers or class names": each_split(lambda y: y / 3, "y"),
    "from 0 or from 1": lambda a: each_split(lambda y: y + 1, "y")(a) | {"classes": [*NAMES, "hat"]},
    "do not fit": lambda a: a | {"classes": NAMES[:2]},
    "no array 'y_test'": lambda a: {key: value for key, value in a.items() if key != "y_test"},
    "did you mean 'x_test'": lambda a: {key.replace("x_test", "xtest"): value for key, value in a.items()},
    "unpickled": lambda a: a | {"classes": NAMES.astype(object)},
    "fourth band": each_split(lambda x: np.concatenate([x, x[..., :1]], axis=3), "x"),
    "NaN": each_split(lambda x: np.where(x == x.max(), np.nan, x), "x"),
    "one scale": lambda a: a | {"x_train": a["x_train"] / 255, "x_test": a["x_test"] / 1},
    "the label -100": lambda a: with_more_rows(a, -100),
    "no array 'x_val'": lambda a: a | {"val_labels": a["y_test"]},
    "could be its x_train": lambda a: a | {"train_images": a["x_test"]},
    "at least 2 classes": lambda a: {"x_train": a["x_train"], "y_train": [0] * 42},
}


@pytest.mark.parametrize("cause", BAD_ARCHIVES)
def test_a_bad_archive_is_refused_with_its_name_and_cause(cause, tmp_path, pictures):
    with pytest.raises(SMCError, match=rf"a\.npz.*{cause}"):
        load(write_npz(tmp_path / "a.npz", BAD_ARCHIVES[cause](pictures)))


def test_what_an_archive_does_not_use_is_announced(tmp_path, pictures):
    text = load(write_npz(tmp_path / "a.npz", with_more_rows(pictures, -1) | {"ids": [1]})).describe()
    assert "having no label: 5." in text and "Arrays left out: ids." in text


def test_labels_of_minus_one_and_one_are_two_classes(tmp_path, pictures):
    arrays = {"x_train": pictures["x_train"], "y_train": np.where(pictures["y_train"], 1, -1)}
    assert set(load(write_npz(tmp_path / "a.npz", arrays)).classes) == {"-1", "1"}


def test_a_zipped_folder_is_to_be_unpacked(clean):
    with pytest.raises(SMCError, match="unpack it"):
        load(shutil.make_archive("pets", "zip", clean))


def test_images_too_large_for_the_memory_or_the_disk_are_refused_by_size(tmp_path, clean, pictures, monkeypatch):
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=2**27, total=2**40))
    monkeypatch.setattr("shutil.disk_usage", lambda path: SimpleNamespace(free=2**27))
    for data in (write_npz(tmp_path / "a.npz", pictures), clean):
        with pytest.raises(SMCError, match=r"at 1024 px its 60 images take 0\.2 GiB, but .*0\.1 GiB"):
            load(data, 1024)


def test_clean_data_keeps_the_fingerprint_that_the_first_release_gave_it(clean):
    assert (load(clean).fingerprint, load(clean / "train").fingerprint) == ("7772f0a65b7a041f", "b95fd29b2f4dabb7")


def test_a_truncated_archive_is_refused(tmp_path, pictures):
    write_npz(path := tmp_path / "a.npz", pictures)
    path.write_bytes(path.read_bytes()[:5000])
    with pytest.raises(SMCError, match=r"a\.npz: not a whole"):
        load(path)


def test_limits_are_checked_before_anything_is_unpacked(tmp_path, clean):
    with zipfile.ZipFile(tmp_path / "a.npz", "w") as packed:
        packed.writestr("x_train.npy", b"")
        packed.getinfo("x_train.npy").file_size = archive.MAX_UNPACKED_BYTES + 1
    with pytest.raises(SMCError, match="past the limit"):
        load(tmp_path / "a.npz")
    Image.new("L", (1, 1)).save(path := clean / "train/bag/huge.png")
    png = path.read_bytes()
    for side in (12_500, 60_000):
        header = b"IHDR" + struct.pack(">II", side, side) + png[24:29]
        path.write_bytes(png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:])
        with pytest.raises(SMCError, match=r"huge\.png has more than the limit"):
            load(clean)


def test_a_class_missing_from_the_test_folder_shifts_no_label(clean):
    shutil.rmtree(clean / "test/bag")
    assert set(load(clean).test.labels) == {1, 2}


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda root: (root / "test/bag").rename(root / "test/hat"), "test class 'hat'"),
        (lambda root: (root / "train/hat").mkdir(), "hat holds no images"),
        (
            lambda root: (p := root / "train/bag/cut.png").write_bytes(min(p.parent.iterdir()).read_bytes()[:90]),
            "cut.png",
        ),
        (lambda root: (root / "train/bag/phone.HEIC").write_bytes(b"x"), "phone.HEIC"),
        (lambda root: (root / "train").rename(root / "valid"), "no train folder"),
    ],
)
def test_a_faulty_folder_is_refused_by_name(clean, spoil, message):
    spoil(clean)
    with pytest.raises(SMCError, match=message):
        load(clean)


def test_with_no_split_a_stratified_one_is_made_and_announced(clean, tmp_path, pictures):
    dataset = load(clean / "train")
    assert np.bincount(dataset.test.labels).tolist() == [3, 3, 3]
    assert not set(dataset.test.rows) & set(dataset.train.rows)
    assert "no test split" in dataset.describe() and "bag, café coat, shoe" in dataset.describe()
    alone = write_npz(tmp_path / "a.npz", {key: pictures[key] for key in ("x_train", "y_train", "classes")})
    assert load(alone).fingerprint == dataset.fingerprint


def test_a_class_may_be_called_train(clean):
    (clean / "train/shoe").rename(clean / "train/train")
    assert load(clean / "train").classes == ("bag", "café coat", "train")


def test_a_changed_image_changes_the_fingerprint(clean):
    before, path = load(clean).fingerprint, min((clean / "train/bag").iterdir())
    Image.new("RGB", (16, 16), "red").save(path)
    assert load(clean).fingerprint != before


def test_a_truncated_cache_is_rebuilt(clean, tmp_path, capsys):
    before = load(clean).train.read()
    for cached in list((tmp_path / "smc-cache").rglob("*.npy")):
        cached.write_bytes(cached.read_bytes()[:200])
        assert np.array_equal(load(clean).train.read(), before)
        assert "is damaged" in capsys.readouterr().err


@pytest.mark.parametrize("limit", [0, folder.MAX_BYTES_IN_MEMORY])
def test_a_cache_with_one_wrong_byte_is_not_believed(clean, tmp_path, monkeypatch, limit):
    monkeypatch.setattr(folder, "MAX_BYTES_IN_MEMORY", limit)
    before = load(clean)
    pixels = before.train.read()
    for cached in list((tmp_path / "smc-cache").rglob("*.np?")):
        content = bytearray(cached.read_bytes())
        content[len(content) // 2] ^= 1
        cached.write_bytes(content)
        after = load(clean)
        assert after.fingerprint == before.fingerprint and np.array_equal(after.train.read(), pixels)


def test_a_streamed_folder_outlives_its_cache(clean, tmp_path, monkeypatch):
    pixels = load(clean).train.read()
    monkeypatch.setattr(folder, "MAX_BYTES_IN_MEMORY", 0)
    streamed = load(clean)
    shutil.rmtree(tmp_path / "smc-cache")
    assert np.array_equal(streamed.train.read(), pixels) and np.array_equal(streamed.in_memory().train.read(), pixels)


def test_a_streamed_folder_trains_the_same(clean, monkeypatch):
    settings = {"data": clean, "model": "tiny_vgg", "method": "softtarget", "epochs": 3, "batch_size": 8, "fresh": True}
    in_memory = smclib.train(**settings)
    monkeypatch.setattr(folder, "MAX_BYTES_IN_MEMORY", 0)
    assert isinstance(load(clean).train.source, OnDisk)
    assert smclib.train(**settings)["history"] == in_memory["history"]


def test_size_is_settable_and_normalisation_comes_from_the_data(clean, pictures):
    assert load(clean, 12).train.read().shape == (42, 12, 12, 3)
    pixels = pictures["x_train"].reshape(-1, 3) / 255
    np.testing.assert_allclose(load(clean).normalisation, [pixels.mean(axis=0), pixels.std(axis=0)], atol=1e-4)


@given(st.lists(st.integers(0, 4), min_size=1, max_size=60), st.integers(1, 60))
def test_a_subset_is_as_balanced_as_the_classes_allow(labels, size):
    whole = Split(None, np.arange(len(labels)), np.array(labels), np.arange(len(labels)))
    part = whole.balanced(size)
    taken, available = np.bincount(part.labels, minlength=5), np.bincount(labels, minlength=5)
    assert len(part) == min(size, len(labels))
    assert ((taken >= taken.max() - 1) | (taken == available)).all()
    assert set(part.rows) <= set(whole.balanced(size + 1).rows)


def test_label_noise_is_uniform_over_all_classes():
    noisy = splits.with_noise(np.zeros(200_000, int), 0.4, 100, seed=0)
    shares = np.bincount(noisy, minlength=100) / len(noisy)
    assert shares[0] == pytest.approx(0.6 + 0.004, abs=0.003)
    np.testing.assert_allclose(shares[1:], 0.004, atol=0.0007)


def test_pair_noise_moves_a_label_only_to_its_partner():
    labels = np.arange(100_000) % 10
    cifar10 = ["airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck"]
    for classes, partners in ((cifar10, [0, 1, 0, 5, 7, 3, 6, 7, 8, 1]), (list("abcdefghij"), [*range(1, 10), 0])):
        noisy = splits.with_pair_noise(labels, 0.3, classes, seed=0)
        expected = 0.7 * np.eye(10) + 0.3 * np.eye(10)[partners]
        moves = np.bincount(10 * labels + noisy, minlength=100).reshape(10, 10) / 10_000
        np.testing.assert_allclose(moves, expected, atol=0.015)
        assert not moves[expected == 0].any()
        assert np.array_equal(noisy, splits.with_pair_noise(labels, 0.3, classes, seed=0))
        assert not np.array_equal(noisy, splits.with_pair_noise(labels, 0.3, classes, seed=1))


@pytest.fixture
def three_splits(pictures):
    return pictures | {
        f"{k}_{split}": pictures[f"{k}_train"][part]
        for k in "xy"
        for split, part in (("train", slice(9, None)), ("val", slice(9)))
    }


def test_the_users_validation_split_is_used_from_any_source(three_splits, tmp_path, monkeypatch):
    root = write_folder(tmp_path / "three", three_splits, {"train": "train", "val": "Validation", "test": "test"})
    monkeypatch.setattr(folder, "MAX_BYTES_IN_MEMORY", 0)
    archived = write_npz(tmp_path / "a.npz", renamed(three_splits, "{split}_Images", "{split}_LABELS"))
    for dataset in (load(root).in_memory(), load(archived)):
        parts = splits.for_run(dataset, RunConfig.of(val_fraction=0.5))
        assert (len(parts.train), len(parts.test), dataset.fingerprint) == (33, 18, load(root).fingerprint)
        assert sorted(map(bytes, parts.val.read())) == sorted(map(bytes, three_splits["x_val"]))
        assert parts.val.source is parts.train.source
    shutil.rmtree(root / "Validation")
    assert load(root).fingerprint != dataset.fingerprint


def test_a_setting_that_the_data_makes_idle_is_named(three_splits, tmp_path, capsys):
    data = write_npz(tmp_path / "a.npz", three_splits)
    sources.identify([RunConfig.of(data=data)])
    assert capsys.readouterr().err == ""
    sources.identify([RunConfig.of(data=data, val_fraction=0.1, fit="crop")])
    said = capsys.readouterr().err
    assert "val_fraction has no effect" in said and "fit has no effect" in said


def test_the_description_counts_what_the_run_will_see(clean):
    for path in sorted((clean / "test/shoe").iterdir())[1:]:
        path.unlink()
    (clean / "train/bag").rename(clean / "train/袋\x1b[2J"), (clean / "test/bag").rename(clean / "test/袋\x1b[2J")
    text = load(clean).describe(RunConfig.of(val_fraction=0.2, label_noise=0.5))
    assert "33 training, 9 validation and 13 test images at 16 px" in text and "will be mirrored" in text
    assert re.search(r"11 +3 +1  shoe", text) and "袋" in text and "\x1b" not in text and "score 46.2%" in text
    assert "No image will be mirrored" in load(clean).describe(RunConfig.of(flip=False))


def test_validation_is_cut_from_the_noisy_training_data_alike_for_every_method():
    dataset = sources.load("fashion-sample")
    truth = dict(zip(dataset.train.rows, dataset.train.labels, strict=True))
    ours, theirs, reseeded = (
        splits.for_run(dataset, RunConfig.of(method=method, seed=seed, label_noise=0.4, val_fraction=0.1))
        for method, seed in (("smc", 0), ("dlb", 0), ("smc", 1))
    )
    assert np.array_equal(ours.train.labels, theirs.train.labels) and np.array_equal(ours.val.rows, theirs.val.rows)
    assert not np.array_equal(ours.val.rows, reseeded.val.rows)
    assert sorted([*ours.train.rows, *ours.val.rows]) == sorted(truth)
    assert np.mean([truth[row] for row in ours.val.rows] != ours.val.labels) == pytest.approx(0.36, abs=0.08)
    assert ([truth[row] for row in ours.corrupted.rows] != ours.corrupted.labels).all()
    assert np.array_equal(ours.test.labels, dataset.test.labels)
