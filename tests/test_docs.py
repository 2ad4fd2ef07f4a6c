"""The manual's examples run, and what it says of the code is true."""

import ast
import re
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import ROOT, write_folder
from PIL import Image

import smclib
from smclib import RunConfig, methods
from smclib.plans.profile import Profile, distinct

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
LAYERS = [
    "",
    "methods",
    "pretrained",
    "recipe",
    "store",
    "data",
    "models",
    "engine",
    "plans",
    "report",
    "study",
    "practice",
]
LAYERS += ["explorer", "cli"]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def test_the_python_examples_run(tmp_path, pictures):
    write_folder(tmp_path / "my_images", pictures)
    Image.fromarray(pictures["x_test"][0]).save("photo.png")
    script = []
    pages = "docs/own-data.md", "docs/classifier.md", "docs/own-code.md", "README.md"
    for code in (code for page in pages for code in blocks(page, "python")):
        if module := re.match(r"# (\w+\.py)\n", code):
            Path(module[1]).write_text(code)
        else:
            script.append(code)
    script.append("assert smc.step == smc.total_steps and loss.isfinite()")
    result = subprocess.run([sys.executable, "-c", "\n".join(script)], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert "['bag', 'café coat', 'shoe']" in result.stdout

    alone = "import sys; sys.modules['smclib'] = None; import run_exported"
    name, confidence = subprocess.check_output([sys.executable, "-c", alone], text=True).rsplit(maxsplit=1)
    model = smclib.load_model("model.pt")
    assert [name] == model.predict("photo.png")
    assert float(confidence) == pytest.approx(model.probabilities("photo.png").max().item(), abs=1e-4)


def test_the_example_profile_plans_its_runs():
    Path("mine.yaml").write_text(*blocks("docs/profiles.md", "yaml"))
    assert len(distinct(Profile("mine.yaml").cells)) == 8


def test_the_readme_quotes_the_committed_table():
    quoted = (ROOT / "README.md").read_text().split("<!-- primary -->")[1]
    assert "| Claim |" in quoted and quoted in (ROOT / "figures" / "small" / "primary.md").read_text()


def test_every_setting_is_documented():
    page = (ROOT / "docs" / "settings.md").read_text()
    assert [key for key in [*RunConfig.model_fields, *methods.takers()] if f"`{key}`" not in page] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_imports_point_one_way():
    def rank(module):
        return LAYERS.index(part) if (part := [*module.split("."), ""][1]) in LAYERS else 0

    upward = []
    for path in set((ROOT / "smclib").rglob("*.py")) - set((ROOT / "smclib").glob("__*.py")):
        module = ".".join(path.relative_to(ROOT).with_suffix("").parts)
        for node in ast.walk(ast.parse(path.read_text())):
            if (
                isinstance(node, ast.ImportFrom)
                and node.module.startswith("smclib")
                and rank(node.module) > rank(module)
            ):
                upward.append((module, node.module))
    assert upward == []
