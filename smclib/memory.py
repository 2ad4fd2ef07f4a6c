"""How much memory this process may use."""

from contextlib import suppress
from pathlib import Path

import psutil


def allowed_bytes(root: Path = Path("/")) -> int:
    """A container or a Slurm job may be allowed less than the machine has, by its own cgroup or by one above it."""
    limits, listing = [psutil.virtual_memory().total], root / "proc/self/cgroup"
    files = {"": "{}/memory.max", "memory": "memory/{}/memory.limit_in_bytes"}  # cgroups of version 2, and of 1
    for line in listing.read_text().splitlines() if listing.exists() else ():
        _, controller, path = line.split(":", 2)
        for folder in (Path(path), *Path(path).parents) if controller in files else ():
            with suppress(OSError, ValueError):  # it has no limit
                limits.append(int(Path(f"{root}/sys/fs/cgroup/{files[controller].format(folder)}").read_text()))
    return min(limits)
