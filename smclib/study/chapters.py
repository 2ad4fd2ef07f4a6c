"""The notebooks: what each one reads and draws, and running them with papermill."""

import json
import logging
import os
import re
import tempfile
from collections.abc import Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from smclib.errors import SMCError, say
from smclib.files import resource

MAX_KERNELS = 4


class Chapter(NamedTuple):
    path: Path
    experiments: list[str]  # the names in its study.results(...) calls
    outputs: list[str]  # and in its study.show(...) calls
    reads_all: bool  # whether it calls study.results() with no name


def chapters() -> list[Chapter]:
    """The notebooks that draw something for a profile, in order."""
    found = []
    for path in sorted(resource("notebooks").glob("*.ipynb")):
        try:
            cells = json.loads(path.read_bytes())["cells"]
        except (ValueError, KeyError):
            raise SMCError(f"{path} is not a valid notebook") from None
        code = "\n".join("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code")
        experiments = re.findall(r"\w+", " ".join(re.findall(r"study\.results\(([^)]*)\)", code)))
        if outputs := re.findall(r"""study\.show\(\s*["'](\w+)""", code):
            found.append(Chapter(path, experiments, outputs, "study.results()" in code))
    return found


def execute(paths: Sequence[Path], folder: Path, parameters: dict[str, Any]) -> None:
    """Run the notebooks side by side, writing their executed copies to `folder`. The first failure stops them all."""
    import papermill
    from jupyter_client.kernelspec import KernelSpecManager
    from jupyter_client.manager import AsyncKernelManager

    logging.getLogger("papermill").setLevel(logging.CRITICAL)
    kernels: list[Any] = []

    def run(path: Path, sockets: str) -> None:
        class Manager(AsyncKernelManager):
            def __init__(self, **options: Any) -> None:
                # With no folders to search, the only kernel is this interpreter's own. Socket files, unlike ports,
                # cannot be taken by another kernel that is starting, or reached by another user.
                options |= {"transport": "ipc", "ip": f"{sockets}/{paths.index(path)}"} if os.name == "posix" else {}
                super().__init__(kernel_spec_manager=KernelSpecManager(kernel_dirs=[]), **options)
                kernels.append(self)

            async def _async_interrupt_kernel(self) -> None:
                """Shutting down would interrupt first, and an idle kernel answers that with an error message."""

        try:
            papermill.execute_notebook(
                path, folder / path.name, parameters, kernel_name="python3", progress_bar=False,
                request_save_on_cell_execute=False, kernel_manager_class=Manager, store_widget_state=False,
            )  # fmt: skip
        except Exception as error:
            cause = f"{getattr(error, 'ename', type(error).__name__)}: {getattr(error, 'evalue', error)}"
            raise SMCError(f"the notebook {path.name} failed: {cause}. See {folder / path.name}") from None
        say(f"Ran {path.name}")

    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as sockets, ThreadPoolExecutor(min(MAX_KERNELS, os.cpu_count() or 1)) as pool:
        tasks = [pool.submit(run, path, sockets) for path in paths]
        try:
            for task in wait(tasks, return_when=FIRST_EXCEPTION).done:
                task.result()
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
            while not all(task.done() for task in tasks):  # a kernel may be only just starting
                for kernel in kernels:
                    with suppress(AttributeError):  # it has no process yet, or no longer
                        kernel.provisioner.process.kill()
                wait(tasks, timeout=0.2)
