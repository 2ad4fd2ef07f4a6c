"""`smc compare`, and users' text in what it writes."""

import csv
import html
import re
from functools import partial
from pathlib import Path

import mistune
import numpy as np
import pandas as pd
import pytest
from helpers import smc, write_folder, write_npz
from PIL import Image

import smclib
from smclib import SMCError
from smclib.practice.compare import _plan
from smclib.report import page, style
from smclib.report.formats import Table

NASTY = ["<b>bold", "a|b", "_x_y_", "$5 or $6", "=1+1", "[a](b)", "100% & #1", "back\\slash", "$\\bad{$", "&lt;"]


def test_compare_on_a_folder_with_awkward_names(tmp_path, pictures):
    name = "=<b>my_$x^$ |images"
    write_folder(tmp_path / name, pictures | {"classes": NASTY[:3]})
    options = "--methods SMC-2,sam --reference vanilla --model tiny_vgg --epochs 4 --seeds 2 --equal-compute --keep"
    result = smc("compare", name, *options.split(), "--out", "out")
    assert result.stderr.index("Estimated cost") < result.stderr.index("Training 6 runs")
    *_, verdict, _, advice = result.stdout.splitlines()
    assert re.fullmatch(r".*SMC-2.*validation.*the same compute.*SAM.*the same compute.*\.", verdict)
    assert re.fullmatch(r"By validation, the methods rank: 1\. .*, 3\. .* Use .* The model is out/.*\.pt", advice)
    table, records = pd.read_csv("out/comparison.csv"), smclib.load_records()
    assert dict(zip(table.method, table.epochs, strict=True)) == {"Vanilla": 4, "SMC-2": 3, "SAM": 2}
    assert table.selected_accuracy[1] == pytest.approx(
        records[records.method == "smc"].selected_accuracy.mean(), abs=1e-3
    )
    report = Path("out/report.html").read_text()
    assert html.escape(name) in report and "<b>" not in report and str(tmp_path) not in report
    assert "data:image/png" in report and "torch: " in report and not re.search(r'(src|href)="(?!data:)', report)
    assert (
        report.index("What was read") < report.index("Best validation epoch")
        and "&#60;b&#62;bold" in Path("out/data.md").read_text()
    )
    assert "The labels to check" in report and len(pd.read_csv("out/suspects.csv")) == 42
    assert smclib.load_model("out/smc-2.pt").classes == sorted(NASTY[:3])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"smoothing": 0.2}, "no effect"),
        ({"methods": ["smc", "SMC-2"]}, "two different"),
        ({"seeds": 0}, "seeds"),
        ({"val_fraction": 0}, "val_fraction"),
    ],
)
def test_a_comparison_that_cannot_answer_is_refused(options, message):
    with pytest.raises(SMCError, match=message):
        smclib.compare("fashion-sample", **options)


@pytest.fixture
def quickly(monkeypatch):
    """`compare` with its runs trained in this process, and its figure not drawn."""

    def launch(cells, store, yes, keep, **how):
        for run in (cell.run for cell in cells):
            smclib.train(runs=store.folder, keep=store.folder / "last.pt" if keep else None, **run.config.settings())

    monkeypatch.setattr("smclib.practice.compare.launch", launch)
    monkeypatch.setattr(style, "save", lambda figure, stem: Image.new("L", (9, 9)).save(f"{stem}.png"))
    return partial(smclib.compare, model="tiny_vgg", epochs=1, seeds=1, image_size=8, device="cpu", threads=1)


def test_two_data_sets_of_one_name_keep_their_own_output(tmp_path, pictures, quickly):
    birds, cars = (write_folder(tmp_path / name, pictures | {"classes": name}) / "train" for name in ("birds", "cars"))
    homes = [quickly(data, keep=True).report.parent for data in (birds, cars, birds)]
    assert [home.name for home in homes] == ["train", "train-2", "train"]
    assert [smclib.load_model(home / "smc-2.pt").classes for home in homes[:2]] == [list("bir"), list("acr")]
    with pytest.raises(SMCError, match="other data"):
        quickly(cars, out=homes[0])


def test_no_stale_model_stays_beside_a_new_report(tmp_path, pictures, quickly):
    def models(**options):
        return sorted(path.name for path in quickly(data, out="out", **options).report.parent.glob("*.pt"))

    data = write_folder(tmp_path / "images", pictures)
    first = quickly(data, out="out")
    assert list(Path("out").glob("*.pt")) == [first.model]
    assert first.model.name == first.results.arm[first.results.val_accuracy.idxmax()].lower().replace(" ", "") + ".pt"
    assert models(keep=True) == models() == ["smc-2+relabel+mixup.pt", "smc-2.pt", "vanilla.pt"]
    Path("out/mine.pt").touch()
    assert models(methods=["vanilla", "lsr"], keep=True) == ["lsr.pt", "mine.pt", "vanilla.pt"]
    last = quickly(data, out="out", methods=["mixup", "elr"])
    assert sorted(Path("out").glob("*.pt")) == sorted([last.model, Path("out/mine.pt")])


@pytest.mark.parametrize("inside", ["", "train"])
def test_a_comparison_from_inside_the_data_does_not_read_its_own_output(
    tmp_path, pictures, quickly, inside, monkeypatch
):
    monkeypatch.chdir(write_folder(tmp_path / "images", pictures) / inside)
    first, second = quickly("."), quickly(".", runs="elsewhere", out="results")
    assert first.results.id.tolist() == second.results.id.tolist() == quickly(".").results.id.tolist()
    assert "Left out" not in second.report.read_text() and "SMC-2 takes 33% more compute" in first.sentence


def test_uneven_classes_do_not_read_as_a_success(tmp_path, quickly):
    random, labels = np.random.default_rng(0), np.arange(100) < 10
    arrays = {
        f"x_{split}": random.integers(256, size=(100, 8, 8), dtype=np.uint8) for split in ("train", "val", "test")
    }
    arrays |= {f"y_{split}": labels for split in ("train", "val", "test")}
    result = quickly(write_npz(tmp_path / "noise.npz", arrays), epochs=3)
    assert result.sentence.startswith("The classes are uneven. Always answering the largest class would score 90.0%")
    assert "difference in balanced test accuracy" in result.sentence and "Recall (%)" in result.report.read_text()
    assert result.table.numbers.selected_balanced.tolist() == pytest.approx([50] * 3, abs=15)
    assert {(record["train_size"], record["val_size"]) for record in result.results.record} == {(100, 100)}


def test_each_method_can_be_tuned_first(tmp_path, pictures):
    data = write_folder(tmp_path / "images", pictures)
    result = smclib.compare(data, ["vanilla", "smc"], seeds=1, trials=2, model="tiny_vgg", epochs=1, weight_decay=0)
    records = smclib.load_records()
    assert len(records) == 6 and len(list(Path("runs/models").iterdir())) == 2 and set(records.weight_decay) == {0}
    assert "Its tuned settings are lr=" in result.recommendation and "Tuning, on equal" in result.report.read_text()


def test_if_every_run_diverges_no_model_is_named(tmp_path, pictures, quickly):
    result = quickly(write_folder(tmp_path / "images", pictures), lr=1e30, epochs=3)
    assert result.model is None and "Every run diverged" in result.report.read_text()


def test_alpha_is_for_smc_when_dlb_is_compared_with_it():
    cells = _plan("fashion-sample", ["dlb", "smc"], 1, False, {"alpha": 0.5})
    assert [cell.run.config.alpha for cell in cells] == [1, 0.5]


def test_text_stays_text_in_every_format(tmp_path):
    frame = pd.DataFrame({"name": NASTY, "gain": -1.5})
    table = Table("<i>T", frame, frame, "note")
    cells = re.findall(r"<td>(.*)</td>", mistune.html(table.to_markdown()))[::2]
    assert [html.unescape(cell) for cell in cells] == NASTY and not any("<" in cell for cell in cells)
    rows = list(csv.reader(table.to_csv().splitlines()))[1:]
    assert [row[0] for row in rows] == [text.replace("=1", "'=1") for text in NASTY] and rows[0][1] == "-1.5"
    for expected in (
        r"\textless{}b\textgreater{}",
        r"a\textbar{}b",
        r"\_x\_y\_",
        r"\$5 or \$6",
        r"100\% \& \#1",
        "{[}a]",
    ):
        assert expected in table.to_latex()
    table.save(tmp_path / "t")
    page.write(tmp_path / "report.html", NASTY[0], NASTY[0], [tmp_path / "t.md"], [])
    assert not re.search("<[bia][ >]", (tmp_path / "report.html").read_text())
    with style.panels(NASTY[-2], "") as (figure, axes):
        axes[0, 0].plot([0, 1], label=NASTY[-2])
    assert style.rendered(figure).startswith(b"\x89PNG")  # read as mathematics, that label would not parse


@pytest.mark.parametrize("drawn", [False, True])
def test_an_empty_first_panel_keeps_the_scale_that_its_neighbour_needs(drawn):
    with style.panels("Title", "Note", 1, 2, sharey=True) as (_, axes):
        if drawn:
            axes[0, 1].plot([0, 1], [40, 60])
    assert bool(axes[0, 0].get_yticklabels()) == drawn
