"""Closing, not closing, and forking."""

import gc
import json
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from clenv import DriverError, StateError
from tests.support import portable, python

PROGRAMS = {"p": portable("KERNEL add(GLOBAL float *x) { x[ID(0)] += 1; }")}


def test_every_use_after_close_is_a_state_error(target):
    with target.build(programs=PROGRAMS) as env:
        info = env.info()
        add, data = info.kernel("add"), info.to_device(np.zeros(4, np.float32))
        bound = add.bind(data, size=4)
        add(data, size=4)
    env.close()
    for use in (
        env.info,
        env.info_at,
        env.finish,
        env.__enter__,
        info.finish,
        bound,
        lambda: add(data, size=4),
        lambda: add.native,
        lambda: info.queue,
        lambda: info.kernel("add"),
        lambda: info.empty(1, "f4"),
        lambda: info.to_host(data),
    ):
        with pytest.raises(StateError, match="closed"):
            use()
    assert (info.api, info.device_index, info.facts.name) == (target.api, 0, target.facts.name)


def test_closing_one_environment_leaves_another_working(target):
    builder = target.builder(programs=PROGRAMS)
    with builder.build() as env:
        builder.build().close()
        info = env.info()
        data = info.to_device(np.zeros(1, np.float32))
        info.kernel("add")(data, size=1)
        assert info.to_host(data)[0] == 1


def test_a_kernel_and_its_array_outlive_a_dropped_environment(target):
    info = target.build(programs=PROGRAMS).info()
    add, data = info.kernel("add"), info.to_device(np.zeros(4, np.float32))
    del info
    gc.collect()
    for _ in range(2):
        add(data, size=4)
    if target.api == "opencl":
        assert data.get()[0] == 2
    else:
        with target.build() as other:
            assert other.info().to_host(data)[0] == 2


def test_closing_stops_other_threads_with_a_state_error(target):
    if target.runs_in_caller:
        pytest.skip("needs a device that works in the background")
    env = target.build(programs=PROGRAMS)
    info, ready = env.info(), threading.Barrier(5)
    add, data = info.kernel("add"), info.to_device(np.zeros(4, np.float32))

    def until_closed(use):
        use()
        ready.wait(60)
        with pytest.raises(StateError, match="closed"):
            for _ in range(10**7):
                use()

    uses = [
        add.bind(data, size=4),
        lambda: add(data, size=4),
        lambda: info.to_host(info.to_device([1])),
        info.finish,
    ]
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(until_closed, uses)
        ready.wait(60)
        env.close()
        assert list(results) == [None] * 4


def test_running_out_of_memory_is_a_driver_error(target):
    with target.build() as env:
        with pytest.raises(DriverError, match="smaller arrays"):
            env.info().empty(2**45, np.uint8)
        assert env.info().to_host(env.info().to_device([1]))[0] == 1


SETUP = """
        import json, os, sys, numpy as np, clenv
        builder = clenv.EnvBuilder.from_dict(json.loads(sys.argv[1]))
"""


def test_an_environment_that_is_never_closed_exits_cleanly(target):
    code = """
        info = builder.build().info()
        data = info.to_device(np.zeros(4, "f4"))
        info.kernel("add")(data, size=4)
        print(info.to_host(data)[0])
    """
    assert python(SETUP + code, json.dumps({**target.sections, "programs": PROGRAMS})) == "1.0\n"


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_fork_works_before_a_driver_is_used_and_is_refused_after(target):
    code = """
        import signal
        def in_child(work):
            if os.fork() == 0:
                signal.alarm(100)
                work()
                sys.stdout.flush()
                os._exit(0)
            assert os.wait()[1] == 0

        in_child(lambda: print(builder.build().info().kernel_names))
        env = builder.build()
        info = env.info()
        add, data = info.kernel("add"), info.to_device(np.zeros(4, "f4"))
        bound = add.bind(data, size=4)
        bound()

        def misuse():
            for use in (bound, lambda: add(data, size=4), info.finish, env.info, builder.build):
                try:
                    use()
                except clenv.StateError as error:
                    print("spawn" in str(error))
            env.close()

        in_child(misuse)
        print(info.to_host(data)[0])
    """
    printed = python(SETUP + code, json.dumps({**target.sections, "programs": PROGRAMS}))
    assert printed.split() == ["('add',)", *["True"] * 5, "1.0"]
