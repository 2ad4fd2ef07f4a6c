import base64

import numpy as np
import pandas as pd
import pytest
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st

from smclib import SMCError
from smclib.plans.profile import Contrast, Profile
from smclib.registry import DATASETS
from smclib.report import contrasts, frames, stats, tables, verdicts
from smclib.report.frames import METRICS
from smclib.store import Store

CLAIM = Contrast(claim="A beats B", experiment="x", a="A", b="B", paper="none")


def scored(name, right, **settings):
    """A run for each row of `right`, which says which test images it had right."""
    packed = [{"correct": base64.b64encode(np.packbits(row)).decode(), "test_size": len(row)} for row in right]
    settings = {"data": "d", "model": "m", "label_noise": 0, "epochs": 1} | settings
    facts = {"config": {}, "train_size": 1, "image_size": 1}
    columns = {"profile": "p", "experiment": "x", "role": "d", "arm": name, "status": "finished", **settings}
    return pd.DataFrame(
        columns
        | dict.fromkeys(METRICS, 100 * np.mean(row))
        | {"seed": seed, "id": f"{name}{settings}{seed}", "settings": settings | {"seed": seed}}
        | {"record": record | facts | {"selected": record}}
        for seed, (row, record) in enumerate(zip(right, packed, strict=True))
    )


def arm(name, values, status="diverged", **settings):
    """Runs with these values for every metric. NaN is a run with that status."""
    runs = scored(name, [np.arange(10_000) < round(100 * np.nan_to_num(value)) for value in values], **settings)
    return runs.assign(status=np.where(np.isnan(values), status, "finished"), **dict.fromkeys(METRICS, values))


@given(st.integers(2, 10), st.integers(0, 10**6))
def test_the_paired_interval_is_scipys(n, seed):
    a, b = np.random.default_rng(seed).normal(70, 2, (2, n))
    ours, theirs = (
        contrasts.difference(arm("A", a), arm("B", b)[::-1], "test_loss").estimate,
        scipy.stats.ttest_rel(a, b),
    )
    assert (ours.low, ours.high, ours.p) == pytest.approx((*theirs.confidence_interval(), theirs.pvalue))


def test_holm_on_a_worked_case():
    assert stats.holm([0.01, 0.04, 0.03, 0.005]) == pytest.approx([0.03, 0.06, 0.06, 0.02])
    assert stats.holm([0.9, 0.6]) == [1, 1]


@pytest.mark.parametrize("varying", ["seeds", "images"])
def test_resampling_agrees_with_scipy_when_only_one_thing_varies(varying):
    values = np.random.default_rng(0).normal(size=40)
    table = np.tile(values, (7, 1))
    expected = scipy.stats.bootstrap((values,), np.mean, method="percentile", rng=0).confidence_interval
    table = table if varying == "images" else table.T
    assert stats.resampled(table, table.shape[1]) == pytest.approx(expected, abs=0.025)


@pytest.mark.parametrize("seeds", [2, 3, 10])
def test_with_no_true_difference_the_rule_errs_as_rarely_as_it_says(seeds):
    random, trials = np.random.default_rng(seeds), 2000
    accuracies = (70 + random.normal(size=(trials, 1, seeds)) + random.normal(size=(trials, 2, seeds)) * 0.4).round(1)
    called = [
        contrasts.Difference(stats.paired(a - b), "test_accuracy", (0, 0), (seeds, seeds)).verdict()
        for a, b in accuracies
    ]
    errors = trials - called.count("cannot tell")
    assert errors > 0 and scipy.stats.binomtest(errors, trials, 0.05, "greater").pvalue > 0.01


def test_with_no_true_difference_the_primary_family_errs_as_rarely_as_it_says(monkeypatch):
    monkeypatch.setattr(stats, "RESAMPLES", 100)
    random, errors, trials = np.random.default_rng(0), 0, 20
    family = [CLAIM.model_copy(update={"a": name}) for name in "ACDE"]
    for _ in range(trials):
        ease = random.beta(2, 1, 200)
        frame = pd.concat([scored(name, random.random((10, 200)) < ease) for name in "ABCDE"])
        errors += (verdicts.judge(frame, family, primary=True).verdict != "inconclusive").any()
    assert errors <= 0.05 * trials


@pytest.mark.parametrize("metric", ["test_accuracy", "selected_accuracy", "best_accuracy"])
@pytest.mark.parametrize(
    ("gained", "sentence", "cell", "claim"),
    [(14, "The runs cannot tell A from B", "cannot tell", "inconclusive"), (45, "A beats B", "better", "consistent")],
)
def test_a_gain_must_outlast_resampled_test_images_wherever_it_is_told(metric, gained, sentence, cell, claim):
    b = np.tile(np.arange(100) < 50, (5, 1))
    a = b.copy()
    a[:, :10], a[:, 50 : 50 + gained], a[0, 99] = False, True, True
    frame, claims = pd.concat([scored("B", b), scored("A", a)]), [CLAIM.model_copy(update={"metric": metric})]
    difference = contrasts.between(frame, "A", "B", metric)
    assert difference.estimate.p < 0.001  # the seeds alone would call both a win
    assert difference.sentence("A", "B").startswith(sentence)
    assert tables.arms(frame, "T", [metric], against="B").shown.Verdict[1] == cell
    assert [verdicts.judge(frame, claims, primary).verdict[0] for primary in (False, True)] == [claim, claim]


HIGH, LOW, NAN = [75, 76.1, 77, 76], [70, 71, 72.2, 71], [np.nan]


@pytest.mark.parametrize(
    ("a", "b", "metric", "verdict"),
    [
        (HIGH, LOW, "test_accuracy", "better"),
        (LOW, HIGH, "test_accuracy", "worse"),
        (LOW, HIGH, "test_loss", "better"),
        (HIGH, HIGH[::-1], "test_accuracy", "cannot tell"),
        (HIGH[:1], LOW[:1], "test_accuracy", "cannot tell"),
        ([75, 76], [70, 71], "test_accuracy", "cannot tell"),
        (HIGH[:3] + NAN, LOW, "test_accuracy", "cannot tell"),
        (HIGH, LOW[:3] + NAN, "test_accuracy", "better"),
        (NAN * 4, LOW, "test_accuracy", "worse"),
        (LOW, NAN * 4, "test_accuracy", "better"),
        (NAN * 4, NAN * 4, "test_accuracy", "cannot tell"),
    ],
)
def test_the_rule(a, b, metric, verdict):
    assert contrasts.difference(arm("A", a), arm("B", b), metric).verdict() == verdict


def test_missing_runs_are_not_tested():
    frame = pd.concat([arm("A", NAN * 4, status="missing"), arm("B", LOW)])
    assert contrasts.between(frame, "A", "B").verdict() == verdicts.judge(frame, [CLAIM]).verdict[0] == "not tested"


@pytest.mark.parametrize(
    ("gains", "most", "verdict", "ahead"),
    [
        ([3, -0.3, -0.3, -0.3, -0.3, -0.3], False, "contradicted", "1 of 6"),
        ([3, 3, 3, 3, 3, 0.01], False, "inconclusive", "6 of 6"),
        ([3, 3, 3, 3, 3, np.nan], False, "inconclusive", "5 of 5 (1 more lack records)"),
        ([1, 1, 1, 1, 1, 1], False, "consistent", "6 of 6"),
        ([3, 3, 3, -1, -1, -1], True, "contradicted", "3 of 6"),
        ([3, 3, 3, -0.01, -1, -1], True, "inconclusive", "3 of 6"),
        ([1, 1, 1, 1, -9, -9], True, "consistent", "4 of 6"),
    ],
)
def test_all_models_and_most_models_are_counted_not_averaged(gains, most, verdict, ahead):
    frame = pd.concat(
        runs
        for model, gain in zip("mnopqr", gains, strict=True)
        for runs in (
            arm("A", np.add(LOW, [0.03, -0.03, 0.05, -0.05]) + gain, "missing", model=model),
            arm("B", LOW, model=model),
        )
    )
    judged = verdicts.judge(frame, [CLAIM.model_copy(update={"most_models": most})])
    assert verdicts.table(judged, frame, "T").shown.loc[0, ["Ahead on", "Verdict"]].tolist() == [ahead, verdict]


def test_only_seeds_are_pooled_and_whatever_varies_gets_a_column():
    swept = [arm("A", HIGH, lr=0.1, alpha=0.5), arm("A", HIGH, lr=0.1, alpha=0.9), arm("A", LOW, lr=0.001, alpha=0.5)]
    frame = pd.concat([arm("Vanilla", LOW, lr=0.1), arm("Vanilla", HIGH, lr=0.001), *swept])
    shown = tables.arms(frame, "T").shown
    assert shown[["Method", "lr", "alpha", "n", "Verdict"]].to_numpy().tolist() == [
        ["Vanilla", "0.1", "–", "4", "–"],
        ["Vanilla", "0.001", "–", "4", "–"],
        ["A", "0.1", "0.5", "4", "better"],
        ["A", "0.1", "0.9", "4", "better"],
        ["A", "0.001", "0.5", "4", "worse"],
    ]
    assert len(frames.variants(frame).categories) == 5
    with pytest.raises(SMCError, match="seed alone"):
        contrasts.between(frame, "A", "Vanilla")


def test_a_diverged_run_is_shown_and_in_no_mean():
    table = tables.arms(pd.concat([arm("Vanilla", [70, 72]), arm("A", [80, np.nan])]), "T")
    assert table.shown.n.tolist() == ["2", "1 (1 diverged)"]
    assert table.shown[METRICS["test_accuracy"]].tolist() == ["71.00 ± 1.41", "80.00"]
    assert "1 of 4 runs diverged" in table.note


@pytest.mark.parametrize(("epochs", "verdict"), [({}, "reproduced"), ({"epochs": 20}, "consistent")])
def test_only_the_papers_own_protocol_is_called_reproduced(epochs, verdict):
    frame = frames.results("paper", Profile("paper", epochs).select(["table1"]), Store())
    scores = arm("A", HIGH[:3]), arm("B", LOW[:3])
    runs = [scores[run.arm != "SMC-2"].iloc[run.seed] for run in frame.itertuples()]
    records = [run.record | {"fingerprint": DATASETS["cifar100"].fingerprint} for run in runs]
    frame = frame.assign(status="finished", record=records, test_accuracy=[run.test_accuracy for run in runs])
    judged = verdicts.judge(frame, verdicts.claims()[:1])
    assert (judged.verdict[0], judged.paper[0]) == (verdict, "+0.74 to +1.87; ahead on 6 of 6")


@pytest.mark.parametrize("name", ["small", "paper"])
def test_the_full_profiles_can_test_every_claim(name):
    frame = frames.results(name, Profile(name).cells, Store())
    for claim in verdicts.claims() + verdicts.claims("SoftTarget"):
        runs = frame[(frame.experiment == claim.experiment) & frame.arm.isin([claim.a, claim.b])]
        runs = runs[runs.model.isin(claim.models)] if name == "paper" and claim.models else runs
        assert set(runs.arm) == {claim.a, claim.b}
        assert min(map(len, frames.repeats(runs))) >= (3 if name == "paper" else 2), claim.claim
