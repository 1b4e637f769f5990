"""A third API, for the tests: kernels are Python functions, which run on numpy arrays."""
