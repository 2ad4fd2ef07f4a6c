"""Relabelling, against a case worked out by hand, and CIFAR-10N's labels, from a file of our own making."""

import hashlib
import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import log_softmax
from torch import nn

import smclib
from smclib import RunConfig, SMCError
from smclib.data import cifar10n, sources, splits
from smclib.files import data_dir
from smclib.methods.combination import Combination
from smclib.methods.method import Batch, Task
from smclib.relabel import believed, relabelled, running_mean

# Two images, both labelled class 0. The teacher gives (0.8, 0.2) and (0.4, 0.6), whose mean is (0.6, 0.4).
# Divided by that mean they are (4/3, 1/2) and (2/3, 3/2). The first label leads, so it stays. The second has 4/9 of
# the leader's probability, so at lambda 0.35 it gives up 0.35 * 5/9 = 7/36. Squared, the teacher is (16/97, 81/97).
TEACHER = torch.tensor([[0.8, 0.2], [0.4, 0.6]], dtype=torch.float64).log()
TARGETS = np.array([[1, 0], [29 / 36 + 7 / 36 * 16 / 97, 7 / 36 * 81 / 97]])
STUDENT, LABELS = torch.tensor([[0.3, -1.0], [2.0, 0.5]]).double(), torch.tensor([0, 0])


def identity():
    model = nn.Linear(2, 2, bias=False).double()
    nn.init.eye_(model.weight)
    return model


def entropy(targets, logits):
    return -(targets * log_softmax(logits, axis=1)).sum(axis=1).mean()


@pytest.mark.parametrize("mixup", [False, True])
def test_the_part_on_a_case_worked_by_hand(mixup):
    parts = RunConfig.of(method="relabel+smc" + "+mixup" * mixup).parts
    method, batch = (
        Combination(parts, Task(identity(), 2, 2, 2, 0)),
        Batch(STUDENT, LABELS, torch.arange(2), (), (TEACHER,)),
    )
    method.parts[0].advance(batch, STUDENT)
    method.start_step(1)  # half-way, so lambda is 0.7 / 2
    method.start_batch(batch)
    w = method.parts[-1].weight.item() if mixup else 1
    targets, logits = (w * each + (1 - w) * each[::-1] for each in (TARGETS, STUDENT.numpy()))
    assert method.loss(batch)[0].item() == pytest.approx(entropy(targets, logits), rel=1e-12)


def test_the_loss_for_a_users_loop_on_the_same_case():
    loss = smclib.Relabel(identity(), total_steps=2, mixup_alpha=0)
    assert loss(STUDENT, LABELS, [TEACHER]).item() == pytest.approx(entropy(np.eye(2)[[0, 0]], STUDENT.numpy()))
    resumed = smclib.Relabel(identity(), total_steps=2, mixup_alpha=0)
    resumed.load_state_dict(loss.state_dict())
    for each in (loss, resumed):
        assert each(STUDENT, LABELS, [TEACHER]).item() == pytest.approx(entropy(TARGETS, STUDENT.numpy()), rel=1e-12)


def test_a_teacher_that_has_the_true_class_shares_is_not_corrected():
    mean = running_mean(torch.zeros(2).double(), TEACHER[None])
    torch.testing.assert_close(believed(TEACHER[None], mean, torch.tensor([0.6, 0.4]).double()), TEACHER.exp())
    later = running_mean(mean, torch.tensor([[[0.1, 0.9]] * 2]).double().log())
    assert later.tolist() == pytest.approx([0.98 * 0.6 + 0.02 * 0.1, 0.98 * 0.4 + 0.02 * 0.9])


@given(st.integers(0, 1000), st.floats(0, 1), st.floats(0.01, 4), st.sampled_from([1, 1000]))
def test_targets_are_probabilities_that_leave_the_label_its_share(seed, share, sharpening, scale):
    logits = scale * torch.randn(2, 8, 5, generator=torch.Generator().manual_seed(seed))
    beliefs = believed(logits, running_mean(torch.zeros(5), logits), 1.0)
    targets = relabelled(torch.eye(5)[[0] * 8], beliefs, torch.tensor(share), sharpening)
    assert targets.sum(dim=1).tolist() == pytest.approx([1] * 8, abs=1e-5) and targets.min() >= 0
    assert (targets[:, 0] >= 1 - share - 1e-6).all()


def test_one_set_of_defaults_serves_every_data_set():
    configs = [RunConfig.of(method="smc+relabel", data=data) for data in ("cifar10", "cifar100", "cifar10n-worst")]
    assert {(config.alpha, config.tau, config.passes) for config in configs} == {(0.7, 1, 4)}
    assert RunConfig.of(method="smc+relabel", alpha=0.9).alpha == 0.9


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"method": "relabel+mixup"}, "needs SMC's teacher"),
        ({"method": "smc+relabel", "teacher": "none"}, "no teacher"),
        ({"method": "smc+relabel", "kl_weight": 2}, "no effect"),
        ({"method": "smc", "sharpening": 1}, "only the method relabel"),
    ],
)
def test_relabelling_that_makes_no_sense_is_refused(settings, message):
    with pytest.raises(SMCError, match=message):
        RunConfig.of(**settings)


@pytest.fixture
def human(monkeypatch, tmp_path):
    """The sample stands in for CIFAR-10. Its workers moved the label of every even row of the source up by one."""
    sample, real = sources.load("fashion-sample"), sources._built_in.__wrapped__
    official = np.random.default_rng(0).permutation(len(sample.train))
    clean, worse = np.empty((2, len(official)), np.int64)
    clean[official], worse[official] = sample.train.labels, (sample.train.labels + 1 - sample.train.rows % 2) % 10
    data_dir().mkdir()
    torch.save({"clean_label": clean, "worse_label": worse}, path := data_dir() / cifar10n.FILE)
    path_of_rows = tmp_path / "rows.npy"
    np.save(path_of_rows, official)
    monkeypatch.setattr(cifar10n, "OFFICIAL_ROWS", path_of_rows)
    monkeypatch.setattr(cifar10n, "SHA256", hashlib.sha256(path.read_bytes()).hexdigest())
    monkeypatch.setattr(cifar10n, "URL", "no-download://")
    monkeypatch.setattr(
        sources, "_built_in", lambda name, size: real("fashion-sample" if name == "cifar10" else name, size)
    )
    return official


@pytest.mark.parametrize("size", [None, 8])
def test_human_labels_reach_their_own_images_at_any_size(human, size):
    dataset, config = sources.load("cifar10n-worst", size), RunConfig.of(data="cifar10n-worst", train_size=200)
    parts, clean = splits.for_run(dataset, config), splits.for_run(replace(dataset, given_labels=None), config)
    assert parts.train.labels.tolist() == ((clean.train.labels + 1 - clean.train.rows % 2) % 10).tolist()
    assert set(parts.corrupted.rows) == {row for row in clean.train.rows if row % 2 == 0}
    assert parts.test.labels.tolist() == clean.test.labels.tolist() and "CC BY-NC" in dataset.describe(config)


def test_misaligned_human_labels_are_caught(human):
    np.save(cifar10n.OFFICIAL_ROWS, np.roll(human, 1))
    with pytest.raises(SMCError, match="does not line up"):
        sources.load("cifar10n-worst")


def test_an_altered_file_of_labels_is_not_read(human):
    (data_dir() / cifar10n.FILE).write_bytes(b"something else")
    with pytest.raises(SMCError, match="Save it by hand"):
        sources.load("cifar10n-worst")


def test_the_shipped_rows_are_a_permutation():
    rows = np.load(cifar10n.OFFICIAL_ROWS)
    assert sorted(rows) == list(range(50_000)) and abs(np.corrcoef(rows, np.arange(50_000))[0, 1]) < 3 / math.sqrt(
        50_000
    )
