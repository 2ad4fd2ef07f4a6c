"""Uneven classes, the labels to check, predictions, and the method to use."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import job, outcome, smc, write_folder, write_npz
from PIL import Image

import smclib
from smclib import RunConfig, SMCError
from smclib.data import sources
from smclib.practice import by_class, recommend
from smclib.report import contrasts
from smclib.store import packed

QUICK = {"model": "tiny_vgg", "image_size": 12, "batch_size": 32, "threads": 1}


def garments(counts, spoilt=0):
    """Trousers, bags and sandals, with every `spoilt`th training label moved on by one."""
    sample, arrays = sources.load("fashion-sample", 12), {}
    for name, split, sizes in (("train", sample.train, counts), ("test", sample.test, [100] * 3)):
        rows = [np.flatnonzero(split.labels == label)[:size] for label, size in zip((9, 1, 5), sizes, strict=True)]
        arrays[f"x_{name}"], arrays[f"y_{name}"] = split.read(np.concatenate(rows)), np.repeat(range(3), sizes)
    true = arrays["y_train"].copy()
    if spoilt:
        arrays["y_train"][::spoilt] = (true[::spoilt] + 1) % 3
    return write_npz(Path(f"garments{spoilt}.npz"), arrays), true


def test_rare_classes_count_by_default_in_uneven_data_alone():
    data, _ = garments([300, 300, 6])
    ours, plain = (smclib.train(data=data, epochs=4, method="vanilla", balance=b, **QUICK) for b in (None, False))
    assert ours["config"]["balance"] and ours["balanced_accuracy"] > plain["balanced_accuracy"] + 10
    assert (
        job(data=garments([100, 80, 60])[0]).run.config.balance is None
        and job(data="cifar10").run.config.balance is None
    )


def test_the_epoch_is_chosen_by_balanced_accuracy():
    record = smclib.train(data=garments([300, 100, 20], 4)[0], epochs=6, val_fraction=0.3, **QUICK)
    balanced, plain = (
        [entry[f"val_{key}"] for entry in record["history"]] for key in ("balanced_accuracy", "accuracy")
    )
    assert record["selected"]["epoch"] - 1 == np.argmax(balanced) != np.argmax(plain)


def test_the_table_by_class_on_a_known_case():
    labels, guesses = np.array([0] * 6 + [1] * 3 + [2]), np.array([0] * 5 + [1, 1, 1, 0, 0])
    scores = {"guesses": packed(guesses, "<u2"), "balanced_accuracy": 50}
    table = by_class.table({"classes": ["a", "=b", "c\x1b"], "labels": packed(labels, "<u2"), "selected": scores}, "It")
    assert table.numbers.iloc[:, 3:].to_numpy().tolist() == [[5, 1, 0], [1, 2, 0], [1, 0, 0]]
    assert table.shown["Recall (%)"].tolist() == ["83.3", "66.7", "0.0"]
    assert "score 60.0%, or 33.3% in balanced" in table.note and "The model never predicts 1 of" in table.note
    assert "\x1b" not in table.to_text() and "\n'=b," in table.to_csv()


@pytest.mark.parametrize("method", ["vanilla", "mixup", "smc+relabel+mixup"])
def test_wrong_labels_come_first_with_the_right_ones_suggested(method):
    data, true = garments([150] * 3, spoilt=5)
    record = smclib.train(data=data, method=method, epochs=8, val_fraction=0.2, suspects="out.csv", **QUICK)
    found = pd.read_csv("out.csv")
    assert list(found) == ["file", "label", "suggested", "score", "flagged"] and found.score.is_monotonic_decreasing
    rows = found.file.str.extract(r"x_train\[(\d+)\]")[0].astype(int)
    assert rows.is_unique and len(rows) == record["train_size"] + record["val_size"] > record["train_size"]
    wrong = found.label != true[rows]
    assert wrong.equals(rows % 5 == 0) and wrong[found.flagged].mean() > 0.8 and found.flagged[wrong].mean() > 0.6
    assert (found.suggested == true[rows])[wrong].mean() > 0.9


def test_clean_labels_are_hardly_flagged():
    smclib.train(data=garments([150] * 3)[0], epochs=8, suspects="out.csv", **QUICK)
    assert pd.read_csv("out.csv").flagged.mean() < 0.01


@pytest.mark.parametrize(("method", "extra"), [("smc", 0), ("mixup", 1)])
def test_an_audit_changes_no_result_and_its_cost_is_counted(tiny, method, extra):
    plain, audited = (smclib.train(**tiny, method=method, audit=audit, val_fraction=0.2) for audit in (False, True))
    assert all(outcome(audited)[key] == plain[key] for key in ("history", "correct", "test_loss"))
    assert audited["cost"]["passes"] == plain["cost"]["passes"] + extra * tiny["epochs"]
    assert "audit" not in plain["config"] and RunConfig.of(**audited["config"]).audit


def test_from_a_table_of_labels_to_predictions(tmp_path, pictures):
    write_folder(tmp_path / "images", pictures | {"classes": ["=1+1", "007", "café, noir"]})
    files = sorted(Path("images").rglob("*.png"))
    pd.DataFrame({"file": files, "label": [path.parent.name for path in files]}).to_csv("labels.csv", index=False)
    labels = Path("labels.csv").read_bytes()
    options = ["--model", "tiny_vgg", "--epochs", 2, "--keep", "model.pt", "--suspects"]
    assert "is not replaced" in smc("train", "--data", "labels.csv", *options, "labels.csv").stderr
    assert not Path("runs/records").exists()
    assert smc("train", "--data", "labels.csv", *options, "suspects.csv").returncode == 0
    found = pd.read_csv("suspects.csv", dtype=str)
    assert set(found.label) == {"'=1+1", "007", "café, noir"} and set(found.file) < set(map(str, files))
    assert all(Path(row.file).parent.name == row.label.lstrip("'") for row in found.itertuples())

    Path("images/notes.txt").write_text("no image")
    assert "is not replaced" in smc("predict", "model.pt", "images", "--out", "labels.csv").stderr
    assert "there is no file or folder imgs" in smc("predict", "model.pt", "imgs").stderr
    Path("predictions.csv").write_text("file,predicted,confidence\n")
    done = smc("predict", "model.pt", "images", files[0])
    assert done.returncode == 0 and Path("labels.csv").read_bytes() == labels
    assert done.stderr.count("that are not images: 1, such as notes.txt") == 1
    predicted, model = pd.read_csv("predictions.csv", dtype={"predicted": str}), smclib.load_model("model.pt")
    assert predicted.file.tolist() == list(map(str, [*files, files[0]]))
    with torch.no_grad():
        expected = torch.cat([model(model.preprocess(path)[None]) for path in predicted.file]).softmax(dim=1)
    np.testing.assert_allclose(predicted.confidence, expected.amax(dim=1), atol=1e-4)
    names = [model.classes[label] for label in expected.argmax(dim=1)]
    assert predicted.predicted.str.lstrip("'").tolist() == names
    assert model.predict("images") == model.predict(files) == model.predict(*map(Image.open, files)) == names[:-1]
    assert model.predict([]) == []
    Path("empty").mkdir()
    with pytest.raises(SMCError, match="holds no images"):
        model.predict("empty")


def test_a_sheet_of_suspects_is_not_taken_for_the_labels(tmp_path, pictures):
    files = sorted(write_folder(tmp_path / "data" / "images", pictures).rglob("*.png"))
    for number, path in enumerate(files):
        path.rename(tmp_path / "data" / f"{number}.png")
    table = pd.DataFrame({"file": [f"{number}.png" for number in range(len(files))]})
    table.assign(label=[path.parent.name for path in files]).to_csv("data/labels.csv", index=False)
    first, second = (smclib.train(data="data", epochs=1, suspects="data/suspects.csv", **QUICK) for _ in range(2))
    assert first["id"] == second["id"]


def results(**arms):
    """Each arm's passes, and its score under each seed, on validation and test alike."""
    rows = [(arm, cost, *each) for arm, (cost, scores) in arms.items() for each in enumerate(scores)]
    frame = pd.DataFrame(rows, columns=["arm", "passes", "seed", "val_accuracy"])
    return frame.assign(
        train_accuracy=frame.val_accuracy, status=np.where(frame.val_accuracy.isna(), "diverged", "finished")
    )


@pytest.mark.parametrize(
    ("arms", "expected"),
    [
        ({"cheap": (3, [50, 51, 52]), "dear": (4, [60, 62, 61])}, "Use dear."),
        ({"cheap": (3, [50, 61, 52]), "dear": (4, [60, 55, 54])}, "Use cheap: it is the cheapest"),
        ({"cheap": (3, [30, 31, 32]), "middle": (4, [50, 61, 52]), "dear": (6, [60, 55, 54])}, "Use middle:"),
        ({"one": (120, [50, 61, 52]), "other": (121, [60, 55, 54])}, "Use other."),
        ({"cheap": (3, [50]), "dear": (4, [51])}, "Use dear, though one seed"),
        ({"cheap": (3, [np.nan, np.nan]), "dear": (4, [51, 40])}, "rank: 1. dear. Use dear."),
    ],
)
def test_the_recommendation_is_the_best_or_the_cheapest_that_cannot_be_told_from_it(arms, expected):
    arm, words = recommend.recommendation(results(**arms), "train_accuracy", "val_accuracy")
    assert expected in words and f"Use {arm}" in words


def test_the_recommendation_agrees_with_the_verdict_that_is_shown():
    frame = results(cheap=(3, [50, 51, 52]), dear=(4, [60, 62, 61])).assign(train_accuracy=[60, 70, 65, 68, 62, 66])
    assert recommend.recommendation(frame, "train_accuracy", "val_accuracy")[0] == "cheap"


def test_a_balanced_lead_that_rests_on_one_rare_image_has_a_wide_interval():
    def frame(rare_right):
        rows = []
        for seed in range(6):
            right = np.array(
                [1] * (90 + seed * rare_right // 2) + [0] * (10 - seed * rare_right // 2) + [rare_right, 0]
            )
            labels = np.array([0] * 100 + [1] * 2)
            record = {
                "test_size": 102,
                "labels": packed(labels, "<u2"),
                "selected": {"correct": packed(np.packbits(right), "u1")},
            }
            score = 50 * (right[:100].mean() + right[100:].mean())
            rows.append({"seed": seed, "status": "finished", "record": record, "selected_balanced": score})
        return pd.DataFrame(rows)

    difference = contrasts.difference(frame(1), frame(0), "selected_balanced")
    assert difference.estimate.p < 1e-6 and difference.estimate.mean == pytest.approx(25.5)
    assert difference.estimate.low < 2 and difference.estimate.high > 50
