"""What only CUDA has. These need a GPU."""

import ctypes
import gc
import json
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from clenv import LaunchError, StateError
from tests.internals import launcher_of
from tests.support import python, run

cu = pytest.importorskip("cuda.bindings.driver")

PROGRAM = {
    "source": """
        #include <cuda_fp16.h>
        template <class T> __global__ void scale(T *x, T factor) { x[threadIdx.x] *= factor; }
        namespace lab {
            __global__ void shape(int *out) { out[0] = gridDim.x; out[1] = blockDim.x; }
        }
        __global__ void reverse(int *data) {
            extern __shared__ int scratch[];
            scratch[threadIdx.x] = data[threadIdx.x];
            __syncthreads();
            data[threadIdx.x] = scratch[blockDim.x - 1 - threadIdx.x];
        }
        __global__ void overloaded(int *out, int x) { *out = x; }
        __global__ void overloaded(int *out, float x) { *out = -x; }
    """,
    "kernels": ["scale<float>", "scale<half>"],
}


@pytest.fixture(scope="module")
def info(cuda):
    with cuda.build(programs={"p": PROGRAM}) as env:
        yield env.info()


def test_handles_give_the_primary_context_and_raw_handles(info):
    _, primary = cu.cuDevicePrimaryCtxRetain(info.device.raw)
    cu.cuDevicePrimaryCtxRelease(info.device.raw)
    assert int(info.context) == int(primary)
    assert int(cu.cuStreamGetCtx(info.queue.raw)[1]) == int(primary)
    assert info.queue.__cuda_stream__() == (0, int(info.queue))
    assert isinstance(info.program.raw, cu.CUmodule)
    assert isinstance(info.kernel("reverse").native, cu.CUfunction)


@pytest.mark.parametrize(("name", "dtype"), [("scale< float >", "f4"), ("scale<half>", "f2")])
def test_template_instances_run(info, name, dtype):
    data = info.to_device(np.arange(4, dtype=dtype))
    info.kernel(name)(data, 1.5, size=4)
    assert info.to_host(data).tolist() == [0, 1.5, 3, 4.5]


def test_an_unlisted_instance_says_to_list_it(info):
    with pytest.raises(LaunchError, match="must be listed under 'kernels'"):
        info.kernel("scale<int>")


def test_grid_and_shared_memory(info):
    out = info.to_device(np.arange(4, dtype="i4"))
    info.kernel("reverse")(out, size=4, shared=16)
    assert info.to_host(out).tolist() == [3, 2, 1, 0]
    shape = info.kernel("lab::shape")
    shape(out, grid=3, group=5)
    assert info.to_host(out)[:2].tolist() == [3, 5]
    for bad in ({"grid": 1}, {"shared": 1 << 30}, {"shared": -1}, {"offset": 1}):
        with pytest.raises(LaunchError, match=f"{next(iter(bad))}="):
            shape(out, size=1, **bad)


def test_a_kernel_with_no_signature_needs_numpy_scalars(info):
    kernel, out = info.kernel("_Z10overloadedPii"), info.empty(1, "i4")
    assert kernel.signature is None
    kernel(out, np.int32(7), size=1)
    assert info.to_host(out)[0] == 7
    with pytest.raises(LaunchError, match="argument 2 .*numpy scalar"):
        kernel(out, 7, size=1)
    with pytest.raises(LaunchError, match="argument 2 needs 4 bytes, not 8"):
        kernel(out, np.int64(7), size=1)


def test_a_source_kernel_with_no_signature_warns_with_the_remedy(info):
    source = 'namespace lab { extern "C" __global__ void f(int *x) {} }'
    with pytest.warns(RuntimeWarning, match="only the number and sizes.*NAMESPACE::f") as caught:
        info.compile(source=source).kernel("f")
    assert [warning.filename for warning in caught] == [__file__]
    assert info.compile(source=source, kernels=["lab::f"]).kernel("lab::f").signature


def test_a_kernel_with_no_signature_takes_a_union(info):
    class Word(ctypes.Union):
        _fields_ = (("whole", ctypes.c_int32), ("real", ctypes.c_float))

    out = info.empty(1, "i4")
    info.kernel("_Z10overloadedPii")(out, Word(whole=9), size=1)
    assert info.to_host(out)[0] == 9


def test_a_wasteful_size_warns_once(info):
    shape, out = info.kernel("lab::shape"), info.empty(2, "i4")
    with pytest.warns(RuntimeWarning, match='pass group="auto", exact=False') as warned:
        shape(out, size=1_000_003)
        shape(out, size=1_000_003)
    assert [warning.filename for warning in warned] == [__file__]


def test_stream_properties_take_effect(cuda):
    asked = ["high", "normal", "low", -1, -99]
    queues = {str(p): {"cuda": {"priority": p, "non_blocking": p == "high"}} for p in asked}
    with cuda.build(queues=queues) as env:
        streams = [env.queue(0, name) for name in queues]
        high, *others = (cu.cuStreamGetPriority(stream.raw)[1] for stream in streams)
        assert high < 0
        assert others == [0, 0, -1, high]
        assert [stream.priority for stream in streams] == [high, *others]
        assert [stream.non_blocking for stream in streams] == [True, False, False, False, False]
    with pytest.raises(StateError):
        int(streams[0])


def test_a_thread_is_left_with_no_context_current(cuda):
    def work():
        with cuda.build(programs={"p": PROGRAM}) as env:
            info = env.info()
            data = info.to_device(np.ones(1, "f4"))
            info.kernel("scale<float>")(data, 2, size=1)
            during = info.to_host(data)[0], int(cu.cuCtxGetCurrent()[1])
        del data
        return during, int(cu.cuCtxGetCurrent()[1])

    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(work).result() == ((2, 0), 0)


def test_the_context_goes_with_a_failed_build_or_with_the_last_array(cuda):
    code = """
        import json, sys, clenv
        from cuda.bindings import driver as cu
        sections = json.loads(sys.argv[1])
        with clenv.EnvBuilder.from_dict(sections).build() as env:
            device, array = env.info().device.raw, env.info().empty(4, "f4")
        active = lambda: print(cu.cuDevicePrimaryCtxGetState(device)[2])
        active()
        del array
        active()
        good, bad = ({"source": "__global__ void f() {" + end} for end in ("}", ""))
        try:
            clenv.EnvBuilder.from_dict(sections | {"programs": {"a": good, "b": bad}}).build()
        except clenv.BuildError:
            active()
    """
    assert python(code, json.dumps(cuda.sections)).split() == ["1", "0", "0"]


def test_arrays_are_shared_with_cupy_and_outlive_the_environment(cuda):
    cupy = pytest.importorskip("cupy")
    with cuda.build() as env:
        array = env.info().to_device(np.arange(4, dtype="f4"))
        views = [cupy.asarray(array), cupy.from_dlpack(array)]
        views[0] += 1
        assert env.info().to_host(array).tolist() == [1, 2, 3, 4]
    views.append(cupy.asarray(array))
    assert {view.data.ptr for view in views} == {array.ptr}
    del array, views[0], views[-1]
    gc.collect()
    assert views[0].get().tolist() == [1, 2, 3, 4]


def test_a_fault_says_to_restart(cuda):
    code = """
        import json, sys, clenv
        programs = {"p": {"source": "__global__ void f(int *x) { *x = 1; }"}}
        sections = json.loads(sys.argv[1]) | {"programs": programs}
        with clenv.EnvBuilder.from_dict(sections).build() as env:
            env.kernel("p", "f")(None, size=1)
            try:
                env.finish()
            except clenv.DriverError as error:
                print(error)
    """
    assert "the process must restart" in python(code, json.dumps(cuda.sections))


def test_hidden_devices_are_explained(cuda, write):
    write("clenv.yaml", json.dumps(cuda.sections))
    result = run(sys.executable, "-m", "clenv", "check", env={"CUDA_VISIBLE_DEVICES": ""})
    assert result.returncode == 1
    assert 'CUDA_VISIBLE_DEVICES=""' in result.stderr


@pytest.mark.parametrize("form", ["first", "later", "bound"])
def test_closing_destroys_nothing_under_a_launch_that_has_begun(cuda, form):
    env = cuda.build(programs={"p": {"source": "__global__ void f(int n) {}"}})
    kernel, entered, statuses = env.info().kernel("f"), threading.Event(), []
    stream = launcher_of(kernel).queue.stream
    enqueue = stream.function("cuLaunchKernelEx")

    def held_up(*arguments):
        entered.set()
        time.sleep(0.3)
        statuses.append(enqueue(*arguments))
        return statuses[-1]

    stream.function = lambda name: held_up
    if form == "later":
        kernel(1, size=1)
        entered.clear(), statuses.clear()
    launch = kernel.bind(1, size=1) if form == "bound" else lambda: kernel(1, size=1)
    thread = threading.Thread(target=launch)
    thread.start()
    entered.wait()
    env.close()
    assert statuses == [0]
    thread.join()
