"""What was read, for a page: each class's counts, beside some of its images as the network sees them."""

import base64
import io

import numpy as np
from PIL import Image

from smclib.data import summary
from smclib.data.dataset import Dataset
from smclib.recipe import RunConfig
from smclib.report.formats import markdown

EXAMPLES, SHOWN_SIDE = 6, 64


def as_markdown(dataset: Dataset, config: RunConfig) -> str:
    """The names are text and not part of a figure, so the reader's own fonts draw them, whatever their script."""
    sizes, counts, notes = summary.of(dataset, config)
    head = ["Class", *(name.capitalize() for name in counts), "Training images, as the network sees them"]
    lines = [head, ["---"] * len(head)]
    for label, name in enumerate(dataset.classes):
        shown = EXAMPLES if label < summary.MAX_LISTED and not dataset.is_photos else 0
        examples = dataset.train.read(np.flatnonzero(dataset.train.labels == label)[:shown])
        lines.append(
            [markdown(name), *(f"{each[label]:,}" for each in counts.values()), " ".join(map(_inline, examples))]
        )
    grid = "\n".join(f"| {' | '.join(line)} |" for line in lines)
    facts = "\n".join(f"- {markdown(note)}" for note in notes)
    return f"**What was read: {sizes}, in {len(dataset.classes)} classes**\n\n{grid}\n\n{facts}\n"


def _inline(pixels: np.ndarray) -> str:
    # A small image is enlarged without smoothing, to show how little the network has to go on.
    method = Image.Resampling.NEAREST if len(pixels) < SHOWN_SIDE else Image.Resampling.BOX
    Image.fromarray(pixels).resize((SHOWN_SIDE, SHOWN_SIDE), method).save(buffer := io.BytesIO(), "PNG")
    return f"![](data:image/png;base64,{base64.b64encode(buffer.getvalue()).decode()})"
