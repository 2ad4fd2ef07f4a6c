"""The speed benchmark still runs. Nothing here looks at how fast."""

import runpy

import pytest
import torch
from helpers import ROOT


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
