"""The notebooks: what each one needs and draws, and running them with papermill."""

import json
import logging
import os
import tempfile
from collections.abc import Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import TypeAdapter, ValidationError

from smclib.errors import SMCError, say
from smclib.files import resource
from smclib.plans import yaml_files

MAX_KERNELS = 4
HEADLESS = "SMC_HEADLESS"  # set in the environment of the kernels that `execute` starts
# A short-lived kernel otherwise spends a fifth of its time searching its imported libraries for garbage.
LESS_COLLECTING = "import atexit, gc; gc.set_threshold(200_000); atexit.register(gc.freeze); del atexit, gc"


class Chapter(NamedTuple):
    path: Path
    outputs: dict[str, list[str]]  # each figure or table that it shows, and the experiments behind it

    @property
    def heading(self) -> str:
        """The first line of the notebook."""
        return "".join(json.loads(self.path.read_bytes())["cells"][0]["source"]).partition("\n")[0].lstrip("# ")


def chapters() -> list[Chapter]:
    """The notebooks that draw something for a profile, as params/shared/chapters.yaml declares them."""
    path = resource("params", "shared", "chapters.yaml")
    if not path.exists():
        raise SMCError(f"{path} is missing. Move notebooks/ and params/ aside, and run `smc init` for new copies")
    try:
        declared = TypeAdapter(dict[str, dict[str, list[str]]]).validate_python(yaml_files.read(path))
    except ValidationError:
        raise SMCError(f"{path}: write each notebook as NAME: {{OUTPUT: [EXPERIMENT, ...]}}") from None
    return [Chapter(resource("notebooks", f"{name}.ipynb"), outputs) for name, outputs in declared.items()]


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
                assert self.kernel_spec is not None
                self.kernel_spec.env[HEADLESS] = "1"
                self.kernel_spec.argv.append(f"--IPKernelApp.exec_lines={LESS_COLLECTING}")
                self.shutdown_wait_time = 1.5  # now and then a kernel that has finished hangs as it leaves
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
