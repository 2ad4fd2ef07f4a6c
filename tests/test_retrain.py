"""The audit of published records."""

import json
import runpy
from pathlib import Path

import numpy as np
import pytest
from helpers import ROOT

from smclib import SMCError
from smclib.engine.run import execute
from smclib.plans.profile import Profile, distinct, needed
from smclib.report import frames, stats
from smclib.report.contrasts import signed
from smclib.store import Job, Store, read_lines
from smclib.study.folders import export

script = runpy.run_path(str(ROOT / "scripts" / "retrain.py"))
audit, seeds_spread = script["audit"], script["seeds_spread"]


@pytest.fixture
def published(tiny):
    Path("mine.yaml").write_text(json.dumps({"experiments": {"one": tiny | {"arms": ["SMC-2"], "seed": [0, 1]}}}))
    profile = Profile("mine.yaml")
    for run in distinct(profile.cells):
        execute(Job(run), Store())
    return profile, export(profile, None)[0]


def rewrite(path, change):
    records = list(read_lines(path))
    for record in records:
        change(record)
    path.write_text("\n".join(map(json.dumps, records)))


def test_honest_records_agree_and_one_changed_number_does_not(published, capsys):
    profile, path = published
    assert audit(profile, 2, 0, Store("first"))
    assert capsys.readouterr().out.count("Yes: identical") == 2 and len(list(Store("first"))) == 2
    rewrite(path, lambda record: record["history"][0].update(train_loss=1.0))
    assert not audit(profile, 1, 0, Store("second"))
    with pytest.raises(SMCError, match="cannot pick 3 of the 2"):
        audit(profile, 3, 0, Store("third"))


def test_any_published_record_can_be_picked():
    count = len(list(read_lines(ROOT / "results" / "small" / "records.jsonl")))
    with pytest.raises(SMCError, match=f"of the {count} records"):
        audit(Profile("small"), 0, 0, Store())


@pytest.mark.parametrize(("shift", "agrees"), [(0.5, True), (60, False)])
def test_on_another_machine_the_seeds_spread_is_allowed(published, shift, agrees):
    profile, path = published

    def elsewhere(record):
        record["machine"]["hardware"] = "another processor"
        record["test_accuracy"] += shift

    rewrite(path, elsewhere)
    first, _ = read_lines(path)  # two seeds alone bound the spread very loosely, so publish some more
    more = [
        first | {"id": str(n), "config": first["config"] | {"seed": n}, "test_accuracy": first["test_accuracy"] + n % 2}
        for n in range(2, 10)
    ]
    path.write_text("\n".join(map(json.dumps, [*read_lines(path), *more])))
    assert audit(profile, 1, 0, Store("scratch")) == agrees


@pytest.mark.parametrize(("arms", "seeds"), [(1, 2), (1, 10), (12, 2)])
def test_two_honest_runs_pass_the_spread_95_times_in_100(arms, seeds):
    random, passed = np.random.default_rng(0), []
    for _ in range(2000):
        records = [
            {"status": "finished", "config": {"tau": arm, "seed": seed}, "test_accuracy": random.normal(5 * arm)}
            for arm in range(arms)
            for seed in range(seeds)
        ]
        passed.append(abs(random.normal() - random.normal()) <= seeds_spread(records[0], records))
    assert np.mean(passed) == pytest.approx(0.95, abs=0.015)


def test_small_is_complete_and_its_page_gives_its_gpu_repeats_rightly():
    folder = ROOT / "results" / "small"
    accuracy = {record["id"]: record["test_accuracy"] for record in read_lines(folder / "records.jsonl")}
    profile = Profile("small")
    store = Store(published=folder / "records.jsonl")
    required, every = (
        {run.id for run in needed(profile.select(each), store)} for each in (profile.required, profile.experiments)
    )
    assert required <= accuracy.keys() <= every
    gaps = [record["test_accuracy"] - accuracy[record["id"]] for record in read_lines(folder / "repeated_on_gpu.jsonl")]
    estimate = stats.paired(gaps)
    assert f"[{signed(estimate.low)}, {signed(estimate.high)}]" in (folder / "README.md").read_text()


def test_smalls_page_gives_the_effect_of_tuning_rightly():
    folder, profile = ROOT / "results" / "small", Profile("small")
    cells = profile.select(["human_labels", "tuning"])
    runs = frames.results("small", cells, Store(published=folder / "records.jsonl")).query("seed <= 3")
    means = runs.pivot_table("test_accuracy", "arm", "experiment").dropna()
    page = (folder / "README.md").read_text()
    assert len(means) == 4 and all(f"| {plain:.1f} | {tuned:.1f} |" in page for plain, tuned in means.to_numpy())
