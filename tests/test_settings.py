"""Settings and profiles as people type them, and the plans that they give."""

import json
import subprocess
import sys

import pytest
from helpers import smc
from hypothesis import given
from hypothesis import strategies as st

from smclib import RunConfig, SMCError, methods
from smclib.plans.profile import Profile, distinct, parse_overrides
from smclib.store import Run

CLEAN = """\
defaults:
  model: resnet56
  weight_decay: 0.0005
  alpha: 0.9
  flip: false
  seed: [0, 1]
experiments:
  mine:
    data: cifar100
    label_noise: 0.4
    arms: [Vanilla, SMC-2]
"""


def planned(tmp_path, content, **overrides):
    (path := tmp_path / "mine.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
    return distinct(Profile(str(path), overrides).cells)


def identity(**settings):
    return Run.of(RunConfig.taking(**settings), "data").id


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("defaults", "\ufeffdefaults"), ("\n", "\r\n"), ("\n", "  \n\n"), ("0.0005", "5e-4"), ("0.9", "0,9"),
        ("0.9", "'.90'"), ("0.4", "40%"), ("0.4", "40 %"), ("SMC-2", "smc2"), ("Vanilla", "vanilla"), ("  ", "\t"),
        ("resnet56", "ResNet-56"), ("cifar100", "CIFAR-100"), (": ", ":\t"), ("false", "No"), ("[0, 1]", "[0,1,1]"),
        (": ", ":\u00a0"),
    ],
)  # fmt: skip
def test_a_typed_profile_gives_the_clean_plan(tmp_path, old, new):
    expected = planned(tmp_path, CLEAN)
    assert planned(tmp_path, CLEAN.replace(old, new)) == expected
    assert (len(expected), expected[0].config.flip, expected[0].config.weight_decay) == (4, False, 0.0005)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (CLEAN, "", "empty"),
        ("alpha", "alpah", "'alpah'; did you mean 'alpha'"),
        ("label_noise", "labelnoise", "did you mean 'label_noise'"),
        ("defaults", "default", "did you mean 'defaults'"),
        ("flip: false", "alpha: 0.5", "line 5: the key 'alpha' is repeated"),
        ("alpha: 0.9", "tau: 1,5", "tau = '1,5': the comma is ambiguous"),
        ("alpha: 0.9", "train_size: 5,000", "train_size = '5,000'"),
        ("alpha: 0.9", "lr: nan", "lr = 'nan'"),
        ("alpha: 0.9", "alpha:", "alpha = ''"),
        ("[0, 1]", "0,1", "seed = '0,1'"),
        ("[0, 1]", "[]", "seed takes one value"),
        ("0.4", "40", "label_noise = '40'"),
        ("  alpha", "\talpha", "both tabs and spaces"),
        ("resnet56", "resnet57", "did you mean 'resnet56'"),
        ("SMC-2", "SMX-2", "unknown arm 'SMX-2'; did you mean 'SMC-"),
        ("cifar100", "no/such", "no file or folder 'no/such'"),
        ("[Vanilla, SMC-2]", "[Vanilla", "line"),
        ("0.9", "!!python/object/apply:os.mkdir [made]", "alpha"),
        ("seed: [0, 1]", f"seed: {[*range(999)]}\n  lr: {[*range(1, 999)]}", "limit of 50,000 runs"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_profile_is_refused_with_its_file_key_and_cause(tmp_path, old, new, message):
    with pytest.raises(SMCError, match=rf"mine\.yaml.*{message}"):
        planned(tmp_path, CLEAN.replace(old, new))
    assert not (tmp_path / "made").exists()


def test_a_profile_in_another_encoding_is_refused(tmp_path):
    with pytest.raises(SMCError, match="save it as UTF-8"):
        planned(tmp_path, CLEAN.encode("utf-16"))


@given(
    st.floats(0, 1), st.floats(0.1, 20), st.integers(0, 10**6), st.booleans(), st.sampled_from(["smc", "dlb", "sam"])
)
def test_settings_mean_the_same_as_text_and_survive_a_record(alpha, tau, seed, flip, method):
    settings = {"alpha": alpha, "tau": tau, "seed": seed, "flip": flip, "method": method}
    config = RunConfig.taking(**settings)
    assert RunConfig.taking(**parse_overrides(f"{key}={value}" for key, value in settings.items())) == config
    assert identity(**json.loads(json.dumps(config.settings()))) == identity(**settings)


@given(
    st.sampled_from(sorted({*RunConfig.model_fields, *methods.takers()} - {"model"})),
    st.text(max_size=8) | st.none() | st.floats(),
)
def test_any_value_is_taken_or_refused_in_one_line(key, value):
    try:
        assert isinstance(RunConfig.of(**{key: value}).settings(), dict)
    except SMCError as error:
        assert key in str(error) and "\n" not in str(error)


@given(st.lists(st.integers(0, 5), min_size=1), st.lists(st.sampled_from([0.1, 0.5, 0.9]), min_size=1))
def test_a_plan_counts_each_distinct_run_once(tmp_path_factory, seeds, alphas):
    runs = planned(tmp_path_factory.mktemp("plan"), CLEAN, seed=seeds, alpha=alphas)
    assert len(runs) == len(set(seeds)) * (1 + len(set(alphas)))  # vanilla ignores alpha


def test_identity_follows_what_can_change_the_result():
    assert identity(method="vanilla", alpha=0.1, rho=1, cutout=0.1) == identity(method="SGD")
    assert identity(method="SMC-3") == identity(method="smc", channels=3) != identity(method="smc")
    changes = [{}, {"alpha": 0.1}, {"seed": 1}, {"views": "shared"}, {"threads": 1}, {"precision": "float32"}]
    assert len({identity(**change) for change in changes}) == len(changes)


def test_the_recipes():
    hundred, ten = (RunConfig.of(data=data, model="resnet56", method="smc+sam") for data in ("cifar100", "cifar10"))
    assert (hundred.tau, hundred.rho, ten.tau, ten.rho, ten.weight_decay, ten.passes) == (1.5, 0.1, 1, 0.05, 1e-4, 7)
    assert [RunConfig.of(method=method).passes for method in ("lsr", "smc", "smc3", "dlb", "sam")] == [3, 4, 5, 6, 6]


@pytest.mark.parametrize("name", ["smoke", "demo", "small", "paper"])
def test_smcs_alpha_and_tau_never_reach_dlb(name):
    configs = [cell.run.config for cell in Profile(name, {"alpha": 0.5}).cells]
    assert {(config.alpha, config.tau) for config in configs if config.method == "dlb"} == {(1, 3)}


def test_set_changes_every_run_but_leaves_sweeps_and_arms_their_meaning():
    cells = Profile("paper", {"epochs": "20", "alpha": "0.5"}).cells
    epochs = {cell.arm: cell.run.config.epochs for cell in cells}
    assert [epochs[arm] for arm in ("SMC-2", "LSR", "SAM", "Vanilla (equal compute)")] == [20, 30, 15, 27]
    assert len({cell.run.config.alpha for cell in cells if cell.experiment == "figure6a"}) == 9


def test_the_paper_plan_is_the_whole_protocol_and_needs_no_data():
    own = [cell for cell in Profile("paper").cells if cell.experiment.startswith(("table", "figure"))]
    assert len(distinct(cell for cell in own if "(" not in cell.arm)) == 426
    plan = json.loads(smc("plan", "paper", "--json").stdout)
    assert plan["total"] == len(plan["runs"]) == plan["done"] + plan["missing"] > 426


@pytest.mark.parametrize(
    ("code", "absent"),
    [
        (
            "from smclib.cli import app; app(['plan', 'paper'], standalone_mode=False)",
            "torchvision torch._dynamo pandas",
        ),
        ("from smclib.cli import app; app(['--help'], standalone_mode=False)", "torch numpy pydantic"),
        ("import smclib.engine.run", "pandas matplotlib IPython ray yaml typer"),
    ],
)
def test_each_layer_imports_only_what_it_needs(code, absent):
    check = f"{code}; import sys; print('found:', *set({absent.split()}) & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", check], text=True).endswith("found:\n")
