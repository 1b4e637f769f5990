"""What changes once pyopencl or another library can reach an array, and commands that fail."""

import asyncio
import threading
import weakref

import numpy as np
import pyopencl as cl
import pyopencl.array as cla
import pytest
from pyopencl.elementwise import ElementwiseKernel
from pyopencl.scan import InclusiveScanKernel

from clenv import DriverError, LaunchError
from tests.races import SLOW, Launches, forms, spins, warm
from tests.support import python


@pytest.fixture(scope="module")
def shared_env(opencl):
    with opencl.build(queues={"a": {}, "b": {}}, programs={"p": SLOW}) as env:
        warm(env.info_at(queues="a"))
        yield env


@pytest.fixture
def pair(env):
    return env.info_at(queues="a"), env.info_at(queues="b")


@pytest.fixture
def own(pair):
    """A queue of the application's."""
    return cl.CommandQueue(pair[0].context, pair[0].device)


@pytest.fixture
def delay(pair, opencl):
    """Return a function that keeps a queue busy for a while."""
    info = pair[0]
    scratch, put = (
        cl.Buffer(info.context, cl.mem_flags.READ_WRITE, 4),
        cl.Kernel(info.program, "put"),
    )
    return lambda queue: put(queue, (1,), None, scratch, np.int32(0), np.int32(spins(opencl)))


@pytest.fixture
def gate(pair, opencl):
    if opencl.driver in ("oclgrind", "rusticl"):
        pytest.skip("its flush waits for a user event")
    gate = cl.UserEvent(pair[0].context)
    yield gate
    # NVIDIA's driver (580) hangs when it releases a context in which a user event is unfinished.
    if gate.command_execution_status > 0:
        gate.set_status(0)


def test_a_dropped_array_is_not_reused_under_pyopencls_work(pair, own, delay):
    info = pair[0]
    (info.zeros(256, "i4").with_queue(own) + 1).get()
    delay(own)
    results = [info.to_device(np.full(256, k, "i4")).with_queue(own) + 1 for k in range(4)]
    assert [result.get()[0] for result in results] == [1, 2, 3, 4]


def test_a_slice_of_a_buffer_outlives_its_array(pair):
    info, host = pair[0], np.empty(256, "i4")
    part = info.to_device(np.arange(1024, dtype="i4")).data[1024:2048]
    other = info.to_device(np.full(1024, 9, "i4"))
    cl.enqueue_copy(info.queue, host, part)
    assert (host[0], host[-1], info.to_host(other)[256]) == (256, 511, 9)


@pytest.mark.sampled
@forms
@pytest.mark.parametrize("maker", ["clenv", "pyopencl"])
@pytest.mark.parametrize("reader", ["arithmetic", "view on our queue", "view on theirs", "queue="])
def test_a_launch_does_not_overtake_pyopencls_read(env, pair, own, delay, maker, reader, form):
    a, b = pair
    x = a.zeros(1, "i4") if maker == "clenv" else cla.zeros(a.queue, 1, "i4")
    third = a.new_queue().queue
    queue, read = {
        "arithmetic": (a.queue, lambda: x + 0),
        "view on our queue": (third, lambda: x.with_queue(third) + 0),
        "view on theirs": (own, lambda: x.with_queue(own) + 0),
        "queue=": (own, lambda: cla.sum(x, queue=own)),
    }[reader]
    write = Launches(env, form)(b, "put", x, 2, 0)
    for _ in range(2):  # the first round builds pyopencl's kernel
        b.fill(x, 1)
        delay(queue)
        result = read()
        write()
        assert result.get().item() == 1


@pytest.mark.sampled
@pytest.mark.parametrize("form", ["plain", "bound", "profiled"])
@pytest.mark.parametrize("maker", ["clenv", "pyopencl", "pyopencl's bare buffer"])
@pytest.mark.parametrize("writer", ["elementwise", "scan"])
def test_a_launch_sees_pyopencls_write_that_leaves_no_event(env, pair, delay, maker, writer, form):
    (a, b), host = pair, np.int32([1, 1])
    x = b.to_device(host) if maker == "clenv" else cla.to_device(b.queue, host)
    if writer == "scan":
        write = InclusiveScanKernel(a.context, np.int32, "a+b", neutral="0")
    else:
        write = ElementwiseKernel(a.context, "int *x", "x[i] += i")
    y, take = a.zeros(2, "i4"), a.kernel("take")
    given = x.data if maker.endswith("buffer") else x
    Launches(env, form)
    for expected in (2, 3):
        delay(b.queue)
        write(x)
        take.bind(y, given, 0, size=2)() if form == "bound" else take(y, given, 0, size=2)
        assert a.to_host(y)[1] == expected


@pytest.mark.parametrize("queue", ["the array's", "the application's"])
def test_set_does_not_overtake_a_launch(pair, own, opencl, queue):
    (a, b), n = pair, spins(opencl)
    x, y = a.to_device(np.int32([1])), b.zeros(1, "i4")
    keywords = {} if queue == "the array's" else {"queue": own}
    b.kernel("take")(y, x, n, size=1)
    x.set(np.int32([2]), **keywords)
    b.kernel("put")(x, 42, n, size=1)
    x.set(np.int32([3]), **keywords)
    assert (b.to_host(y)[0], b.to_host(x)[0]) == (1, 3)


@pytest.mark.parametrize("maker", ["clenv", "pyopencl"])
@pytest.mark.parametrize("name", ["data", "base_data"])
def test_a_library_gets_the_buffer_after_our_work_each_time(pair, own, opencl, name, maker):
    info, host = pair[0], np.empty(1, "i4")
    x = info.zeros(1, "i4") if maker == "clenv" else cla.zeros(info.queue, 1, "i4")
    for value in (1, 2):
        info.kernel("put")(x, value, spins(opencl), size=1)
        cl.enqueue_copy(own, host, getattr(x, name))
        assert host[0] == value


def test_a_pinned_array_goes_once_its_copy_is_done(pair):
    info, x = pair[0], pair[0].zeros(1, "i4")
    host = info.pinned(1, "i4")
    info.copy(x, host), info.copy(host, x), info.finish()
    gone = weakref.ref(host.base)
    del host
    assert gone() is None


def test_pyopencls_own_operations_do_not_block_the_host(pair, gate):
    b, x = pair[1], pair[0].zeros(1, "i4")
    (x + 1).get(), x.copy()
    opener = threading.Timer(20, gate.set_status, [0])
    opener.start()
    b.kernel("put")(x, 5, 0, size=1, wait_for=gate)
    results = x + 1, x.copy()
    opener.cancel()
    assert gate.command_execution_status > 0
    gate.set_status(0)
    assert [result.get()[0] for result in results] == [6, 5]


def test_views_keep_an_array_private(pair, opencl):
    info = pair[0]
    x = info.zeros((4, 1024), "i4")
    views = x[1], x.reshape(-1), x.view("u4").view("i4"), x.with_queue(None)
    with info.record():  # none of these is work
        x.T, x.squeeze(), cla.empty_like(x)
    for view in views:
        assert isinstance(view, cla.Array)
        info.kernel("put")(view, 1, 0, size=1)
    usage = x.clenv_buffer.clenv_log
    assert (info.to_host(x)[:, 0].tolist(), usage.shared) == ([1, 1, 0, 0], False)
    assert (views[0].get()[0], usage.shared) == (1, True)


def test_an_array_does_not_keep_every_queue_that_it_has_met(pair):
    info, x = pair[0], pair[0].zeros(1, "i4")
    for _ in range(30):
        x.with_queue(cl.CommandQueue(info.context, info.device)).get()
    assert len(x.clenv_buffer.clenv_log.queues) < 10


def test_slices_and_their_array_can_be_arguments_together_and_then_be_freed(opencl):
    sections = opencl.sections | {"programs": {"p": SLOW}}
    code = f"""
        import gc, clenv
        with clenv.EnvBuilder.from_dict({sections}).build() as env:
            info = env.info()
            for shared in (False, True):
                x = info.zeros(4096, "i4")
                info.kernel("put")(x[1024:], 42, 0, size=1)
                info.kernel("take")(x[2048:], x, 0, size=1)
                info.kernel("take")(x, x[1024:], 0, size=1)
                print(x.get()[0] if shared else info.to_host(x)[0])
                del x
                gc.collect()
    """
    assert python(code) == "42\n42\n"


@pytest.mark.slow
def test_any_mixture_of_slices_can_be_freed(opencl):
    sections = opencl.sections | {"programs": {"p": SLOW}, "queues": {"a": {}, "b": {}}}
    code = f"""
        import random, clenv
        env = clenv.EnvBuilder.from_dict({sections}).build()
        infos = [env.info_at(queues=name) for name in "ab"]
        takes, choose = [info.kernel("take") for info in infos], random.Random(0)
        for size in range(8192, 8232):
            x, bound = infos[0].zeros(size, "i4"), []
            for _ in range(choose.randrange(8)):
                starts = choose.sample(range(0, 8192, 2048), 2)
                views = [x[start : start + choose.choice([1, 2048, 9000])] for start in starts]
                bound.append(choose.choice(takes).bind(*views, 0, size=1))
                bound[-1]()
            if size % 2:
                x.get()  # so that it is freed now, and not pooled
        env.close()
        print("freed")
    """
    assert python(code) == "freed\n"


@pytest.mark.sampled
@pytest.mark.parametrize(
    "work",
    [
        lambda x: x.fill(1),
        lambda x: x.__iadd__(1),
        lambda x: x.set(np.int32([1])),
        lambda x: ElementwiseKernel(x.context, "int *x", "x[i] = 1")(x),
    ],
)
def test_a_recording_refuses_work_on_pyopencls_own_arrays(pair, work):
    info = pair[0]
    x, other = cla.zeros(info.queue, 1, "i4"), cla.zeros(info.queue, 1, "i4")
    with info.record() as step:
        with pytest.raises(LaunchError, match="pyopencl's work.*cannot be recorded"):
            work(x)
        info.kernel("put")(x[:1], 7, 0, size=1)
        thread = threading.Thread(target=work, args=[other])
        thread.start(), thread.join()
    assert (x.get()[0], other.get()[0], hasattr(cla.Array, "base_data")) == (0, 1, False)
    step()
    assert x.get()[0] == 7


@pytest.mark.parametrize("form", ["plain", "bound", "recorded"])
@pytest.mark.parametrize("waiter", ["to_host", "finish", "mark"])
def test_a_launch_that_did_not_run_is_an_error(pair, gate, opencl, waiter, form):
    if opencl.driver == "nvidia-opencl":
        pytest.skip("a failed user event ends NVIDIA's whole context")
    info, x = pair[0], pair[0].zeros(1, "i4")
    put = info.kernel("put")
    info.finish()  # PoCL 3 can crash or hang if an event fails while an earlier command is ending
    if form == "recorded":
        with info.record() as step:
            put(x, 1, 0, size=1, wait_for=gate)
        step()
    elif form == "bound":
        put.bind(x, 1, 0, size=1)(wait_for=gate)
    else:
        put(x, 1, 0, size=1, wait_for=gate)
    waiters = {"to_host": lambda: info.to_host(x), "finish": info.finish}
    if waiter == "mark":
        waiters["mark"] = info.mark().wait
    gate.set_status(-5)
    with pytest.raises(DriverError, match="'put' did not run.*status -"):
        waiters[waiter]()
    put(x, 2, 0, size=1)
    assert pair[1].to_host(x)[0] == 2


def test_a_failure_reaches_every_later_mark_and_no_earlier_one(pair, gate, opencl):
    if opencl.driver == "nvidia-opencl":
        pytest.skip("a failed user event ends NVIDIA's whole context")

    async def serve():
        waits = [asyncio.ensure_future(info.mark()) for _ in range(3)]
        await asyncio.sleep(0)
        gate.set_status(-5)
        return await asyncio.gather(*waits, return_exceptions=True)

    info, x = pair[0], pair[0].zeros(1, "i4")
    earlier = info.mark()
    info.finish()
    info.kernel("put")(x, 1, 0, size=1, wait_for=gate)
    for error in asyncio.run(serve()):
        assert isinstance(error, DriverError) and "'put' did not run" in str(error)
    assert earlier.done() and info.mark().wait()  # the failure has been reported


def test_an_array_above_the_largest_allocation_is_told_the_limit(pair, opencl):
    info, limit = pair[0], opencl.facts.max_mem_alloc_size
    if opencl.driver == "nvidia-opencl":
        pytest.skip("it allows larger arrays than it says")
    for allocate in (info.empty, info.pinned):
        with pytest.raises(
            DriverError, match=rf"up to {limit} in one array \(max_mem_alloc_size\)"
        ):
            allocate(limit + 4096, "u1")
