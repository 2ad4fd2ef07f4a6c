"""What a CUDA graph needs of the step, and the proof that guards it.

Without a GPU, a graph is imitated: the step's operations are recorded once and then replayed on the same tensors, with
none of its Python. This file needs only the training core and pytest.
"""

from functools import partial

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

import smclib
from smclib.data import sources, splits
from smclib.engine import graph, machine, tensor_files
from smclib.engine.trainer import Trainer

VARIANTS = [
    *({"method": name} for name in ("vanilla", "lsr", "dlb", "sam", "smc", "smc-3", "smc+sam", "mixup", "elr")),
    {"method": "softtarget", "burn_in": 1, "hold": 1},
    *({"method": "smc", "teacher": teacher} for teacher in ("same_step", "none")),
    {"method": "smc", "views": "shared"},
]
each_variant = pytest.mark.parametrize("variant", VARIANTS, ids=lambda variant: "-".join(map(str, variant.values())))
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")


class Recording(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        result = operation(*args, **(kwargs or {}))
        self.calls.append((operation, args, kwargs or {}, result))
        return result

    @torch.no_grad()
    def replay(self):
        fresh = {}
        for operation, args, kwargs, result in self.calls:
            if operation.namespace == "aten":
                args, kwargs = tree_map_only(torch.Tensor, lambda tensor: fresh.get(id(tensor), tensor), (args, kwargs))
                fresh.update(zip(map(id, tree_leaves(result)), tree_leaves(operation(*args, **kwargs)), strict=True))


def imitation(step, inputs):
    with Recording() as recording:
        step(inputs)
    return recording.replay


def trainer(capture=None, device="cpu", **changes):
    settings = {"model": "tiny_vgg", "image_size": 8, "train_size": 100, "test_size": 50, "batch_size": 16, "epochs": 3}
    (run,) = sources.identify([smclib.RunConfig.of(**settings | {"precision": "float32"} | changes)])
    dataset = sources.load(run.config.data, run.config.image_size)
    chosen = machine.choose(run.config, torch.device(device), None, 0)
    made = Trainer(run, dataset, splits.for_run(dataset, run.config), chosen)
    made.stepper = graph.Stepper(made.step, capture)
    return made


def trained(made):
    while not made.finished:
        made.epoch()
    return made


@each_variant
@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_the_step_never_waits_for_the_host_and_never_changes(variant, precision):
    made, seen = trainer(precision=precision, **variant), set()

    def watched(batch, number, regular):
        made.step.method.start_step(number)
        with Recording() as recording:
            made.step(batch)
        if regular:
            operations = tuple(str(call[0]) for call in recording.calls)
            seen.add((operations, tuple(tensor.data_ptr() for _, tensor in made.step.tensors())))

    watched.preparation_seconds, made.stepper = 0, watched
    trained(made)
    ((operations, _),) = seen
    forbidden = (
        "_local_scalar_dense",
        "nonzero",
        "masked_select",
        "rand",
        "bernoulli",
        "lift_fresh",
        "unique",
        "equal",
    )
    assert [name for name in operations if any(word in name for word in forbidden)] == []
    assert any("_fused_sgd" in name for name in operations)


@each_variant
def test_replaying_trains_exactly_as_running_does(variant):
    replayed, eager = trained(trainer(imitation, **variant)), trained(trainer(**variant))
    assert replayed.stepper.replay is not None
    assert replayed.history == eager.history
    torch.testing.assert_close(replayed.model.state_dict(), eager.model.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize(("model", "pieces"), [("tiny_vgg", [4]), ("resnet20", [2, 3, 2, 3, 2])])
def test_compiling_takes_a_whole_network_or_each_shape_of_block_once(model, pieces, monkeypatch):
    convolutions = []

    def counting(traced, inputs):
        convolutions.append(sum("conv2d" in str(node.target) for node in traced.graph.nodes))
        return traced

    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=counting))
    compiled = trained(trainer(model=model, compile=True))
    assert convolutions == pieces * 2  # the student's pass, and the teacher's
    assert compiled.history == trained(trainer(model=model)).history


def frozen(owner, name):
    """A capture that freezes in a value that should be read at each replay."""

    def capture(step, inputs):
        holder = owner(step)
        live = getattr(holder, name)
        setattr(holder, name, tree_map_only(torch.Tensor, torch.clone, live))
        replay = imitation(step, inputs)
        setattr(holder, name, live)
        return replay

    return capture


def failing(step, inputs):
    step(inputs)
    raise RuntimeError("operation not permitted when stream is capturing")


WRONG = {
    "does nothing": lambda step, inputs: lambda: None,
    "stale inputs": lambda step, inputs: imitation(step, tree_map_only(torch.Tensor, torch.clone, inputs)),
    "stale labels": lambda step, inputs: imitation(step, inputs._replace(labels=inputs.labels.clone())),
    "frozen learning rate": frozen(lambda step: step, "lr"),
    "frozen lambda": frozen(lambda step: step.method.smc, "weight"),
    "detached momentum": frozen(lambda step: step, "momenta"),
    "stale teachers": frozen(lambda step: step.method.carried, "latest"),
    "failed capture": failing,
}


@pytest.mark.parametrize("fault", WRONG)
def test_the_proof_rejects_a_wrong_replay_and_training_goes_on_unharmed(fault, capsys):
    graph._say_once.cache_clear()
    guarded = trained(trainer(WRONG[fault], method="smc"))
    assert guarded.stepper.replay is None
    assert capsys.readouterr().err.count("without a CUDA graph") == 1
    assert guarded.history == trained(trainer(method="smc")).history


@pytest.mark.gpu
@needs_gpu
@each_variant
def test_a_real_graph_trains_as_the_eager_step_does(variant):
    replayed, eager = (trained(trainer(capture, "cuda", lr=0.01, **variant)) for capture in (graph.capture_cuda, None))
    assert replayed.stepper.replay is not None
    torch.testing.assert_close(replayed.model.state_dict(), eager.model.state_dict(), rtol=0.02, atol=0.01)


@pytest.mark.gpu
@needs_gpu
@pytest.mark.parametrize("method", ["smc", "smc-3"])
@pytest.mark.parametrize("capture", [None, graph.capture_cuda], ids=["eager", "graph"])
def test_teachers_beside_the_backward_pass_change_no_number(method, capture):
    with torch.backends.cudnn.flags(enabled=True, deterministic=True):
        beside, after = (trainer(capture, "cuda", method=method, model="resnet20", image_size=28) for _ in range(2))
        assert beside.step.side is not None
        after.step.side = None
        torch.testing.assert_close(*(trained(made).model.state_dict() for made in (beside, after)), rtol=0, atol=0)


@pytest.mark.gpu
@needs_gpu
@pytest.mark.parametrize("augment", ["standard", "cutout", "autoaugment"])
def test_a_gpu_sees_the_views_that_a_cpu_sees(augment):
    here, there = (trainer(None, device, augment=augment).feed.batches(0, 2, False) for device in ("cpu", "cuda"))
    for _ in range(10):
        for ours, theirs in zip(tree_leaves(next(here)), tree_leaves(next(there)), strict=True):
            # AutoAugment rounds to whole grey levels, and may round a rare pixel the other way.
            assert ((ours - theirs.cpu()).abs() > 1e-5).float().mean() <= 0.01 * (augment == "autoaugment")


@pytest.mark.gpu
@needs_gpu
@pytest.mark.parametrize("method", ["smc", "dlb", "elr"])
def test_a_gpu_run_resumes_from_its_checkpoint(method, tmp_path):
    with torch.backends.cudnn.flags(enabled=True, deterministic=True):
        whole, resumed = (trainer(graph.capture_cuda, "cuda", method=method) for _ in range(2))
        whole.epoch()
        with tensor_files.saving_behind(tmp_path / "checkpoint.pt") as save:
            save(whole.state_dict())
        resumed.load_state_dict(tensor_files.load(tmp_path / "checkpoint.pt", "cuda"))
        torch.testing.assert_close(*(trained(made).model.state_dict() for made in (whole, resumed)), rtol=0, atol=1e-5)
    assert resumed.stepper.replay is not None


@pytest.mark.gpu
@needs_gpu
@pytest.mark.parametrize("augment", ["standard", "cutout", "autoaugment"])
def test_a_gpu_run_learns_with_its_defaults(augment, tmp_path):
    record = smclib.train(runs=tmp_path, model="resnet8", method="smc", epochs=10, augment=augment)
    assert (record["machine"]["device"], record["machine"]["graph"]) == ("cuda", True)
    assert record["test_accuracy"] > 50
