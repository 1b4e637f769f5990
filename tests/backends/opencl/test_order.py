"""Order with pyopencl's own work, on any kind of queue and memory, and the pool of buffers."""

import itertools
from dataclasses import replace

import numpy as np
import pyopencl as cl
import pyopencl.array as cla
import pyopencl.characterize
import pyopencl.tools
import pytest
from pyopencl import cltypes

from clenv import LaunchError
from clenv.backends.opencl import context
from clenv.backends.opencl.memory import pool
from tests.internals import last_kernel_object, pooled_sizes_counter, queue_state_of
from tests.races import SLOW, Launches, forms, spins, warm

OUT_OF_ORDER = cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE
kinds = pytest.mark.parametrize("ours", ["ordered", "free"])


@pytest.fixture(scope="module")
def shared_env(opencl):
    free = "out_of_order_exec_mode_enable" in opencl.facts.queue_properties
    queues = {"ordered": {}, "free": {"opencl": {"out_of_order": free}}}
    with opencl.build(queues=queues, programs={"p": SLOW}) as env:
        warm(env.info_at(queues="ordered"))
        yield env


@pytest.fixture
def info(env):
    return env.info_at(queues="ordered")


@pytest.fixture
def n(opencl):
    return spins(opencl)


@pytest.fixture(scope="module")
def their_queues(shared_env):
    """Intel's runtime (2026.2) can hang after an out-of-order queue is released, so these last."""
    info = shared_env.info_at(queues="free")
    kinds = {"in-order": 0, "out-of-order": info.queue.properties}
    return {name: cl.CommandQueue(info.context, info.device, bits) for name, bits in kinds.items()}


@pytest.fixture(params=["in-order", "out-of-order"])
def theirs(env, their_queues, request):
    yield their_queues[request.param]
    their_queues[request.param].finish()


def raw_put(info, queue, array, value, n):
    return cl.Kernel(info.program, "put")(
        queue, (1,), None, array.data, np.int32(value), np.int32(n)
    )


@pytest.mark.sampled
@forms
@kinds
def test_both_sides_wait_for_an_array_of_the_applications_queue(env, theirs, n, ours, form):
    info, launch = env.info_at(queues=ours), Launches(env, form)
    x, y = (cla.to_device(theirs, np.int32([0])) for _ in range(2))
    write, read, slow_read = (
        launch(info, "put", x, 42, n),
        launch(info, "take", y, x, 0),
        launch(info, "take", y, x, n),
    )
    write()
    assert x.get()[0] == 42
    raw_put(info, theirs, x, 5, n)  # which leaves no event in the array
    read()
    assert y.get()[0] == 5
    slow_read()
    x.set(np.int32([6]))  # which waits for none
    assert y.get()[0] == 5


@pytest.mark.sampled
@forms
@kinds
@pytest.mark.parametrize("passed", ["array", "buffer"])
def test_pyopencl_sees_the_result_on_any_queue(env, theirs, n, ours, form, passed):
    info, launch = env.info_at(queues=ours), Launches(env, form)
    x, y = info.zeros(1, "i4"), info.zeros(1, "i4")
    given = x if passed == "array" else x.data
    launch(info, "put", given, 1, n)()
    launch(info, "take", y, given, 0)()
    launch(info, "put", given, 2, n)()
    assert (x.get(queue=theirs)[0], y.get()[0]) == (2, 1)
    x.add_event(raw_put(info, theirs, x, 3, n))
    launch(info, "take", y, given, 0)()
    assert y.get()[0] == 3


def test_a_second_profile_of_a_queue_uses_the_firsts_profiling_queue(env):
    info, used = env.info_at(queues="free"), []
    for _ in range(2):
        with env.profile():
            info.kernel("put")(info.zeros(1, "i4"), 1, 0, size=1)
        used.append(queue_state_of(info).profiling_queue)
    assert used[0] is used[1] is not None


def test_many_readers_out_of_order_are_all_waited_for(env, n):
    info = env.info_at(queues="free")
    x, take = info.to_device(np.int32([1])), info.kernel("take")
    results = [info.zeros(1, "i4") for _ in range(20)]
    for at, result in enumerate(results):
        take(result, x, n * (at % 9 == 0), size=1)
    info.kernel("put")(x, 2, 0, size=1)
    assert [result.get()[0] for result in results] == [1] * 20


@pytest.mark.parametrize("queue", ["theirs", "none"])
def test_pyopencls_pool_does_not_reuse_memory_under_a_kernel(info, theirs, n, queue):
    allocator = cl.tools.MemoryPool(cl.tools.ImmediateAllocator(theirs))
    x, y = cla.to_device(theirs, np.int32([1]), allocator=allocator), info.zeros(1, "i4")
    info.kernel("take")(y, x if queue == "theirs" else x.with_queue(None), n, size=1)
    del x
    cla.to_device(cl.CommandQueue(info.context), np.int32([9]), allocator=allocator)
    assert y.get()[0] == 1
    info.finish()
    assert allocator.active_blocks == 0


@pytest.mark.parametrize("way", ["wait_for=", "bound", "info.wait_for"])
def test_the_queue_of_an_awaited_event_is_flushed(opencl, monkeypatch, way):
    quirks_of, flushed, flush = context.quirks_of, [], cl.CommandQueue.flush
    monkeypatch.setattr(
        context, "quirks_of", lambda f: replace(quirks_of(f), starts_unflushed=False)
    )
    monkeypatch.setattr(
        cl.CommandQueue, "flush", lambda queue: (flushed.append(queue), flush(queue))
    )
    with opencl.build(programs={"p": SLOW}) as env:
        info = env.info()
        other, x, put = cl.CommandQueue(info.context), info.zeros(1, "i4"), info.kernel("put")
        # The marker has to stay in its queue. Oclgrind starts nothing, and its flush would hang.
        gate = cl.UserEvent(info.context)
        events = [cl.enqueue_marker(other, [] if opencl.driver == "oclgrind" else [gate])]
        try:
            if events[0].command_execution_status != cl.command_execution_status.QUEUED:
                pytest.skip("the driver submits a command that cannot start yet")
            if way == "wait_for=":
                put(x, 1, 0, size=1, wait_for=events)
            elif way == "bound":
                put.bind(x, 1, 0, size=1)(wait_for=events[0])
            else:
                info.wait_for(events)
        finally:
            gate.set_status(cl.command_execution_status.COMPLETE)
        assert other in flushed


def test_an_array_in_fortran_order_is_told_of_its_transpose(info):
    x = cla.zeros(info.queue, (2, 3), "i4", order="F")
    with pytest.raises(LaunchError, match=r"Fortran order. Pass x\.T"):
        info.kernel("put")(x, 1, 0, size=1)
    info.kernel("put")(x.T, 1, 0, size=6)
    assert x.get().sum() == 6


def test_slices_of_svm_arrays_are_copied_filled_and_passed(info):
    if not pyopencl.characterize.has_coarse_grain_buffer_svm(info.device):
        pytest.skip("needs SVM")
    allocator = cl.tools.SVMAllocator(info.context, 0, queue=info.queue)
    x = cla.to_device(info.queue, np.arange(8, dtype="i4"), allocator=allocator)
    assert info.to_host(x[5:]).tolist() == [5, 6, 7]
    info.copy(x[1:3], np.int32([10, 20]))
    info.fill(x[3:4], 30)
    info.copy(x[4:5], info.to_device(np.int32([40])))
    info.kernel("put")(x[5:], 50, 0, size=1)
    assert x.get().tolist() == [0, 10, 20, 30, 40, 50, 6, 7]


@pytest.mark.parametrize("form", ["plain", "profiled"])
def test_a_kernel_takes_svm_arrays_and_buffers_in_any_order(env, info, form):
    if not pyopencl.characterize.has_coarse_grain_buffer_svm(info.device):
        pytest.skip("needs SVM")
    allocator, launch = (
        cl.tools.SVMAllocator(info.context, 0, queue=info.queue),
        Launches(env, form),
    )
    makers = {
        "svm": lambda host: cla.to_device(info.queue, host, allocator=allocator),
        "pyopencl": lambda host: cla.to_device(info.queue, host),
        "clenv": info.to_device,
        "slice": lambda host: info.to_device(np.repeat(host, 2))[1:],
    }
    for value, (to, source) in enumerate(2 * list(itertools.product(makers, repeat=2)), 1):
        x, y = makers[to](np.int32([0])), makers[source](np.int32([value]))
        launch(info, "take", x, y, 0)()
        assert info.to_host(x).tolist() == [value]


def test_a_kernel_object_that_took_an_svm_pointer_is_given_no_buffer(info):
    if not pyopencl.characterize.has_coarse_grain_buffer_svm(info.device):
        pytest.skip("needs SVM")
    allocator, put = cl.tools.SVMAllocator(info.context, 0, queue=info.queue), info.kernel("put")
    svm, used = cla.empty(info.queue, 1, "i4", allocator=allocator), []
    for x in (svm, svm, info.empty(1, "i4"), svm, cla.empty(info.queue, 1, "i4")):
        put(x, 1, 0, size=1)
        used.append(last_kernel_object(put))
    assert [a is b for a, b in itertools.pairwise(used)] == [True, False, False, False]


def test_a_group_as_large_as_the_device_allows_runs(info, opencl):
    if opencl.facts.max_work_group_size < 1024:
        pytest.skip("needs groups of 1024")
    x = info.zeros(1024, "i4")
    info.kernel("put")(x, 1, 0, size=1024, group=1024)
    assert x.get().sum() == 1024


def buffers_of_new_arrays(info):
    arrays = [info.empty(1000, "i4") for _ in range(3)]
    return [array.clenv_buffer for array in arrays]


@pytest.mark.parametrize("quick", [True, False], ids=["quick", "public-constructor"])
def test_a_buffer_is_reused_only_when_nothing_shows_it(info, opencl, monkeypatch, quick):
    if opencl.platform == "Oclgrind":
        pytest.skip("it has no pool")
    assert pool.QUICK_ARRAYS
    monkeypatch.setattr(pool, "QUICK_ARRAYS", quick)
    x, plain = info.empty((10, 1, 100), "i4"), cla.empty(info.queue, (10, 1, 100), "i4")
    for name in ("shape", "strides", "size", "nbytes", "offset", "queue", "context", "allocator"):
        assert getattr(x, name) == getattr(plain, name)
    buffer, view = x.clenv_buffer, x[2:]
    assert buffer.size == x.nbytes
    del x
    assert buffer not in buffers_of_new_arrays(info)
    del view
    arrays = [info.empty(1000, "i4") for _ in range(4)]
    assert buffer in [array.data for array in arrays]
    del arrays  # `data` has shared their buffers, which therefore never return to the pool
    assert buffer not in buffers_of_new_arrays(info)


def test_the_pool_does_not_reuse_memory_under_pyopencls_work_on_our_other_queue(env, info, n):
    x, y = info.to_device(np.int32([1])), info.zeros(1, "i4")
    info.finish()
    cl.Kernel(info.program, "take")(env.queue(0, 1), (1,), None, y.data, x.data, np.int32(n))
    del x
    info.to_device(np.int32([9]))
    env.finish()
    assert y.get()[0] == 1


def test_the_pool_keeps_no_more_than_its_limit_and_nothing_after_close(opencl):
    with opencl.build(contexts={"c": {"memory_pool": "1 MiB"}}) as env:
        info = env.info()
        kept = pooled_sizes_counter(info)
        for size in range(100_000, 100_050):
            info.empty(size, "u1")
        assert kept() == (0 if opencl.platform == "Oclgrind" else 10)
        survivor = info.empty(1, "u1")
    del survivor
    assert kept() == 0


@pytest.mark.parametrize("kept", [True, False])
@pytest.mark.parametrize("part", [False, True], ids=["buffer", "sub-buffer"])
def test_an_arrays_buffer_is_in_order_with_it(opencl, n, kept, part):
    with opencl.build(
        contexts={"c": {"memory_pool": kept}}, queues={"a": {}, "b": {}}, programs={"p": SLOW}
    ) as env:
        x = env.info_at(queues="a").empty(1, "i4")
        given = x.data.get_sub_region(0, 4) if part else x.data
        env.info_at(queues="b").kernel("put")(given, 123_457, n, size=1)
        assert x.get()[0] == 123_457


def test_pyopencls_vectors_are_filled_from_their_lanes(info):
    array = info.empty(2, cltypes.float3)
    info.fill(array, [1, 2, 3])
    assert array.get().view("f4").tolist() == [1, 2, 3, 0] * 2
