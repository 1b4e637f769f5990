"""Launches on CUDA."""
