"""Labelled images, from any source, in one canonical form. Nothing here imports torch until it must."""
