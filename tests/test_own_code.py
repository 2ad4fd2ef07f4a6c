"""The user's own models and methods: trained whole, resumed exactly, and never confused with an earlier version."""

import importlib
import sys
from pathlib import Path

import pytest
import torch
from helpers import job, kill_after, outcome

import smclib
from smclib import SMCError

OWN = """
import collections, copy, types
import numpy as np, smclib, torch
from torch import nn

class Net(nn.Module):
    def __init__(self, num_classes):
        super().__init__()
        self.conv, self.out = nn.Conv2d(3, 4, 3), nn.Linear(144, num_classes)
        self.conv.requires_grad_(False)

    def forward(self, x):
        return self.out(self.conv(x).view(len(x), -1))

def pair(num_classes):
    return nn.Sequential(nn.Flatten(), nn.LSTM(192, num_classes))

def headed(body, num_classes):
    return nn.Sequential(body, nn.BatchNorm2d(4), nn.Flatten(), nn.Linear(144, num_classes))

def body():
    return nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4))

def frozen(num_classes):
    return headed(body().requires_grad_(False).eval(), num_classes)

def frozen_weights(num_classes):
    return headed(body().requires_grad_(False), num_classes)

def frozen_statistics(num_classes):
    return headed(body().eval(), num_classes)

def loaded_in_eval_mode(num_classes):
    return headed(body().requires_grad_(False), num_classes).eval()

def lazy(num_classes):
    return nn.Sequential(nn.LazyConv2d(4, 3), nn.LazyBatchNorm2d(), nn.ReLU(), nn.Flatten(), nn.LazyLinear(num_classes))

Outputs = collections.namedtuple("Outputs", "logits side")

class TwoHeads(Net):
    def forward(self, x):
        logits = super().forward(x)
        return Outputs(logits, -logits) if self.training else logits

class Boxed(Net):
    def forward(self, x):
        return types.SimpleNamespace(logits=super().forward(x))

class Scaled(smclib.Method):
    def setup(self, scale: float = 1.0):
        self.scale = scale

    def loss(self, batch):
        loss, logits = super().loss(batch)
        return self.scale * loss, logits

class Alone(smclib.Method):
    def loss(self, batch):
        logits = self.logits(batch.view)
        return nn.functional.cross_entropy(logits, batch.labels), logits

class Head(smclib.Method):
    made = []

    def setup(self):
        self.layer, self.shifts = nn.Linear(10, 10), [nn.Parameter(torch.zeros(10))]
        self.made.append((self, self.layer.weight.detach().clone()))

    def loss(self, batch):
        loss, logits = super().loss(batch)
        return loss + nn.functional.cross_entropy(self.layer(logits) + self.shifts[0], batch.labels), logits

class HoldsSMC(smclib.Method):
    channels = 2

    def setup(self):
        self.smc = smclib.SMC(self.model, self.task.total_steps)

    def loss(self, batch):
        return self.smc.loss_and_logits(batch.view, batch.labels)

    def advance(self, batch, logits):
        self.smc.advance(batch.ahead)

class Hoarder(smclib.Method):
    def setup(self):
        self.means, self.recent, self.by_name = [], collections.deque(maxlen=3), collections.Counter()
        self.counts, self.last, self.squash = np.zeros(10), None, lambda x: x.tanh()
        self.numpy, self.torch = np.random.default_rng(0), torch.Generator().manual_seed(0)

    def loss(self, batch):
        loss, logits = super().loss(batch)
        pull = sum([*self.means, *self.recent]) + self.by_name["steps"] + self.counts[0] + (self.last or (0,))[0]
        noise = self.numpy.random() + torch.rand((), generator=self.torch) + torch.rand(())
        return loss + (self.squash(0.01 * pull + logits) * noise).mean(), logits

    def advance(self, batch, logits):
        self.means.append(logits.mean(dim=0))
        self.recent.append(logits[0])
        self.by_name["steps"] += 1
        self.counts[batch.labels[0]] += 1
        self.last = (logits[1], "text")

class Opaque(Scaled):
    def setup(self):
        self.seen = set()

    def start_step(self, step):
        self.seen.add(step)
        self.scale = 1 / len(self.seen)
"""


@pytest.fixture
def own(tmp_path):
    (path := tmp_path / "mine.py").write_text(OWN)
    yield path
    for name in [name for name in sys.modules if name.split(".")[0] in ("mine", "parts")]:
        del sys.modules[name]


def kept_weights(name, **settings):
    smclib.train(**settings | {"model": f"mine:{name}"}, keep="model.pt")
    return smclib.load_model("model.pt", getattr(importlib.import_module("mine"), name))


def test_own_model_trains_and_its_file_cannot_choose_code_to_run(tiny, own):
    assert kept_weights("Net", **tiny)(torch.zeros(1, 3, 8, 8)).shape == (1, 10)
    with pytest.raises(SMCError, match="build="):
        smclib.load_model("model.pt")


@pytest.mark.parametrize("method", ["smc", "sam+ema"])
@pytest.mark.parametrize("name", ["frozen", "frozen_weights", "frozen_statistics", "loaded_in_eval_mode"])
def test_a_frozen_backbones_statistics_stay_while_the_rest_move(tiny, own, name, method):
    backbone, norm, *_ = kept_weights(name, **tiny, **({"method": method} if method != "smc" else {})).network
    assert not backbone[1].running_mean.any() and norm.running_mean.any()


@pytest.mark.parametrize("name", ["lazy", "TwoHeads", "Boxed"])
def test_lazy_layers_and_wrapped_logits_train_and_predict(tiny, own, name):
    assert kept_weights(name, **tiny, method="smc+ema", lr=0.01)(torch.zeros(2, 3, 8, 8)).shape == (2, 10)
    (record,) = smclib.load_records().itertuples()
    assert record.train_accuracy > 20


@pytest.mark.parametrize("name", ["lazy", "TwoHeads", "Boxed", "frozen"])
def test_smc_in_a_plain_loop_takes_them_too(own, name, monkeypatch):
    monkeypatch.syspath_prepend(own.parent)
    model, (view, other) = getattr(importlib.import_module("mine"), name)(3), torch.randn(2, 4, 3, 8, 8)
    smc = smclib.SMC(model, 3)
    for _ in range(3):
        smc(view, torch.arange(4) % 3, [other]).backward()
    assert all(each.grad.isfinite().all() for each in model.parameters() if each.requires_grad)
    if name == "lazy":
        assert model[1].num_batches_tracked == 4  # channel B's three passes, and the one that gave it its shape


@pytest.mark.parametrize("changes", [{}, {"sam": True}, {"optimizer": "adamw"}], ids=str)
def test_a_layer_that_a_method_makes_is_trained(tiny, own, changes):
    smclib.train(**tiny, method="mine:Head", **changes)
    method, initial = importlib.import_module("mine").Head.made[-1]
    assert not torch.equal(method.layer.weight, initial) and method.shifts[0].any()


def test_a_methods_state_goes_to_the_models_device(own):
    from smclib.methods.combination import Combination
    from smclib.methods.method import Task

    model = torch.nn.Linear(2, 2, device="meta")
    method = Combination(smclib.RunConfig.of(method="mine:Head").parts, Task(model, 4, 4, 10, 0))
    assert [each.device.type for each in method.parameters] == ["meta"] * 5


@pytest.mark.parametrize("name", ["Head", "HoldsSMC", "Hoarder", "Opaque"])
def test_whatever_a_method_holds_it_resumes_exactly(tiny, own, name, capsys):
    settings = tiny | {"method": f"mine:{name}", "epochs": 4, "lr": 0.01}
    kill_after(2, job(**settings))
    assert bool(list(Path("runs").glob("checkpoints/*.pt"))) == (name != "Opaque")
    assert ("a checkpoint cannot hold" in capsys.readouterr().err) == (name == "Opaque")
    assert outcome(smclib.train(**settings)) == outcome(smclib.train(**settings, runs="alone"))


def test_own_settings_are_typed_even_without_annotations_and_may_share_a_name_with_ours(tiny, own):
    own.write_text(OWN.replace("scale: float = 1.0", "tau=1.0, on=True").replace("= scale", "= tau * on"))
    for changes in ({"tau": "0.0"}, {"options.on": "False"}):
        assert smclib.train(**tiny, method="mine:Scaled", **changes)["history"][0]["train_loss"] == 0


def test_own_method_combines_with_ours_and_takes_settings(tiny, own):
    ours = smclib.train(**tiny, method="smc+mixup+ema")
    assert smclib.train(**tiny, method="ema + mine:Scaled + mixup + smc")["history"] == ours["history"]
    assert smclib.train(**tiny, method="mine:Scaled+smc", options={"scale": "0"})["history"][0]["train_loss"] == 0


@pytest.mark.parametrize(
    "statement", ["from parts.inner.numbers import SCALE", "import parts.outer; SCALE = parts.outer.scale()"]
)
@pytest.mark.parametrize("imported_before", [False, True])
def test_editing_a_file_that_it_imports_starts_a_new_run(tiny, own, statement, imported_before, monkeypatch):
    Path("parts/inner").mkdir(parents=True)
    Path("parts/__init__.py").touch()
    Path("parts/outer.py").write_text("def scale():\n    from .inner import numbers\n    return numbers.SCALE\n")
    (numbers := Path("parts/inner/numbers.py")).write_text("SCALE = 1.0\n")
    own.write_text(f"{statement}\n" + OWN.replace("scale: float = 1.0", "scale: float = SCALE"))
    if imported_before:  # in the user's own cell, and not yet by smclib
        monkeypatch.syspath_prepend(own.parent)
        importlib.import_module("mine")
    else:
        assert smclib.train(**tiny, method="mine:Scaled")["history"][0]["train_loss"] > 0
    numbers.write_text("SCALE = 0.0\n")
    edited = smclib.train(**tiny, method="mine:Scaled")
    assert edited["history"][0]["train_loss"] == 0
    Path("unrelated.py").touch()
    assert job(**tiny, method="mine:Scaled").run.id == edited["id"]
    own.write_text(own.read_text() + "\n# a comment")
    assert job(**tiny, method="mine:Scaled").run.id != edited["id"]


def test_the_current_folder_is_searched_inside_a_checkout_too(tiny, own, monkeypatch):
    Path("params/shared").mkdir(parents=True)
    Path("params/shared/arms.yaml").touch()
    assert smclib.train(**tiny, method="mine:Scaled")["history"][0]["train_loss"] > 0
    Path("trials").mkdir()
    Path("trials/mine.py").write_text(OWN.replace("= 1.0", "= 0.0"))
    monkeypatch.chdir("trials")
    assert smclib.train(**tiny, method="mine:Scaled")["history"][0]["train_loss"] == 0


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"method": "mine:Scaled", "options.scal": "1"}, "did you mean 'scale'"),
        ({"method": "mine:Scaled", "options.scale": "big"}, "options.scale"),
        ({"method": "mine:Scaled", "alpha": "0.5"}, "only the method smc or dlb"),
        ({"method": "mine:Scaled+mine:Head"}, "would each take the loss"),
        ({"method": "mine:Alone+mixup"}, r"must call super\(\).loss"),
        ({"method": "mine:Net"}, "not a subclass"),
        ({"method": "mine:Absent"}, "Absent"),
        ({"model": "nowhere:net"}, "no module 'nowhere'"),
        ({"model": "mine:pair"}, "returned a tuple"),
    ],
)
def test_own_code_that_cannot_work_is_refused(tiny, own, changes, message):
    with pytest.raises(SMCError, match=message):
        smclib.train(**tiny | changes)
    assert not list(Path("runs").glob("records/*"))
