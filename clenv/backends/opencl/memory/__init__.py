"""OpenCL memory: the order of work on it, its pool, and copies."""
