"""The objects that users are handed on CUDA."""
