import base64

import numpy as np
import pandas as pd
import pytest
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st

from smclib.plans.profile import Contrast, Profile
from smclib.report import contrasts, stats, tables, verdicts
from smclib.report.frames import METRICS

CLAIM = Contrast(claim="A beats B", experiment="x", a="A", b="B", paper="none")


def arm(name, values, model="m", status=None):
    """Runs with these values for every metric; NaN is a diverged run unless `status` says otherwise."""
    states = ["finished" if np.isfinite(value) else status or "diverged" for value in values]
    fixed = {"profile": "p", "experiment": "x", "data": "d", "role": "d", "label_noise": 0, "epochs": 1, "record": None}
    ids = [f"{name}{model}{seed}" for seed in range(len(values))]
    columns = {"arm": name, "model": model, "seed": range(len(values)), "status": states, "id": ids}
    return pd.DataFrame(columns | fixed | dict.fromkeys(METRICS, values))


def scored(name, right):
    packed = [{"correct": base64.b64encode(np.packbits(row)).decode(), "test_size": len(row)} for row in right]
    return arm(name, 100 * right.mean(axis=1)).assign(record=packed)


@given(st.integers(2, 30), st.integers(0, 10**6))
def test_the_paired_interval_is_scipys(n, seed):
    a, b = np.random.default_rng(seed).normal(70, 2, (2, n))
    ours, theirs = contrasts.difference(arm("A", a), arm("B", b)[::-1]).estimate, scipy.stats.ttest_rel(a, b)
    assert (ours.low, ours.high, ours.p) == pytest.approx((*theirs.confidence_interval(), theirs.pvalue))


def test_holm_on_a_worked_case():
    assert stats.holm([0.01, 0.04, 0.03, 0.005]) == pytest.approx([0.03, 0.06, 0.06, 0.02])
    assert stats.holm([0.9, 0.6]) == [1, 1]


@pytest.mark.parametrize("varying", ["seeds", "images"])
def test_resampling_agrees_with_scipy_when_only_one_thing_varies(varying):
    values = np.random.default_rng(0).normal(size=40)
    table = np.tile(values, (7, 1))
    expected = scipy.stats.bootstrap((values,), np.mean, method="percentile", rng=0).confidence_interval
    assert stats.resampled(table if varying == "images" else table.T) == pytest.approx(expected, abs=0.025)


@pytest.mark.parametrize("seeds", [2, 3, 10])
def test_with_no_true_difference_the_rule_errs_as_rarely_as_it_says(seeds):
    random, trials = np.random.default_rng(seeds), 20_000
    accuracies = (70 + random.normal(size=(trials, 1, seeds)) + random.normal(size=(trials, 2, seeds)) * 0.4).round(1)
    called = [
        contrasts.Difference(stats.paired(a - b), "test_accuracy", None, None, (0, 0), (seeds, seeds)).verdict()
        for a, b in accuracies
    ]
    errors = trials - called.count("inconclusive")
    assert errors > 0 and scipy.stats.binomtest(errors, trials, 0.05, "greater").pvalue > 0.01


def test_with_no_true_difference_the_primary_family_errs_as_rarely_as_it_says(monkeypatch):
    monkeypatch.setattr(stats, "RESAMPLES", 100)
    random, errors, trials = np.random.default_rng(0), 0, 100
    family = [CLAIM.model_copy(update={"a": name}) for name in "ACDE"]
    for _ in range(trials):
        ease = random.beta(2, 1, 200)
        frame = pd.concat([scored(name, random.random((10, 200)) < ease) for name in "ABCDE"])
        errors += (verdicts.judge(frame, family, primary=True).verdict != "inconclusive").any()
    assert errors <= 0.05 * trials


def test_a_primary_gain_that_rests_on_a_few_test_images_is_not_confirmed():
    b = np.tile(np.arange(100) < 50, (10, 1))
    a = b.copy()
    a[:, :10], a[:, 50:62], a[0, 99] = False, True, True
    frame = pd.concat([scored("A", a), scored("B", b)])
    assert verdicts.judge(frame, [CLAIM]).verdict[0] == "consistent"
    assert verdicts.judge(frame, [CLAIM], primary=True).verdict[0] == "inconclusive"
    a[:, 50:99] = True
    assert verdicts.judge(pd.concat([scored("A", a), scored("B", b)]), [CLAIM], primary=True).verdict[0] == "consistent"


@pytest.mark.parametrize(("gained", "lead"), [(14, "100 test images are too few to tell A and B"), (45, "A beats B")])
def test_a_comparisons_gain_must_outlast_resampled_test_images(gained, lead):
    b = np.tile(np.arange(100) < 50, (5, 1))
    a = b.copy()
    a[:, :10], a[:, 50 : 50 + gained], a[0, 99] = False, True, True
    frame = pd.concat([scored("A", a), scored("B", b)], ignore_index=True)
    frame["record"] = [{"selected": record, "test_size": 100} for record in frame.record]
    assert contrasts.between(frame, "A", "B", "selected_accuracy").sentence("A", "B", resample=True).startswith(lead)


HIGH, LOW, NAN = [75, 76.1, 77, 76], [70, 71, 72.2, 71], [np.nan]


@pytest.mark.parametrize(
    ("a", "b", "metric", "verdict"),
    [
        (HIGH, LOW, "test_accuracy", "consistent"),
        (LOW, HIGH, "test_accuracy", "contradicted"),
        (LOW, HIGH, "test_loss", "consistent"),
        (HIGH, HIGH[::-1], "test_accuracy", "inconclusive"),
        (HIGH[:1], LOW[:1], "test_accuracy", "inconclusive"),
        ([75, 76], [70, 71], "test_accuracy", "inconclusive"),
        (HIGH[:3] + NAN, LOW, "test_accuracy", "inconclusive"),
        (HIGH, LOW[:3] + NAN, "test_accuracy", "consistent"),
        (NAN * 4, LOW, "test_accuracy", "contradicted"),
        (LOW, NAN * 4, "test_accuracy", "consistent"),
        (NAN * 4, NAN * 4, "test_accuracy", "inconclusive"),
    ],
)
def test_the_rule(a, b, metric, verdict):
    assert contrasts.difference(arm("A", a), arm("B", b), metric).verdict() == verdict


def test_missing_runs_are_not_tested_and_most_models_means_the_median():
    assert contrasts.difference(arm("A", NAN * 4, status="missing"), arm("B", LOW)).verdict() == "not tested"
    a = pd.concat([arm("A", HIGH, "m"), arm("A", HIGH, "n"), arm("A", [1, 2, 3, 4], "o")])
    b = pd.concat([arm("B", LOW, model) for model in "mno"])
    assert [contrasts.difference(a, b, median=most).verdict() for most in (True, False)] == [
        "consistent",
        "contradicted",
    ]


def test_a_diverged_run_is_shown_and_in_no_mean():
    table = tables.arms(pd.concat([arm("Vanilla", [70, 72]), arm("A", [80, np.nan])]), "T")
    assert table.shown.n.tolist() == ["2", "1 (1 diverged)"]
    assert table.shown[METRICS["test_accuracy"]].tolist() == ["71.00 ± 1.41", "80.00"]
    assert "1 of 4 runs diverged" in table.note


@pytest.mark.parametrize(("epochs", "verdict"), [({}, "reproduced"), ({"epochs": 20}, "consistent")])
def test_only_the_papers_own_protocol_is_called_reproduced(epochs, verdict):
    cells = [cell for cell in Profile("paper", epochs).cells if cell.experiment == "table1"]
    rows = [
        {"id": c.run.id, "arm": c.arm, "role": c.role, "experiment": c.experiment, **c.run.config.settings()}
        for c in cells
    ]
    frame = pd.DataFrame(rows).assign(status="finished", record=None)
    frame["test_accuracy"] = (frame.arm == "SMC-2") * (5 + frame.seed / 10)
    judged = verdicts.judge(frame, verdicts.claims()[:1])
    assert (judged.verdict[0], judged.paper[0]) == (verdict, "+1.31; ahead on 6 of 6 models")


@pytest.mark.parametrize("name", ["small", "paper"])
def test_the_full_profiles_can_test_every_claim(name):
    planned = {(cell.experiment, cell.arm) for cell in Profile(name).cells}
    assert {(claim.experiment, each) for claim in verdicts.claims() for each in (claim.a, claim.b)} <= planned
