"""What a CUDA graph needs of the step, and the proofs that guard compiling, capturing and replaying together.

Without a GPU, a graph is imitated: the step's operations are recorded once and then replayed on the same tensors, with
none of its Python. This file needs only the training core and pytest.
"""

import copy
from functools import partial

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

import smclib
from smclib import errors, methods
from smclib.data import sources, splits
from smclib.engine import checkpoints, graph, group, machine
from smclib.engine.lane import Lane
from smclib.engine.trainer import Trainer
from smclib.store import Job, Store

VARIANTS = [
    *({"method": name} for name in methods.BUILT_IN if name not in ("softtarget", "relabel")),
    {"method": "smc+relabel+mixup", "audit": True, "balance": True},
    *({"method": name} for name in ("smc-3", "smc+sam", "pskd+mixup+ema", "smc+elr+mixup+ema")),
    {"method": "softtarget", "burn_in": 1, "hold": 1},
    *({"method": "smc", "teacher": teacher} for teacher in ("same_step", "none")),
    {"method": "smc+ema", "teacher": "ema"},
    {"method": "smc", "views": "shared"},
    {"method": "smc", "optimizer": "adamw", "warmup": 1},
]
TINY = {"model": "tiny_vgg", "image_size": 8, "train_size": 70, "test_size": 50, "batch_size": 16, "epochs": 3}
each_variant = pytest.mark.parametrize("variant", VARIANTS, ids=lambda variant: "-".join(map(str, variant.values())))
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")


@pytest.fixture(autouse=True)
def nothing_said_yet():
    errors.say_once.cache_clear()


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


def imitation(work):
    work()  # as a real capture warms up
    with Recording() as recording:
        work()
    return recording.replay


def trainer(capture=None, device="cpu", lane=0, **changes):
    config = smclib.RunConfig.of(**TINY | {"precision": "float32"} | changes)
    dataset = sources.load(*config.source)
    chosen = machine.choose(config, torch.device(device), 1, 0)
    made = Trainer(config, dataset, splits.for_run(dataset, config), Lane(chosen, lane))
    made.stepper.capture = capture
    return made


def trained(made, epochs=None):
    while made.results is None and len(made.history) != epochs:
        if made.lane.is_ready(made.pause):
            made.advance()
    made.lane.drain()
    return made


def weights(made):
    return made.method.scored.state_dict()


@each_variant
@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_the_step_never_waits_for_the_host_and_never_changes(variant, precision):
    made, seen = trainer(precision=precision, **variant, epochs=2), set()

    def watched(batch):
        regular = made.position in (1, 2)
        with Recording() as recording:
            made.step(batch)
        if regular:
            state = made.step.state_dict()
            for part in state["parts"]:
                part.pop("smc", None)  # it hands out copies of what is under "carried"
            addresses = tuple(leaf.data_ptr() for leaf in tree_leaves(state) if isinstance(leaf, torch.Tensor))
            seen.add((tuple(str(call[0]) for call in recording.calls), addresses))

    made.stepper._run = watched
    trained(made)
    ((operations, _),) = seen
    forbidden = "_local_scalar_dense nonzero masked_select rand bernoulli lift_fresh unique equal"
    assert [name for name in operations if any(word in name for word in forbidden.split())] == []
    assert any("_fused_" in name for name in operations)


@each_variant
def test_every_step_but_the_first_is_replayed_and_trains_exactly_as_running_does(variant):
    replayed, eager, run = trainer(imitation, **variant), trained(trainer(**variant)), []
    trained(replayed, epochs=2)
    replayed.stepper._run = run.append
    assert trained(replayed).history == eager.history and run == []
    torch.testing.assert_close(weights(replayed), weights(eager), rtol=0, atol=0)


def compiling_with(backend, monkeypatch):
    torch.compiler.reset()
    compile = torch.compile
    monkeypatch.setattr(torch, "compile", lambda code, options, **how: compile(code, backend=backend, **how))


@pytest.mark.parametrize(("model", "pieces"), [("tiny_vgg", [4]), ("resnet20", [2, 3, 2, 3, 2])])
def test_compiling_takes_a_whole_network_or_each_shape_of_block_once_for_all_runs(model, pieces, monkeypatch):
    convolutions = []

    def counting(traced, inputs):
        convolutions.append(sum("conv2d" in str(node.target) for node in traced.graph.nodes))
        return traced

    compiling_with(counting, monkeypatch)
    settings = {"model": model, "epochs": 1, "image_size": 20}  # no map is 2 x 2, so each convolution stays one
    compiled, other = (trained(trainer(**settings, compile=True, seed=seed)) for seed in (0, 1))
    assert convolutions == pieces * 2  # the student's pass, and the teacher's
    assert compiled.stepper.compiles and other.stepper.compiles
    assert compiled.history == trained(trainer(**settings)).history


def scaled_output(traced, inputs):
    return lambda *arguments: [1.05 * output for output in traced(*arguments)]


def wrong_gradient(traced, inputs):
    return lambda *arguments: [2 * output - output.detach() for output in traced(*arguments)]


@pytest.mark.parametrize(
    ("backend", "precision"), [(scaled_output, "float32"), (wrong_gradient, "float32"), (wrong_gradient, "bfloat16")]
)
def test_the_proof_rejects_a_wrong_compilation_that_its_graph_would_repeat(backend, precision, monkeypatch, capsys):
    compiling_with(backend, monkeypatch)
    guarded = trained(trainer(imitation, compile=True, precision=precision, epochs=1))
    assert not guarded.stepper.compiles and guarded.stepper.graphs
    assert capsys.readouterr().err.count("without compiling: it changed") == 1
    assert guarded.history == trained(trainer(precision=precision, epochs=1)).history


def test_with_no_compiler_runs_train_uncompiled_and_say_so_once(tmp_path, monkeypatch, capsys):
    from torch._inductor import config, cpp_builder

    torch.compiler.reset()
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path / "compiled"))
    monkeypatch.setattr(config.cpp, "cxx", (str(tmp_path / "no-compiler"),))
    cpp_builder.cpp_compiler_search.cache_clear()
    settings = TINY | {"runs": tmp_path, "on": "cpu", "epochs": 1, "method": "vanilla"}
    first, second = (smclib.train(**settings, compile=True, seed=seed) for seed in (0, 1))
    assert not first["machine"]["compiled"] and not second["machine"]["compiled"]
    (message,) = [line for line in capsys.readouterr().err.splitlines() if "without compiling" in line]
    assert "compiler" in message
    assert first["history"] == smclib.train(**settings)["history"]


def frozen(owner, name):
    """A capture that freezes in a value that should be read at each replay."""

    def capture(made, work):
        holder = owner(made)
        live = getattr(holder, name)
        is_module = isinstance(live, torch.nn.Module)
        setattr(holder, name, copy.deepcopy(live) if is_module else tree_map_only(torch.Tensor, torch.clone, live))
        replay = imitation(work)
        setattr(holder, name, live)
        return replay

    return capture


def stale(change):
    """A capture that reads copies of some of its inputs."""

    def capture(made, work):
        made.stepper._run = lambda batch: None if copies else copies.append(change(batch))
        copies = []
        work()
        made.stepper._run = lambda batch: made.step(copies[0])
        replay = imitation(work)
        del made.stepper._run
        return replay

    return capture


def stale_teachers(made, work):
    carried = made.method.parts[0].carried

    def run(batch):
        carried.latest = copies
        made.step(batch)

    copies, made.stepper._run = tree_map_only(torch.Tensor, torch.clone, carried.latest), run
    with Recording() as recording:
        work()
    del made.stepper._run
    return recording.replay


def failing(made, work):
    work()
    raise RuntimeError("operation not permitted when stream is capturing")


WRONG = {
    "does nothing": lambda made, work: lambda: None,
    "stale inputs": stale(lambda batch: tree_map_only(torch.Tensor, torch.clone, batch)),
    "stale labels": stale(lambda batch: batch._replace(labels=batch.labels.clone())),
    "frozen learning rate": frozen(lambda made: made.step, "lr"),
    "frozen lambda": frozen(lambda made: made.method.parts[0].smc, "weight"),
    "detached momentum": frozen(lambda made: made.step, "optimizer"),
    "a part's module left behind": frozen(lambda made: made.method.parts[1], "average"),
    "stale teachers": stale_teachers,
    "failed capture": failing,
}


@pytest.mark.parametrize("fault", WRONG)
def test_the_proof_rejects_a_wrong_replay_and_training_goes_on_unharmed(fault, capsys):
    guarded = trainer(method="smc+ema")
    guarded.stepper.capture = partial(WRONG[fault], guarded)
    while guarded.position < 2:
        guarded.advance()
    assert guarded.stepper.capture is None and not trained(guarded).stepper.graphs
    (message,) = capsys.readouterr().err.splitlines()
    assert ("not permitted" if fault == "failed capture" else "without a CUDA graph: it changed") in message
    assert guarded.history == trained(trainer(method="smc+ema")).history


def swept(jobs, store):
    """Train the jobs as a worker would. Returns each run's outcome, and the most that were trained at once."""
    outcomes, most, waiting = {}, 0, list(jobs)
    runs = group.Group(lambda job, event: outcomes.update({job.run.id: event}))
    while waiting or len(runs):
        if waiting and runs.has_room:
            runs.add(waiting.pop(0), store)
        runs.turn()
        most = max(most, min(runs.size, len(runs.attempts)))
    return [outcomes[job.run.id].get("error") or store.get(job.run) for job in jobs], most


def sharing(device, names=("smc", "dlb", "elr+mixup+ema", "sam"), **changes):
    configs = [smclib.RunConfig.of(**TINY | {"method": name, "precision": "float32"} | changes) for name in names]
    return [Job(run, device, 1, shares_device=True) for run in sources.identify(configs)]


@pytest.fixture
def imitated(monkeypatch):
    """Every run on the CPU gets imitated graphs. A group's clock is the returned function, of the runs replayed."""
    build, replayed, clock = graph.Stepper.__init__, group._seconds, {}
    monkeypatch.setattr(group, "REPLAYS_A_PIECE", 1)
    monkeypatch.setattr(graph.Stepper, "__init__", lambda self, *a, **k: build(self, *a[:3], imitation, **k))
    monkeypatch.setattr(group, "_seconds", lambda runs: replayed(runs) and clock["seconds"](len(runs)))
    return lambda seconds: clock.update(seconds=seconds)


@pytest.mark.parametrize(("seconds", "most"), [(lambda n: 1, 4), (lambda n: max(1, 0.9 * n), 2)], ids=["idle", "busy"])
def test_a_group_grows_while_that_pays_and_its_trials_change_no_number(imitated, seconds, most, tmp_path):
    imitated(seconds)
    jobs = sharing("cpu")
    together, held = swept(jobs, Store(tmp_path / "together"))
    singly, _ = swept([job._replace(shares_device=False) for job in jobs], Store(tmp_path / "singly"))
    assert held == most and all(record["machine"]["graph"] for record in together)
    assert [record["history"] for record in together] == [record["history"] for record in singly]


@pytest.mark.parametrize("fault", ["slower", "interfering"])
def test_runs_that_slow_or_disturb_each_other_are_trained_singly(imitated, fault, monkeypatch, capsys, tmp_path):
    imitated(lambda n: n**2 if fault == "slower" else 1)
    if fault == "interfering":
        once, last = group._replay_varied, []

        def disturbed(made, number):
            once(made, number)
            if last and last[-1][0] is not made and last[-1][1] == number:  # as if they shared a workspace
                made.step.totals.mul_(2)
            last.append((made, number))

        monkeypatch.setattr(group, "_replay_varied", disturbed)
    sizes, resize = [], group.Group._resize
    monkeypatch.setattr(group.Group, "_resize", lambda self, new: resize(self, new) or sizes.append(self.size))
    records, _ = swept(sharing("cpu"), Store(tmp_path))
    assert (
        sizes == [2, 1, 1 if fault == "interfering" else 2, 1]
        and [record["status"] for record in records] == ["finished"] * 4
    )
    assert capsys.readouterr().err.count("one run at a time") == (fault == "interfering")


def test_no_run_joins_one_that_cannot_be_replayed(tmp_path):
    runs = group.Group(lambda job, event: None, size=4)
    runs.add(sharing("cpu")[0], Store(tmp_path))
    runs.turn()
    assert runs.attempts[0].trainer and not runs.has_room
    runs.attempts[0].trainer.stepper.capture = imitation
    assert runs.has_room
    runs.close()


def captured(**settings):
    return trainer(graph.CudaCapture(), "cuda", **settings)


@pytest.mark.gpu
@needs_gpu
@each_variant
def test_a_real_graph_trains_as_the_eager_step_does(variant):
    replayed, eager = trained(captured(lr=0.003, **variant)), trained(trainer(None, "cuda", lr=0.003, **variant))
    assert replayed.stepper.graphs
    torch.testing.assert_close(weights(replayed), weights(eager), rtol=0.02, atol=0.01)


@pytest.mark.gpu
@needs_gpu
@pytest.mark.parametrize("method", ["smc", "smc-3"])
@pytest.mark.parametrize("make", [partial(trainer, None, "cuda"), captured], ids=["eager", "graph"])
def test_teachers_beside_the_backward_pass_change_no_number(method, make, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "deterministic", True)
    beside, after = (make(method=method, model="resnet20", image_size=28, lane=lane) for lane in range(2))
    assert beside.step.side is not None
    after.step.side = None
    torch.testing.assert_close(weights(trained(beside)), weights(trained(after)), rtol=0, atol=0)


@pytest.mark.gpu
@needs_gpu
@pytest.mark.parametrize("augment", ["standard", "cutout", "autoaugment"])
def test_a_gpu_sees_the_views_that_a_cpu_sees(augment):
    here, there = (trained(trainer(None, device, augment=augment), 0).feed for device in ("cpu", "cuda"))
    for ours, theirs, _ in zip(here.batches(0, 0, 2, False), there.batches(0, 0, 2, False), range(10), strict=False):
        for a, b in zip(tree_leaves(ours), tree_leaves(theirs), strict=True):
            # AutoAugment rounds to whole grey levels, and may round a rare pixel the other way.
            assert ((a - b.cpu()).abs() > 1e-5).float().mean() <= 0.01 * (augment == "autoaugment")


@pytest.mark.gpu
@needs_gpu
@pytest.mark.parametrize("method", ["smc", "dlb", "smc+elr+mixup+ema"])
def test_a_gpu_run_resumes_from_its_checkpoint(method, tmp_path, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "deterministic", True)
    whole, resumed = (captured(method=method, lane=lane) for lane in range(2))
    writer = checkpoints.Writer(tmp_path / "checkpoint.pt")
    writer.start(trained(whole, epochs=1))
    writer.finish()
    state = checkpoints.read(writer.path, torch.device("cuda"))["trainer"]
    with resumed.lane.entered():
        resumed.load_state_dict(state)
    torch.testing.assert_close(weights(trained(whole)), weights(trained(resumed)), rtol=0, atol=1e-5)
    assert resumed.stepper.graphs


@pytest.mark.gpu
@needs_gpu
def test_a_real_group_gives_the_records_of_single_runs(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(torch.backends.cudnn, "deterministic", True)
    jobs = sharing("cuda", model="resnet20", image_size=28, train_size=1000, epochs=4)
    together, held = swept(jobs, Store(tmp_path / "together"))
    singly, _ = swept([job._replace(shares_device=False) for job in jobs], Store(tmp_path / "singly"))
    assert held > 1 and "Training" not in capsys.readouterr().err
    assert [record["history"] for record in together] == [record["history"] for record in singly]


@pytest.mark.gpu
@needs_gpu
@pytest.mark.parametrize("changes", [{}, {"augment": "cutout"}, {"augment": "autoaugment"}, {"compile": True}], ids=str)
def test_a_gpu_run_learns_with_its_defaults(changes, tmp_path):
    record = smclib.train(runs=tmp_path, model="resnet8", method="smc", epochs=10, **changes)
    assert [record["machine"][key] for key in ("device", "graph", "compiled")] == ["cuda", True, "compile" in changes]
    assert record["test_accuracy"] > 50
