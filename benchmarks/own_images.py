"""The suite on doubtful labels, against what a practitioner would write instead. It needs the `benchmark` extra.

python benchmarks/own_images.py probe suspects predict    # the results go to benchmarks/results/own-images.jsonl
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import doubtful
import numpy as np
import pandas as pd
import timm
import torch
from cleanlab.filter import find_label_issues
from cleanlab.rank import get_label_quality_scores
from PIL import Image
from sklearn.linear_model import LogisticRegressionCV
from sklearn.metrics import average_precision_score, balanced_accuracy_score, f1_score
from sklearn.model_selection import StratifiedKFold
from torchvision.transforms import v2

import smclib
from smclib.data import sources

RESULTS = Path(__file__).with_name("results") / "own-images.jsonl"
PRETRAINED = "timm/resnet18.a1_in1k"
NETWORKS: dict[str, dict[str, Any]] = {
    "pretrained": {"model": PRETRAINED, "image_size": 64},
    "from scratch": {"model": "small_vgg", "epochs": 30, "batch_size": 64, "curve_size": 10},
}
Row = dict[str, Any]


def timed(command: list[Any]) -> tuple[float, str]:
    start = time.perf_counter()
    output = subprocess.run([sys.executable, *map(str, command)], check=True, capture_output=True, text=True).stdout
    return round(time.perf_counter() - start, 1), output


def in_order(sheet: Path) -> pd.DataFrame:
    """The suspects, in the order of the archive's rows."""
    return pd.read_csv(sheet).sort_values("file", key=lambda files: files.str[len("x_train[") : -1].astype(int))


def top_100(scores: Any, wrong: np.ndarray) -> int:
    return int(wrong[np.argsort(-np.asarray(scores), kind="stable")[:100]].sum())


def linear_probe(path: Path, wrong: np.ndarray) -> Row:
    """Class-weighted logistic regression on frozen features, with its penalty chosen by cross-validation."""
    start, data = time.perf_counter(), np.load(path)
    body = timm.create_model(PRETRAINED.removeprefix("timm/"), pretrained=True, num_classes=0).eval()
    mean, std = timm.data.IMAGENET_DEFAULT_MEAN, timm.data.IMAGENET_DEFAULT_STD
    resize = v2.Resize(128, v2.InterpolationMode.BICUBIC)
    prepare = v2.Compose([resize, v2.ToDtype(torch.float32, scale=True), v2.Normalize(mean, std)])
    with torch.no_grad():
        train, test = (
            torch.cat([body(prepare(batch)) for batch in torch.tensor(data[key]).permute(0, 3, 1, 2).split(32)]).numpy()
            for key in ("x_train", "x_test")
        )
    penalties = np.logspace(-4, 0, 9)
    fit = LogisticRegressionCV(Cs=penalties, class_weight="balanced", scoring="balanced_accuracy", max_iter=1000)
    labels = np.unique(data["y_train"], return_inverse=True)[1]
    doubt = 1 - fit.fit(train, data["y_train"]).predict_proba(train)[np.arange(len(labels)), labels]
    score = 100 * balanced_accuracy_score(data["y_test"], fit.predict(test))
    return {"balanced": score, "top_100": top_100(doubt, wrong), "seconds": round(time.perf_counter() - start, 1)}


def probe(folder: Path) -> Iterator[Row]:
    for seed in range(3):
        path, wrong = doubtful.write("wildlife", seed, folder)
        yield {"way": "Linear probe", "seed": seed} | linear_probe(path, wrong)
        for way, extra in (("`freeze=true`", ["--set", "freeze=true"]), ("The default recipe", [])):
            command = ["-m", "smclib", "train", "--data", path, "--model", PRETRAINED, "--set", "image_size=128"]
            options = ["--seed", seed, "--runs", folder, "--suspects", folder / "suspects.csv", "--json"]
            seconds, output = timed([*command, *extra, *options])
            top = top_100(in_order(folder / "suspects.csv").score, wrong)
            balanced = json.loads(output)["balanced_accuracy"]
            yield {"way": way, "seed": seed, "balanced": balanced, "top_100": top, "seconds": seconds}


def with_cleanlab(path: Path, folder: Path, settings: Row) -> tuple[np.ndarray, np.ndarray]:
    """Scores and flags, from five folds of the same network and recipe."""
    data = dict(np.load(path))
    images, labels = data["x_train"], np.unique(data["y_train"], return_inverse=True)[1]
    beliefs = np.empty((len(labels), labels.max() + 1))
    for kept, held in StratifiedKFold(5, shuffle=True, random_state=0).split(images, labels):
        np.savez(folder / "fold.npz", **data | {"x_train": images[kept], "y_train": data["y_train"][kept]})
        smclib.train(data=folder / "fold.npz", runs=folder, keep=folder / "fold.pt", **settings)
        beliefs[held] = smclib.load_model(folder / "fold.pt").probabilities(map(Image.fromarray, images[held]))
    return 1 - get_label_quality_scores(labels, beliefs), find_label_issues(labels, beliefs, n_jobs=1)


def with_audit(path: Path, folder: Path, settings: Row) -> tuple[np.ndarray, np.ndarray]:
    smclib.train(data=path, runs=folder, suspects=folder / "suspects.csv", **settings)
    found = in_order(folder / "suspects.csv")
    return found.score.to_numpy(), found.flagged.to_numpy()


def suspects(folder: Path) -> Iterator[Row]:
    for network, settings in NETWORKS.items():
        for name in ("human", "planted", "clean"):
            path, wrong = doubtful.write(name, 0, folder)
            ways = {"`--suspects`": with_audit} | ({"cleanlab": with_cleanlab} if wrong.any() else {})
            for way, find in ways.items():
                start = time.process_time()
                scores, flags = find(path, folder, settings | {"method": "vanilla", "test_size": 10, "threads": 1})
                row = {"network": network, "labels": name, "way": way, "wrong": wrong.mean(), "flagged": flags.mean()}
                if wrong.any():
                    row |= {"f1": f1_score(wrong, flags), "average_precision": average_precision_score(wrong, scores)}
                yield row | {"seconds": round(time.process_time() - start, 1)}


PLAIN_LOOP = """
import csv, sys, timm, torch
from torchvision import datasets, transforms as T
model = timm.create_model("resnet18", num_classes=10).eval()
prepare = T.Compose([T.Resize((128, 128)), T.ToTensor(), T.Normalize([0.45] * 3, [0.22] * 3)])
files = datasets.ImageFolder(sys.argv[1], prepare)
with torch.no_grad():
    loader = torch.utils.data.DataLoader(files, 64, num_workers=2, multiprocessing_context="fork")
    rows = torch.cat([model(x).softmax(1) for x, _ in loader]).max(1)
csv.writer(open(sys.argv[2], "w")).writerows(zip((f for f, _ in files.samples), *(each.tolist() for each in rows)))
"""


def predict(folder: Path) -> Iterator[Row]:
    settings = {"model": PRETRAINED, "image_size": 128, "train_size": 40, "test_size": 10, "freeze": True}
    smclib.train(runs=folder, keep=folder / "model.pt", **settings)  # type: ignore[arg-type]
    pixels = sources.load("cifar10").test.read()
    for count in (100, 10_000):
        (home := folder / str(count) / "photos").mkdir(parents=True)
        for number, image in enumerate(pixels[:count]):
            Image.fromarray(image).resize((320, 240)).save(home / f"{number}.jpg")
        ours = ["-m", "smclib", "predict", folder / "model.pt", home, "--out", folder / "ours.csv"]
        yield {"way": "`smc predict`", "files": count, "seconds": timed(ours)[0]}
        plain = ["-c", PLAIN_LOOP, home.parent, folder / "plain.csv"]
        yield {"way": "A `DataLoader` loop", "files": count, "seconds": timed(plain)[0]}


PARTS: dict[str, Callable[[Path], Iterator[Row]]] = {"probe": probe, "suspects": suspects, "predict": predict}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=PARTS)
    for part in parser.parse_args().parts:
        rows = []
        with tempfile.TemporaryDirectory() as scratch:
            for row in PARTS[part](Path(scratch)):
                rows.append(json.dumps({"part": part} | row))
                print(rows[-1], flush=True)
        earlier = RESULTS.read_text().splitlines() if RESULTS.exists() else []
        kept = [line for line in earlier if json.loads(line)["part"] != part]
        RESULTS.write_text("\n".join([*kept, *rows]) + "\n")
