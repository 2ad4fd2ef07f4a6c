"""The methods against weights recorded, in float64, from their authors' own code."""

import json
from itertools import pairwise
from pathlib import Path

import pytest
import torch
from torch import nn

import smclib
from smclib.engine.lane import Lane
from smclib.engine.machine import Machine
from smclib.engine.step import Step, learning_rate
from smclib.methods.combination import Combination
from smclib.methods.method import Batch, Task

TRACES = json.loads((Path(__file__).parent / "data" / "traces.json").read_text())
STEPS = TRACES["epochs"] * TRACES["steps_per_epoch"]
RECIPE = {key: TRACES[key] for key in ("lr", "momentum", "weight_decay")}


def double(values):
    return torch.tensor(values, dtype=torch.float64)


def network():
    layers = nn.Conv2d(3, 4, 3, padding=1, bias=False), nn.BatchNorm2d(4), nn.ReLU(), nn.AdaptiveAvgPool2d(1)
    model = nn.Sequential(*layers, nn.Flatten(), nn.Linear(4, TRACES["classes"])).double()
    model.load_state_dict({key: double(value) for key, value in TRACES["initial_state"].items()}, strict=False)
    return model


def steps():
    batches = [(double(b["view_a"]), double(b["view_b"]), torch.tensor(b["labels"])) for b in TRACES["batches"]]
    for number, ((a, b, labels), (_, ahead, _)) in enumerate(pairwise(batches)):
        rate = learning_rate(smclib.RunConfig.of(epochs=TRACES["epochs"], **RECIPE), number, TRACES["steps_per_epoch"])
        yield number, rate, Batch(a, labels, torch.arange(len(a)), (b,), (ahead,))


def assert_state(model, trace, number):
    for key, expected in TRACES["methods"][trace]["state_after_step"][number].items():
        torch.testing.assert_close(model.state_dict()[key], double(expected), rtol=0, atol=1e-9)


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize("trace", ["smc2", "dlb", "sam"])
def test_the_training_step_follows_the_original_code(trace, layout):
    settings = {key: value for key, value in TRACES["methods"][trace].items() if key != "state_after_step"}
    config, model = smclib.RunConfig.of(method=trace, **RECIPE, **settings), network().to(memory_format=layout)
    method = Combination(config.parts, Task(model, STEPS, 10, TRACES["classes"], 0))
    step = Step(method, config, Lane(Machine(torch.device("cpu"), "float32", 1, False)))
    for number, rate, batch in steps():
        step.lr.fill_(rate)
        method.start_step(number)
        step(batch)
        assert_state(model, trace, number)
    assert number == 6


def test_smc_in_a_plain_loop_follows_the_original_code():
    model = network()
    smc, optimizer = smclib.SMC(model, STEPS, alpha=0.9, tau=1.5), torch.optim.SGD(model.parameters(), **RECIPE)
    for number, rate, batch in steps():
        optimizer.param_groups[0]["lr"] = rate
        loss = smc(batch.view, batch.labels, batch.ahead)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        assert_state(model, "smc2", number)
