"""The protocol that an API implements, and its OpenCL and CUDA implementations."""
