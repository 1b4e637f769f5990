"""CUDA, through cuda.bindings."""
