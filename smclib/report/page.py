"""report.html: figures, tables, settings, hardware and versions in one file that needs nothing else."""

import base64
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

import jinja2
import mistune

from smclib.files import write_text
from smclib.store import Record

_TEMPLATE = """<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width"><title>{{ title }}</title>
<style>
body { font: 15px/1.5 system-ui, sans-serif; max-width: 70em; margin: 2em auto; padding: 0 1em; color: #222 }
table { border-collapse: collapse; font-size: 13px } img { max-width: 100% }
section { margin: 2.5em 0; overflow-x: auto }
th, td { border-bottom: 1px solid #ccc; padding: .25em .7em; text-align: left; vertical-align: top }
</style>
<h1>{{ title }}</h1>
<p>{{ summary }}</p>
{% for name, image, table in parts %}<section id="{{ name }}">
{% if image %}<img alt="{{ name }}" src="data:image/png;base64,{{ image }}">{% else %}{{ table | safe }}{% endif %}
</section>
{% endfor %}
<h2>Settings</h2>
<table><tr><th>Setting</th><th>Values in these runs</th></tr>
{% for key, values in settings.items() %}<tr><td>{{ key }}</td><td>{{ values | join(", ") }}</td></tr>
{% endfor %}</table>
<h2>Hardware and versions</h2>
<table><tr><th>Runs</th><th>Trained with</th></tr>
{% for machine, count in machines.items() %}<tr><td>{{ count }}</td><td>{{ machine }}</td></tr>
{% endfor %}</table>
</html>
"""


def write(target: Path, title: str, summary: str, files: Iterable[Path], records: Iterable[Record]) -> None:
    """`files` are the figures (.png) and tables (.md) to show, in order."""
    render = mistune.create_markdown(escape=False, plugins=["table"])  # the tables' text is already escaped
    parts = [
        (path.stem, base64.b64encode(path.read_bytes()).decode(), "")
        if path.suffix == ".png"
        else (path.stem, "", render(path.read_text("utf-8")))
        for path in files
    ]
    settings: dict[str, dict[str, None]] = {}
    machines: Counter[str] = Counter()
    for record in records:
        # The report is for sending, so it names the data without the path to it.
        for key, value in (record["config"] | {"data": Path(record["config"]["data"]).name}).items():
            settings.setdefault(key, {})[str(value)] = None
        facts = record["machine"] | record["versions"] | {"commit": record["commit"]}
        machines[", ".join(f"{key}: {value}" for key, value in facts.items() if value)] += 1
    template = jinja2.Template(_TEMPLATE, autoescape=True)
    write_text(target, template.render(title=title, summary=summary, parts=parts, settings=settings, machines=machines))
