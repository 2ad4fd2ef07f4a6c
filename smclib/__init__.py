"""Self-discipline on multiple channels (SMC), and the suite that tests its paper."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from smclib.config import RunConfig
    from smclib.errors import SMCError
    from smclib.methods.base import Batch, Method
    from smclib.methods.pairing import Lookahead, MultiView
    from smclib.methods.smc import SMC
    from smclib.models import build_model
    from smclib.report.frames import load_records
    from smclib.suite.compare import compare
    from smclib.suite.study import Study
    from smclib.training.kept import load_model
    from smclib.training.run import train

__version__ = "0.1.0"
__all__ = [
    "SMC", "Batch", "Lookahead", "Method", "MultiView", "RunConfig", "SMCError", "Study",
    "build_model", "compare", "load_model", "load_records", "train",
]  # fmt: skip

# Names are imported on first use, so that planning and plotting never wait for torch, nor training for pandas.
_HOMES = {
    "SMC": "methods.smc",
    "Batch": "methods.base",
    "Lookahead": "methods.pairing",
    "Method": "methods.base",
    "MultiView": "methods.pairing",
    "RunConfig": "config",
    "SMCError": "errors",
    "Study": "suite.study",
    "build_model": "models",
    "compare": "suite.compare",
    "load_model": "training.kept",
    "load_records": "report.frames",
    "train": "training.run",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'smclib' has no attribute {name!r}")
    return getattr(importlib.import_module(f"smclib.{_HOMES[name]}"), name)
