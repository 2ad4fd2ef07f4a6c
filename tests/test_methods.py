"""The methods that have no recorded trace, against their formulas worked out apart."""

import copy
import math

import numpy as np
import pytest
import torch
from helpers import METHODS
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import log_softmax, rel_entr, softmax
from torch import nn

import smclib
from smclib import SMC, RunConfig, SMCError, methods
from smclib.data import sources, splits
from smclib.engine.lane import Lane
from smclib.engine.machine import Machine
from smclib.engine.step import Step, learning_rate
from smclib.engine.trainer import Trainer
from smclib.methods.combination import Combination
from smclib.methods.method import Batch, Task
from smclib.passes import frozen_statistics, soft_kl

CPU = Machine(torch.device("cpu"), "float32", 1, False)
RANDOM = np.random.default_rng(0)
Z, B, C = RANDOM.normal(size=(3, 4, 3)) * 2
Y = np.array([0, 2, 1, 2])
ONE_HOT = np.eye(3)[Y]
BATCH = Batch(torch.tensor(Z), torch.tensor(Y), torch.arange(4), *[(torch.tensor(B), torch.tensor(C))] * 2)


def made(train_size=4, classes=3, **settings):
    """A method on a model whose logits are its input."""
    model = nn.Linear(classes, classes, bias=False).double()
    nn.init.eye_(model.weight)
    return Combination(RunConfig.of(**settings).parts, Task(model, 4, train_size, classes, 0, epochs=4))


def stepper(model, **settings):
    config = RunConfig.of(**settings)
    return Step(Combination(config.parts, Task(model, 4, 4, 3, 0)), config, Lane(CPU))


def advance(method, batch):
    """All of a step but the optimiser's move. Returns its loss."""
    with torch.no_grad():
        method.start_batch(batch)
        loss, logits = method.loss(batch)
        for part in method.parts:
            part.advance(batch, method.unmixed(logits))
    return loss.item()


def blend(method, values):
    (weight,) = (part.weight.item() for part in method.parts if part.overrides("mix_rows"))
    return weight * values + (1 - weight) * np.roll(values, 1, axis=0)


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
        method.parts[0].start_epoch(epoch, lambda p=p: iter([torch.tensor([[p, 1 - p]], dtype=torch.float64).log()]))
        assert method.loss(batch)[0].item() == pytest.approx(-target * math.log(0.9) - (1 - target) * math.log(0.1))


def test_label_smoothing():
    assert made(method="lsr").loss(BATCH)[0].item() == pytest.approx(entropy(0.9 * ONE_HOT + 0.1 / 3))


def test_mixup_mixes_images_and_labels_by_one_uniform_weight():
    from scipy.stats import kstest

    method, weights = made(method="mixup"), []
    for step in range(300):
        method.start_step(step)
        weights.append(w := method.parts[0].weight.item())
    mixed = [w * values + (1 - w) * np.roll(values, 1, axis=0) for values in (ONE_HOT, Z)]
    assert method.loss(BATCH)[0].item() == pytest.approx(entropy(*mixed))
    assert kstest(weights, "uniform").pvalue > 0.001


def test_elr_over_three_visits():
    method, targets = made(method="elr"), np.zeros((4, 3))
    for logits in (Z, B, 10 * C):
        p = softmax(logits, axis=1).clip(1e-4, 1 - 1e-4)
        targets = 0.7 * targets + 0.3 * p / p.sum(axis=1, keepdims=True)
        loss = advance(method, BATCH._replace(view=torch.tensor(logits)))
        assert loss == pytest.approx(entropy(ONE_HOT, logits) + 3 * np.log(1 - (targets * p).sum(axis=1)).mean())


@pytest.mark.parametrize("name", ["elr+mixup", "smc+elr+mixup"])
def test_under_mixup_teachers_and_stored_targets_come_from_unmixed_images_and_are_mixed_alike(name):
    method, targets = made(method=name), np.zeros((4, 3))
    for step, teacher in enumerate([None, B, B]):
        method.start_step(step)
        taught = "smc" in name and teacher is not None
        p = softmax(teacher if taught else Z, axis=1).clip(1e-4, 1 - 1e-4)
        targets = 0.7 * targets + 0.3 * p / p.sum(axis=1, keepdims=True)
        student, share = softmax(blend(method, Z), axis=1), taught * 0.45 * (1 - math.cos(math.pi * step / 4))
        expected = (1 - share) * entropy(blend(method, ONE_HOT), blend(method, Z))
        expected += share * rel_entr(blend(method, softmax(B, axis=1)), student).sum(axis=1).mean()
        expected += 3 * np.log(1 - (blend(method, targets) * student.clip(1e-4, 1 - 1e-4)).sum(axis=1)).mean()
        assert advance(method, BATCH) == pytest.approx(expected)


@pytest.mark.parametrize("name", ["pskd", "pskd+mixup+ema"])
def test_pskd_blends_in_the_last_epochs_unmixed_predictions(name):
    method, last = made(method=name), np.zeros((4, 3))
    for epoch, logits in enumerate((Z, B, C)):
        method.parts[0].start_epoch(epoch, None)
        method.start_step(epoch)
        rows = np.roll(np.arange(4), epoch)
        target = (1 - 0.2 * epoch) * ONE_HOT[rows] + 0.2 * epoch * last[rows]
        expected = [blend(method, each) if "mixup" in name else each for each in (target, logits[rows])]
        batch = Batch(*map(torch.tensor, (logits[rows], Y[rows], rows)))
        assert advance(method, batch) == pytest.approx(entropy(*expected))
        last = softmax(logits, axis=1)


@pytest.mark.parametrize(
    "name", [*METHODS, "pskd+mixup+ema", "elr+mixup", "smc+elr+mixup", "dlb+sam+ema", "lsr+softtarget+mixup"]
)
def test_the_counted_passes_are_those_that_a_run_makes(name, tiny):
    config = RunConfig.of(**tiny | {"method": name, "train_size": 160, "epochs": 4, "batch_size": 16})
    dataset = sources.load(*config.source)
    trainer, passes = Trainer(config, dataset, splits.for_run(dataset, config), Lane(CPU)), []
    for network in {trainer.network.model, trainer.method.scored}:
        network.register_forward_hook(lambda _, __, out: passes.append(len(out) * (3 if out.requires_grad else 1)))
    while len(trainer.history) < 4:
        epochs = len(trainer.history)
        trainer.advance()
        if epochs < 2:  # the first steps lack a teacher or a last batch, and SoftTarget is burning in
            passes.clear()
    assert (sum(passes) - 2 * 50) / (2 * 160) == pytest.approx(config.passes)


def test_averaged_weights_follow_their_formula_and_can_teach():
    torch.manual_seed(0)
    step = stepper(nn.Linear(3, 3).double(), method="smc+ema", teacher="ema", ema_decay=0.15)
    average = step.model.weight.detach().clone()
    for number, decay in enumerate([0, 0.1, 0.15, 0.15]):
        taught = step.method.scored(BATCH.ahead[0])
        step.method.start_step(number)
        step(BATCH)
        average = decay * average + (1 - decay) * step.model.weight.detach()
        torch.testing.assert_close(step.method.scored.weight, average)
        torch.testing.assert_close(step.method.parts[0].teacher_logits(), taught)
    assert not torch.allclose(average, step.model.weight)


def test_the_averaged_network_is_kept_with_statistics_that_fit_its_own_weights(tiny):
    settings = tiny | {"train_size": 320, "precision": "float32", "lr": 0.5}
    records = [smclib.train(**settings, method=name, keep=f"{name}.pt") for name in ("vanilla", "ema")]
    plain, averaged = (smclib.load_model(f"{name}.pt").network for name in ("vanilla", "ema"))
    assert len({record["history"][-1]["train_loss"] for record in records}) == 1  # averaging leaves training alone
    assert not torch.allclose(plain[0].weight, averaged[0].weight)
    config, dataset = RunConfig.of(**settings), sources.load("fashion-sample", 8)
    views = Trainer(config, dataset, splits.for_run(dataset, config), Lane(CPU)).feed.views(epoch=2)
    measured = copy.deepcopy(averaged)
    torch.optim.swa_utils.update_bn([next(views), next(views)], measured)
    for ours, theirs in zip(averaged.modules(), measured.modules(), strict=True):
        if isinstance(ours, nn.BatchNorm2d):
            torch.testing.assert_close((ours.running_mean, ours.running_var), (theirs.running_mean, theirs.running_var))


def test_adamw_with_warm_up_is_torchs():
    torch.manual_seed(0)
    step = stepper(nn.Linear(3, 3).double(), method="vanilla", optimizer="AdamW", warmup=1, epochs=2)
    model = copy.deepcopy(step.model)
    optimizer = torch.optim.AdamW(model.parameters())
    for number, rate in enumerate([1e-3 / 3, 2e-3 / 3, 1e-3, 5e-4, 5e-4]):
        step.lr.fill_(learning_rate(step.config, number, steps_per_epoch=3))
        step(BATCH)
        optimizer.param_groups[0]["lr"] = rate
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(BATCH.view), BATCH.labels).backward()
        optimizer.step()
        torch.testing.assert_close(step.model.state_dict(), model.state_dict(), rtol=0, atol=1e-9)


@given(st.permutations(["SMC-3", "elr", "Mixup", "sam", "ema"]))
def test_parts_may_be_named_in_any_order(names):
    config = RunConfig.of(method=" + ".join(names))
    assert config == RunConfig.of(method="smc+elr+mixup+ema", channels=3, sam=True)
    assert config.label == "SMC-3 + ELR + Mixup + SAM + EMA"


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"method": "smc+dlb"}, "its own loss over two batches"),
        ({"method": "mixup+dlb"}, "its own loss over two batches"),
        ({"method": "smc+SMC-3"}, "names smc twice"),
        ({"method": "smc+"}, "unknown method ''"),
        ({"teacher": "ema"}, r"add \+ema"),
        ({"mixup_alpha": 1}, "only the method mixup takes it"),
        ({"method": "vanilla", "alpha": 0.9}, "only the method smc or dlb"),
        ({"rho": 0.1}, "only the method sam"),
        ({"cutout": 0.1}, "only augment = cutout"),
        ({"noise_kind": "pair"}, "label_noise above 0"),
        ({"teacher": "none", "tau": 2}, "tau would have no effect"),
        ({"options.strength": 1}, "a method of your own"),
        ({"warmup": "10%"}, "number of epochs"),
        ({"warmup": 3, "epochs": 2}, "whole training has 2"),
    ],
    ids=str,
)
def test_what_makes_no_sense_is_refused_with_the_reason(settings, message):
    with pytest.raises(SMCError, match=message):
        RunConfig.of(**settings)


@pytest.mark.parametrize("name", [name for name in methods.BUILT_IN if name != "vanilla"])
def test_each_search_range_is_valid_and_holds_the_default(name):
    method = "smc+relabel" if name == "relabel" else name
    ranges, usual = methods.find(name).search_ranges, RunConfig.of(method=method).settings()
    assert ranges
    for key, ends in ranges.items():
        low, high = (RunConfig.of(method=method, **{key: end}).settings()[key] for end in ends)
        assert low <= usual[key] <= high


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
    method = made(method="smc", **settings, **({"tau": 2} if teachers else {}))
    advance(method, BATCH)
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
    plain, step = copy.deepcopy(model), stepper(model, method="smc+sam", momentum=0, weight_decay=0, tau=2)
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
    with pytest.raises(KeyError), frozen_statistics(model):
        with frozen_statistics(model):
            pass
        assert not model[0].track_running_stats
        raise KeyError
    assert [(layer.track_running_stats, layer.momentum) for layer in model] == [(True, 0.3), (False, 0.1)]


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
def test_extreme_logits_give_a_wide_loss_and_finite_gradients(dtype):
    model, logits = nn.PReLU(init=1).to(dtype), torch.tensor([[3e4, -3e4, 0], [-3e4, 3e4, 0]], dtype=dtype) / 100
    smc, labels = SMC(model, 4), torch.tensor([1, 1])
    smc(logits, labels, [-logits])
    loss = smc(logits, labels, [logits])
    loss.backward()
    assert loss.dtype == torch.float32
    assert loss.isfinite() and model.weight.grad.isfinite().all()
    assert soft_kl(logits.float(), logits.float(), 1.5) == pytest.approx(0, abs=1e-30)
