"""Slices at any offset, and which kernels get a guard, through kernels that call the user's."""

from dataclasses import replace

import numpy as np
import pyopencl as cl
import pyopencl.array as cla
import pytest

from clenv import BuildError, LaunchError
from clenv.backends.opencl import context
from tests.internals import last_group

SOURCE = """
typedef struct { short kind, mass, more; } Body;
kernel void bump(global uchar *bytes, int amount) { bytes[get_global_id(0)] += amount; }
kernel void step(global int *restrict to, global const int *from, Body body) {
    to[get_global_id(0)] = from ? from[get_global_id(0)] + body.mass : -1;
}
kernel void feed(global Body *bodies) { bodies[get_global_id(0)].mass += 1; }
kernel void chain(global int *ahead, global const int *behind, int n) {
    for (int i = 0; i < n; ++i) ahead[i] = behind[i] * 2;
}
kernel void pick(global int *out, constant int *table) { *out = table[1]; }
kernel void quads(global float4 *x) { x[get_global_id(0)] += 1; }
#define FLIP(name) kernel __attribute__((reqd_work_group_size(16, 1, 1))) void name
FLIP(flip)(global int *x, local int *second) {
    local int first[16];
    const size_t own = get_local_id(0);
    first[own] = x[get_global_id(0)];
    for (int turn = 0; turn < 9; ++turn) {
        barrier(CLK_LOCAL_MEM_FENCE);
        second[own] = first[15 - own];
        barrier(CLK_LOCAL_MEM_FENCE);
        first[own] = second[own];
    }
    x[get_global_id(0)] = first[own];
}
"""
BODY = {"kind": 0, "mass": 100, "more": 0}


@pytest.fixture(scope="module")
def env(opencl):
    with opencl.build(programs={"p": {"source": SOURCE}}, queues={"a": {}, "b": {}}) as env:
        yield env


@pytest.fixture
def info(env):
    return env.info_at(queues="a")


def test_slices_whole_arrays_and_buffers_follow_one_another(info):
    bump, host = info.kernel("bump"), np.zeros((5, 7, 3), np.uint8)
    volume = info.to_device(host)
    for amount, part in enumerate([np.s_[1], np.s_[:], np.s_[1:-1], np.s_[4, 6], np.s_[0]], 1):
        bump(volume[part], amount, size=host[part].size)
        host[part] += amount
    bump(volume[3], 0, size=1)
    bump(volume.data, 50, size=1)
    host[0, 0, 0] += 50
    np.testing.assert_array_equal(info.to_host(volume), host)


def test_a_slice_of_pyopencls_goes_with_a_struct_or_none(info):
    step, x = info.kernel("step"), cla.to_device(info.queue, np.arange(8, dtype=np.int32))
    step(x[1:3], x[5:7], BODY, size=2)
    step(x[3:], None, BODY, size=1)
    assert list(x.get()) == [0, 105, 106, -1, 4, 5, 6, 7]


def test_a_slice_of_structs_starts_at_its_own_item(info):
    bodies = info.zeros(4, info.dtype("Body"))
    info.kernel("feed")(bodies[1:3], size=2)
    assert list(info.to_host(bodies)["mass"]) == [0, 1, 1, 0]


@pytest.mark.parametrize("start", [0, 3, 1024])
def test_overlapping_slices_are_the_same_memory(info, start):
    x = info.to_device(np.ones(2048, np.int32))
    info.kernel("chain")(x[start + 1 :], x[start:-1], 4, size=1)
    assert list(info.to_host(x)[start : start + 6]) == [1, 2, 4, 8, 16, 1]


def test_constant_memory_takes_a_slice_of_an_array_beyond_its_limit(info):
    table, out = info.to_device(np.arange(100_000, dtype=np.int32)), info.zeros(2, np.int32)
    info.kernel("pick")(out[1:], table[90_001:90_005], size=1)
    assert list(info.to_host(out)) == [0, 90_002]


def test_each_group_keeps_its_own_local_memory(info, opencl):
    count = 16 * (4 if opencl.driver == "oclgrind" else 4000)
    x = info.to_device(np.arange(count + 1, dtype=np.int32))
    info.kernel("flip")(x[1:], cl.LocalMemory(64), size=count)
    flipped = np.arange(1, count + 1).reshape(-1, 16)[:, ::-1]
    np.testing.assert_array_equal(info.to_host(x), [0, *flipped.ravel()])


def test_bound_and_recorded_slices_keep_their_offsets_and_their_order(env, info):
    other, x = env.info_at(queues="b"), info.to_device(np.array([1, 0, 0, 0], np.int32))
    chain = info.kernel("chain")
    first = chain.bind(x[1:], x, 1, size=1)
    with info.record() as steps:
        chain(x[3:], x[2:], 1, size=1)
        chain(x, x[3:], 1, size=1)
    for _ in range(3):
        first()
        other.kernel("chain")(x[2:], x[1:], 1, size=1)
        steps()
    assert list(other.to_host(x)) == [4096, 512, 1024, 2048]


def test_a_slice_that_splits_a_vector_is_refused(info):
    with pytest.raises(LaunchError, match="starts 4 bytes into.*alignment of 16 bytes"):
        info.kernel("quads")(info.zeros(9, np.float32)[1:], size=2)


def test_a_binary_refuses_an_unaligned_slice_with_the_reason(opencl, info, tmp_path):
    small = info.compile(source="kernel void put(global int *x) { *x = 1; }")
    (tmp_path / "p.bin").write_bytes(small.program.binaries[0])
    with opencl.build(tmp_path, programs={"p": {"opencl": {"binary": "p.bin"}}}) as env:
        loaded, alignment = env.info(), info.device.mem_base_addr_align // 8
        with pytest.raises(LaunchError, match=f"alignment of {alignment} bytes.*source.*a copy"):
            loaded.kernel("put")(loaded.zeros(8, "i4")[1:], size=1)


def test_a_slice_reaches_a_kernel_that_is_linked(opencl):
    if opencl.driver == "rusticl":
        pytest.skip("Mesa 22.3 cannot link this program at all")
    main = "int twice(int); kernel void put(global int *x) { *x = twice(4); }"
    helper = {"source": "int twice(int x) { return 2 * x; }"}
    with opencl.build(programs={"p": {"source": main, "link": [helper]}}) as env:
        info = env.info()
        x = info.zeros(2, np.int32)
        info.kernel("put")(x[1:], size=1)
        assert list(info.to_host(x)) == [0, 8]


def test_a_programs_variables_are_never_split_between_two_builds(opencl, info):
    source = "global int next; kernel void take(global int *x) { *x = ++next; }"
    if "PoCL 3" in opencl.version or opencl.driver == "rusticl":
        pytest.skip("PoCL 3 and Mesa 22.3 build such variables, but do not support them")
    try:
        take = info.compile(source=source, options="-cl-std=CL3.0").kernel("take")
    except BuildError:
        pytest.skip("the device has no variables at program scope")
    x = info.zeros(2, np.int32)
    take(x, size=1)
    with pytest.raises(LaunchError, match="global variables"):
        take(x[1:], size=1)


@pytest.mark.sampled
@pytest.mark.filterwarnings("ignore:.*most of the GPU idle")
@pytest.mark.parametrize(
    ("code", "is_guarded"),
    [
        ("if (sizeof(int) == 3) x[0] = get_local_id(0); /* barrier(0) */", True),
        ("int work_group_total = 1; x[0] = work_group_total;", True),
        ("x[0] = JOIN(get_gr, oup_id)(0);", False),
        ("barrier(CLK_GLOBAL_MEM_FENCE);", False),
        ("LOCAL int seen; x[0] = atomic_inc(&seen);", False),
        ("event_t none = 0; wait_group_events(0, &none);", False),
        ("\n#ifdef use_work_group_sums\nreturn;\n#endif\n", False),
        ("\n#if defined(get_local_id)\nreturn;\n#endif\n", False),
        ("\n#undef get_global_id\n", False),
        ("\n#define get_global_id(axis) (int)get_global_id(axis)\n", False),
        ("\n#define barrier 0.5f\n#if __opencl_c_work_group_collective_functions\n#endif\n", True),
    ],
)
def test_the_compiler_decides_whether_a_kernel_sees_its_group(opencl, info, code, is_guarded):
    if opencl.driver == "oclgrind":
        pytest.skip("Oclgrind is too slow for launches that need a guard")
    source = f"""#include <clenv.h>
        #define JOIN(a, b) a##b
        KERNEL void probe(GLOBAL int *x) {{ {code} x[1 + get_global_id(0)] = 1; }}"""
    probe, x = info.compile(source=source).kernel("probe"), info.zeros(70_003, np.int32)
    probe(x[1:], size=70_001)
    assert (last_group(probe) is not None) == is_guarded
    assert info.to_host(x)[2:].all()


def test_a_slice_goes_with_an_image_and_a_sampler(info):
    if not info.device.image_support:
        pytest.skip("the device has no images")
    source = """kernel void look(global float *out, read_only image2d_t image, sampler_t how) {
        *out = read_imagef(image, how, (int2)(1, 0)).x; }"""
    form = cl.ImageFormat(cl.channel_order.RGBA, cl.channel_type.FLOAT)
    flags, pixels = cl.mem_flags.READ_ONLY | cl.mem_flags.COPY_HOST_PTR, np.arange(8, dtype="f4")
    image = cl.create_image(info.context, flags, form, (2, 1), hostbuf=pixels)
    how = cl.Sampler(info.context, False, cl.addressing_mode.CLAMP, cl.filter_mode.NEAREST)
    out = info.zeros(2, np.float32)
    info.compile(source=source).kernel("look")(out[1:], image, how, size=1)
    assert list(info.to_host(out)) == [0, 4]


@pytest.mark.sampled
@pytest.mark.filterwarnings("ignore:.*most of the GPU idle")
@pytest.mark.parametrize("size", [(1, 100_003), (1, 1, 64), (4099, 8), (1, 3, 100_003)], ids=str)
def test_a_driver_that_repeats_work_items_gets_no_column_as_a_group(opencl, monkeypatch, size):
    if opencl.driver == "oclgrind":
        pytest.skip("Oclgrind is too slow for launches that need a guard")
    real = context.quirks_of
    monkeypatch.setattr(context, "quirks_of", lambda f: replace(real(f), repeats_work_items=True))
    source = "#include <clenv.h>\nKERNEL void count(GLOBAL int *x) { atomic_inc(x); }"
    with opencl.build(programs={"p": {"source": source}}) as env:
        count, x = env.info().kernel("count"), env.info().zeros(1, np.int32)
        count(x, size=size)
        assert x.get()[0] == np.prod(size)
        assert last_group(count)[0] > 1 or np.prod(last_group(count)) == 1
