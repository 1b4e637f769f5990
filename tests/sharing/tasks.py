"""Work for other processes, which import it by name."""

import os
import time
from pathlib import Path

import numpy as np

from clenv.runtime import state
from clenv.runtime.resources import Resources
from tests.support import portable

SCALE = {
    **portable("KERNEL scale(GLOBAL float *x) { x[ID(0)] *= FACTOR; }"),
    "defines": {"FACTOR": 3},
}
PROGRAMS = {"p": SCALE}
# Two devices on any machine, as the tests ask PoCL for two.
POCL = {
    "platforms": {"main": {"api": "opencl", "name": "Portable Computing Language"}},
    "programs": PROGRAMS,
}

LOOPBACK = {
    "host": "127.0.0.1",
    # PoCL 3's basic device can deadlock under threads.
    "threads_per_worker": 1 if "basic" in os.environ.get("POCL_DEVICES", "") else 2,
    "dashboard_address": None,
    "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"},  # Dask serves /health even so
}

_opened = []


def samples(seed):
    return np.random.default_rng(seed).random(16, np.float32)


def scale(seed, info):
    data = info.to_device(samples(seed))
    info.kernel("scale")(data, size=16)
    return info.to_host(data)


def check(results, factor=3):
    """Compare the results for the seeds from 0 with numpy's."""
    results = list(results)
    assert results
    np.testing.assert_array_equal(results, [samples(i) * factor for i in range(len(results))])


def where(info):
    return info.facts.name


def watch_opening():
    """Keep the native objects of every environment that this process opens from now on."""

    class Watched(Resources):
        def __init__(self, *arguments, **options):
            super().__init__(*arguments, **options)
            _opened.append(self)

    _opened.clear()
    state.Resources = Watched


def opened():
    """Return, for each time that an environment was opened, whether it still is."""
    return [not resources.lifetime.ended for resources in _opened]


def until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)


def scale_or_stall(seed, info, folder, stalls):
    """The first time that the seed is `stalls`, leave this process's id and wait to be killed."""
    result, note = scale(seed, info), Path(folder, "pid")
    if seed == stalls and not note.exists():
        Path(folder, "draft").write_text(str(os.getpid()))
        Path(folder, "draft").rename(note)
        until(lambda: False)
    return result
