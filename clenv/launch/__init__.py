"""Kernels, their arguments and their sizes: what is the same on every API."""
