"""The explorer's behaviour, without a browser. tests/test_browser.py uses it in JupyterLab."""

import html
import os
import re
from pathlib import Path

import pandas as pd
import pytest
from helpers import children, smc, wait_until, write_folder

from smclib import SMCError
from smclib.engine.run import execute
from smclib.explorer import Explorer, panel
from smclib.explorer.picture import short_names
from smclib.store import Store


@pytest.fixture
def in_process(monkeypatch):
    """Starting a worker takes longer than these runs do."""

    class Here:
        def run(self, job, store):
            yield {"outcome": execute(job, store)}

        def close(self):
            pass

    monkeypatch.setattr(panel, "Worker", Here)


def texts(explorer):
    return [text for ax in explorer.picture.figure.axes for text in ax.texts]


def test_it_opens_on_a_published_map_with_no_data_and_no_training():
    explorer = Explorer()
    assert len(explorer.scene.tried) == 25 and explorer.maps.value == "Embedded sample, 40% noise"
    labels = explorer.picture.map.texts
    boxes = [label.get_window_extent() for label in labels]
    assert all(box.count_overlaps(boxes) == 1 for box in boxes)
    scores = [explorer.scene.score(records) for records in explorer.scene.tried.values()]
    assert {label.get_text() for label in labels if "★" in label.get_text()} == {f"★{max(scores):.1f}"}
    assert any("corrupted from" in text.get_text() for text in texts(explorer))

    explorer.maps.value = "CIFAR-10, 40% noise"
    assert len(explorer.scene.tried) == 25 and explorer.picture.map.get_title().startswith("Best validation")

    explorer.maps.value = "CIFAR-100, clean (test scores)"
    assert len(explorer.scene.tried) == 9 and explorer.picture.map.get_title().startswith("Test accuracy")
    assert explorer.train_button.disabled and explorer.pick_button.disabled
    assert not list(Store()) and not Path("smc-data").exists()


def test_only_pick_reads_the_test_set_and_what_it_prints_gives_what_it_shows(tiny, in_process):
    settings = {key: value for key, value in tiny.items() if key != "threads"} | {"channels": 3, "kl_weight": 0.5}
    explorer = Explorer(alpha=0.5, tau=2, **settings)
    explorer.pick()
    assert "first" in explorer.status.value and not explorer.result.value
    explorer.train().join()
    assert explorer.status.value == "Done." and list(explorer.scene.tried) == [(0.5, 2)]

    explorer.pick()
    profile, loop = (html.unescape(text) for text in re.findall("<pre.*?>(.*?)</pre>", explorer.result.value, re.S))
    assert "channels=3" in loop and "alpha=0.5, tau=2, kl_weight=0.5" in loop
    Path("mine.yaml").write_text(profile)
    threads, command = re.search(r"OMP_NUM_THREADS=(\d+) smc (.*)", profile).groups()
    result = smc(*command.split(), "--runs", "elsewhere", env=os.environ | {"OMP_NUM_THREADS": threads})
    assert "trained 4" in result.stderr
    vanilla, ours = pd.read_csv("figures/mine/mine.csv").selected_accuracy
    assert f"{ours:.2f}%</b> (vanilla: {vanilla:.2f}%)" in explorer.result.value
    assert "best validation epoch" in Path("figures/mine/mine.md").read_text().split("|")[5]
    explorer.tau.value = 2.25
    assert not explorer.result.value

    for path in Path("runs/records").iterdir():
        path.write_text(re.sub(r'"test_accuracy":[\d.]+', '"test_accuracy":12.34', path.read_text()))
    assert Explorer(alpha=0.5, tau=2.25, **settings).image.value == explorer.image.value


def test_a_users_folder_keeps_its_labels_can_be_mended_and_gets_a_grid(pictures, in_process):
    explorer = Explorer(epochs=1)
    explorer.data.value = "<b>mine"
    assert "&lt;b&gt;mine" in explorer.status.value and explorer.train_button.disabled
    write_folder(Path("<b>mine"), pictures)
    explorer.load_button.click()
    assert (explorer.scene.config.label_noise, explorer.scene.config.model) == (0, "small_vgg")
    assert (explorer.noise.value, explorer.model.value, explorer.maps.value) == (0, "small_vgg", None)
    assert not any("corrupted" in text.get_text() for text in texts(explorer))
    explorer.model.value = "tiny_vgg"
    explorer.fill_button.click()
    explorer.train().join()
    assert len(explorer.scene.tried) >= 9 and explorer.scene.vanilla


def test_a_folders_own_validation_split_is_the_one_tuned_on(pictures):
    write_folder(Path("mine"), pictures)
    negatives = {"x_val": 255 - pictures["x_test"], "y_val": pictures["y_test"]}
    write_folder(Path("mine"), pictures | negatives, {"val": "val"})
    assert Explorer("mine").scene.config.val_fraction == 0


def test_a_second_click_or_a_second_explorer_leaves_no_worker_and_stop_keeps_the_epochs(tiny):
    explorer = Explorer(**tiny | {"epochs": 100_000})
    assert explorer.train() is explorer.train()
    wait_until(lambda: "epoch" in explorer.status.value)
    assert len(children(os.getpid(), "smclib.study.worker")) == 1
    Explorer(**tiny)
    assert "Stopped" in explorer.status.value and not children(os.getpid(), "smclib.study.worker")
    assert Store().checkpoint_path(explorer.scene.vanilla_runs[0]).exists()


def test_a_value_outside_a_slider_is_kept_or_refused_aloud():
    explorer = Explorer(tau=20, alpha=0.93)
    assert explorer.point == (0.93, 20)
    explorer.tau.value = 0.1
    explorer.alpha.value = 1.5
    assert explorer.point == (0.93, 0.1) and "alpha = 1.5" in explorer.status.value
    for settings in ({"alpha": 2}, {"mixup_alpha": 2}, {"method": "dlb"}):
        with pytest.raises(SMCError, match=next(iter(settings))):
            Explorer(**settings)


@pytest.mark.parametrize(
    "names",
    [
        ["Tomato leaf with a disease: early blight", "Tomato leaf with a disease: late blight"],
        ["cat", "a very long name, first of its kind, and more", "a very long name, second of its kind, and more"],
    ],
)
def test_long_class_names_stay_short_and_distinct(names):
    short = short_names(names)
    assert len(set(short)) == len(names) and max(map(len, short)) <= 24
