"""Device arrays: clenv's own, and other libraries'."""
