"""Images on a page, as the network sees them: some of each class, and those whose labels are most suspect."""

import base64
import io

import numpy as np
import pandas as pd
from PIL import Image

from smclib.data import summary
from smclib.data.assembly import spelled
from smclib.data.dataset import Dataset
from smclib.practice import suspects
from smclib.recipe import RunConfig
from smclib.report.formats import markdown, markdown_grid

EXAMPLES, SUSPECTS, SHOWN_SIDE = 6, 24, 64


def as_markdown(dataset: Dataset, config: RunConfig) -> str:
    """The names are text and not part of a figure, so the reader's own fonts draw them, whatever their script."""
    sizes, counts, notes = summary.of(dataset, config)
    head = ["Class", *(name.capitalize() for name in counts), "Training images, as the network sees them"]
    lines = []
    for label, name in enumerate(dataset.classes):
        shown = EXAMPLES if label < summary.MAX_LISTED and not dataset.is_photos else 0
        examples = dataset.train.read(np.flatnonzero(dataset.train.labels == label)[:shown])
        lines.append(
            [markdown(name), *(f"{each[label]:,}" for each in counts.values()), " ".join(map(_inline, examples))]
        )
    facts = "\n".join(f"- {markdown(note)}" for note in notes)
    return f"**What was read: {sizes}, in {len(dataset.classes)} classes**\n\n{markdown_grid(head, lines)}\n\n{facts}\n"


def suspects_as_markdown(found: pd.DataFrame, dataset: Dataset) -> str:
    lines = []
    for row in found.head(SUSPECTS).itertuples():
        picture = "" if dataset.is_photos else _inline(dataset.train.source[np.array([row.Index])][0])
        words = row.label, row.suggested, f"{row.score:.2f}", "yes" if row.flagged else "no", spelled(row.file)
        lines.append([picture, *map(markdown, words)])
    grid = markdown_grid(["Image", "Label", "Suggested", "Score", "Flagged", "File"], lines)
    return f"**The labels to check**\n\n{suspects.sentence(found)}. All are ranked in suspects.csv.\n\n{grid}\n"


def _inline(pixels: np.ndarray) -> str:
    # A small image is enlarged without smoothing, to show how little the network has to go on.
    method = Image.Resampling.NEAREST if len(pixels) < SHOWN_SIDE else Image.Resampling.BOX
    Image.fromarray(pixels).resize((SHOWN_SIDE, SHOWN_SIDE), method).save(buffer := io.BytesIO(), "PNG")
    return f"![](data:image/png;base64,{base64.b64encode(buffer.getvalue()).decode()})"
