"""`smc compare`, and users' text in what it writes."""

import csv
import html
import re
from pathlib import Path

import mistune
import pandas as pd
import pytest
from helpers import smc, write_folder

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
    assert re.fullmatch(r".*SMC-2.*validation.*training time.*SAM.*training time\.", result.stdout.splitlines()[-1])
    table, records = pd.read_csv("out/comparison.csv"), smclib.load_records()
    assert dict(zip(table.method, table.epochs, strict=True)) == {"Vanilla": 4, "SMC-2": 3, "SAM": 2}
    assert table.selected_accuracy[1] == pytest.approx(
        records[records.method == "smc"].selected_accuracy.mean(), abs=1e-3
    )
    report = Path("out/report.html").read_text()
    assert html.escape(name) in report and "<b>" not in report and str(tmp_path) not in report
    assert "data:image/png" in report and "torch: " in report and not re.search(r'(src|href)="(?!data:)', report)
    assert smclib.load_model("out/smc-2.pt").classes == sorted(NASTY[:3])


@pytest.mark.parametrize(
    ("options", "message"),
    [({"methods": ["smc", "SMC-2"]}, "two different"), ({"seeds": 0}, "seeds"), ({"val_fraction": 0}, "val_fraction")],
)
def test_a_comparison_that_cannot_answer_is_refused(options, message):
    with pytest.raises(SMCError, match=message):
        smclib.compare("fashion-sample", **options)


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
