"""Self-discipline on multiple channels (SMC), and the suite that tests its paper."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from smclib.engine.kept import load_model
    from smclib.errors import SMCError
    from smclib.lookahead import Lookahead, MultiView
    from smclib.methods.method import Batch, Method
    from smclib.models import build_model
    from smclib.practice.compare import compare
    from smclib.practice.train import train
    from smclib.recipe import RunConfig
    from smclib.relabel import Relabel
    from smclib.report.frames import load_records
    from smclib.smc import SMC
    from smclib.study.study import Study

__version__ = "0.1.0"
__all__ = [
    "SMC", "Batch", "Lookahead", "Method", "MultiView", "Relabel", "RunConfig", "SMCError", "Study",
    "build_model", "compare", "load_model", "load_records", "train",
]  # fmt: skip

# Names are imported on first use, so that `smc --help` never waits for torch, nor training for pandas.
_HOMES = {
    "SMC": "smc",
    "Batch": "methods.method",
    "Lookahead": "lookahead",
    "Method": "methods.method",
    "MultiView": "lookahead",
    "Relabel": "relabel",
    "RunConfig": "recipe",
    "SMCError": "errors",
    "Study": "study.study",
    "build_model": "models",
    "compare": "practice.compare",
    "load_model": "engine.kept",
    "load_records": "report.frames",
    "train": "practice.train",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'smclib' has no attribute {name!r}")
    return getattr(importlib.import_module(f"smclib.{_HOMES[name]}"), name)
