"""The methods that have no recorded trace, against their formulas worked out apart."""

import copy
import math

import numpy as np
import pytest
import torch
from scipy.special import log_softmax, rel_entr, softmax
from torch import nn

from smclib import SMC, RunConfig
from smclib.engine.build import method_for
from smclib.engine.machine import Machine
from smclib.engine.step import Step
from smclib.methods.base import Batch, Task
from smclib.methods.tools import batch_norms, frozen_statistics, soft_kl

RANDOM = np.random.default_rng(0)
Z, B, C = RANDOM.normal(size=(3, 4, 3)) * 2
Y = np.array([0, 2, 1, 2])
ONE_HOT = np.eye(3)[Y]
BATCH = Batch(torch.tensor(Z), torch.tensor(Y), torch.arange(4), *[(torch.tensor(B), torch.tensor(C))] * 2)


def made(train_size=4, classes=3, **settings):
    """A method on a model whose logits are its input."""
    model = nn.Linear(classes, classes, bias=False).double()
    nn.init.eye_(model.weight)
    return method_for(RunConfig.of(**settings), Task(model, 4, train_size, classes, 0))


def entropy(targets, logits=Z):
    return -(targets * log_softmax(logits, axis=1)).sum(axis=1).mean()


def kl(teacher, tau):
    return rel_entr(softmax(teacher / tau, axis=1), softmax(Z / tau, axis=1)).sum(axis=1).mean()


def test_softtarget_on_a_case_worked_by_hand():
    # One image of class 0. F(X) is (0.6, 0.4) before epoch 2, (0.2, 0.8) before epoch 4 and (1/2, 1/2) before epoch 6.
    # H: (0.6, 0.4); then 0.7 * 0.6 + 0.3 * 0.2 = 0.48; then 0.7 * 0.48 + 0.3 * 0.5 = 0.486. Target: H / 2 + 1 / 2.
    method = made(1, 2, method="softtarget")
    predicted, targets = {2: 0.6, 4: 0.2, 6: 0.5}, [1, 1, 0.8, 0.8, 0.74, 0.74, 0.743]
    batch = Batch(torch.tensor([[0.9, 0.1]]).double().log(), torch.tensor([0]), torch.tensor([0]))
    for epoch, target in enumerate(targets):
        p = predicted.get(epoch, 0.99)
        method.start_epoch(epoch, lambda p=p: iter([torch.tensor([[p, 1 - p]], dtype=torch.float64).log()]))
        assert method.loss(batch)[0].item() == pytest.approx(-target * math.log(0.9) - (1 - target) * math.log(0.1))


def test_label_smoothing():
    assert made(method="lsr").loss(BATCH)[0].item() == pytest.approx(entropy(0.9 * ONE_HOT + 0.1 / 3))


def test_mixup_mixes_images_and_labels_by_one_uniform_weight():
    from scipy.stats import kstest

    method, weights = made(method="mixup"), []
    for step in range(300):
        method.start_step(step)
        weights.append(w := method.weight.item())
    mixed = [w * values + (1 - w) * np.roll(values, 1, axis=0) for values in (ONE_HOT, Z)]
    assert method.loss(BATCH)[0].item() == pytest.approx(entropy(*mixed))
    assert kstest(weights, "uniform").pvalue > 0.001


def test_elr_over_three_visits():
    method, targets = made(method="elr"), np.zeros((4, 3))
    for logits in (Z, B, 10 * C):
        p = softmax(logits, axis=1).clip(1e-4, 1 - 1e-4)
        targets = 0.7 * targets + 0.3 * p / p.sum(axis=1, keepdims=True)
        batch = BATCH._replace(view=torch.tensor(logits))
        loss, output = method.loss(batch)
        method.advance(batch, output.detach())
        assert loss.item() == pytest.approx(entropy(ONE_HOT, logits) + 3 * np.log(1 - (targets * p).sum(axis=1)).mean())


@pytest.mark.parametrize(
    ("settings", "teachers"),
    [
        ({"channels": 3}, kl(B, 2) + kl(C, 2)),
        ({"channels": 3, "kl_weight": 0.5}, (kl(B, 2) + kl(C, 2)) / 2),
        ({"channels": 3, "kl_weight": "tau^2"}, 4 * (kl(B, 2) + kl(C, 2))),
        ({"teacher": "none"}, 0),
    ],
)
def test_smc_and_its_controls_half_way_through_training(settings, teachers):
    method = made(method="smc", tau=2, **settings)
    method.advance(BATCH, None)
    method.start_step(2)
    assert method.loss(BATCH)[0].item() == pytest.approx(0.55 * entropy(ONE_HOT) + 0.45 * teachers)


def test_a_same_step_teacher_sees_this_batch():
    method = made(method="smc", tau=2, teacher="same_step")
    method.start_step(2)
    method.start_batch(BATCH._replace(others=(torch.tensor(C),)))
    assert method.loss(BATCH)[0].item() == pytest.approx(0.55 * entropy(ONE_HOT) + 0.45 * kl(C, 2))


def test_smc_with_sam_runs_its_teachers_once_at_the_unperturbed_weights():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1d(3)).double()
    config, plain = RunConfig.of(method="smc+sam", momentum=0, weight_decay=0, tau=2), copy.deepcopy(model)
    step = Step(method_for(config, Task(model, 4, 4, 3, 0)), config, Machine(torch.device("cpu"), "float32", 1, False))
    smc, batch = SMC(plain, 4, tau=2), BATCH._replace(ahead=BATCH.ahead[:1])
    for number in range(3):
        step.method.start_step(number)
        step(batch)
        weights = nn.utils.parameters_to_vector(plain.parameters()).detach()

        def gradient(at):
            nn.utils.vector_to_parameters(at, plain.parameters())
            return nn.utils.parameters_to_vector(torch.autograd.grad(smc.loss(*batch[:2]), [*plain.parameters()]))

        first = gradient(weights)
        second = gradient(weights + 0.05 * first / first.norm())
        nn.utils.vector_to_parameters(weights, plain.parameters())
        smc.advance(batch.ahead)
        nn.utils.vector_to_parameters(weights - 0.1 * second, plain.parameters())
        torch.testing.assert_close(model.state_dict(), plain.state_dict(), rtol=0, atol=1e-9)


def test_only_channel_b_updates_batch_norm():
    model = nn.BatchNorm1d(3).double()
    SMC(model, 4)(BATCH.view, BATCH.labels, BATCH.ahead)
    np.testing.assert_allclose(model.running_mean, 0.1 * B.mean(axis=0))


def test_freezing_restores_after_nesting_and_after_an_exception():
    model = nn.Sequential(nn.BatchNorm1d(3, momentum=0.3), nn.BatchNorm1d(3, track_running_stats=False))
    layers = batch_norms(model)
    with pytest.raises(KeyError), frozen_statistics(layers):
        with frozen_statistics(layers):
            pass
        assert not model[0].track_running_stats
        raise KeyError
    assert [(layer.track_running_stats, layer.momentum) for layer in layers] == [(True, 0.3), (False, 0.1)]


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
def test_extreme_logits_give_a_wide_loss_and_finite_gradients(dtype):
    model, logits = nn.PReLU(init=1).to(dtype), torch.tensor([[3e4, -3e4, 0], [-3e4, 3e4, 0]], dtype=dtype) / 100
    smc, labels = SMC(model, 4), torch.tensor([1, 1])
    smc(logits, labels, [-logits])
    loss = smc(logits, labels, [logits])
    loss.backward()
    assert loss.dtype == torch.float32
    assert loss.isfinite() and model.weight.grad.isfinite().all()
    assert soft_kl(logits.float(), logits.float(), 1.5) == 0
