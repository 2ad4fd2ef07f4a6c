"""Kills, full disks and damaged files: no finished work is lost, and no wrong record is used."""

import errno
import io
import json
import os
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest
import torch
from helpers import METHODS, ROOT, SMC, job, kill_after, outcome, sets, wait_until

import smclib
from smclib import RunConfig, SMCError
from smclib import store as records
from smclib.engine import attempt, tensor_files
from smclib.engine import run as training
from smclib.engine.trainer import Trainer
from smclib.store import Store

STORED = ROOT / "tests" / "data" / "format-1"


WIDE = {"model": "small_vgg", "image_size": 16, "batch_size": 32, "precision": "float32"}  # Winograd's, where it pays


@pytest.mark.parametrize(
    "changes",
    [
        *({"method": m} for m in [*METHODS, "pskd+mixup+ema"]),
        {"dropout": 0.3, "augment": "autoaugment"},
        WIDE,
        {"method": "mixup", "audit": True, "balance": True},
        {"method": "smc+ema", "teacher": "ema", "optimizer": "adamw", "warmup": 3},
    ],
    ids=str,
)
def test_killed_twice_equals_never_killed(tiny, changes, monkeypatch):
    extras = {"epochs": 7, "label_noise": 0.2, "val_fraction": 0.2, "curve_size": 20, "colabels": True}
    ours, alone, store = job(**tiny | extras | changes)._replace(keep=True), Store("alone"), Store("killed")
    training.execute(ours, alone)
    kill_after(2, ours, store)
    kill_after(5, ours, store)
    epochs, start = [], Trainer._start_epoch
    monkeypatch.setattr(Trainer, "_start_epoch", lambda self, epoch: epochs.append(epoch) or start(self, epoch))
    training.execute(ours, store)
    assert epochs == [5, 6]
    assert outcome(store.get(ours.run)) == outcome(alone.get(ours.run))
    weights = [torch.load(each.model_path(ours.run))["weights"] for each in (store, alone)]
    torch.testing.assert_close(*weights, rtol=0, atol=0)
    assert list((store.folder / "checkpoints").iterdir()) == []


def test_resuming_keeps_the_threads_and_precision(tiny, monkeypatch):
    ours, store = job(**tiny | {"threads": None}), Store()
    monkeypatch.setattr("smclib.engine.machine.has_bfloat16", lambda device: False)
    kill_after(1, ours._replace(threads=1), store)
    monkeypatch.setattr("smclib.engine.machine.has_bfloat16", lambda device: True)
    training.execute(ours._replace(threads=2), store)
    assert [store.get(ours.run)["machine"][key] for key in ("threads", "precision")] == [1, "float32"]


@pytest.mark.parametrize(("seconds", "saved_after"), [(1, [9, 18]), (4, [*range(2, 21, 2)]), (30, [*range(1, 21)])])
def test_a_kill_can_lose_one_epoch_or_ten_seconds_at_most(tiny, monkeypatch, seconds, saved_after):
    clock, saves, start = [], [], Trainer._start_epoch
    monkeypatch.setattr(attempt.time, "perf_counter", lambda: seconds * len(clock))
    monkeypatch.setattr(Trainer, "_start_epoch", lambda self, epoch: clock.append(1) or start(self, epoch))
    monkeypatch.setattr(tensor_files, "save", lambda path, content: saves.append(len(content["trainer"]["history"])))
    smclib.train(**tiny | {"epochs": 20})
    assert saves == saved_after


class Payload:
    def __reduce__(self):
        return os.mkdir, ("made",)


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize(
    "damage",
    [lambda path: os.truncate(path, 999), flip_a_bit, lambda path: torch.save({"format": 1, "x": Payload()}, path)],
    ids=["truncated", "flipped", "pickle"],
)
def test_a_damaged_checkpoint_is_named_and_its_run_starts_again(tiny, damage, capsys):
    ours, store = job(**tiny), Store()
    kill_after(1, ours, store)
    damage(store.checkpoint_path(ours.run))
    assert outcome(smclib.train(**tiny)) == outcome(smclib.train(**tiny, runs="alone"))
    assert f"{store.checkpoint_path(ours.run)} is damaged" in capsys.readouterr().err
    assert not Path("made").exists()


@pytest.mark.parametrize("content", ["", '{"format":1,"id":"', '{"format":1}', "[]"])
def test_a_damaged_record_is_named_and_trained_again(tiny, content, capsys):
    before, path = smclib.train(**tiny), Store().record_path(job(**tiny).run)
    path.write_text(content)
    assert outcome(smclib.train(**tiny)) == outcome(before)
    assert f"{path} is damaged" in capsys.readouterr().err


def test_a_record_or_checkpoint_under_another_runs_name_is_not_used(tiny, capsys):
    ours, other, store = job(**tiny), job(**tiny, seed=1), Store()
    kill_after(2, other)
    shutil.copy(store.checkpoint_path(other.run), store.checkpoint_path(ours.run))
    smclib.train(**tiny, seed=1)
    shutil.copy(store.record_path(other.run), store.record_path(ours.run))
    assert outcome(smclib.train(**tiny)) == outcome(smclib.train(**tiny, runs="alone"))
    said = capsys.readouterr().err
    assert "holds the record of another run" in said and "not this run's checkpoint" in said


def test_fresh_uses_no_old_checkpoint_and_leaves_no_old_weights(tiny):
    honest, store, ours = smclib.train(**tiny, keep="honest.pt"), Store(), job(**tiny)
    kill_after(2, ours._replace(fresh=True))
    for path in (store.checkpoint_path(ours.run), store.model_path(ours.run)):
        content = torch.load(path)
        for tensor in (content.get("weights") or content["trainer"]["step"]["model"]).values():
            tensor.zero_()
        torch.save(content, path)
    assert outcome(smclib.train(**tiny, fresh=True)) == outcome(honest)
    smclib.train(**tiny, keep="later.pt")
    torch.testing.assert_close(*(smclib.load_model(name).state_dict() for name in ("honest.pt", "later.pt")))


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_checkpoints_in_the_middle_of_an_epoch(tiny, how):
    Path("slow.py").write_text(
        "import os, time, smclib\n"
        "class Signalled(smclib.Method):\n"
        "    def start_step(self, step):\n"
        "        if step == 7 and not os.path.exists('reached'): open('reached', 'w')\n"
        "        while step == 7 and not os.path.exists('sent'): time.sleep(0.01)\n"
    )
    settings = tiny | {"method": "smc+slow:Signalled", "dropout": 0.2}
    process = subprocess.Popen([*SMC, "train", *sets(settings)], stderr=subprocess.PIPE, text=True)
    wait_until(Path("reached").exists)
    process.send_signal(how)
    Path("sent").touch()
    assert "Traceback" not in process.communicate()[1] and process.returncode
    saved = torch.load(Store().checkpoint_path(job(**settings).run))["trainer"]
    assert (len(saved["history"]), saved["position"]) == (1, 3)
    assert outcome(smclib.train(**settings)) == outcome(smclib.train(**settings, runs="alone"))


def test_the_first_checkpoint_that_cannot_be_written_stops_the_run(tiny, monkeypatch):
    clock, epochs = [0], []

    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    def on_epoch(entry):
        epochs.append(entry)
        time.sleep(0.01)

    def timed_by_its_first_epochs():  # so that a checkpoint falls due after the second, and never again
        clock[0] += 2 * (len(epochs) == 1)
        return clock[0]

    monkeypatch.setattr(os, "fsync", full)
    monkeypatch.setattr(time, "perf_counter", timed_by_its_first_epochs)
    with pytest.raises(SMCError, match=r"checkpoints.*\.pt: No space left"):
        training.execute(job(**tiny | {"epochs": 100}), Store(), on_epoch)
    assert len(epochs) < 50


def test_a_full_disk_names_the_file_and_keeps_the_good_record(tiny, monkeypatch):
    before = smclib.train(**tiny)

    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(SMCError, match=rf"{before['id']}\.json: No space left"):
        smclib.train(**tiny, fresh=True)
    with pytest.raises(SMCError, match=r"checkpoints.*\.pt: No space left"):
        monkeypatch.setattr(attempt, "MAX_LOST_SECONDS", 0)
        smclib.train(**tiny, fresh=True)
    assert smclib.train(**tiny) == before
    assert not list(Path("runs").rglob("*.partial"))


def test_a_disk_that_fills_in_the_middle_of_a_checkpoint_is_named(monkeypatch):
    class Filling(io.BytesIO):
        def write(self, data):
            if self.tell() + len(data) > 1000:
                raise OSError(errno.ENOSPC, "No space left on device")
            return super().write(data)

    monkeypatch.setattr(Path, "open", lambda *arguments: Filling())
    with pytest.raises(SMCError, match=r"state\.pt: No space left"):
        tensor_files.save(Path("state.pt"), {"weights": torch.zeros(10_000)})


def test_a_read_only_folder_is_refused_before_training(tiny, monkeypatch):
    def read_only(*arguments, **options):  # permissions would not stop root
        raise OSError(errno.EROFS, "Read-only file system")

    monkeypatch.setattr(Path, "write_bytes", read_only)
    monkeypatch.delattr(attempt, "Trainer")
    with pytest.raises(SMCError, match=r"cannot write .*records: Read-only"):
        smclib.train(**tiny)


def test_a_diverged_run_is_recorded_so_and_never_retried(tiny):
    record = smclib.train(**tiny, lr=1e20, val_fraction=0.1, colabels=True)
    assert (record["status"], record["test_accuracy"], len(record["history"])) == ("diverged", None, 1)
    assert training.execute(job(**tiny, lr=1e20, val_fraction=0.1, colabels=True), Store()) == "reused"
    assert smclib.load_records().test_accuracy.isna().all()


def test_every_published_record_keeps_its_identity():
    published = [record for path in ROOT.glob("results/*/*.jsonl") for record in records.read_lines(path)]
    runs = [records.Run.of(RunConfig.of(**record["config"]), record["fingerprint"]) for record in published]
    assert len(runs) > 200 and [run.id for run in runs] == [record["id"] for record in published]


def test_changed_numerics_start_a_new_run(tiny, monkeypatch):
    before = job(**tiny).run.id
    monkeypatch.setattr(records, "NUMERICS", records.NUMERICS + 1)
    assert job(**tiny).run.id != before


@pytest.mark.parametrize("name", sorted(path.name for path in STORED.glob("records/*")))
def test_a_record_and_a_checkpoint_of_format_1_open_whole(name, capsys):
    shutil.copytree(STORED, "runs")
    record = Store().read(Path("runs/records") / name)
    ours = job(**record["config"])
    assert ours.run.id == record["id"]
    assert smclib.train(**record["config"]) == record
    Store().record_path(ours.run).unlink()
    stored = torch.load(Store().checkpoint_path(ours.run))
    assert stored["trainer"]["history"] == record["history"][:2]
    resumed = smclib.train(**record["config"])
    assert resumed["history"][:2] == record["history"][:2] and "damaged" not in capsys.readouterr().err
    assert resumed["history"][2] == pytest.approx(record["history"][2], rel=0.01)  # processors round differently


@pytest.mark.parametrize("kind", ["record", "checkpoint"])
def test_a_newer_format_is_refused_by_name_and_left_alone(tiny, kind):
    path = getattr(Store(), f"{kind}_path")(job(**tiny).run)
    path.parent.mkdir(parents=True)
    torch.save({"format": 99}, path) if kind == "checkpoint" else path.write_text(json.dumps({"format": 99}))
    before = path.read_bytes()
    with pytest.raises(SMCError, match=rf"{path.name} has format version 99"):
        smclib.train(**tiny)
    assert path.read_bytes() == before
