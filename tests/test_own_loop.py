"""SMC, MultiView and Lookahead in a loop that is not ours."""

import copy
import io
import pickle
from contextlib import nullcontext
from itertools import islice

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.utils.data import DataLoader, DistributedSampler
from torchvision.transforms import v2

from smclib import SMC, Lookahead, MultiView, SMCError


def jitter(x):
    return x + 0.01 * torch.randn_like(x)


class Points(torch.utils.data.Dataset):
    def __init__(self, size=20, transform=jitter):
        self.x, self.views = torch.randn(size, 4, generator=torch.Generator().manual_seed(0)), MultiView(transform)

    def __len__(self):
        return len(self.x)

    def __getitem__(self, index):
        return self.views(self.x[index]), index % 3


def network(norm=True):
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8) if norm else nn.Identity(), nn.ReLU(), nn.Linear(8, 3))


def fit(model, batches, epochs=2, accumulate=1, autocast=False, smc=None):
    smc, losses = smc or SMC(model, total_steps=epochs * len(batches)), []
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for _ in range(epochs):
        for (views, labels), (next_views, _) in batches:
            with torch.autocast("cpu", enabled=autocast):
                loss = smc(views[0], labels, next_views[1:])
            (loss / accumulate).backward()
            losses.append(loss.item())
            if len(losses) % accumulate == 0:
                optimizer.step()
                optimizer.zero_grad()
    return losses


def batches(**options):
    return Lookahead(DataLoader(Points(), batch_size=8, **options))


@given(st.integers(1, 20), st.integers(1, 8), st.integers(1, 4), st.booleans())
def test_each_batch_is_the_one_promised_a_step_earlier(size, batch_size, epochs, shuffle):
    ahead = Lookahead(DataLoader(range(size), batch_size, shuffle, generator=torch.Generator().manual_seed(0)))
    by_epoch = [list(ahead) for _ in range(epochs)]
    pairs = [pair for epoch in by_epoch for pair in epoch]
    assert all(promised is current for (_, promised), (current, _) in zip(pairs, pairs[1:], strict=False))  # noqa: RUF007
    for epoch in by_epoch:
        assert len(epoch) == len(ahead)
        assert sorted(torch.cat([current for current, _ in epoch]).tolist()) == list(range(size))


@pytest.mark.parametrize("options", [{"autocast": True}, {"accumulate": 3}])
@pytest.mark.parametrize("norm", [True, False])
def test_every_weight_learns_under_autocast_and_accumulation(options, norm):
    model = network(norm)
    before = copy.deepcopy(model)
    assert fit(model, batches(), **options)[0] == pytest.approx(fit(network(norm), batches())[0], rel=0.02)
    assert not any(torch.equal(model[i].weight, before[i].weight) for i in (0, 3))


def test_a_compiled_model_trains_the_same():
    plain, compiled = network(), network()
    for model in (plain, torch.compile(compiled, backend="aot_eager", fullgraph=True)):
        torch.manual_seed(1)
        fit(model, batches())
    torch.testing.assert_close(compiled.state_dict(), plain.state_dict())


def test_state_dict_resumes_exactly_when_the_same_batch_comes_next():
    def same():
        return Lookahead(DataLoader(Points(transform=torch.clone), batch_size=8))

    expected, model = fit(network(), same()), network()
    first, file = SMC(model, 6), io.BytesIO()
    losses = fit(model, same(), 1, smc=first)
    torch.save(first.state_dict(), file)
    second = SMC(model, 6)
    second.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    assert losses + fit(model, same(), 1, smc=second) == expected


@pytest.mark.parametrize("copied", [False, True])
@pytest.mark.parametrize("restart", ["break", "new Lookahead", "state_dict"])
def test_a_restart_drops_the_teacher(restart, copied):
    model, ahead = network(), batches(shuffle=True)
    smc, move = SMC(model, 4), torch.clone if copied else lambda tensor: tensor  # as .to(device) loses the marks
    for (views, labels), (next_views, _) in ahead:
        smc(move(views[0]), move(labels), [move(next_views[1])])
        if restart == "break":
            break
    if restart == "state_dict":
        state, smc = smc.state_dict(), SMC(model, 4)
        smc.load_state_dict(state)
    (views, labels), _ = next(iter(ahead if restart == "break" else batches(shuffle=True)))
    alone = (1 - smc.weight) * nn.functional.cross_entropy(model(views[0]), labels)
    assert smc.weight > 0
    assert smc.loss(move(views[0]), move(labels)).item() == pytest.approx(alone.item())


@pytest.mark.parametrize("mistake", ["this batch's views", "a skipped batch"])
def test_a_teacher_for_another_batch_is_an_error(mistake):
    smc = SMC(network(), 100)
    with pytest.raises(SMCError, match="another batch"):
        for number, ((views, labels), (next_views, _)) in enumerate(Lookahead(DataLoader(Points(), 4), "cpu")):
            if (mistake, number) != ("a skipped batch", 1):
                smc(views[0], labels, (views if mistake == "this batch's views" else next_views)[1:])


def pictures_ahead():
    torch.manual_seed(0)
    images = torch.rand(24, 3, 8, 8)
    model = nn.Sequential(nn.Flatten(), nn.Linear(192, 3))
    return model, Lookahead(DataLoader([([jitter(x), jitter(x)], i % 3) for i, x in enumerate(images)], 8))


def test_smc_mixes_images_labels_and_teachers_alike_under_the_users_criterion():
    (model, ahead), seen, weights = pictures_ahead(), [], torch.tensor([1.0, 2.0, 5.0])
    smc = SMC(model, 3, tau=2, criterion=nn.CrossEntropyLoss(weights), mixup_alpha=1.0)
    model.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    for step, ((views, labels), (next_views, _)) in enumerate(ahead):
        seen.clear()
        share, loss = smc.weight.item(), smc(views[0], labels, next_views[1:])
        (blend, taught), x = seen, views[0]
        w = ((blend - x.roll(1, 0)).norm() / (x - x.roll(1, 0)).norm()).item()
        assert 0 < w < 1 and taught is next_views[1]
        logits, teacher = model(w * x + (1 - w) * x.roll(1, 0)), (model(views[1]) / 2).softmax(1)
        own, partner = (nn.functional.cross_entropy(logits, y, weights) for y in (labels, labels.roll(1)))
        target = w * teacher + (1 - w) * teacher.roll(1, 0)
        kl = (target * (target.log() - (logits / 2).log_softmax(1))).sum(1).mean() if step else 0
        assert loss.item() == pytest.approx(((1 - share) * (w * own + (1 - w) * partner) + share * kl).item(), rel=1e-4)


ALTERATIONS = {
    "mixup by hand": (lambda x, y: (0.8 * x + 0.2 * x.flip(0), y), True),
    "torchvision's mixup": (v2.MixUp(alpha=5.0, num_classes=3), True),
    "torchvision's CutMix": (v2.CutMix(alpha=5.0, num_classes=3), True),
    "reordered": (lambda x, y: (x.flip(0), y.flip(0)), True),
    "copied": (lambda x, y: (x.clone(), y.clone()), False),
    "normalised": (lambda x, y: ((x - 0.5) / 0.2, y), False),
    "dimmed": (lambda x, y: (x * torch.rand(8, 1, 1, 1), y), False),
    "mirrored, with one-hot labels": (lambda x, y: (x.flip(3), torch.eye(3)[y]), False),
}


@pytest.mark.parametrize("name", ALTERATIONS)
def test_mixing_the_students_view_alone_is_an_error_and_other_changes_are_not(name):
    (model, ahead), (alter, is_wrong) = pictures_ahead(), ALTERATIONS[name]
    smc = SMC(model, 3)
    with pytest.raises(SMCError, match="mixup_alpha") if is_wrong else nullcontext():
        for (views, labels), (next_views, _) in ahead:
            smc(*alter(views[0], labels), next_views[1:])
    assert smc.step == (1 if is_wrong else 3)


def test_a_module_that_holds_smc_saves_restores_and_moves_it():
    first, second = (nn.ModuleDict({"net": (net := network()), "smc": SMC(net, 6)}) for _ in range(2))
    fit(first.net, batches(), 1, smc=first.smc)
    second.load_state_dict(first.state_dict())
    assert (second.smc.step, second.smc.weight.item()) == (3, pytest.approx(0.45))
    assert not [key for key in first.state_dict() if key.startswith("smc.model")]
    assert second.to("meta").smc.weight.is_meta


def test_a_loop_that_takes_just_len_batches_keeps_its_teacher_across_epochs():
    ahead, promised = batches(shuffle=True), None
    for _ in range(3):
        for current, following in islice(ahead, len(ahead)):
            assert promised is None or current is promised
            promised = following


def test_other_misuse_is_an_error():
    x, y, smc = torch.randn(4, 4), torch.zeros(4).long(), SMC(network(), 1)
    with pytest.raises(SMCError, match="next_views"):
        smc(x, y, [])
    smc(x, y, [x])
    with pytest.raises(SMCError, match="total_steps"):
        smc(x, y, [x])
    with pytest.raises(SMCError, match="alpha"):
        SMC(network(), 10, alpha=90)
    with pytest.raises(SMCError, match="once for each epoch"):
        list(Lookahead(iter([x, x])))


def test_multiview_reaches_a_spawned_worker():
    assert pickle.loads(pickle.dumps(MultiView(jitter, 3))).channels == 3
    (views, _), _ = next(iter(batches(num_workers=1, multiprocessing_context="spawn")))
    assert not torch.equal(*views)
    torch.testing.assert_close(*views, atol=0.1, rtol=0)


def replica(rank, folder):
    torch.distributed.init_process_group("gloo", f"file://{folder}/meeting", rank=rank, world_size=2)
    model, sampler = network(), DistributedSampler(Points(40))
    losses = fit(nn.parallel.DistributedDataParallel(model), Lookahead(DataLoader(Points(40), 8, sampler=sampler)), 3)
    torch.save(
        {"weights": [*map(torch.detach, model.parameters())], "losses": losses, "epoch": sampler.epoch},
        folder / f"{rank}.pt",
    )
    torch.distributed.destroy_process_group()


def test_two_distributed_replicas_stay_equal(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    torch.multiprocessing.spawn(replica, (tmp_path,), nprocs=2)
    first, second = (torch.load(tmp_path / f"{rank}.pt") for rank in range(2))
    torch.testing.assert_close(first["weights"], second["weights"], rtol=0, atol=0)
    assert first["losses"] != second["losses"]
    assert not torch.equal(first["weights"][0], network()[0].weight)
    assert first["epoch"] == 3
