"""A snapshot to a built program, with its kernels' signatures."""
