"""Several runs in one process: each keeps to itself, and gets the record that it would get alone."""

import itertools
import random
import time

import numpy as np
import pytest
import torch
from helpers import job, outcome
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from smclib.engine import attempt, feed
from smclib.engine.group import Group
from smclib.engine.run import execute
from smclib.engine.trainer import Trainer
from smclib.store import Store

UNLIKE = [
    {"method": "smc+elr+mixup+ema", "label_noise": 0.2, "val_fraction": 0.2, "dropout": 0.1},
    {"method": "dlb", "model": "resnet8", "threads": 2, "batch_size": 20},
    {"method": "vanilla", "lr": 1e20},
    {"method": "softtarget", "dropout": 0.3, "augment": "cutout", "epochs": 6, "colabels": True},
    {"method": "smc-3+sam", "precision": "bfloat16", "optimizer": "adamw", "image_size": 12, "seed": 1},
]


@pytest.fixture
def jobs(tiny):
    threads = torch.get_num_threads()
    yield [job(**tiny | changes) for changes in UNLIKE]
    torch.set_num_threads(threads)


def drive(jobs, size, until=lambda group: False):
    """Feed a group as a worker does. Returns it, and each run's last event."""
    waiting, last = list(jobs), {}
    group = Group(lambda job, event: last.update({job.run.id: event}), size)
    while (waiting or len(group)) and not until(group):
        if waiting and group.has_room:
            group.add(waiting.pop(0), Store())
        group.turn()
    return group, last


def singly(jobs):
    for each in jobs:
        execute(each, Store("singly"))
    return records("singly")


def records(folder="runs"):
    return {record["id"]: outcome(record) for record in Store(folder)}


def test_unlike_runs_with_one_killed_and_one_diverging_give_their_single_records(jobs, monkeypatch):
    monkeypatch.setattr(attempt, "MAX_LOST_SECONDS", 0)
    killed = []

    def kill_one(group):
        first = group.attempts[0] if group.attempts else None
        if not killed and first and first.trainer and (len(first.trainer.history), first.trainer.position) == (1, 2):
            killed.append(len(group.attempts))
            group.attempts.pop(0).close()  # with no checkpoint but its last epoch's
            group.add(first.job, Store())

    _, last = drive(jobs, 3, kill_one)
    assert killed == [3] and [event["outcome"] for event in last.values()] == ["trained"] * 5
    assert records() == singly(jobs)
    assert [record["status"] for record in records().values()].count("diverged") == 1


def test_a_group_stopped_after_every_few_pieces_ends_like_runs_left_alone(jobs):
    chance, stops = random.Random(0), 0
    while len(records()) < len(jobs):
        turns = itertools.count(-chance.randint(12, 20))
        drive([each for each in jobs if not Store().is_done(each)], 5, lambda _, turns=turns: not next(turns))[0].stop()
        stops += 1
        assert stops < 50
    assert stops > 3 and records() == singly(jobs)


def test_a_failing_run_is_replaced_and_lack_of_memory_shrinks_the_group(jobs, monkeypatch):
    advance, held = Trainer.advance, set()

    def cramped(self):
        held.add(self)
        if len(self.history) == 1 and self.config.method == "dlb":
            raise KeyError("its own fault")
        if sum(each._pieces.gi_frame is not None for each in held) > 2:
            raise torch.OutOfMemoryError
        advance(self)

    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "advance", cramped)
        group, last = drive(jobs, 4)
    assert [last[each.run.id]["outcome"] for each in jobs] == ["trained", "failed", "trained", "trained", "trained"]
    assert group.size == 2 and records() == singly(jobs[:1] + jobs[2:])


class Touching(TorchDispatchMode):
    """Notes the memory of each tensor that an operation reads or writes, and keeps it from being used again."""

    def __init__(self):
        super().__init__()
        self.memory = {}

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        result = operation(*args, **(kwargs or {}))
        tensors = [leaf for leaf in tree_leaves((args, kwargs, result)) if isinstance(leaf, torch.Tensor)]
        self.memory |= {tensor.untyped_storage().data_ptr(): tensor for tensor in tensors if tensor.numel()}
        return result


def process_wide():
    return (
        torch.get_rng_state().tolist(), np.random.get_state()[1].tolist(), random.getstate(), torch.get_num_threads(),
        torch.is_grad_enabled(), torch.is_autocast_enabled("cpu"), torch.get_default_dtype(),
        torch.backends.cudnn.benchmark,
    )  # fmt: skip


def test_no_piece_of_a_run_touches_anothers_tensors_or_the_processs_state(jobs, tiny, monkeypatch):
    advance, touched = Trainer.advance, {}

    def watched(self):
        before = process_wide()
        with touched.setdefault(self, Touching()):
            advance(self)
        assert process_wide() == before

    monkeypatch.setattr(Trainer, "advance", watched)
    twins = [jobs[0], job(**tiny | UNLIKE[0] | {"seed": 1}), *jobs[1:]]
    _, last = drive(twins, 6)
    assert [event["outcome"] for event in last.values()] == ["trained"] * 6
    for one, other in itertools.combinations(touched.values(), 2):
        assert one.memory and not one.memory.keys() & other.memory.keys()


def test_each_run_is_charged_its_share_of_the_groups_time(tiny, monkeypatch):
    clock, advance = [], Trainer.advance
    monkeypatch.setattr(time, "perf_counter", lambda: len(clock))
    monkeypatch.setattr(
        Trainer, "advance", lambda self: advance(self) or clock.extend([1] * (self.pause.after == "train"))
    )
    drive([job(**tiny, seed=seed) for seed in range(3)], 3)
    seconds = [sum(value for key, value in each["cost"].items() if key != "passes") for each in Store()]
    assert sum(seconds) == pytest.approx(len(clock), abs=0.01) and max(seconds) < 0.4 * len(clock)


def test_runs_on_one_data_set_share_its_images_on_the_device(tiny, pictures):
    np.savez("a.npz", **pictures)
    jobs = [job(**tiny | {"data": "a.npz", "train_size": None, "test_size": None}, seed=seed) for seed in range(2)]
    group, _ = drive(jobs, 2, lambda group: sum(each.trainer is not None for each in group.attempts) == 2)
    first, second = (feed._on_device(each.dataset.train.source, torch.device("meta")) for each in group.attempts)
    group.close()
    assert first is second
