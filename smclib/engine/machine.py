"""The choices that depend on the machine. They change the rounding of a result, and nothing else."""

import ctypes
import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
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

    def describe(self) -> dict[str, Any]:
        return {**self._asdict(), "device": self.device.type, "hardware": hardware(self.device)}


def find_device(name: str | None) -> torch.device:
    """The named device, checked. With no name it is the GPU, or the CPU if this machine has no NVIDIA GPU."""
    if name is None:
        name = "cuda" if torch.cuda.is_available() or _nvidia_gpu() else "cpu"
    try:
        return torch.ones(1, device=name.lower()).nonzero().device  # run one small kernel, to prove that it works
    except (RuntimeError, AssertionError, ImportError) as error:
        message = f"the device {name!r} cannot be used here: {str(error).splitlines()[0][:200]}"
        if name.lower() in ("cuda", "cuda:0") and "out of memory" not in message and (gpu := _nvidia_gpu()):
            message += f"\n{_remedy(*gpu)}\nOr pass --device cpu to train without it."
        raise SMCError(message) from None


def _nvidia_gpu() -> list[str]:
    """The first GPU's name, driver version and compute capability, unless there is none or the user has hidden it."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1", "NoDevFiles") or not shutil.which("nvidia-smi"):
        return []
    query = ["nvidia-smi", "--query-gpu=name,driver_version,compute_cap", "--format=csv,noheader"]
    answer = subprocess.run(query, capture_output=True, text=True).stdout
    found = re.match(r"(.+), (\d+)[\d.]*, (\d+\.\d+)", answer)
    return list(found.groups()) if found else []


def _remedy(name: str, driver: str, capability: str) -> str:
    """CUDA 13 needs driver 580 and capability 7.5. CUDA 12.6 needs driver 525, and stops at capability 9."""
    facts = f"This machine has a {name}, with driver {driver}."
    needed = 580 if float(capability) >= 10 else 525
    if int(driver) < needed:
        return f"{facts} Update its driver to version {needed} or later."
    build = "cu130" if int(driver) >= 580 and float(capability) >= 7.5 else "cu126"
    pip = f"{shlex.quote(sys.executable)} -m pip"
    # No version is named, so pip takes the last that has this build. For CUDA 12.6 that is torch 2.14.
    install = f"{pip} install torch torchvision --index-url https://download.pytorch.org/whl/{build}"
    return f"{facts} Install the build of torch that suits it:\n  {pip} uninstall -y torch torchvision && {install}"


def has_bfloat16(device: torch.device) -> bool:
    """Whether the hardware computes in bfloat16. Emulated, it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    return device.type == "cpu" and torch.backends.mkldnn.is_available() and torch.cpu._is_avx512_bf16_supported()


def compiles(config: RunConfig, on_gpu: bool, total_steps: float) -> bool:
    repays = on_gpu and config.model in MODELS and total_steps >= STEPS_THAT_REPAY_COMPILING
    return repays if config.compile is None else config.compile


def choose(config: RunConfig, device: torch.device, threads: int | None, total_steps: int) -> Machine:
    """What the config pins, and for the rest what is fastest here."""
    _keep_freed_memory()
    precision = config.precision or ("bfloat16" if has_bfloat16(device) else "float32")
    compiled = compiles(config, device.type == "cuda", total_steps)
    return Machine(device, precision, config.threads or threads or torch.get_num_threads(), compiled)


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
