"""Fine-tuning timm's networks. A tiny one, with weights that are drawn here, stands in for a download."""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import timm
import torch
from helpers import job, kill_after, outcome, smc, write_folder
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax
from torch import nn

import smclib
from smclib import RunConfig, SMCError
from smclib.engine.run import execute
from smclib.pretrained import head, weights
from smclib.store import Store

MODEL = "timm/test_resnet.r160_in1k"
QUICK = {"model": MODEL, "image_size": 32, "train_size": 100, "test_size": 100, "epochs": 2, "threads": 1}


@pytest.fixture(autouse=True)
def downloaded(monkeypatch):
    """The weights that the last request for pretrained ones was given."""
    create, given = timm.create_model, {}

    def without_download(name, pretrained, **options):
        with torch.random.fork_rng():
            torch.manual_seed(int(pretrained))
            model = create(name, pretrained=False, **options)
        given.update({key: value.clone() for key, value in model.state_dict().items()} if pretrained else {})
        return model

    monkeypatch.setattr(timm, "create_model", without_download)
    return given


def test_a_pretrained_model_brings_its_recipe_size_and_tag():
    config = RunConfig.of(model="TIMM/ResNet18")
    assert (config.model, config.image_size, config.optimizer) == ("timm/resnet18.a1_in1k", 224, "adamw")
    assert config.warmup > 0 and config.lr < 1e-3 and config.epochs < 10
    assert RunConfig.of(model=MODEL, image_size=64, lr=0.5).lr == 0.5
    assert RunConfig.of(model=MODEL, freeze="yes").epochs == 1


def test_what_cannot_be_fine_tuned_is_refused(monkeypatch):
    with pytest.raises(SMCError, match=r"did you mean 'timm/resnet18\.a1_in1k'"):
        RunConfig.of(model="timm/resnet18.a1_im1k")
    with pytest.raises(SMCError, match=r"freeze would have no effect: only a pretrained"):
        RunConfig.of(freeze=True)
    weights.card.cache_clear()
    monkeypatch.setitem(sys.modules, "timm", None)
    with pytest.raises(SMCError, match="pip install timm"):
        RunConfig.of(model=MODEL)


@pytest.mark.parametrize("freeze", [False, True])
@pytest.mark.parametrize("method", ["vanilla", "dlb+sam", "smc+relabel+mixup+ema", "softtarget+pskd+elr"])
def test_the_body_moves_only_if_it_is_not_frozen_and_its_statistics_never(downloaded, method, freeze):
    record = smclib.train(**QUICK, method=method, freeze=freeze, keep="model.pt")
    assert record["history"][0]["test_accuracy"] > 25  # chance is 10: the head was fitted before the first epoch
    before, model = dict(downloaded), smclib.load_model("model.pt")
    moved = {key for key, value in model.network.body.state_dict().items() if not torch.equal(value, before[key])}
    assert bool(moved) != freeze and not any("running" in key for key in moved)
    assert (model.mean, model.std) == ([0.5] * 3, [0.5] * 3)  # the weights' own, and not the images'


def test_a_resumed_run_does_not_fit_its_head_again():
    ours, alone, killed = job(**QUICK), Store("alone"), Store("killed")
    execute(ours, alone)
    kill_after(1, ours, killed)
    execute(ours, killed)
    assert outcome(killed.get(ours.run)) == outcome(alone.get(ours.run))


@pytest.mark.parametrize("model", [MODEL, "timm/test_vit.r160_in1k"])
def test_a_kept_model_predicts_with_no_download(tmp_path, pictures, model):
    data = write_folder(tmp_path / "images", pictures)
    record = smclib.train(data=data, model=model, image_size=32, freeze=True, keep="model.pt")
    result = smc("predict", "model.pt", "images/test", "--out", "out.csv")  # it has neither the stand-in nor a hub
    assert result.returncode == 0, result.stderr
    right = [Path(row.file).parent.name == row.predicted for row in pd.read_csv("out.csv").itertuples()]
    assert 100 * np.mean(right) == pytest.approx(record["test_accuracy"], abs=1e-3)


def test_the_head_is_the_optimum_of_class_weighted_logistic_regression(monkeypatch):
    monkeypatch.setattr(head, "REFITS", 0)
    random, labels = np.random.default_rng(0), np.repeat([0, 1, 2], [60, 15, 5])
    features = 7 * (random.normal(size=(80, 4)) + np.eye(4)[labels]) + 3
    head.fit(linear := nn.Linear(4, 3), torch.tensor(features).float(), torch.tensor(labels), balance=True)
    scaled = (features - features.mean(axis=0)) / np.sqrt(features.var(axis=0).sum())

    def logits(flat):
        return scaled @ flat[:12].reshape(4, 3) + flat[12:]

    def loss(flat):
        losses = -log_softmax(logits(flat), axis=1)[np.arange(80), labels]
        return losses @ (80 / (3 * np.bincount(labels)))[labels] + flat[:12] @ flat[:12] / 2

    expected = softmax(logits(minimize(loss, np.zeros(15)).x), axis=1)
    np.testing.assert_allclose(linear(torch.tensor(features).float()).softmax(dim=1).detach(), expected, atol=2e-3)


def test_refitting_keeps_wrong_labels_from_pulling_the_head(monkeypatch):
    true = torch.arange(300) % 3
    features = 2 * torch.eye(3)[true] + torch.randn(300, 3, generator=torch.Generator().manual_seed(0)) / 3
    given, beliefs = torch.where(torch.arange(300) < 90, (true + 1) % 3, true), []
    for refits in (0, 2):
        monkeypatch.setattr(head, "REFITS", refits)
        head.fit(linear := nn.Linear(3, 3), features, given, balance=False)
        beliefs.append(linear(features).softmax(dim=1)[torch.arange(300), true].mean().item())
    assert beliefs[0] < 0.71 and beliefs[1] > 0.85  # taken at their word, the labels allow at most 0.7
