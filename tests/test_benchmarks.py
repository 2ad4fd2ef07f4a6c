"""The speed benchmark still runs, and its results become estimates. Nothing here looks at how fast."""

import runpy

import pytest
import torch
from helpers import ROOT

from smclib import RunConfig
from smclib.plans import cost


@pytest.mark.parametrize("loop", ["suite", "released", "careful"])
def test_each_loop_can_be_measured(loop, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    measure = runpy.run_path(str(ROOT / "benchmarks" / "speed.py"))["measure"]
    measure.__globals__["SECONDS"] = 0
    for flag in ("deterministic", "benchmark"):  # the baselines set these
        monkeypatch.setattr(torch.backends.cudnn, flag, getattr(torch.backends.cudnn, flag))
    case = {"model": "tiny_vgg", "loop": loop, "method": "smc", "augment": "cutout", "precision": "float32"}
    row = measure(case | {"compile": False, "image_size": 32, "flops": 1, "limit": 1}, torch.device("cpu"))
    assert row["images_per_second"] > 0 and row["peak_megabytes"] > 0


def test_a_model_timed_on_a_cpu_only_keeps_its_cost_relative_to_vgg(monkeypatch):
    def timed(speed, side=32):
        return {"images_per_second": speed, "image_size": side}

    cpu, cuda = {"vgg19_bn": timed(200), "alexnet": timed(100, 224)}, {"vgg19_bn": timed(40_000)}
    stored = {"cpu": {"cores": 1, "models": cpu}, "cuda": {"cores": 1, "models": cuda}}
    monkeypatch.setattr(cost, "speeds", lambda: stored)
    config = RunConfig.of(data="imagenet", model="alexnet")
    assert cost.seconds(config, "cuda") == pytest.approx(cost.seconds(config, "cpu") / 200)
