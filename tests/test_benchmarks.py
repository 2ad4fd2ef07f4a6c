"""The speed benchmark still runs, and its results become estimates. Nothing here looks at how fast."""

import re
import runpy

import pytest
import torch
from helpers import ROOT

from smclib import RunConfig
from smclib.data import sources
from smclib.plans import cost


@pytest.mark.parametrize("loop", ["suite", "group", "sweep", "released", "careful"])
def test_each_loop_can_be_measured(loop, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    measure = runpy.run_path(str(ROOT / "benchmarks" / "speed.py"))["measure"]
    monkeypatch.setattr("multiprocessing.set_start_method", lambda *_, **__: None)
    measure.__globals__["SECONDS"] = 0
    for flag in ("deterministic", "benchmark"):  # the baselines set these
        monkeypatch.setattr(torch.backends.cudnn, flag, getattr(torch.backends.cudnn, flag))
    case = {"model": "tiny_vgg", "loop": loop, "method": "smc", "augment": "cutout", "precision": "float32"}
    row = measure(
        case | {"compile": False, "image_size": 32, "flops": 1, "limit": 1, "runs": 1, "epochs": 1, "images": 200},
        torch.device("cpu"),
    )
    assert row["images_per_second"] > 0 and row["peak_megabytes"] > 0


def test_a_model_timed_on_a_cpu_only_keeps_its_cost_relative_to_vgg(monkeypatch):
    def timed(speed, side=32):
        return {"images_per_second": speed, "image_size": side}

    cpu, cuda = {"vgg19_bn": timed(200), "alexnet": timed(100, 224)}, {"vgg19_bn": timed(40_000)}
    stored = {"cpu": {"cores": 1, "models": cpu}, "cuda": {"cores": 1, "models": cuda}}
    monkeypatch.setattr(cost, "speeds", lambda: stored)
    config = RunConfig.of(data="imagenet", model="alexnet")
    assert cost.seconds(config, "cuda") == pytest.approx(cost.seconds(config, "cpu") / 200)


def test_an_estimate_uses_the_speed_of_the_way_that_a_run_would_go(monkeypatch):
    model = {"images_per_second": 100, "image_size": 32}
    monkeypatch.setattr(
        cost, "speeds", lambda: {kind: {"cores": 1, "models": {"vgg19_bn": model}} for kind in ("cpu", "cuda")}
    )
    long, short = (RunConfig.of(data="cifar10", model="vgg19_bn", epochs=epochs) for epochs in (200, 20))
    before = [cost.seconds(config, "cuda") for config in (long, short)]
    for added, gains in (
        ({"compiled": 200}, [2, 1]),
        ({"in_group": 400}, [4, 4]),
        ({"compiled_in_group": 800}, [8, 4]),
    ):
        model |= added
        assert [
            each / cost.seconds(config, "cuda") for each, config in zip(before, (long, short), strict=True)
        ] == pytest.approx(gains)


@pytest.mark.parametrize(("device", "unit"), [("cuda", "GPU"), ("cpu", "CPU core")])
def test_the_estimate_speaks_of_the_users_own_device_in_one_line(device, unit):
    runs = sources.identify([RunConfig.of(data="cifar10", epochs=3)])
    assert re.fullmatch(rf"Estimated cost: about \d+ \w+ of one {unit} \([^()]*\)\.", cost.describe(runs, device))
