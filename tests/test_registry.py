import asyncio
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyopencl as cl
import pytest

from clenv import ConfigError, SelectionError, StateError, registry
from clenv.backends.discovery import discover
from tests.support import need

FILL = "kernel void fill(global int *x) { *x = VALUE; }"


@pytest.fixture(autouse=True)
def fresh():
    need("opencl")
    yield
    registry.reset()


def pair_platform():
    for index, platform in enumerate(discover().platforms):
        if platform.facts.api == "opencl" and len(platform.devices) > 1:
            return index, platform
    return pytest.skip("needs an OpenCL platform with two devices")


def filled(program):
    info = registry.get_info()
    out = info.empty(1, np.int32)
    registry.get_kernel(program, "fill")(out, size=1)
    return info.to_host(out)[0]


def test_contexts_are_made_on_first_use_and_hold_their_own_programs():
    assert isinstance(registry.add_program(FILL, "one", defines={"VALUE": 1}), cl.Program)
    registry.add_program(FILL, "two", defines={"VALUE": 2})
    assert registry.current_context() is registry.get_context(0)
    assert registry.get_queue().context == registry.current_context()
    assert (filled("one"), filled("two")) == (1, 2)
    with pytest.raises(ConfigError, match="has a program 'one'"):
        registry.add_program(FILL, "one")
    with registry.use(5) as context:
        assert context is registry.current_context() is not registry.get_context(0)
        with pytest.raises(ConfigError, match="context 5 has no program 'one'"):
            registry.get_kernel("one", "fill")
    assert registry.current_id() == 0


def test_the_current_id_belongs_to_the_thread_and_the_task():
    async def task(number):
        registry.switch_context(number)
        await asyncio.sleep(0)
        return registry.current_id()

    async def both():
        return await asyncio.gather(task(1), task(2))

    registry.switch_context(9)
    assert asyncio.run(both()) == [1, 2]
    with ThreadPoolExecutor(1) as pool:
        pool.submit(registry.switch_context, 4).result()
        assert (pool.submit(registry.current_id).result(), registry.current_id()) == (4, 9)


def test_settings_choose_the_platform_type_and_number_of_devices():
    index, platform = pair_platform()
    registry.set_context_platform_index(0, index)
    registry.set_context_device_type(0, platform.facts.devices[0].type)
    registry.set_context_device_num(0, 2)
    registry.add_program(FILL, "p", defines={"VALUE": 3})
    first = registry.current_device()
    (second,) = set(registry.current_context().devices) - {first}
    registry.switch_device(second)
    assert registry.current_device() == registry.get_queue().device == second
    assert registry.get_queue(first).device == registry.get_queue(0).device == first
    assert filled("p") == 3
    with pytest.raises(ConfigError, match="no queue 1"):
        registry.get_queue(queue_id=1)


def test_a_type_that_is_not_there_is_never_replaced():
    registry.set_context_device_type(1, "accelerator")
    with pytest.raises(SelectionError):
        registry.get_context(1)
    registry.set_context_device_type(1, "default")
    assert registry.get_context(1) is not None


@pytest.mark.parametrize(
    ("configure", "value"),
    [
        (registry.set_context_device_type, "cpu"),
        (registry.set_context_device_num, 1),
        (registry.set_context_platform_index, 0),
        (registry.setup_context, []),
    ],
)
def test_an_open_id_cannot_be_configured(configure, value):
    registry.get_context(0)
    with pytest.raises(StateError, match="context 0 is already open"):
        configure(0, value)


def test_setup_from_devices():
    devices = list(reversed(pair_platform()[1].devices))[:2]
    registry.setup_context(0, devices)
    assert [registry.get_queue(i).device for i in range(2)] == devices


def test_setup_from_a_context_with_its_queues():
    devices = pair_platform()[1].devices[:2]
    context = cl.Context(devices)
    queues = [cl.CommandQueue(context, devices[i]) for i in (0, 1, 0)]
    registry.setup_context(0, context, queues)
    assert registry.get_context(0) is context
    assert [registry.get_queue(devices[i], q) for i, q in ((0, 0), (1, 0), (0, 1))] == queues


def test_setup_from_a_handle_brings_its_programs_and_leaves_it_open(opencl):
    with opencl.build(programs={"p": {"source": FILL, "defines": {"VALUE": 4}}}) as env:
        registry.setup_context(0, env.info())
        assert (registry.get_queue(), filled("p")) == (env.queue(), 4)
        registry.reset()
        env.finish()
