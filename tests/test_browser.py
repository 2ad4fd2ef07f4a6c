"""The notebooks, the explorer and the report in Chromium. Set SMC_SCREENSHOTS to a folder to keep pictures of them."""

import os
import re
import secrets
import shutil
import subprocess
from pathlib import Path

import nbformat
import pytest
from helpers import ROOT, SMC, alive, children, wait_until, write_folder
from playwright.sync_api import expect, sync_playwright

from smclib.plans.profile import Profile
from smclib.store import Store
from smclib.study import folders, reproduce

BROWSER = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
pytestmark = pytest.mark.skipif(BROWSER is None, reason="no Chromium on PATH")


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        expect.set_options(timeout=180_000)
        yield playwright.chromium.launch(executable_path=BROWSER, args=["--disable-gpu", "--disable-quic"])


def keep(target, name):
    if folder := os.environ.get("SMC_SCREENSHOTS"):
        target.screenshot(path=Path(folder) / f"{name}.png")


@pytest.fixture
def lab(tmp_path, monkeypatch, browser):
    """`smc lab` in an empty folder, and a laptop's window on it."""
    for name in ("JUPYTER_CONFIG_DIR", "JUPYTER_RUNTIME_DIR", "JUPYTERLAB_WORKSPACES_DIR"):
        monkeypatch.setenv(name, str(tmp_path / name))
    token = secrets.token_hex()
    options = [
        "--no-browser", "--ip=127.0.0.1", "--port=0", f"--IdentityProvider.token={token}", "--LabApp.news_url=None",
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate", "--LabApp.extension_manager=readonly",
        "--LabApp.expose_app_in_browser=True", *["--allow-root"] * (os.geteuid() == 0),
    ]  # fmt: skip
    with Path("lab.log").open("w") as log:
        server = subprocess.Popen([*SMC, "lab", *options], stdout=log, stderr=log)
    try:
        address = wait_until(lambda: re.search(r"http://127\.0\.0\.1:[1-9]\d*/", Path("lab.log").read_text()))[0]
        page = browser.new_page(viewport={"width": 1366, "height": 768})
        page.route(lambda url: not url.startswith(address), lambda route: route.abort())
        page.set_default_timeout(180_000)
        page.goto(f"{address}?token={token}")
        yield page, server.pid
        started = children(server.pid)
        page.close()
    finally:
        server.terminate()
        server.wait()
    wait_until(lambda: not alive(started), 30)


def run_all(page):
    page.get_by_text("Python 3 (ipykernel) | Idle").wait_for()
    page.evaluate("void jupyterapp.commands.execute('notebook:run-all-cells')")


def test_in_jupyterlab(lab, pictures):
    """One test, because starting JupyterLab is the slowest part."""
    use_the_explorer(*lab, pictures)
    change_an_experiment(lab[0])


def use_the_explorer(page, server, pictures):
    def click(name):
        page.get_by_role("button", name=name, exact=True).click()

    def move(slider, key):
        before = picture.get_attribute("src")
        page.locator(".noUi-handle").nth(slider).press(key)
        expect(picture).not_to_have_attribute("src", before)

    run_all(page)
    picture, (status, result) = (
        page.locator("img.widget-image"),
        (page.locator(".widget-html-content").nth(n) for n in (0, 1)),
    )
    picture.wait_for()
    page.locator(".widget-vbox").evaluate("box => box.scrollIntoView()")
    expect(picture).to_be_in_viewport(ratio=0.99)
    keep(page.locator(".widget-vbox"), "explorer")
    click("Pick")
    expect(result).to_contain_text("Test accuracy at α = 0.9, τ = 1.5")
    expect(result).to_be_in_viewport(ratio=0.99)
    keep(page, "pick")
    assert not list(Store())  # the map was the published one
    move(1, "ArrowRight")
    expect(result).to_be_empty()

    page.get_by_role("button", name="Train", exact=True).dblclick()
    expect(status).to_contain_text("Training α = 0.9, τ = 1.75")
    move(0, "ArrowLeft")
    assert len(workers := children(server, "smclib.study.worker")) == 1
    keep(page, "training")
    click("Stop")
    expect(status).to_contain_text("Stopped")
    assert not alive(workers) and list(Path("runs").glob("*/*.pt"))

    write_folder(Path("my images"), pictures)
    page.get_by_label("Data", exact=True).fill("my images")  # a path from where `smc lab` was started
    click("Load")
    expect(page.get_by_label("Model", exact=True)).to_have_value("small_vgg")
    keep(page, "own-data")


def change_an_experiment(page):
    notebook = nbformat.read(ROOT / "notebooks" / "07_channels.ipynb", 4)
    code = [cell for cell in notebook.cells if cell.cell_type == "code"]
    for cell in code:
        cell.source = cell.source.replace('profile = "small"', 'profile = "smoke"').replace(
            'results("table4")', 'results("table4", arms=["Vanilla", "SMC-3", "Mixup"], seed=0, epochs=150)'
        )
        cell.outputs = []
    nbformat.write(nbformat.v4.new_notebook(cells=code, metadata=notebook.metadata), "notebooks/changed.ipynb")
    page.evaluate("jupyterapp.commands.execute('docmanager:open', {path: 'notebooks/changed.ipynb'}).then(() => 0)")
    page.wait_for_function("jupyterapp.shell.currentWidget.sessionContext.session?.kernel?.status == 'idle'")
    run_all(page)
    panel = page.locator(".jp-NotebookPanel").last
    bar = panel.locator(".progress-bar")
    bar.wait_for(state="attached")
    first = bar.get_attribute("style")
    expect(bar).not_to_have_attribute("style", first)
    keep(page, "progress")
    page.evaluate("void jupyterapp.commands.execute('notebook:interrupt-kernel')")
    expect(panel).to_contain_text(re.compile("finished runs are kept", re.IGNORECASE))
    keep(page, "interrupt")

    run_all(page)
    table = wait_until(lambda: next(Path("figures").glob("smoke-with-*/table4.md"), None))
    assert "| Mixup |" in table.read_text() and not Path("figures/smoke").exists()
    expect(panel.locator(".progress-bar-danger")).to_have_count(0)
    expect(panel.locator("[data-mime-type='application/vnd.jupyter.stderr']")).to_have_count(0)


def test_the_report_opens_with_its_answer_and_reads_on_a_phone(browser, monkeypatch):
    committed = sorted((ROOT / "figures" / "small").iterdir())
    monkeypatch.setattr(reproduce, "_draw", lambda *_: committed)
    profile = Profile("small")
    report = reproduce.reproduce(profile, folders.open_store(None), Path.cwd(), reproduce.select(profile), False, True)

    page = browser.new_page(viewport={"width": 1366, "height": 768})
    page.goto(report.as_uri())
    expect(page.get_by_role("heading", name="Self-discipline on multiple channels")).to_be_in_viewport()
    expect(page.get_by_text(re.compile(r"Of the paper's \d+ claims"))).to_be_in_viewport()
    keep(page, "report")
    page.get_by_role("link", name="Figure 5.").click()
    expect(page.get_by_role("heading", name="Figure 5.")).to_be_in_viewport()
    keep(page, "report-figure")

    page.set_viewport_size({"width": 390, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    row = page.get_by_role("row", name="SMC-2 beats DLB on all models (CIFAR-100)")
    row.scroll_into_view_if_needed()
    for left in (0, 150, 10_000):
        row.evaluate(f"row => row.closest('.grid').scrollLeft = {left}")
        for cell in (row.locator("td").first, row.locator("td").last):
            expect(cell).to_be_in_viewport(ratio=0.99)
    keep(page, "phone")
    page.close()
