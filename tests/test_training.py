"""One run: its record, its pairing with other runs, and its device."""

import json
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import sets, smc, write_npz
from PIL import Image
from typer.testing import CliRunner

import smclib
from smclib import RunConfig, SMCError, cli
from smclib.data import sources
from smclib.engine import feed
from smclib.engine.scores import Scores, colabels, measures
from smclib.report import stats


def test_it_learns_and_its_record_adds_up(tiny):
    changes = {"train_size": 500, "test_size": 301, "curve_size": 100, "epochs": 8, "image_size": 14}
    record = smclib.train(**tiny | changes, label_noise=0.2, val_fraction=0.1, colabels=True)
    history = record["history"]
    assert record["test_accuracy"] > 45
    assert 100 * stats.correct(record).mean() == pytest.approx(record["test_accuracy"])
    assert (record["train_size"], record["val_size"], record["test_size"], len(history)) == (450, 50, 301, 8)
    assert record["selected"]["epoch"] == 1 + np.argmax([entry["val_accuracy"] for entry in history])
    assert record["best"]["epoch"] == 1 + np.argmax([entry["test_accuracy"] for entry in history])
    assert history[-1]["corrupted_fitted"] < 30 and list(record["colabels"]) == ["2", "8"]
    whole = smclib.train(**tiny | changes | {"curve_size": None}, label_noise=0.2, val_fraction=0.1)["history"]
    for rule in ("best", "selected"):
        assert record[rule]["test_accuracy"] == whole[record[rule]["epoch"] - 1]["test_accuracy"]


def test_methods_share_weights_order_noise_and_views_under_one_seed(tiny):
    vanilla = smclib.train(**tiny, method="vanilla", label_noise=0.3)["history"]
    silent = smclib.train(**tiny, method="smc", channels=3, alpha=0, label_noise=0.3)["history"]
    assert [entry["train_loss"] for entry in silent] == [entry["train_loss"] for entry in vanilla]
    assert smclib.train(**tiny, method="vanilla", label_noise=0.3, seed=1)["history"] != vanilla


@pytest.mark.parametrize("shared", [False, True])
def test_the_look_ahead_crosses_epochs_and_no_view_depends_on_chunking(tiny, shared, monkeypatch):
    dataset = sources.load("fashion-sample", 8)
    source = feed.Feed(
        dataset, dataset.train.balanced(70), RunConfig.of(**tiny), torch.device("cpu"), torch.channels_last
    )
    batches = list(islice(source.batches(0, 0, 2, shared), 11))
    assert [len(batch.view) for batch in batches[:6]] == [16, 16, 16, 16, 6, 16]
    assert sorted(torch.cat([batch.rows for batch in batches[5:10]]).tolist()) == list(range(70))
    assert all(torch.equal(batches[i].ahead[0], batches[i + 1].others[0]) for i in range(10))
    assert {torch.equal(batch.view, batch.others[0]) for batch in batches} == {shared}
    monkeypatch.setitem(feed.CHUNK_PIXELS, "cpu", 1)
    torch.testing.assert_close(list(islice(source.batches(0, 3, 2, shared), 8)), batches[3:], rtol=0, atol=0)


def test_three_classes_and_a_last_batch_of_one_image_train_a_torchvision_model(tmp_path, pictures):
    data = write_npz(tmp_path / "a.npz", pictures)
    record = smclib.train(data=data, model="ResNet-18", epochs=1, batch_size=41, lr=0.01)
    assert (record["status"], record["train_size"]) == ("finished", 42)
    assert feed.batch_edges(42, 41) == [0, 42] and feed.batch_edges(43, 41) == [0, 41, 43]


def test_with_uneven_classes_the_balanced_accuracy_is_printed_too(tmp_path):
    random = np.random.default_rng(0)
    arrays = {"x_train": random.integers(256, size=(200, 8, 8), dtype=np.uint8), "y_train": np.arange(200) < 10}
    settings = ["--data", write_npz(tmp_path / "a.npz", arrays), "--model", "tiny_vgg", "--epochs", "3"]
    printed = CliRunner().invoke(cli.app, ["train", *settings, "--set", "lr=0.01", "--set", "batch_size=16"]).stdout
    assert "Recall (%)" in printed and "Always answering the largest class would score 95.0%" in printed
    plain = sets({"lr": 0.01, "batch_size": 16, "balance": False})
    printed = CliRunner().invoke(cli.app, ["train", *settings, *plain]).stdout
    assert "95.00%" in printed and "mean over the classes: 50.00%" in printed


def test_calibration_and_colabels_on_known_cases():
    logits = torch.tensor([[0.9, 0.1]] * 2 + [[0.7, 0.3]] * 2).log()
    scores = Scores(*measures(logits, torch.tensor([0, 1, 0, 0])).numpy())
    assert scores.calibration_error() == pytest.approx(100 * (0.4 + 0.3) / 2, abs=1e-3)
    logits = torch.randn(50, 4, generator=torch.Generator().manual_seed(0))
    covariance = np.cov(logits.softmax(1).numpy().T) * (1 - np.eye(4))
    np.testing.assert_allclose(colabels(logits), (covariance - covariance.min()) / np.ptp(covariance), atol=1e-3)


def test_a_kept_model_is_the_selected_epoch_with_its_preprocessing(tiny):
    settings = tiny | {"val_fraction": 0.2, "precision": "float32", "epochs": 6}
    before = smclib.train(**settings)
    assert smclib.train(**settings, keep="out/model.pt") == before
    model, test = smclib.load_model("out/model.pt"), sources.load("fashion-sample", 8).test.balanced(50)
    Image.fromarray(test.read()[0]).resize((24, 24), Image.Resampling.NEAREST).save("first.png")
    names = model.predict("first.png", *map(Image.fromarray, test.read()[1:]))
    right = [name == model.classes[label] for name, label in zip(names, test.labels, strict=True)]
    assert right == stats.correct(before | before["selected"]).tolist()


def test_with_no_validation_split_a_kept_model_is_the_last_epoch(tiny):
    record = smclib.train(**tiny | {"epochs": 6, "lr": 0.3, "precision": "float32"}, curve_size=10, keep="model.pt")
    model, test = smclib.load_model("model.pt"), sources.load("fashion-sample", 8).test.balanced(50)
    logits = model(torch.stack([model.preprocess(Image.fromarray(pixels)) for pixels in test.read()]))
    loss = torch.nn.functional.cross_entropy(logits, torch.from_numpy(test.labels)).item()
    assert record["best"]["epoch"] < 6 and loss == pytest.approx(record["test_loss"], rel=1e-4)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model": "alexnet"}, "cannot take images of 8 px"),
        ({"train_size": "9999"}, "has only 3,000"),
        ({"device": "cuda:99"}, "cannot be used"),
        ({"data": "imagenet"}, "Put ImageNet"),
    ],
)
def test_a_run_that_cannot_work_is_refused_before_training(tiny, changes, message):
    with pytest.raises(SMCError, match=message):
        smclib.train(**tiny | changes)
    assert not list(Path("runs").glob("records/*"))


def test_training_leaves_the_callers_random_state_and_threads_alone(tiny):
    state, threads = torch.get_rng_state(), torch.get_num_threads()
    smclib.train(**tiny, dropout=0.2)
    assert torch.equal(torch.get_rng_state(), state) and torch.get_num_threads() == threads


def test_the_command_prints_the_record_alone_and_never_trains_twice(tiny):
    first, second = (smc("train", "--method", "SMC-2", "--seed", 3, *sets(tiny), "--json") for _ in range(2))
    record = json.loads(first.stdout)
    assert (len(record["history"]), record["train_size"], len(record["classes"])) == (3, 70, 10)
    assert record["test_accuracy"] == record["history"][-1]["test_accuracy"]
    assert "on cpu" in first.stderr and "Reused 0 runs and trained 1" in first.stderr
    assert (second.stdout, "Reused 1 runs and trained 0" in second.stderr) == (first.stdout, True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train --set alpah=1", "did you mean 'alpha'"),
        ("train --method smc --set mixup_alpha=1", "only the method mixup takes it"),
        ("train --set alpha", "KEY=VALUE"),
        ("train --method smx", "did you mean 'smc'"),
        ("train --data missing.npz", "no file or folder"),
        ("train --epochs 0", "epochs"),
        ("reproduce smok", "did you mean 'smoke'"),
        ("reproduce smoke --only figure9", "unknown figure"),
        ("reproduce smoke --set lr=-1", "lr = '-1'"),
        ("reproduce paper", "--yes"),
        ("compare nowhere", "no file or folder"),
    ],
)
def test_a_bad_command_gets_one_message_and_no_traceback(arguments, message):
    result = smc(*arguments.split())
    assert result.returncode == 1
    assert message in result.stderr.splitlines()[-1] and "Traceback" not in result.stderr
    assert not Path("runs").exists()


@pytest.mark.parametrize(
    ("gpu", "remedy"),
    [
        ("Tesla V100-SXM2-16GB, 580.65.06, 7.0", r"V100.*\n.*pip uninstall .* torchvision --index-url .*/whl/cu126"),
        ("NVIDIA A100, 535.183.01, 8.0", "whl/cu126"),
        ("NVIDIA H100, 580.65.06, 9.0", "whl/cu130"),
        ("NVIDIA B200, 570.1, 10.0", "driver to version 580"),
        ("Tesla T4, 470.82.01, 7.5", "driver to version 525"),
        ("No devices were found", None),
    ],
)
@pytest.mark.skipif(torch.cuda.is_available(), reason="torch can use this machine's GPU")
def test_a_gpu_that_torch_cannot_use_stops_the_run_with_its_remedy(tiny, gpu, remedy, tmp_path, monkeypatch):
    (tool := tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\necho '{gpu}'\n")
    tool.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    settings = tiny | {"device": None, "epochs": 1}
    if remedy:
        with pytest.raises(SMCError, match=f"(?s){remedy}.*--device cpu"):
            smclib.train(**settings)
        assert smclib.train(**settings, on="cpu", seed=1)["status"] == "finished"
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert smclib.train(**settings)["machine"]["device"] == "cpu"
