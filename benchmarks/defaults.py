"""The runs that the defaults of relabelling and fine-tuning were chosen by. They are scored on unused training images.

python benchmarks/defaults.py    # about two core-hours; the results go to benchmarks/results/defaults.jsonl
"""

import json
from pathlib import Path
from typing import Any

import doubtful

import smclib

ROOT = Path(__file__).resolve().parents[1]
RUNS = ROOT / "runs" / "defaults"
RELABEL = {"method": "smc+relabel+mixup", "epochs": 60, "batch_size": 64, "curve_size": 100}
FINE_TUNE = {"model": "timm/resnet18.a1_in1k", "image_size": 64, "audit": True}
HEAD = {"method": "vanilla", "freeze": True, "lr": 1e-9}
THREE = ["animals", "clothes", "things"]
# For each table: its settings, and for each row the changes to them and the data sets that it is tried on.
TRIED: dict[str, tuple[dict[str, Any], dict[str, tuple[dict[str, Any], list[str]]]]] = {
    "relabel": (RELABEL, {
        "The recipe": ({}, ["human-3600", "hundred-4500", "uneven-1950"]),
        "Without sharpening": ({"sharpening": 1}, ["human-3600", "hundred-4500"]),
        "Without alignment": ({"align": False}, ["human-3600", "uneven-1950"]),
        "Vanilla, 80 epochs": ({"method": "vanilla", "epochs": 80}, ["uneven-1950"]),
    }),
    "fine-tune": (FINE_TUNE, {
        "The head alone": (HEAD, THREE),
        "`lr=1e-4`": ({"lr": 1e-4}, THREE),
        "`lr=3e-4`, the default": ({}, THREE),
        "`vanilla`": ({"method": "vanilla"}, ["animals"]),
        "`smc+relabel`": ({"method": "smc+relabel"}, ["animals"]),
        "`smc+relabel+mixup`": ({"method": "smc+relabel+mixup"}, ["animals"]),
        "The default, at 128 px": ({"image_size": 128}, ["animals", "clothes"]),
    }),
}  # fmt: skip

if __name__ == "__main__":
    lines = []
    for table, (settings, rows) in TRIED.items():
        for way, (changes, names) in rows.items():
            for name in names:
                record = smclib.train(data=doubtful.write(name, 0, RUNS)[0], runs=RUNS, **settings | changes)
                row = {"part": table, "way": way, "data": name, "balanced": record["balanced_accuracy"]}
                lines.append(json.dumps(row))
                print(lines[-1], flush=True)
    (ROOT / "benchmarks" / "results" / "defaults.jsonl").write_text("\n".join(lines) + "\n")
