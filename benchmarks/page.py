"""Draw the manual's tables of measurements, and the speeds that `smc plan` uses, from benchmarks/results.

python benchmarks/page.py
"""

import json
import re
from collections.abc import Iterable
from pathlib import Path
from statistics import fmean, geometric_mean
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
RESULTS = ROOT / "benchmarks" / "results"
Row = dict[str, Any]
_USUAL = {"loop": "suite", "method": "smc", "augment": "standard", "compile": False}


def read(path: Path) -> list[Row]:
    return [json.loads(line) for line in path.read_text().splitlines()]


def grid(head: list[str], rows: Iterable[list[str]]) -> str:
    return "\n".join("| " + " | ".join(cells) + " |" for cells in (head, ["---"] * len(head), *rows))


def matching(rows: list[Row], **wanted: Any) -> list[Row]:
    return [row for row in rows if (_USUAL | wanted).items() <= row.items()]


def speed(row: Row) -> str:
    return f"{row['images_per_second']:,.{0 if row['images_per_second'] >= 100 else 1}f}"


def share(row: Row) -> str:
    return f"{row['images_per_second'] * row.get('passes', 4) * row['flops'] / row['limit']:.0%}"


def against_baselines(rows: list[Row], key: str, **fixed: Any) -> str:
    """A line for each value of `key` and each precision, beside the baselines that were timed with it."""
    lines = []
    ratios: dict[str, list[float]] = {}
    for value in dict.fromkeys(row[key] for row in rows):
        case = fixed | {key: value}
        released, careful = (matching(rows, loop=loop, **case) for loop in ("released", "careful"))
        for ours in matching(rows, **case) if released and careful else ():
            gains = [ours["images_per_second"] / other[0]["images_per_second"] for other in (released, careful)]
            ratios.setdefault(ours["precision"], []).append(gains[0])
            same = ours["precision"] == careful[0]["precision"]
            lines.append([
                f"`{value}`", ours["precision"], speed(ours), f"{gains[0]:.1f}x ({speed(released[0])})",
                f"{gains[1]:.2f}x ({speed(careful[0])})" if same else "–", share(ours),
                f"{ours['peak_megabytes']:,} ({released[0]['peak_megabytes']:,})",
            ])  # fmt: skip
    if key == "model":
        lines += [["**Geometric mean**", p, "", f"**{geometric_mean(r):.1f}x**", "", "", ""] for p, r in ratios.items()]
    head = ["Images/s", "Against released (its images/s)", "Against careful", "Share of limit", "Peak MB (released)"]
    return grid([key.title(), "Precision", *head], lines)


def compiled(rows: list[Row]) -> str:
    lines = []
    for row in matching(rows, compile=True):
        plain = matching(rows, model=row["model"], precision=row["precision"])
        released = matching(rows, model=row["model"], loop="released")
        gains = [
            f"{row['images_per_second'] / o[0]['images_per_second']:.1f}x" if o else "–" for o in (released, plain)
        ]
        lines.append([f"`{row['model']}`", speed(row), *gains, f"{row['compilation_seconds']:.0f}"])
    return grid(["Compiled", "Images/s", "Against released", "Against uncompiled", "Compiling (s)"], lines)


def groups(rows: list[Row]) -> list[str]:
    lines = []
    for row in (row for row in rows if row["loop"] == "group"):
        single = matching(rows, model=row["model"], precision=row["precision"], compile=row["compile"])
        released = matching(rows, model=row["model"], loop="released")
        gains = [
            f"{row['images_per_second'] / o[0]['images_per_second']:.2f}x" if o else "–" for o in (single, released)
        ]
        lines.append([f"`{row['model']}`" + ", compiled" * row["compile"], str(row["runs"]), speed(row), *gains])
    head = ["In a group", "Runs", "Images/s in all", "Against one run", "Against released"]
    sweeps = [
        f"A whole sweep of {row['runs']} runs of `{row['model']}`, each {row['epochs']} epochs on {row['images']:,} "
        f"images, took {row['seconds']:.0f} s from its command: {row['seconds'] / row['runs']:.1f} s a run."
        for row in matching(rows, loop="sweep")
    ]
    return [grid(head, lines)] * bool(lines) + sweeps


def section(rows: list[Row]) -> str:
    first = rows[0]
    best = matching(rows, precision=first["precision"])
    peaks = {p: max(r["limit"] for r in rows if r["precision"] == p) for p in sorted({r["precision"] for r in rows})}
    rows = [row | {"limit": peaks[row["precision"]]} for row in rows]
    limits = ", ".join(f"{value / 1e9:,.0f} GFLOP/s in {precision}" for precision, value in peaks.items())
    methods = [r for r in rows if matching([r], method=r["method"], model="resnet8", precision=first["precision"])]
    by_method = [
        [f"`{r['method']}`", f"{r['passes']:g}", speed(r), share(r), f"{r['peak_megabytes']:,}"] for r in methods
    ]
    variants = [
        "Each augmentation and each method, on `resnet8`:",
        against_baselines(rows, "augment", model="resnet8"),
        grid(["Method", "Forward passes", "Images/s", "Share of limit", "Peak MB"], by_method),
    ]
    parts = {"evaluation_images_per_second": ",.0f", "startup_seconds": ".2f", "compilation_seconds": ".1f"}
    apart = [[f"`{r['model']}`", speed(r), *(format(r[key], form) for key, form in parts.items())] for r in best]
    return "\n\n".join([
        f"### {first['hardware']}, {'with' if 'bfloat16' in peaks else 'without'} bfloat16",
        f"{first['threads']} threads, torch {first['torch']}. The limit, one large convolution: {limits}.",
        against_baselines(rows, "model"),
        *groups(rows),
        *(variants if len(methods) > 1 else []),
        "Timed apart, after torch is imported:",
        grid(["Model", "Training, images/s", "Evaluation, images/s", "Start-up (s)", "Compiling, capture (s)"], apart),
        *([compiled(rows)] if matching(rows, compile=True) else []),
    ])  # fmt: skip


def speeds(rows: list[Row]) -> Row:
    first = rows[0]
    models = {
        row["model"]: {"images_per_second": round(row["images_per_second"], 1), "image_size": row["image_size"]}
        for row in matching(rows, precision=first["precision"])
    }
    ways = {"compiled": ("suite", True), "in_group": ("group", False), "compiled_in_group": ("group", True)}
    for way, (loop, compile) in ways.items() if first["device"] == "cuda" else ():
        for row in matching(rows, precision=first["precision"], loop=loop, compile=compile):
            models[row["model"]][way] = round(row["images_per_second"], 1)
    cores = first["threads"] if first["device"] == "cpu" else 1
    return {"hardware": f"{first['hardware']}, {first['precision']}", "cores": cores, "models": models}


def pivoted(rows: list[Row]) -> str:
    """A line for each way, and a column for each data set."""
    scores = {(row["way"], row["data"]): f"{row['balanced']:.1f}" for row in rows}
    ways, names = (list(dict.fromkeys(key[axis] for key in scores)) for axis in (0, 1))
    return grid(["", *(f"`{name}`" for name in names)], ([w, *(scores.get((w, n), "–") for n in names)] for w in ways))


def own_images(rows: list[Row]) -> dict[str, str]:
    probe, suspects, predict = ([r for r in rows if r["part"] == part] for part in ("probe", "suspects", "predict"))

    def by_seed(way: str, key: str, form: str) -> str:
        values = [row[key] for row in probe if row["way"] == way]
        return f"{fmean(values):{form}} ({', '.join(format(value, form) for value in values)})"

    measures = {"balanced": ".1f", "top_100": ".0f", "seconds": ".0f"}
    probed = [[way, *(by_seed(way, *m) for m in measures.items())] for way in dict.fromkeys(r["way"] for r in probe)]
    found = [
        [row["network"].capitalize(), f"{row['labels'].capitalize()}, {row['wrong']:.0%} wrong", row["way"]]
        + [f"{row[key]:.2f}" if key in row else "–" for key in ("f1", "average_precision")]
        + [f"{row['flagged']:.1%}", f"{row['seconds']:.0f}"]
        for row in suspects
    ]
    timed = [[f"{row['files']:,}", row["way"], f"{row['seconds']:.1f}"] for row in predict]
    return {
        "probe": grid(["", "Balanced accuracy (%)", "Wrong labels among the top 100", "Seconds"], probed),
        "suspects": grid(["Network", "Labels", "", "F1", "Average precision", "Flagged", "Core-seconds"], found),
        "predict": grid(["Files", "", "Seconds"], timed),
    }


def main() -> None:
    devices = {kind: read(RESULTS / f"{kind}.jsonl") for kind in ("cpu", "cpu-float32", "cuda")}
    tried = read(RESULTS / "defaults.jsonl")
    tables = {
        "speed": "\n\n".join(map(section, devices.values())),
        "waits": grid(["What", "Measured"], ([row["what"], row["result"]] for row in read(RESULTS / "waits.jsonl"))),
        **own_images(read(RESULTS / "own-images.jsonl")),
        **{part: pivoted([row for row in tried if row["part"] == part]) for part in ("relabel", "fine-tune")},
    }
    for page in (ROOT / "docs").glob("*.md"):
        marked = r"(?s)(<!-- ([\w-]+) -->\n).*?(<!-- /\2 -->)"
        page.write_text(re.sub(marked, lambda found: f"{found[1]}{tables[found[2]]}\n{found[3]}", page.read_text()))
    stored = {device: speeds(rows) for device, rows in devices.items()}
    (ROOT / "params" / "shared" / "speeds.json").write_text(json.dumps(stored, indent=1) + "\n")


if __name__ == "__main__":
    main()
