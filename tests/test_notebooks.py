"""The notebooks, through `smc reproduce` and as they are committed."""

import ast
import json
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import nbformat
import pandas as pd
import psutil
import pytest
from helpers import ROOT, SMC, alive, children, smc, wait_until

import smclib
from smclib.study import chapters, folders

NOTEBOOKS = sorted((ROOT / "notebooks").glob("*.ipynb"))
OUTPUTS = [f"figure{n}.{kind}" for n in range(2, 7) for kind in ("png", "pdf")]
OUTPUTS += [f"table{n}.{kind}" for n in range(1, 5) for kind in ("csv", "md", "tex")] + ["report.html"]


def test_smoke_writes_everything_and_draws_the_same_again_from_exported_records(tmp_path):
    # A kernel that another environment registered must not be used.
    (spec := tmp_path / "jupyter/kernels/python3/kernel.json").parent.mkdir(parents=True)
    spec.write_text(json.dumps({"argv": ["false"], "display_name": "Another", "language": "python"}))
    (tmp_path / "my checkout").symlink_to(ROOT)
    out, environment = tmp_path / "my figures", os.environ | {"JUPYTER_PATH": "jupyter", "PYTHON": sys.executable}
    command = [tmp_path / "my checkout/run_all.sh", "smoke", "--out", out, "--runs", "my runs"]
    result = subprocess.run(command, capture_output=True, text=True, env=environment)
    assert result.returncode == 0, result.stderr
    assert [name for name in OUTPUTS if not (out / name).exists()] == []
    assert len(list((out / "notebooks").iterdir())) == len(NOTEBOOKS) - 2
    assert "no record" not in (out / "report.html").read_text()
    assert (
        "Profile smoke" in (out / "table1.md").read_text()
        and "standing in for CIFAR-100" in (out / "table1.tex").read_text()
    )

    records = smclib.load_records("my runs").query("method == 'dlb' and model == 'resnet8'")
    row = pd.read_csv(out / "table1.csv").query("method == 'DLB' and model == 'resnet8'").iloc[0]
    assert (row.test_accuracy, row.finished) == (pytest.approx(records.test_accuracy.mean()), 2)

    assert smc("export", "smoke", "--runs", "my runs").returncode == 0
    again = smc("reproduce", "smoke", "--only", "figure4", "--out", "again")
    assert "and trained 0" in again.stderr and not Path("again/figure5.png").exists()
    for name in ("figure4.png", "figure4.pdf"):
        assert (Path("again") / name).read_bytes() == (out / name).read_bytes()


def test_an_override_reaches_the_notebook_is_named_and_is_drawn_elsewhere():
    command = ["reproduce", "smoke", "--only", "table2", "--set", "epochs=1", "--set", "seed=7"]
    assert "Reused 0 runs and trained 2" in smc(*command).stderr
    (folder,) = Path("figures").iterdir()
    assert folder.name == "smoke-with-epochs=1-seed=7"
    assert re.search(r"smoke with epochs=1, seed=7\..* 1 epoch\. Seed 7\.", (folder / "table2.md").read_text())
    assert "Reused 0 runs and trained 2" in smc(*command, "--fresh", "--no-draw").stderr


def test_without_imagenet_the_paper_profile_says_where_to_put_it():
    result = smc("reproduce", "paper", "--only", "figure3")
    assert result.returncode == 0 and Path("figures/paper/figure3.png").exists()
    assert "Leaving out 6 ImageNet runs" in result.stderr and str(Path("smc-data/imagenet")) in result.stderr


def test_the_explorer_and_your_data_run_headless(tmp_path, tiny):
    chapters.execute(NOTEBOOKS[-2:], tmp_path, {"settings": tiny})
    for path in NOTEBOOKS[-2:]:
        outputs = [
            output for cell in nbformat.read(tmp_path / path.name, 4).cells for output in cell.get("outputs", [])
        ]
        assert any("image/png" in output.get("data", {}) for output in outputs)


def workspace_with(*sources):
    """A copy of the project whose notebooks are these cells."""
    folders.init(Path())
    shutil.rmtree("notebooks")
    Path("notebooks").mkdir()
    declared = {str(number): {f"x{number}": ["table1"]} for number in range(len(sources))}
    Path("params/shared/chapters.yaml").write_text(json.dumps(declared))
    for number, source in enumerate(sources):
        cells = [nbformat.v4.new_code_cell(code) for code in ("profile = None", source)]
        cells[0].metadata.tags = ["parameters"]
        nbformat.write(
            nbformat.v4.new_notebook(cells=cells, metadata={"language_info": {"name": "python"}}),
            f"notebooks/{number}.ipynb",
        )


SLEEPER = "import os, time; open('kernel', 'w').write(str(os.getpid())); time.sleep(600)"


@pytest.mark.skipif(os.cpu_count() < 2, reason="the two notebooks must run side by side")
def test_a_failing_notebook_stops_the_suite_with_its_name_and_cause():
    workspace_with(SLEEPER, "import os, time\nwhile not os.path.exists('kernel'): time.sleep(0.1)\n1 / 0")
    result = smc("reproduce", "smoke", "--no-train", timeout=120)
    assert result.returncode == 1 and "Traceback" not in result.stderr
    assert "1.ipynb failed: ZeroDivisionError: division by zero" in result.stderr
    assert not psutil.pid_exists(int(Path("kernel").read_text()))


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_no_kernel_outlives_a_kill(how):
    workspace_with(SLEEPER)
    process = subprocess.Popen([*SMC, "reproduce", "smoke", "--no-train"], stderr=subprocess.PIPE, text=True)
    wait_until(Path("kernel").exists)
    kernels = children(process.pid, "ipykernel")
    process.send_signal(how)
    wait_until(lambda: not alive(kernels), 30)
    assert kernels and "Traceback" not in process.communicate()[1]


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_committed_notebook_is_executed_and_clean(path):
    notebook = nbformat.read(path, 4)
    nbformat.validate(notebook)
    (parameters,) = (cell for cell in notebook.cells if "parameters" in cell.metadata.get("tags", []))
    for assignment in ast.parse(parameters.source).body:
        ast.literal_eval(assignment.value)
    if named := re.match(r'profile = "(\w+)"', parameters.source):
        assert set(re.findall(r"Profile (\w+)\.", path.read_text())) <= {named[1]}
    assert all(cell.execution_count for cell in notebook.cells if cell.cell_type == "code")
    text = re.sub(r'"image/png": ".*"', "", path.read_text())
    assert not re.findall(r'vnd\.jupyter\.widget|"papermill"|iopub|"stderr"|/(?:tmp|home|root|work)/|"error"', text)


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_works_outside_the_checkout(source, tmp_path):
    subprocess.check_call([sys.executable, "-m", "venv", "clean"])
    pip, target = [tmp_path / "clean/bin/pip", "--quiet"], f"git+{ROOT.as_uri()}"
    if source == "wheel":
        subprocess.check_call([*pip, "wheel", "--no-deps", ROOT])
        (target,) = tmp_path.glob("smclib-*.whl")
    subprocess.check_call([*pip, "install", "--no-compile", "--constraint", ROOT / "constraints.txt", target])
    subprocess.check_call([tmp_path / "clean/bin/smc", "reproduce", "smoke"])
    assert [name for name in OUTPUTS if not (tmp_path / "figures/smoke" / name).exists()] == []
    subprocess.check_call([tmp_path / "clean/bin/smc", "init", "copy"])
    assert len(list(Path("copy/notebooks").iterdir())) == len(NOTEBOOKS)
    assert Path("copy/results/small/records.jsonl").stat().st_size
    shutil.rmtree("clean")


def test_init_never_overwrites_an_edit():
    folders.init(Path())
    Path("params/demo.yaml").write_text("mine")
    assert folders.init(Path()) == 0 and Path("params/demo.yaml").read_text() == "mine"
