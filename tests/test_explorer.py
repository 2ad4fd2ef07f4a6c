import html
import os
import re
import secrets
import shutil
import subprocess
from pathlib import Path

import pytest
from helpers import SMC, alive, children, smc, wait_until

from smclib.explorer import Explorer
from smclib.store import Store

BROWSER = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)


def test_a_trained_setting_joins_the_map_and_only_picking_it_reads_the_test_set(tiny):
    explorer = Explorer(**tiny)
    explorer.alpha.value, explorer.tau.value = 0.5, 2
    explorer.pick()
    assert "first" in explorer.status.value and not explorer.result.value
    explorer.train().join()
    assert explorer.status.value == "Done." and not children(os.getpid(), "smclib.study.worker")

    restarted = Explorer(**tiny)
    assert list(restarted.scene.tried) == [(0.5, 2)] and restarted.scene.nearest((0.9, 1.5)) == (0.5, 2)
    for path in Path("runs/records").iterdir():
        path.write_text(re.sub(r'"test_accuracy":[\d.]+', '"test_accuracy":12.34', path.read_text()))
    blind = Explorer(**tiny)
    assert blind.image.value == restarted.image.value
    blind.alpha.value, blind.tau.value = 0.5, 2
    blind.pick()
    assert "12.34%" in blind.result.value
    Path("mine.yaml").write_text(html.unescape(blind.result.value.split("'>")[1].split("# Python")[0]))
    assert "Reused 2 runs and trained 0" in smc("reproduce", "mine.yaml").stderr
    assert "12.34" in Path("figures/mine/mine.md").read_text()

    blind.noise.value = 0.2
    assert blind.scene.tried == {}
    blind.data.value = "<b>nowhere"
    assert "&lt;b&gt;nowhere" in blind.status.value and blind.train_button.disabled


@pytest.mark.skipif(BROWSER is None, reason="no Chromium on PATH")
def test_in_jupyterlab(tmp_path, monkeypatch):
    """Set SMC_SCREENSHOT to a file name to keep a picture of the explorer."""
    from playwright.sync_api import expect, sync_playwright

    for name in ("JUPYTER_CONFIG_DIR", "JUPYTER_RUNTIME_DIR", "JUPYTERLAB_WORKSPACES_DIR"):
        monkeypatch.setenv(name, str(tmp_path / name))
    token = secrets.token_hex()
    options = [
        "--no-browser", "--ip=127.0.0.1", "--port=0", f"--IdentityProvider.token={token}", "--LabApp.news_url=None",
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate", "--LabApp.extension_manager=readonly",
        "--LabApp.expose_app_in_browser=True", *["--allow-root"] * (os.geteuid() == 0),
    ]  # fmt: skip
    with Path("lab.log").open("w") as log:
        lab = subprocess.Popen([*SMC, "lab", *options], stdout=log, stderr=log)
    try:
        address = wait_until(lambda: re.search(r"http://127\.0\.0\.1:[1-9]\d*/", Path("lab.log").read_text()))[0]
        with sync_playwright() as playwright:
            browser = playwright.chromium.launch(executable_path=BROWSER, args=["--disable-gpu", "--disable-quic"])
            page = browser.new_page(viewport={"width": 1500, "height": 1500})
            page.route(lambda url: not url.startswith(address), lambda route: route.abort())
            page.set_default_timeout(180_000)
            expect.set_options(timeout=180_000)
            page.goto(f"{address}?token={token}")
            page.get_by_text("Python 3 (ipykernel) | Idle").wait_for()
            page.evaluate("jupyterapp.commands.execute('notebook:run-all-cells')")
            picture, status = page.locator("img.widget-image"), page.locator(".widget-html-content").first
            picture.wait_for()
            size = picture.bounding_box()

            def move(slider, key, times):
                before = picture.screenshot()
                for _ in range(times):
                    page.locator(".noUi-handle").nth(slider).press(key)
                wait_until(lambda: picture.screenshot() != before)

            def click(name):
                page.get_by_role("button", name=name, exact=True).click()

            move(0, "ArrowLeft", 4)
            move(1, "ArrowRight", 4)
            click("Train")
            expect(status).to_contain_text("Training α")
            assert (workers := children(lab.pid, "smclib.study.worker"))
            click("Stop")
            expect(status).to_contain_text("Stopped")
            assert not alive(workers) and len(list(Store())) == 2
            click("Train")
            expect(status).to_contain_text("Training α")
            move(0, "ArrowLeft", 2)
            expect(status).to_contain_text("Done")
            assert len(list(Store())) == 3
            assert (picture.bounding_box()["width"], picture.bounding_box()["height"]) == (
                size["width"],
                size["height"],
            )
            if target := os.environ.get("SMC_SCREENSHOT"):
                page.locator(".widget-vbox").screenshot(path=target)

            click("Train")  # and leave it running, for the shutdown to deal with
            expect(status).to_contain_text("Training α")
            started = children(lab.pid)
    finally:
        lab.terminate()
        lab.wait()
    wait_until(lambda: not alive(started), 30)
