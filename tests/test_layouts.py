"""Telling splits from classes, and reading labels from a table."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from smclib import RunConfig, SMCError
from smclib.data import sources, splits


def build(*patterns, count=5):
    """Under data/, `count` images for each pattern and class. Each image is the same wherever it is put."""
    for number, pattern in enumerate(patterns):
        for label, name in enumerate(("cat", "dog")):
            for index in range(count):
                path = Path("data", pattern.format(c=name, i=f"{number}{label}{index}") + ".png")
                path.parent.mkdir(parents=True, exist_ok=True)
                pixels = np.random.default_rng([number, label, index]).integers(256, size=(8, 8), dtype=np.uint8)
                Image.fromarray(pixels).save(path)


def load(path="data"):
    return sources.load(str(Path(path).resolve()))


def usual(*patterns):
    """The fingerprint of the images in the plainest layout."""
    build(*patterns)
    return load(Path("data").rename("usual")).fingerprint


TRAIN, TEST, VAL = "train/{c}/{i}", "test/{c}/{i}", "val/{c}/{i}"


@pytest.mark.parametrize(
    "patterns",
    [
        ("Training Set/{c}/{i}", "Testing Set/{c}/{i}"),
        ("TrainData/{c}/{i}", "valset/{c}/{i}"),
        ("seg_train/seg_train/{c}/{i}", "seg_test/seg_test/{c}/{i}", "seg_pred/seg_pred/{i}"),
        ("archive/pets/train/{c}/{c}/{i}", "archive/pets/test/{c}/{i}", "preview{i}"),
        ("lernen/{c}/{i}", TEST),
        (TRAIN, "unseen/{c}/{i}"),
        (TRAIN, VAL, "test/{i}"),
        (TRAIN, VAL, "test/unknown/{i}"),
        (TRAIN, TEST, "train_old/{c}/{i}"),
        (TRAIN, TEST, "train/Unlabeled/{i}"),
        ("{c}/train/{i}", "{c}/test/{i}"),
        ("train/{c}/images/{i}", "test/{c}/images/{i}", "train/{c}/GT/{i}"),
        ("train/{c}/{i}", "test/{c}/{i}", "train/{c}/lung_masks/{i}"),
        ("images/train/{c}/{i}", "images/test/{c}/{i}", "masks/train/{c}/{i}"),
    ],
    ids=" ".join,
)
def test_a_layout_reads_as_the_plain_one_and_counts_the_rest(patterns):
    expected = usual(TRAIN, TEST)
    build(*patterns)
    assert load().fingerprint == expected
    counted = [note for note in load().notes if note.startswith("Left out")]
    assert [": 10 (such as" in note for note in counted] == [True] * (len(patterns) - 2)


@pytest.mark.parametrize(
    ("patterns", "classes"),
    [
        (["{c}/{i}", "train/{i}", "test_tube/{i}"], "cat dog test_tube train"),
        (["valid/{i}", "invalid/{i}"], "invalid valid"),
        (["mask/{i}", "photo/{i}", "runs/{i}", "records/{i}"], "mask photo records runs"),
        (["freight_train/{c}/{i}", "bus/{i}"], "bus freight_train"),
        (["{c}/{c} {i}/{i}"], "cat dog"),
        (["train/{c}/indoor/{i}", "train/{c}/outdoor/{i}"], "cat dog"),
    ],
)
def test_a_class_is_not_taken_for_anything_else(patterns, classes):
    build(*patterns)
    dataset = load()
    assert dataset.classes == tuple(classes.split()) and len(dataset.train) + len(dataset.test) == 10 * len(patterns)


@pytest.mark.parametrize(
    ("patterns", "message"),
    [
        (["A/{c}/{i}", "B/{c}/{i}"], "the same folders as another beside it, such as cat"),
        (["A/{c}/{i}", "A/wild {c}/{i}", "B/{c}/{i}"], "the same folders"),
        (["train/{i}", "test/{i}", "extra/{i}"], "no class folders"),
        (["train_images/{i}", "valid_images/{i}"], "no class folders"),
        (["images/{i}", "masks/{i}"], "no class folders"),
        (["train1/{c}/{i}", "train2/{c}/{i}"], "named as the same split"),
        (["split/train/{c}/{i}", "split/test/{c}/{i}", "samples/{i}"], "split holds splits"),
    ],
)
def test_a_layout_that_could_be_misread_is_refused(patterns, message):
    build(*patterns)
    with pytest.raises(SMCError, match=message):
        load()


def test_a_mask_beside_its_image_and_other_files_are_counted():
    expected = usual(TRAIN, TEST)
    build(TRAIN, TEST)
    Image.new("1", (8, 8)).save("data/train/cat/000_mask.png")
    Path("data/train/cat/000.xml").write_text("<box/>")
    assert load().fingerprint == expected
    assert load().notes == (
        f"Left out, as masks: 1 ({Path('train/cat/000_mask.png')}).",
        f"Left out, not being images: 1 ({Path('train/cat/000.xml')}).",
    )


@pytest.mark.parametrize("place", ["val", "train/fox", "train/cat/1.png", "test/dog/more"])
def test_a_broken_link_is_named(place):
    build(TRAIN, TEST)
    Path("data", place).symlink_to("unplugged")
    with pytest.raises(SMCError, match=f"{Path(place).name} is a broken link"):
        load()


def table(header="file,label", row="images/{i}.png,{c}", more="", parts=1, name="labels.csv"):
    rows = [
        row.format(i=f"{part}{label}{index}", c=("cat", "dog")[label], s=("Train", "test", "valid")[part], g=index)
        for part in range(parts)
        for label in range(2)
        for index in range(5)
    ]
    Path("data", name).write_bytes("\n".join([header, *rows, more]).encode())
    return Path("data", name)


@pytest.mark.parametrize(
    "form",
    [
        {},
        {"header": "id,breed", "row": "{i},{c}"},
        {"header": "id,which_pet", "row": "{i}.PNG,{c}"},
        {"header": "\ufeffImage Name ; Class ;\r", "row": "images\\{i}.png; {c} ;\r", "more": ";;"},
        {"header": "Pets\n\nlabel\tfilepath", "row": "{c}\t./images/{i}", "name": "labels.TSV"},
        {"header": ",id,image,choice", "row": '0,7,"C:\\Users\\me\\images\\{i}.png",{c}'},
        {"more": "images/000.png,cat\nimages/lost.png,\nimages/lost.png,-1.0"},
    ],
)
def test_a_table_reads_as_class_folders_do(form):
    expected = usual("{c}/{i}")
    build("images/{i}")
    path = table(**form)
    table(name="sample_submission.csv")
    assert load(path).fingerprint == load("data").fingerprint == expected


def test_a_table_gives_splits_and_counts_what_it_leaves_out():
    expected = usual(TRAIN, TEST, VAL)
    build(*["images/{i}"] * 4)
    dataset = load(table("file,label,split", "{i},{c},{s}", "300,,\n000,cat,train", parts=3))
    assert dataset.fingerprint == expected
    for counted in ("having no label: 1", "as repeated rows: 1", "having no row: 9"):
        assert counted in dataset.describe()


def test_a_group_stays_in_one_split():
    build(*["images/{i}"] * 3)
    ungrouped = load(table(parts=3)).fingerprint
    dataset = load(table("file,label,group", "{i},{c},patient {g}", parts=3))
    parts = splits.for_run(dataset, RunConfig.of(val_fraction=0.25))
    patients = [set(split.rows % 5) for split in (parts.train, parts.val, parts.test)]
    assert list(map(len, patients)) == [3, 1, 1] and len(set.union(*patients)) == 5
    assert dataset.fingerprint != ungrouped


@pytest.mark.parametrize(
    ("form", "message"),
    [
        ({"more": "999,cat"}, "line 12: there is no image '999'"),
        ({"more": "twice,cat"}, "line 12: 'twice' could be .*twice.jpg or .*twice.png"),
        ({"more": "000,dog"}, "labelled both 'cat' and 'dog'"),
        ({"more": "twice.png,Cat"}, "are 'Cat' and 'cat' one class"),
        ({"more": "twice.png,cat, tabby"}, "more cells than the header"),
        ({"header": "file,label,split", "row": "{i},{c},later"}, "line 2: the split 'later'"),
        ({"header": "file,class,target", "row": "{i},{c},1"}, "both 'class' and 'target'"),
        ({"more": 'twice.png,"cat\ntwice.jpg,dog'}, "quote left open"),
        ({"header": "a,b"}, "needs a header"),
    ],
)
def test_a_doubtful_table_is_refused(form, message):
    build("images/{i}")
    for name in ("twice.jpg", "twice.png"):
        Image.new("L", (8, 8)).save(f"data/images/{name}")
    with pytest.raises(SMCError, match=message):
        load(table(**form))


def test_a_table_in_another_encoding_is_refused():
    build("images/{i}")
    (path := table()).write_bytes(path.read_text().replace("cat", "café").encode("cp1252"))
    with pytest.raises(SMCError, match="CSV UTF-8"):
        load(path)


def test_folders_that_only_hold_a_tables_images_are_no_classes():
    build("part_1/{i}", "part_2/{i}")
    path = table(row="{i},{c}", parts=2)
    with pytest.raises(SMCError, match="otherwise than their folders"):
        load()
    assert load(path).classes == ("cat", "dog")
