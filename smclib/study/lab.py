"""Starting JupyterLab on the notebooks."""

import os
import sys
from pathlib import Path
from typing import Any

from jupyter_server.services.kernels.kernelmanager import AsyncMappingKernelManager

from smclib.files import workspace


class Kernels(AsyncMappingKernelManager):
    """Kernels start where `smc lab` did, and not in notebooks/, so a relative path means the same in both."""

    def cwd_for_path(self, path: str, **options: Any) -> str:
        return str(Path.cwd())


def start(options: list[str]) -> None:
    ours = [
        "--LabApp.default_url=/lab/tree/notebooks/11_explorer.ipynb",
        f"--ServerApp.kernel_manager_class={__name__}.Kernels",
    ]
    if workspace() != Path.cwd():
        ours.append(f"--ServerApp.root_dir={workspace()}")
    sys.stdout.flush()
    os.execv(sys.executable, [sys.executable, "-m", "jupyterlab", *ours, *options])
