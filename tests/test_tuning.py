"""Tuning on equal budgets."""

import json
from pathlib import Path

import pytest
from helpers import ROOT, smc

from smclib import SMCError
from smclib.plans import tuning
from smclib.plans.profile import Profile, needed
from smclib.report import frames
from smclib.store import Store, read_lines

PROFILE = """
defaults: {model: tiny_vgg, image_size: 8, train_size: 100, test_size: 50, epochs: 2, val_fraction: 0.3, seed: [0, 1]}
experiments:
  search: {arms: [Vanilla, SMC-2], trials: 3}
"""


def cells(text=PROFILE, **changes):
    Path("mine.yaml").write_text(text)
    return Profile("mine.yaml").select(["search"], changes)


class OnlyValidation(dict):
    def __getitem__(self, key):
        assert key in ("selected", "val_accuracy"), f"tuning read {key}"
        return super().__getitem__(key)

    def get(self, key, default=None):
        assert key.startswith("val_"), f"tuning read {key}"
        return super().get(key, default)


def scored(planned, scores):
    store = Store()
    for run, score in zip(planned.trials, scores, strict=False):
        selected = OnlyValidation(val_accuracy=score, test_accuracy=100 - score) if score else None
        store.published[run.id] = OnlyValidation(selected=selected, test_accuracy=100 - (score or 0))
    return store


def test_the_winner_is_chosen_without_reading_a_test_score():
    planned = cells()[-1]
    for scores, winner in (([50, 70, 60], 1), ([None, 10, 10], 1), ([90, 70, None], 0)):  # None diverged
        (cell,) = tuning.decided([planned], scored(planned, scores))
        assert cell.run.config == planned.trials[winner].config.model_copy(update={"seed": 1})
    (waiting,) = tuning.decided([planned], store := scored(planned, [50, 70]))
    assert waiting.run.id.startswith(tuning.UNDECIDED) and store.get(waiting.run) is None


def test_each_method_gets_the_same_budget_within_its_own_ranges():
    vanilla, *_, ours = ([run.config for run in cell.trials] for cell in cells(trials=8))
    assert [(c.lr, c.weight_decay, c.seed) for c in vanilla] == [(c.lr, c.weight_decay, c.seed) for c in ours]
    assert all(0.02 <= c.lr <= 0.3 and 0.3 <= c.alpha <= 1 and 0.5 <= c.tau <= 4 and c.seed > 1 for c in ours)
    edges = [0.02 * 15 ** (i / 4) for i in range(5)]  # quasi-random: two trials in each quarter of the range
    assert [sum(edges[i] <= c.lr < edges[i + 1] for c in ours) for i in range(4)] == [2] * 4
    assert [run.config for run in cells()[-1].trials] == ours[:3]  # so more trials reuse the earlier ones


def test_an_arms_seeds_share_one_search_and_a_swept_setting_gets_its_own():
    planned = cells(arms=["SMC-2"], label_noise=[0, 0.4])
    searches = {(cell.run.config.label_noise, id(cell.trials)) for cell in planned}
    assert len(planned) == 4 and len(searches) == 2
    assert all(run.config.label_noise == cell.run.config.label_noise for cell in planned for run in cell.trials)


def test_a_setting_that_the_user_gave_is_not_searched():
    configs = [run.config for run in cells(lr=0.05, tau=2)[-1].trials]
    assert {(c.lr, c.tau) for c in configs} == {(0.05, 2)} and len({c.alpha for c in configs}) == 3


def test_a_method_of_the_users_own_is_tuned_over_its_ranges():
    Path("mine.py").write_text(
        "import smclib\nclass Mine(smclib.Method):\n    search_ranges = {'depth': (1, 9)}\n"
        "    def setup(self, depth: int = 2): pass\n"
    )
    depths = [run.config.options["depth"] for run in cells(arms=[{"Mine": {"method": "mine:Mine"}}])[0].trials]
    assert len(set(depths)) > 1 and set(depths) <= set(range(1, 10))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"trials": 0}, "trials"),
        ({"trials": 1001}, "from 1 to 1,000"),
        ({"val_fraction": 0}, "validation"),
        ({"lr": 0.1, "weight_decay": 0}, "no effect"),
    ],
)
def test_tuning_that_cannot_work_is_refused(changes, message):
    with pytest.raises(SMCError, match=message):
        cells(**changes)


def test_trials_are_planned_trained_drawn_and_reused():
    planned = cells()
    assert json.loads(smc("plan", "mine.yaml", "--json").stdout)["missing"] == 10
    result = smc("reproduce", "mine.yaml")
    assert result.returncode == 0, result.stderr
    assert {"search.md", "search_trials.png"} <= {path.name for path in Path("figures/mine").iterdir()}
    assert {run.id for run in needed(planned, Store())} == {record["id"] for record in Store()}
    trials, finals = frames.trials("", planned, Store()), frames.results("", planned, Store())
    for arm, tried in trials.groupby("arm"):
        assert tried.best_so_far.tolist() == tried.val_accuracy.cummax().tolist()
        assert finals[finals.arm == arm].lr.tolist() == [tried.lr[tried.val_accuracy.idxmax()]] * 2


def test_the_best_score_so_far_passes_over_a_diverged_trial_and_ends_at_a_missing_one():
    planned, store = cells(arms=["Vanilla"], trials=5), Store()
    like = next(read_lines(ROOT / "results" / "demo" / "records.jsonl"))
    for number, score in {0: 50, 1: None, 2: 60, 4: 70}.items():
        status = "finished" if score else "diverged"
        store.published[planned[0].trials[number].id] = like | {"status": status, "selected": {"val_accuracy": score}}
    assert frames.trials("", planned, store).best_so_far.fillna(0).tolist() == [50, 50, 60, 0, 0]
