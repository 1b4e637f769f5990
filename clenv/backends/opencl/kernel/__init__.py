"""Launches on OpenCL."""
