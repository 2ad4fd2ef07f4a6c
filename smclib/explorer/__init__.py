"""Sliders for alpha and tau, in a notebook."""

from smclib.explorer.panel import Explorer

__all__ = ["Explorer"]
