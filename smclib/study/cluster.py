"""A sweep on a Ray cluster. Nodes need smclib installed, but no shared disk: data goes out, and records come back."""

import logging
import tempfile
import time
from collections import deque
from contextlib import ExitStack
from typing import Any

from smclib.data import sources
from smclib.data.dataset import Dataset
from smclib.errors import SMCError, say
from smclib.files import replacing
from smclib.store import Job, Record, Store
from smclib.study.sweep import Listener
from smclib.study.worker import Event, attempt

RETRIES = 3  # for a run whose node or process was lost; an error in the run itself is reported at once


def _on_node(job: Job, dataset: Dataset | None) -> tuple[Event, Record | None, bytes | None]:
    with tempfile.TemporaryDirectory() as folder:
        store = Store(folder)
        event = attempt(job, store, lambda event: None, dataset)
        model = store.model_path(job.run)
        return event, store.get(job.run), model.read_bytes() if model.exists() else None


def _portable(data: str, image_size: int | None) -> Dataset | None:
    """The data set with its pixels inside it. ImageNet is too large to send, so each node reads its own."""
    if data == "imagenet":
        return None
    return sources.load(data, image_size).in_memory()


def on_cluster(jobs: list[Job], store: Store, address: str, listener: Listener) -> None:
    from smclib.engine.run import check

    if address in ("", "local"):  # Ray would start a cluster of its own
        raise SMCError("--ray takes the address of a running cluster; leave it out to use this machine")
    try:
        import ray
    except ImportError:
        raise SMCError('--ray needs Ray: in the checkout, run pip install ".[ray]"') from None
    check(job.run for job in jobs)
    with ExitStack() as cleanup:
        try:
            ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
        except (ConnectionError, ValueError) as error:
            raise SMCError(f"cannot reach a Ray cluster at {address}: {error}") from None
        cleanup.callback(ray.shutdown)
        _drive(ray, deque(jobs), store, listener, cleanup)


def _drive(ray: Any, waiting: deque[Job], store: Store, listener: Listener, cleanup: ExitStack) -> None:
    resources = ray.cluster_resources()
    gpus = int(resources.get("GPU", 0))
    threads = max(1, int(resources.get("CPU", 1)) // gpus // 2) if gpus else 1
    say(f"Training {len(waiting)} runs on Ray: {f'{gpus} GPUs' if gpus else 'no GPU, so a core for each run'}.")
    task = ray.remote(max_retries=RETRIES, num_gpus=int(gpus > 0))(_on_node)
    keys = {(job.run.config.data, job.run.config.image_size) for job in waiting}
    shipped = {key: ray.put(_portable(*key)) for key in keys}
    running: dict[Any, tuple[Job, ExitStack]] = {}
    while waiting or running:
        # Claim only what the cluster can start, so that other invocations can share the rest.
        room = max(1, int(ray.cluster_resources().get("GPU" if gpus else "CPU", 0))) - len(running)
        for _ in range(len(waiting)):
            if room <= 0:
                break
            job, lock = waiting.popleft(), cleanup.enter_context(ExitStack())
            config = job.run.config
            if not lock.enter_context(store.claim(job.run, wait=False)):
                waiting.append(job._replace(fresh=False))
            elif store.is_done(job):
                listener(job, {"outcome": "reused"})
            else:
                sized = task.options(num_cpus=config.threads or threads)
                running[sized.remote(job._replace(threads=threads), shipped[config.data, config.image_size])] = (
                    job,
                    lock,
                )
                room -= 1
                continue
            lock.close()
        if not running:
            time.sleep(1)
        for finished in ray.wait(list(running), timeout=5)[0]:
            job, lock = running.pop(finished)
            with lock:
                listener(job, _collect(ray, finished, job, store))


def _collect(ray: Any, result: Any, job: Job, store: Store) -> Event:
    try:
        event, record, model = ray.get(result)
    except ray.exceptions.RayError as error:
        return {"outcome": "failed", "cause": f"{type(error).__name__}: {str(error).strip().splitlines()[-1]}"}
    if model is not None:
        with replacing(store.model_path(job.run)) as file:
            file.write(model)
    if record is not None:
        store.put(job, record)
    return event
