"""Time the suite beside both baselines, on whatever device is present.

    python benchmarks/speed.py [--models resnet8 ...] [--gpu-tests] [--out FILE]

Each measurement runs in a process of its own, and is added to the output file as soon as it is made. The images are
random pixels of CIFAR-100's shape, so no data is needed. Only the whole sweep needs more than the training core.
"""

import argparse
import importlib.util
import itertools
import json
import math
import multiprocessing
import os
import resource
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils.flop_counter import FlopCounterMode

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT))

import smclib  # noqa: E402
from smclib.data import sources  # noqa: E402
from smclib.engine import machine  # noqa: E402
from smclib.engine.group import Group  # noqa: E402
from smclib.store import Job, Store  # noqa: E402

PAPER = ["resnet8", "vgg19_bn", "resnet56", "resnet110", "preresnet110", "wrn28_10", "densenet100_12"]
# These are timed for `smc plan`, with no baselines. torchvision's resnet18 stands for every pretrained network.
OTHERS = ["resnet20", "small_vgg", "tiny_vgg", "alexnet", "resnet18", "cifar_resnet18", "cifar_resnet34"]
METHODS = [
    "vanilla",
    "lsr",
    "dlb",
    "sam",
    "smc-3",
    "smc+sam",
    "softtarget",
    "mixup",
    "elr",
    "pskd",
    "ema",
    "smc+elr+mixup+ema",
]
GROWING_SECONDS = 30  # the longest that a group is given to find its size
SECONDS = 4  # the least that a measurement should last
Row = dict[str, Any]


def random_images(count: int, side: int, tests: int = 128) -> dict[str, Any]:
    pixels = np.random.default_rng(0).integers(256, size=(count + tests, side, side, 3), dtype=np.uint8)
    labels = np.arange(count + tests) % 100
    return {"x_train": pixels[:count], "y_train": labels[:count], "x_test": pixels[count:], "y_test": labels[count:]}


def now(device: torch.device) -> float:
    if device.type == "cuda":
        torch.cuda.synchronize(device)
    return time.perf_counter()


def time_baseline(case: Row, device: torch.device) -> Row:
    import baselines

    multiprocessing.set_start_method("fork", force=True)  # as in a user's script; else each loader worker imports torch

    warnings.filterwarnings("ignore", "This DataLoader will create")  # four workers, whatever the cores
    model = smclib.build_model(case["model"], 100)
    for layer in model.modules():
        if isinstance(layer, torch.nn.Conv2d):  # the suite's faster convolution is not the baselines' to have
            layer.__class__ = torch.nn.Conv2d
    steps = getattr(baselines, case["loop"])(model, random_images(2048, 32), case["augment"], device, case["precision"])
    next(steps)
    started = now(device)
    for _ in range(20):  # until the loaders' head start is used up, or it is plain that it cannot matter
        if now(device) - started > 2 or 3 * SECONDS * case["limit"] < 8 * case["flops"] * 128:
            break
        next(steps)
    started, count = now(device), 0
    while count < 2 or time.perf_counter() - started < SECONDS:
        next(steps)
        count += 1
    return {"images_per_second": count * baselines.BATCH / (now(device) - started)}


def time_suite(case: Row, device: torch.device) -> Row:
    """Whole epochs through `smclib.train`, after a short run has warmed the process, as for the baselines."""
    on_gpu, side = device.type == "cuda", case["image_size"]
    settings = {key: case[key] for key in ("model", "method", "augment", "precision", "compile")}
    with tempfile.TemporaryDirectory() as folder:

        def run(batches: int, epochs: int, **changes: Any) -> Row:
            np.savez(f"{folder}/images.npz", **random_images(128 * batches, side))
            options = {"data": f"{folder}/images.npz", "image_size": side, "epochs": epochs, "lr": 0.01, **settings}
            record = smclib.train(runs=folder, fresh=True, on=str(device), **options | changes)
            assert record["status"] == "finished"
            return record["cost"] | {"graph": record["machine"]["graph"], "images": 128 * batches * epochs}

        cold = run(4 if on_gpu else 1, 1, compile=False)
        steps = max(2, round(SECONDS * 0.4 * case["limit"] / (4 * 128 * case["flops"])))
        epochs = 6 if case["method"] == "softtarget" else 2 if steps > 8 else 1  # long enough to refresh its targets
        batches = min(max(steps // epochs, 40 if on_gpu or case["compile"] else 2), 390 if on_gpu else 100)
        cost = run(min(batches, 2**28 // (128 * side**2)), epochs)
    return {
        "images_per_second": cost["images"] / (cost["train_seconds"] + cost["checkpoint_seconds"]),
        "evaluation_images_per_second": 128 * (epochs + 1) / cost["evaluation_seconds"],
        "startup_seconds": cold["startup_seconds"],
        "compilation_seconds": (cost if case["compile"] else cold)["compilation_seconds"],
        "passes": cost["passes"] / epochs,
        "graph": cost["graph"],
    }


def time_group(case: Row, device: torch.device) -> Row:
    """All the images of a group's runs, once it has found its size. A CPU never forms one, so there it is given two."""
    on_gpu = device.type == "cuda"
    settings = {key: case[key] for key in ("model", "method", "augment", "precision", "compile", "image_size")}

    def report(job: Job, event: Row) -> None:
        assert "outcome" not in event, event

    def steps() -> list[int]:
        trainers = [attempt.trainer for attempt in group.attempts[: group.size]]
        return [len(each.history) * batches + each.position if each else 0 for each in trainers]

    with tempfile.TemporaryDirectory() as folder:
        batches, seeds, group = 390 if on_gpu else 40, itertools.count(), Group(report, 1 if on_gpu else 2)
        np.savez(data := f"{folder}/images.npz", **random_images(128 * batches, case["image_size"]))
        (first,) = sources.identify([smclib.RunConfig.of(data=data, epochs=10_000, lr=0.01, **settings)])
        warm, growing_until = batches + 2 if on_gpu else 1, math.inf  # a GPU's first scoring chooses its kernels
        while True:
            if growing := group.has_room and time.perf_counter() < growing_until:
                run = first.of(first.config.model_copy(update={"seed": next(seeds)}), first.fingerprint)
                group.add(Job(run, str(device), shares_device=on_gpu), Store(folder))
            group.turn()
            if steps()[0] > 1:  # the first run has compiled
                growing_until = min(growing_until, time.perf_counter() + GROWING_SECONDS)
            if not growing and steps()[0] >= warm and min(steps()) > 1:
                break
        started, before = now(device), sum(steps())
        while sum(steps()) < before + 2 or time.perf_counter() - started < SECONDS:
            group.turn()
        row = {"images_per_second": 128 * (sum(steps()) - before) / (now(device) - started), "runs": len(steps())}
        group.close()
    return row


def time_sweep(case: Row, device: torch.device) -> Row:
    """Runs of the `small` profile's shape, from the command to its end. On a CPU they are fewer and shorter."""
    runs, epochs, images = case["runs"], case["epochs"], case["images"]
    defaults = {
        "data": "images.npz",
        "model": case["model"],
        "epochs": epochs,
        "batch_size": 64,
        "curve_size": images // 4,
    }
    profile = {"defaults": defaults | {"seed": list(range(runs))}, "experiments": {"timed": {"arms": ["SMC-2"]}}}
    command = [sys.executable, "-m", "smclib", "reproduce", "timed.yaml", "--no-draw", "--device", str(device)]
    with tempfile.TemporaryDirectory() as folder:
        np.savez(f"{folder}/images.npz", **random_images(images, case["image_size"], tests=images * 5 // 2))
        Path(folder, "timed.yaml").write_text(json.dumps(profile))
        path = os.pathsep.join([str(ROOT), *filter(None, [os.environ.get("PYTHONPATH")])])
        started = time.perf_counter()
        subprocess.run(command, cwd=folder, env=os.environ | {"PYTHONPATH": path}, check=True)
        seconds = time.perf_counter() - started
        assert len(list(Store(f"{folder}/runs"))) == runs
    return {"images_per_second": runs * epochs * images / seconds, "seconds": seconds}


def measure(case: Row, device: torch.device) -> Row:
    timers = {"suite": time_suite, "group": time_group, "sweep": time_sweep}
    row = timers.get(case["loop"], time_baseline)(case, device)
    host = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return case | row | {"peak_megabytes": (torch.cuda.max_memory_allocated() if device.type == "cuda" else host) >> 20}


def limit(device: torch.device, precision: str) -> float:
    """The machine's FLOP/s on one large convolution."""
    options: Row = {"device": device, "dtype": getattr(torch, precision), "memory_format": torch.channels_last}
    count = 512 if device.type == "cuda" else 32
    images, weights = torch.randn(count, 256, 32, 32).to(**options), torch.randn(256, 256, 3, 3).to(**options)
    times = []
    for _ in range(8):
        started = now(device)
        torch.conv2d(images, weights, padding=1)
        times.append(now(device) - started)
    return 2 * images.numel() * 256 * 9 / min(times)


def forward_flops(model: str, side: int) -> int:
    with torch.device("meta"), FlopCounterMode(display=False) as counter:
        smclib.build_model(model, 100).eval()(torch.zeros(1, 3, side, side))
    return counter.get_total_flops()


def cases(models: list[str], device: torch.device, compiled: list[str]) -> Iterator[Row]:
    """The most telling first, since the time may run out."""
    best = "bfloat16" if machine.has_bfloat16(device) else "float32"
    limits = {precision: limit(device, precision) for precision in {best, "float32"}}

    def case(model: str, loop: str = "suite", precision: str = best, **changes: Any) -> Row:
        side = 224 if model in ("alexnet", "resnet18") else 32
        facts = {"image_size": side, "flops": forward_flops(model, side), "limit": limits[precision]}
        usual = {"method": "smc", "augment": "standard", "compile": False}
        return {"model": model, "loop": loop, "precision": precision, **usual, **changes, **facts}

    on_gpu, in_paper = device.type == "cuda", [model for model in models if model in PAPER]
    for model in in_paper:
        yield from (case(model), case(model, "released", "float32"))
        if on_gpu or model in ("resnet8", "resnet56"):
            yield case(model, "group")
    if "small_vgg" in models:
        yield case("small_vgg", "sweep", runs=24 if on_gpu else 4, epochs=60 if on_gpu else 2, images=4000)
    for model in (model for model in compiled if model in models):
        yield from (case(model, loop, compile=True) for loop in ("suite", "group")[: 1 + on_gpu])
    yield from (case(model) for model in models if model not in PAPER)
    for model in in_paper:
        yield case(model, "careful")
        if not on_gpu and best != "float32":
            yield case(model, precision="float32")
    if "resnet8" in models:
        for augment in ("autoaugment", "cutout"):
            for loop, precision in (("suite", best), ("released", "float32"), ("careful", best)):
                yield case("resnet8", loop, precision, augment=augment)
        yield from (case("resnet8", method=method) for method in METHODS)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--models", nargs="+", default=PAPER + OTHERS, choices=PAPER + OTHERS)
    parser.add_argument("--compile", nargs="*", default=["resnet8"], metavar="MODEL", help="to time compiled too")
    parser.add_argument("--device")
    parser.add_argument("--gpu-tests", action="store_true", help="run the GPU tests first (needs pytest)")
    parser.add_argument("--minutes", type=float, help="start no measurement after this long")
    parser.add_argument("--out", type=Path, help="default: cpu, cpu-float32 or cuda.jsonl in benchmarks/results")
    arguments, started = parser.parse_args(), time.monotonic()
    device = machine.find_device(arguments.device)
    kind = device.type + ("-float32" if device.type == "cpu" and not machine.has_bfloat16(device) else "")
    out = arguments.out or ROOT / "benchmarks" / "results" / f"{kind}.jsonl"
    out.parent.mkdir(parents=True, exist_ok=True)
    if arguments.gpu_tests:
        if importlib.util.find_spec("pytest") is None:
            parser.error("--gpu-tests needs pytest; install it")
        with out.with_suffix(".tests.txt").open("w") as log:
            tests = ["-m", "gpu", "--noconftest", "--verbose", "--no-header", "tests/test_graph.py"]
            subprocess.run([sys.executable, "-m", "pytest", *tests], cwd=ROOT, stdout=log, stderr=log)
        print("GPU tests:", Path(log.name).read_text().splitlines()[-1], flush=True)
    setting = {"device": device.type, "hardware": machine.hardware(device), "threads": torch.get_num_threads()}
    context = multiprocessing.get_context("forkserver")  # a clean process each time, without importing torch again
    context.set_forkserver_preload(["torch", "torchvision"])
    earlier = out.read_text().splitlines() if out.exists() else []
    others = [row for row in map(json.loads, earlier) if row["model"] not in arguments.models]
    with out.open("w", buffering=1) as file:  # the rows of models that are not timed again stay
        file.writelines(f"{json.dumps(row)}\n" for row in others if setting.items() <= row.items())
        for case in cases(arguments.models, device, arguments.compile):
            if arguments.minutes and time.monotonic() - started > 60 * arguments.minutes:
                break
            with ProcessPoolExecutor(1, context) as pool:
                task = pool.submit(measure, case, device)
            if error := task.exception():  # time on a GPU is scarce, so the other cases go on
                print(case["model"], case["loop"], f"failed: {error!r}", flush=True)
                continue
            row = task.result()
            print(json.dumps(row | setting | {"torch": torch.__version__}), file=file)
            names = (row[key] for key in ("model", "loop", "precision", "method", "augment"))
            print(*names, "compiled" * row["compile"], f"{row['images_per_second']:,.1f} images/s", flush=True)


if __name__ == "__main__":
    main()
