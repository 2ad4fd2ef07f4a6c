"""The paper's own numbers, to stand beside ours."""

from functools import cache

import pandas as pd

from smclib.files import resource
from smclib.plans import yaml_files


@cache
def _reported() -> dict[tuple[str, str], pd.DataFrame]:
    content = yaml_files.read(resource("params", "shared", "reported.yaml"))
    models = content.pop("models")
    return {
        (data, arm): pd.DataFrame(rows, models, ["mean", "sd"]).astype(float)
        for data, arms in content.items()
        for arm, rows in arms.items()
    }


def reported(data: str, arm: str) -> pd.DataFrame | None:
    """The paper's accuracy for each of its six models, if it gives one."""
    return _reported().get((data, arm))
