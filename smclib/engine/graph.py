"""Taking each step in the fastest way that has been proved right: compiled, and replayed as one CUDA graph."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map

from smclib.engine import proof
from smclib.engine.lane import Lane
from smclib.engine.network import Network
from smclib.engine.step import Step
from smclib.errors import say_once
from smclib.methods.method import Batch

Work = Callable[[], None]
Capture = Callable[[Work], Work]  # from a function to one that repeats its operations, on the same tensors


class CudaCapture:
    """One run's graphs. They are never replayed at the same time, so they share their memory."""

    def __init__(self) -> None:
        self._pool = torch.cuda.graph_pool_handle()

    def __call__(self, work: Work) -> Work:
        for _ in range(3):  # cuDNN picks its algorithms, and the compiler finishes, before the capture
            work()
        graph, stream = torch.cuda.CUDAGraph(), torch.cuda.current_stream()
        # Another thread may be writing a checkpoint, which is no concern of this capture.
        with torch.cuda.graph(graph, self._pool, stream, capture_error_mode="thread_local"):
            work()
        return graph.replay


class Graph(NamedTuple):
    example: Batch  # for trials
    inputs: Batch  # what a replay reads
    replay: Work
    carried: list[dict[str, Tensor]]  # what each part has left for the next step


class Stepper:
    """Each shape of step has a graph of its own. Only the usual shape, with full batches, is ever compiled."""

    def __init__(self, step: Step, lane: Lane, network: Network, capture: Capture | None, whole_graphs: bool) -> None:
        self.step, self.lane, self.capture = step, lane, capture
        self.compiles = lane.machine.compiled
        self._compiler = partial(network.compiled, whole_graphs)
        self.graphs: dict[tuple[Any, ...], Graph] = {}
        self._prepared: set[tuple[Any, ...]] = set()

    def __call__(self, batch: Batch) -> bool:
        """Take the step, and say whether it was replayed."""
        graph = self.graphs.get(proof.shapes(self.step, batch))
        if graph is None:
            self._run(batch)
        else:
            self.replay(graph, batch)
        return graph is not None

    def replay(self, graph: Graph, batch: Batch) -> None:
        torch._foreach_copy_(tree_leaves(graph.inputs), tree_leaves(batch))
        graph.replay()
        self._set_carried(graph.carried)

    def _run(self, batch: Batch) -> None:
        if self.compiles and self._is_regular(batch):
            with self._compiler():
                self.step(batch)
        else:
            self.step(batch)

    def _is_regular(self, batch: Batch) -> bool:
        """Each new shape would be compiled anew, so only the common one is."""
        sizes = proof.shapes(self.step, batch)
        return bool(self._prepared) and all(self.step.config.batch_size in shape[:2] for shape in sizes)

    def prepare(self, batch: Batch) -> bool:
        """Compile and capture a step of this shape, if it is the first. Returns whether there was anything to do."""
        shapes = proof.shapes(self.step, batch)
        if shapes in self._prepared or not (self.compiles or self.capture):
            return False
        self._prepared.add(shapes)
        if self.compiles and self._is_regular(batch) and (fault := _fault_of(partial(self._prove_compiled, batch))):
            self.compiles = False
            say_once(f"Training without compiling: {fault}")
        if self.capture and (fault := _fault_of(partial(self._capture, batch, self.capture))):
            self.capture, self.graphs = None, {}
            say_once(f"Training without a CUDA graph: {fault}")
        return True

    def _prove_compiled(self, batch: Batch) -> None:
        """The compiled step must be about as near to the plain one in float32 as the plain one itself is."""
        step, machine = self.step, self.step.machine
        trial = partial(proof.trial, step, self.lane, batch, steps=1)  # more would only compound the rounding
        compiled, plain = trial(self._run), trial(step)
        step.machine = machine._replace(precision="float32")
        try:
            exact = trial(step)
        finally:
            step.machine = machine
        proof.compare(compiled, exact, plain, proof.for_compiled)

    def _capture(self, batch: Batch, capture: Capture) -> None:
        inputs, before = tree_map(torch.clone, batch), self._carried()

        def work() -> None:
            self._set_carried(before)
            self._run(inputs)

        trial = partial(proof.trial, self.step, self.lane, batch)
        expected, again = trial(self._run), trial(self._run)  # GPU kernels may add in any order, so these two differ
        with proof.undone(self.step, self.lane):
            graph = Graph(tree_map(torch.clone, batch), inputs, capture(work), self._carried())
        proof.compare(trial(partial(self.replay, graph)), expected, again)
        self.graphs[proof.shapes(self.step, batch)] = graph

    def _carried(self) -> list[dict[str, Tensor]]:
        return [dict(part.carried.latest) for part in self.step.method.parts]

    def _set_carried(self, carried: list[dict[str, Tensor]]) -> None:
        for part, latest in zip(self.step.method.parts, carried, strict=True):
            part.carried.latest = dict(latest)


def _fault_of(attempt: Work) -> str | None:
    """Why a faster way cannot be used. Running out of memory is not the way's fault, and is left to the group."""
    try:
        attempt()
    except torch.OutOfMemoryError:
        raise
    except Exception as error:
        return f"{error or type(error).__name__}".strip().splitlines()[0][:300]
    return None
