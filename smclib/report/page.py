"""report.html: figures, tables, settings, hardware and versions in one file that needs nothing else."""

import base64
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path

import jinja2
import mistune
from PIL import Image

from smclib.files import write_text
from smclib.store import Record


def _part(path: Path) -> dict[str, str]:
    """A figure or a table with its title and note, or else a piece of text."""
    if path.suffix == ".png":
        with Image.open(path) as image:
            words = {key.lower(): " ".join(image.info.get(key, "").split()) for key in ("Title", "Description")}
        return words | {"image": base64.b64encode(path.read_bytes()).decode()}
    render = mistune.create_markdown(escape=False, plugins=["table"])  # the files' text is already escaped
    text = path.read_text("utf-8")
    if not path.with_suffix(".csv").exists():
        return {"text": str(render(text))}
    title, *grid, note = text.rstrip("\n").split("\n\n")  # as Table.to_markdown lays them out
    return {"heading": title[2:-2], "grid": str(render("".join(grid))), "note": note}


def write(
    target: Path,
    title: str,
    summary: str,
    files: Iterable[Path],
    records: Iterable[Record],
    chapters: Mapping[str, Iterable[Path]] | None = None,
) -> None:
    """`files` are the figures (.png) and tables (.md) to open with. `chapters` has those that follow, by heading."""
    settings: dict[str, Counter[str]] = defaultdict(Counter)
    machines: Counter[str] = Counter()
    for record in records:
        # The report is for sending, so it names the data without the path to it.
        seen = {"data": Path(record["config"]["data"]).name, "image_size": record["image_size"]}
        for key, value in ({"train_size": "all", "test_size": "all"} | record["config"] | seen).items():
            settings[key][str(value)] += 1
        facts = record["machine"] | record["versions"] | {"commit": record["commit"]}
        machines[", ".join(f"{key}: {value}" for key, value in facts.items() if value)] += 1
    template = jinja2.Template(Path(__file__).with_name("page.html").read_text("utf-8"), autoescape=True)
    page = template.render(
        title=title,
        summary=summary,
        opening=[_part(path) for path in files],
        chapters={heading: [_part(path) for path in paths] for heading, paths in (chapters or {}).items()},
        settings=settings,
        machines=machines,
    )
    write_text(target, page)
