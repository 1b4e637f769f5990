"""Kernels slow enough to lose a race, and the ways to launch one."""

from contextlib import ExitStack

import pyopencl as cl
import pytest

from tests.support import portable

# A compiler can tell that s is never negative, but not that it stays small.
SLOW = portable("""
    #define SPIN(n) float s = 1; for (int i = 0; i < n; i++) s = sqrt(s + 1.0f); if (s > 9) return
    KERNEL put(GLOBAL int *x, int value, int n) { SPIN(n); x[ID(0)] = value; }
    KERNEL take(GLOBAL int *to, GLOBAL const int *from, int n) { SPIN(n); to[ID(0)] = from[ID(0)]; }
""")
forms = pytest.mark.parametrize("form", ["plain", "bound", "recorded", "profiled"])


def spins(target):
    """Return the `n` with which those kernels take some tens of milliseconds."""
    return 10 if target.runs_in_caller else 1_500_000 if target.facts.type == "gpu" else 5_000_000


class Launches:
    """Prepares launches in one form. A profile is left open, as leaving it would wait."""

    open_profiles = None  # an ExitStack, where the environment outlives the test

    def __init__(self, env, form):
        self.form = form
        if form == "profiled":
            self.profile = (self.open_profiles or ExitStack()).enter_context(env.profile())

    def __call__(self, info, name, *arguments):
        kernel = info.kernel(name)
        if self.form == "bound":
            return kernel.bind(*arguments, size=1)
        if self.form != "recorded":
            return lambda: kernel(*arguments, size=1)
        with info.record() as steps:
            kernel(*arguments, size=1)
        return steps


def warm(info):
    """Launch each kernel once: a first launch may wait for the whole device."""
    x = info.zeros(1, "i4")
    info.kernel("put")(x, 0, 0, size=1)
    info.kernel("take")(x, x, 0, size=1)
    info.finish()


def bare(info, array):
    """Return an array's memory as the driver knows it: an address, or a new handle on a buffer."""
    if info.api == "cuda":
        return array.ptr
    return cl.Buffer.from_int_ptr(array.data.int_ptr)
