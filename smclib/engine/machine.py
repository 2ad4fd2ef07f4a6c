"""The choices that depend on the machine. They change the rounding of a result, and nothing else."""

import ctypes
import platform
import re
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

import smclib
from smclib.errors import SMCError
from smclib.recipe import RunConfig
from smclib.registry import MODELS

STEPS_THAT_REPAY_COMPILING = 50_000  # on an H200, 25 to 40 s of compiling save 0.7 to 1 ms a step


class Machine(NamedTuple):
    device: torch.device
    precision: str
    threads: int
    compiled: bool

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, self.precision == "bfloat16", cache_enabled=False)

    @contextmanager
    def compiler(self, on: bool) -> Iterator[None]:
        """Each new shape would be compiled anew, so the compiler is on only within regular steps."""
        with ExitStack() as settings:
            if self.compiled:
                settings.enter_context(torch.compiler.set_stance("default" if on else "force_eager"))
                settings.enter_context(torch._dynamo.config.patch(cache_size_limit=32))  # shapes of block, by passes
            yield

    def describe(self) -> dict[str, Any]:
        return {**self._asdict(), "device": self.device.type, "hardware": hardware(self.device)}


def find_device(name: str | None) -> torch.device:
    """The named device, checked; with no name, CUDA if there is one, else the CPU."""
    if name is None:
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        return torch.ones(1, device=name.lower()).nonzero().device  # only a working device can say what is zero
    except (RuntimeError, AssertionError, ImportError) as error:
        raise SMCError(f"the device {name!r} cannot be used here: {str(error).splitlines()[0][:200]}") from None


def has_bfloat16(device: torch.device) -> bool:
    """Whether the hardware computes in bfloat16. Emulated, it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    return device.type == "cpu" and torch.backends.mkldnn.is_available() and torch.cpu._is_avx512_bf16_supported()


def choose(config: RunConfig, device: torch.device, threads: int | None, total_steps: int) -> Machine:
    """What the config pins, and for the rest what is fastest here."""
    precision = config.precision or ("bfloat16" if has_bfloat16(device) else "float32")
    repays = device.type == "cuda" and config.model in MODELS and total_steps >= STEPS_THAT_REPAY_COMPILING
    compiled = repays if config.compile is None else config.compile
    return Machine(device, precision, config.threads or threads or torch.get_num_threads(), compiled)


@contextmanager
def configured(machine: Machine) -> Iterator[None]:
    """Set the process up for a run, and give the caller its threads and random state back afterwards."""
    _keep_freed_memory()
    on_gpu = machine.device.type == "cuda"
    threads, benchmark = torch.get_num_threads(), torch.backends.cudnn.benchmark
    torch.set_num_threads(machine.threads)
    torch.backends.cudnn.benchmark = True
    try:
        with (
            torch.random.fork_rng([machine.device] if on_gpu else []),
            torch.cuda.device(machine.device if on_gpu else -1),
        ):
            yield
    finally:
        torch.set_num_threads(threads)
        torch.backends.cudnn.benchmark = benchmark


@cache
def _keep_freed_memory() -> None:
    """Stop glibc from handing each large activation back to the system, to be faulted in again on the next step."""
    if platform.libc_ver()[0] == "glibc":
        mallopt, trim_threshold, mmap_max = ctypes.CDLL(None).mallopt, -1, -4
        mallopt(trim_threshold, 2**31 - 1)
        mallopt(mmap_max, 0)


def hardware(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    info = Path("/proc/cpuinfo")
    name = re.search(r"model name\s*: (.+)", info.read_text()) if info.exists() else None
    return name[1] if name else platform.processor() or platform.machine()


@cache
def software() -> dict[str, Any]:
    """The versions and the commit that go into a record."""
    root, commit = Path(smclib.__file__).parents[1], None
    if (root / ".git").exists():
        command = "git rev-parse --short=12 HEAD"
        commit = subprocess.run(command, shell=True, cwd=root, capture_output=True, text=True).stdout.strip() or None
    versions = {"smclib": smclib.__version__, "python": platform.python_version(), "numpy": np.__version__}
    return {"versions": versions | {"torch": str(torch.__version__)}, "commit": commit}
