"""Carrying out a plan: sweeps, notebooks and comparisons."""
