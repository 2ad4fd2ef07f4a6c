"""What the chapters plot and say, with their cells run in this process."""

import json
import re
import runpy
from pathlib import Path

import nbformat
import numpy as np
import pandas as pd
import pytest
import torch
from helpers import ROOT
from matplotlib.figure import Figure

import smclib
from smclib import SMCError
from smclib.cli import app
from smclib.engine.run import execute
from smclib.plans.profile import Profile, distinct
from smclib.report import contrasts, frames, page, tables
from smclib.smc import kl_share
from smclib.store import Job, Store, read_lines, serialise
from smclib.study import study as studies
from smclib.study.chapters import chapters
from smclib.study.reproduce import select

SMALL = ROOT / "results" / "small" / "records.jsonl"
RECORDS = {record["id"]: record for record in read_lines(SMALL)}


def run(numbers, replace=("", ""), **parameters):
    """Run these chapters, and return what they show by name. Their sentences are under "said"."""
    shown, threads = {"said": []}, torch.get_num_threads()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(studies.Study, "show", lambda _, name, output: shown.update({name: output}))
        patch.setattr(studies, "display", lambda text: shown["said"].append(text.data))
        for number in numbers:
            names = {}
            for cell in nbformat.read(chapters()[number - 1].path, 4).cells:
                if cell.cell_type == "code":
                    exec(cell.source.replace(*replace), names)
                    if cell.metadata.get("tags"):
                        names |= {"train": False} | parameters
    torch.set_num_threads(threads)
    return shown


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    return run(range(1, len(chapters()) + 1), runs=tmp_path_factory.mktemp("runs"))


@pytest.fixture
def here(monkeypatch):
    """Train in this process, and keep the list of what was trained."""
    trained = []

    def launch(cells, store):
        trained.extend(each for each in distinct(cells) if execute(Job(each, threads=1), store) == "trained")

    monkeypatch.setattr(studies, "launch", launch)
    monkeypatch.setattr(studies, "display", lambda _: None)
    return trained


def records(experiment, arm, **settings):
    found = [RECORDS[cell.run.id] for cell in Profile("small").select([experiment]) if cell.arm == arm]
    return [record for record in found if settings.items() <= record["config"].items()]


def mean(found, *keys):
    return np.mean([record[keys[0]] if len(keys) == 1 else record[keys[0]][keys[1]] for record in found])


def bars(ax):
    return [bar.get_height() for bar in sorted(ax.patches, key=lambda bar: bar.get_x()) if bar.get_width()]


def lines(ax, points):
    return [list(line.get_ydata()) for line in ax.lines if len(line.get_ydata()) == points]


def curve(record):
    return [entry["test_accuracy"] for entry in record["history"]]


def test_the_chapters_show_what_is_declared_and_the_committed_tables_are_what_the_records_give(small):
    assert small.keys() - {"said"} == {name for chapter in chapters() for name in chapter.outputs}
    for name, output in small.items():
        if hasattr(output, "to_csv"):
            output.save(Path(name))
    Path("conclusion.md").write_text(small["conclusion"])
    redrawn, committed = (
        {path.name: path.read_text() for path in folder.iterdir() if path.suffix in (".csv", ".md", ".tex")}
        for folder in (Path(), ROOT / "figures" / "small")
    )
    assert redrawn == committed and "table1.md" in committed


def test_figure_2_plots_the_weights_that_training_uses(small):
    shares = np.array([kl_share(0.9, step / 100) for step in range(101)])
    np.testing.assert_allclose(lines(small["figure2"].axes[0], 101), [1 - shares, shares], atol=1e-12)


def test_figure_3_plots_the_records(small):
    left, right = small["figure3"].axes
    arms = [records("figure3", arm) for arm in ("Vanilla", "SMC-2")]
    assert bars(left) == [arm[seed]["test_accuracy"] for seed in range(3) for arm in arms]
    np.testing.assert_allclose(lines(right, 30), [np.mean([curve(record) for record in arm], axis=0) for arm in arms])


def test_the_tuning_figure_plots_the_trials_validation_scores(small):
    searches = {cell.arm: cell.trials for cell in Profile("small").select(["tuning"])}
    scores = [[RECORDS[trial.id]["selected"]["val_accuracy"] for trial in trials] for trials in searches.values()]
    figure = small["tuning_trials"]
    np.testing.assert_allclose(lines(figure.axes[0], 8), np.maximum.accumulate(scores, axis=1))
    note = " ".join(figure.get_supxlabel().split())
    assert "400 validation images" in note and "Test curves" not in note


def test_a_table_speaks_of_the_test_curves_only_if_it_reads_them(small):
    assert "Test curves" in small["recipe_human"].note and "Test curves" not in small["recipe_pieces"].note


@pytest.mark.parametrize("name", ["figure4", "figure5"])
def test_figures_4_and_5_plot_the_records(small, name):
    cells = [records(name, arm, label_noise=noise) for noise in (0.1, 0.2, 0.3, 0.4) for arm in ("Vanilla", "SMC-2")]
    peak, last = small[name].axes
    assert bars(peak) == pytest.approx([mean(cell, "best", "test_accuracy") for cell in cells])
    assert bars(last) == pytest.approx([mean(cell, "test_accuracy") for cell in cells])
    drawn = [line for ax in small[f"{name}_curves"].axes for line in lines(ax, 60)]
    assert drawn == [curve(record) for cell in cells for record in cell]


def test_figure_6_plots_the_records(small):
    left, right = small["figure6"].axes
    for ax, experiment, arm, key, values in (
        (left, "figure6a", "SMC-2", "alpha", [0.1, 0.3, 0.5, 0.7, 0.9]),
        (right, "figure6b", "SMC-2", "tau", [1, 1.5, 2, 5, 10]),
        (right, "figure6b", "SMC-2 (KL × τ²)", "tau", [1, 2, 5, 10]),
    ):
        line = next(line for line in ax.lines if list(line.get_xdata()) == values)
        means = [mean(records(experiment, arm, **{key: value}), "test_accuracy") for value in values]
        assert line.get_ydata() == pytest.approx(means)


def test_one_result_gets_one_verdict_in_every_chapter(small):
    sentences = {line for said in small["said"] for line in said.splitlines() if "is −0.51 points" in line}
    assert len(sentences) == 1 and "cannot tell SMC-2 from Vanilla" in sentences.pop()
    for name in ("table1", "table3", "table4"):
        assert small[name].shown.set_index("Method").Verdict["SMC-2"] == "cannot tell"
    claims = small["verdicts"].shown.set_index("Claim")
    assert claims.Verdict["SMC-2 beats vanilla on all models (CIFAR-100)"] == "inconclusive"
    assert "stand-in for ImageNet" in claims["Tested with"]["SMC-2 ends above vanilla (ImageNet)"]


def test_a_changed_experiment_trains_only_what_is_new_and_is_drawn_and_read(here):
    smclib.Study("smoke", {"seed": 0}).results("figure5")
    here.clear()
    arms = '["Vanilla", "SMC-2", {"Gentle": {"method": "smc", "alpha": 0.3}}]'
    change = 'study.results("figure5")', f'study.results("figure5", arms={arms}, label_noise=[0.2, 0.6])'
    shown = run([5], change, profile="smoke", overrides={"seed": 0}, train=True)
    new = [each.config for each in here if each.config.train_size == 120]
    assert sorted(config.label_noise for config in new) == [0.2, 0.6, 0.6, 0.6]
    figure = shown["figure5"]
    assert [text.get_text() for text in figure.legends[0].texts] == ["Vanilla", "SMC-2", "Gentle"]
    assert len(bars(figure.axes[0])) == 6 and "label_noise=[0.2," in figure.get_supxlabel()
    assert any("60% label noise" in line and "Gentle" in line for line in "\n".join(shown["said"]).splitlines())


@pytest.mark.parametrize(
    ("overrides", "name", "changes", "message"),
    [
        ({"label_noise": 0.6}, "figure5", {}, "label_noise would have no effect"),
        ({"mixup_alpha": 2}, "figure5", {}, "mixup_alpha would have no effect"),
        ({}, "figure5", {"smoothing": 0.2}, "smoothing would have no effect"),
        ({}, "table1", {"arms": ["Vanilla", "DLB"], "tau": 2}, "tau would have no effect"),
        ({}, "figure5", {"lable_noise": 0.2}, "did you mean 'label_noise'"),
        ({}, "figrue5", {}, "did you mean 'figure5'"),
        ({}, "figure5", {"arms": ["Vanilla", "Mixpu"]}, "did you mean 'Mixup'"),
        ({}, "figure5", {"arms": [{"Mine": {"method": "vanilla", "alpha": 0.5}}]}, "alpha would have no effect"),
    ],
)
def test_a_change_with_no_effect_or_a_mistyped_name_is_an_error(here, overrides, name, changes, message):
    with pytest.raises(SMCError, match=message):
        smclib.Study("smoke", overrides).results(name, **changes)
    assert not here


def test_each_chapters_suggestion_plans_something_new():
    text = "\n".join(cell.source for chapter in chapters() for cell in nbformat.read(chapter.path, 4).cells)
    study, suggestions = smclib.Study("demo", train=False), re.findall(r"```python\n\w+ = (study.results.*)", text)
    assert len(suggestions) == 9
    for code in suggestions:
        changed = eval(code)
        assert set(changed.id) - set(study.results(changed.experiment[0]).id), code


def test_the_manuals_examples_run(here):
    names = {}
    for code in re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "notebooks.md").read_text(), re.DOTALL):
        exec(code, names)
    assert (len(here), len(names["finals"]), len(names["curves"])) == (4, 4, 16)


def test_a_mistyped_arm_is_not_read_as_absent():
    study = smclib.Study("small")
    with pytest.raises(SMCError, match="did you mean 'Vanilla'"):
        study.read(study.results("table2"), "SMC-2", "Vanila")


@pytest.mark.parametrize(("overrides", "changes"), [({"seed": 0}, {}), ({}, {"seed": 0})])
def test_changed_settings_never_overwrite_the_profiles_figures(here, overrides, changes):
    study = smclib.Study("small", overrides)
    study.show("table2", frames.scale(study.results("table2", **changes)))
    assert [path.parent.name for path in Path("figures").glob("*/*")] == ["small-with-seed=0"]
    assert "Profile small with seed=0." in Path("figures/small-with-seed=0/table2.md").read_text()


def test_the_grid_plots_the_records_and_picks_on_validation(small):
    def best(found):
        return mean(found, "selected", "val_accuracy")

    def last(found):
        return np.mean([record["history"][-1]["val_accuracy"] for record in found])

    smc, vanilla = records("grid", "SMC-2"), records("grid", "Vanilla")
    points = [(alpha, tau) for tau in (10, 5, 2, 1.5, 1) for alpha in (0.1, 0.3, 0.5, 0.7, 0.9)]
    cells = [[r for r in smc if (r["config"]["alpha"], r["config"]["tau"]) == point] for point in points]
    assert "CIFAR-10" in small["grid"].get_suptitle() and set(map(len, cells)) == {2}
    for ax, score in zip(small["grid"].axes, (best, last), strict=True):
        assert ax.collections[0].get_array().ravel().tolist() == pytest.approx(
            [score(c) - score(vanilla) for c in cells]
        )
    picked = max((cell for _, cell in sorted(zip(points, cells, strict=True))), key=best)
    gain = mean(picked, "selected", "test_accuracy") - mean(vanilla, "selected", "test_accuracy")
    assert any(f"best validation epoch is {contrasts.signed(gain)} points" in said for said in small["said"])


def test_the_recipes_goal_is_judged_on_the_seeds_that_all_three_methods_have():
    scores = {  # by arm, for seeds 1 to 3 under each learning rate
        "Vanilla (equal compute)": {0.1: [40, 41, 20], 0.2: [40, 40, 40], 0.3: [40, 40, 40]},
        "SMC-2": {0.1: [44, 47, None], 0.2: [42, 43, 44], 0.3: ["diverged"] * 3},
        "SMC-2 + Relabel + Mixup": {0.1: [49, 51, 90], 0.2: [46, 47, 48], 0.3: [41, 41, 41]},
    }
    overrides, like = {"seed": [1, 2, 3], "lr": [0.1, 0.2, 0.3]}, records("table2", "SMC-2")[0]
    for cell in Profile("small", overrides).select(["human_labels"]):
        if cell.arm in scores and (score := scores[cell.arm][cell.run.config.lr][cell.run.config.seed - 1]):
            make_up([cell.run], like | {"status" if score == "diverged" else "test_accuracy": score}, Store())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(studies.folders, "open_store", lambda *_: Store())
        table = run([11], ("epochs, model = 15", "epochs, model = 1"), overrides=overrides)["recipe_goal"]
    assert table.numbers.drop(columns="data").head(2).to_numpy().tolist() == [[2, 5, 9.5, 10], [3, 3, 7, 6]]
    assert table.shown.Reached.tolist() == ["no", "yes", *["not tested"] * 16]


def test_no_labels_are_called_clean_for_lack_of_added_noise():
    runs = smclib.Study("small", train=False).results("human_labels", label_noise=[0, 0.2])
    assert set(tables.arms(runs, "").shown.Labels) == {"No added noise", "20% label noise"}


def test_a_table_shows_the_settings_that_tell_its_rows_apart_and_its_numbers_keep_the_rest():
    runs = smclib.Study("small", train=False).results("planted_noise", "other_labels")
    table = tables.arms(runs, "")
    assert "noise_kind" in table.shown and not {"tau", "train_size"} & set(table.shown)
    assert set(table.numbers.tau.dropna()) == {1, 1.5}


def test_an_optional_experiment_trains_only_on_request(here):
    assert len(smclib.Study("small", {"epochs": 1}).results("grid")) == 52 and not here
    profile = Profile("small")
    assert "grid" not in {cell.experiment for only in ([], ["figure6"]) for cell in select(profile, only).cells}
    assert len(select(profile, ["grid"]).cells) == 52


def make_up(runs, like, store):
    """Copies of one record under these runs' names."""
    (store.folder / "records").mkdir(parents=True, exist_ok=True)
    for each in runs:
        named = {"id": each.id, "config": each.config.settings(), "fingerprint": each.fingerprint}
        store.record_path(each).write_text(serialise(like | named))


def command(capsys, *arguments):
    app(list(arguments), standalone_mode=False)
    return capsys.readouterr().out


def test_paper_is_drawn_and_published_from_whatever_cells_have_records(capsys):
    publish = runpy.run_path(str(ROOT / "scripts" / "publish.py"))
    published = Path("results/paper/records.jsonl")
    command(capsys, "export", "paper", "--runs", "none")
    assert not published.exists() and "No run of the paper's own protocol" in publish["papers_cells"](published)

    cells = select(Profile("paper", {"seed": 0}), ["table1"], ["resnet56"]).cells
    make_up([cell.run for cell in cells if cell.arm in ("Vanilla", "SMC-2")], records("table1", "SMC-2")[0], Store())
    command(capsys, "export", "paper")
    Path("README.md").write_text("Findings\n<!-- paper -->\nold\n<!-- paper -->\nThe rest")
    publish["quote"](Path("README.md"), "paper", publish["papers_cells"](published))
    rows = [line for line in Path("README.md").read_text().splitlines() if line.startswith("| ")][1:]
    assert len(rows) == 2 and "70.89 ± 0.27" in rows[0] and "72.24 ± 0.10" in rows[1] and "1 (2 missing)" in rows[1]

    shown = run([3, 10], profile="paper", runs="none")
    assert "no finished run" in [text.get_text() for text in shown["figure3"].axes[0].texts]
    first = shown["verdicts"].shown.iloc[0]
    assert first.Verdict == "inconclusive" and "5 more lack records" in first["Ahead on"]


def test_every_chapter_can_be_run_on_a_profile_that_lacks_its_experiments():
    Path("mine.yaml").write_text("experiments: {mine: {arms: [Vanilla]}}")
    shown = run(range(2, 11), profile="mine.yaml")
    assert isinstance(shown["figure5"], Figure) and "no such experiment" in shown["figure5"].get_supxlabel()


def test_model_and_only_narrow_a_plan_and_set_model_leaves_imagenet_alone(capsys):
    def planned(*options):
        return pd.DataFrame(json.loads(command(capsys, "plan", "paper", "--json", *options))["runs"])

    runs = planned("--only", "table1", "--model", "VGG19-BN")
    assert len(runs) == 18 and set(runs.model) == {"vgg19_bn"}
    runs = planned("--set", "model=resnet56")
    assert dict(zip(runs.data, runs.model, strict=True)) == {
        "cifar10n-worst": "resnet56",
        "cifar100": "resnet56", "cifar10": "resnet56", "imagenet": "alexnet",
    }  # fmt: skip
    Path("planned_net.py").write_text("def net(num_classes): ...")
    assert set(planned("--only", "table1", "--set", "model=planned_net:net").model) == {"planned_net:net"}
    for options, message in (
        (["--model", "resnet8"], "no selected run has it"),
        (["--only", "figure5", "--set", "label_noise=0.6"], "no effect"),
        (["--only", "table2", "--set", "beta=0.5"], "no effect"),
    ):
        with pytest.raises(SMCError, match=message):
            planned(*options)


@pytest.mark.parametrize(
    "text",
    [
        "defaults: {gamma: 0.5}\nexperiments: {a: {arms: [SMC-2]}}",
        "experiments: {a: {arms: [Vanilla], sweep: {alpha: [0.1, 0.9]}}, b: {arms: [SMC-2]}}",
        "experiments: {a: {arms: [DLB], sweep: {alpha: [0.1, 0.9]}}}",
        "arms: {Mine: {method: lsr, tau: 2}}\nexperiments: {a: {arms: [Mine, SMC-2]}}",
    ],
)
def test_a_profiles_own_setting_with_no_effect_is_an_error(text):
    Path("mine.yaml").write_text(text)
    with pytest.raises(SMCError, match=r"mine\.yaml.*would have no effect"):
        distinct(Profile("mine.yaml").cells)


def test_an_own_sweep_gets_a_table_whatever_its_name_and_loses_it_when_removed(capsys, tiny):
    def reproduce(name):
        block = tiny | {"arms": ["Vanilla"], "epochs": 1, "seed": [0, 1], "sweep": {"lr": [0.0001, 0.1]}}
        Path("mine.yaml").write_text(json.dumps({"experiments": {name: block}}))
        for each in distinct(Profile("mine.yaml").cells):
            execute(Job(each), Store())
        command(capsys, "reproduce", "mine.yaml", "--no-train", "--out", "out")

    reproduce("noise [40%]")
    table = pd.read_csv("out/noise [40%].csv")
    assert table[["lr", "finished"]].to_numpy().tolist() == [[0.0001, 2], [0.1, 2]]
    assert "noise [40%]" in Path("out/report.html").read_text()
    Path("out/notes.md").write_text("the user's own")
    reproduce("../other")
    assert sorted(path.name for path in Path("out").glob("*.md")) == ["_._other.md", "notes.md"]


def test_records_give_validation_accuracy_histories_and_one_kind_of_best():
    frame = smclib.load_records(SMALL).set_index("id")
    record = records("figure5", "SMC-2")[0]
    assert frame.val_accuracy[record["id"]] == record["selected"]["val_accuracy"]
    assert frame.best_accuracy.to_dict() == {key: each["best"]["test_accuracy"] for key, each in RECORDS.items()}
    assert (frame.best_accuracy < frame.test_accuracy).any()  # so it is not patched with the last epoch
    epochs = smclib.load_records(SMALL, epochs=True)
    assert epochs[epochs.id == record["id"]].test_accuracy.tolist() == curve(record)


def test_the_reports_settings_count_the_sizes_that_runs_really_had():
    page.write(Path("report.html"), "T", "", [], records("figure3", "SMC-2") + records("table1", "SMC-2")[:2])
    assert "<td>image_size</td><td>16 (3), 32 (2)</td>" in Path("report.html").read_text()


def test_notebook_12_leaves_a_users_labels_alone(monkeypatch):
    asked = []
    monkeypatch.setattr(smclib, "compare", lambda data, **settings: asked.append(settings), raising=False)
    parameters, comparing = [
        c for c in nbformat.read(ROOT / "notebooks/12_your_data.ipynb", 4).cells if "outputs" in c
    ][:2]
    for data in ("fashion-sample", "my_images"):
        exec(parameters.source.replace("fashion-sample", data) + "\n" + comparing.source, {})
    assert asked[0]["label_noise"] > 0 and asked[1].keys() == {"seeds", "runs", "out"}
