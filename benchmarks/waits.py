"""Time everything else that a user waits for, at the usual size and at ten times that.

    python benchmarks/waits.py

It writes benchmarks/results/waits.jsonl. CIFAR-100 is timed if the data folder has it.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import torch
from PIL import Image

import smclib
from smclib.explorer import Explorer
from smclib.files import data_dir
from smclib.store import serialise

Result = tuple[str, str]
_REDRAW = "from smclib.cli import app; app(['reproduce', 'small', '--out', 'figures'], standalone_mode=False)"
_PEAK = "print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"


def seconds(action: Callable[[], object]) -> float:
    started = time.perf_counter()
    action()
    return time.perf_counter() - started


def process(code: str, repeats: int = 1) -> str:
    """The median time of a fresh Python that runs `code`, imports included, and its peak memory."""
    outputs: list[bytes] = []
    command = [sys.executable, "-c", f"{code}\n{_PEAK}"]
    times = [seconds(lambda: outputs.append(subprocess.check_output(command))) for _ in range(repeats)]
    return f"{statistics.median(times):.2f} s, {int(outputs[-1].split()[-1]) // 1024:,} MB"


def commands() -> Iterator[Result]:
    def smc(*arguments: str) -> str:
        return process(f"from smclib.cli import app; app({list(arguments)}, standalone_mode=False)", 5)

    yield "`smc --help`", smc("--help")
    yield "`smc plan paper`", smc("plan", "paper")
    yield "The same with 30 seeds, about ten times the runs", smc("plan", "paper", "--set", f"seed={list(range(30))}")
    yield "Redrawing all of `small`; the memory leaves out its kernels", process(_REDRAW)
    if (data_dir() / "cifar100.npz").exists():
        yield "Loading and checking CIFAR-100", process("from smclib.data.sources import load; load('cifar100')", 3)


def records() -> Iterator[Result]:
    record = smclib.train(model="tiny_vgg", image_size=8, train_size=20, test_size=50, epochs=200)
    record["correct"] = "A" * 1668  # as for 10,000 test images
    for count in (500, 5000):
        (folder := Path(f"{count}/records")).mkdir(parents=True)
        for number in range(count):
            (folder / f"{number}.json").write_text(serialise(record | {"id": str(number)}))
        yield (
            f"A DataFrame of {count:,} records of 200 epochs",
            process(f"import smclib; smclib.load_records('{count}')", 3),
        )


def folders() -> Iterator[Result]:
    random = np.random.default_rng(0)
    for count in (5000, 50_000):
        for number in range(count):
            (folder := Path(f"images{count}/{number % 10}")).mkdir(parents=True, exist_ok=True)
            Image.fromarray(random.integers(256, size=(32, 32, 3), dtype=np.uint8)).save(folder / f"{number}.png")
        for when in ("the first time", "after that"):
            code = f"from smclib.data.sources import load; load('images{count}')"
            yield f"Loading a folder of {count:,} PNG files, {when}", process(code)
    for count in (5000, 50_000):
        code = "import smclib, smclib.data.folder as f; f.MAX_BYTES_IN_MEMORY = 0\n"
        code += f"smclib.train(data='images{count}', model='tiny_vgg', method='vanilla', epochs=1)"
        yield f"One epoch streamed from {count:,} images", process(code)


def epochs() -> Iterator[Result]:
    for count in (5, 50):
        code = f"import smclib; smclib.train(model='resnet8', train_size=500, test_size=100, epochs={count})"
        yield f"ResNet-8 on 500 images for {count} epochs", process(code)


def checkpoints() -> Iterator[Result]:
    """Epochs short enough that a checkpoint is due as often as it can be."""
    for name, count in (("resnet8", 200), ("vgg19_bn", 24)):
        cost = smclib.train(model=name, image_size=32, train_size=256, test_size=10, epochs=count, lr=0.01)["cost"]
        yield (
            f"Waiting for checkpoints, as a share of training: {name}",
            f"{cost['checkpoint_seconds'] / cost['train_seconds']:.2%}",
        )


def own_loop() -> Iterator[Result]:
    for name, size in (("resnet8", 32), ("resnet20", 128)):
        yield (
            f"`SMC` in a user's loop, against vanilla plus one bare forward pass: {name}, batch {size}",
            _overhead(name, size),
        )


def _overhead(name: str, size: int) -> str:
    model, views, labels = smclib.build_model(name, 100), torch.randn(2, size, 3, 32, 32), torch.randint(100, (size,))
    smc, optimizer = smclib.SMC(model, 10**6), torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)

    def bare() -> torch.Tensor:
        loss = torch.nn.functional.cross_entropy(model(views[0]), labels)
        with torch.no_grad():
            model(views[1])
        return loss

    def step(loss: Callable[[], torch.Tensor]) -> None:
        optimizer.zero_grad()
        loss().backward()
        optimizer.step()

    def ours() -> torch.Tensor:
        return smc(views[0], labels, [views[1]])

    ratios = [seconds(lambda: step(ours)) / seconds(lambda: step(bare)) for _ in range(3200 // size)]
    return f"{statistics.median(ratios) - 1:+.1%}"


def explorer() -> Iterator[Result]:
    yield "Opening the explorer on its published map", process("from smclib.explorer import Explorer; Explorer()", 3)
    panel = Explorer(seed=2)  # no run with this seed is published
    yield "The explorer's Train, with vanilla to train first", f"{seconds(lambda: panel.train().join()):.1f} s"
    panel.alpha.value = 0.5
    yield "The explorer's Train, after that", f"{seconds(lambda: panel.train().join()):.1f} s"
    moves = [seconds(lambda: setattr(panel.tau, "value", panel.tau.value + 0.25)) for _ in range(30)]
    yield (
        "A slider's move, in the kernel: median, slowest",
        f"{1000 * statistics.median(moves):.0f} ms, {1000 * max(moves):.0f} ms",
    )


if __name__ == "__main__":
    out = Path(__file__).resolve().parent / "results" / "waits.jsonl"
    with tempfile.TemporaryDirectory() as scratch, out.open("w", buffering=1) as file:
        os.chdir(scratch)
        os.environ["SMC_CACHE_DIR"] = scratch
        for group in (commands, records, folders, epochs, checkpoints, own_loop, explorer):
            for what, result in group():
                print(json.dumps({"what": what, "result": result}), file=file)
                print(f"{what}: {result}", flush=True)
