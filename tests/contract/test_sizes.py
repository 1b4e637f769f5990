"""With no group, a kernel of clenv.h runs exactly `size` work-items, in full groups if it can."""

import math
import random
import warnings

import numpy as np
import pytest

from clenv import LaunchError
from tests.internals import last_group, program_of
from tests.support import need_strict

PRIME = 100_003
SOURCE = """
#include <clenv.h>
DEVICE __attribute__((noinline)) size_t place(void) {
    const size_t row = get_global_id(2) * get_global_size(1) + get_global_id(1);
    return row * get_global_size(0) + get_global_id(0);
}
KERNEL void visit(GLOBAL int *visits, int amount) { atomic_add(&visits[place()], amount); }
KERNEL void census(GLOBAL int *out) {
    if (atomic_inc(out) == 0)
        for (int axis = 0; axis < 3; ++axis) out[1 + axis] = get_global_size(axis);
}
DEVICE int members(void) { return get_local_size(0); }
KERNEL void count_groups(GLOBAL int *out) {
    if (get_local_id(0) == 0) atomic_add(out, members());
}
"""
SHAPES = [
    (PRIME,),
    (1, PRIME),
    (PRIME, 1),
    (PRIME, 3),
    (3, PRIME),
    (1, 1, PRIME),
    (2, 1, PRIME),
    (1031, 337),
    (43, 47, 53),
]


@pytest.fixture(scope="module")
def env(target):
    if target.driver == "oclgrind":
        pytest.skip("Oclgrind is too slow for launches that need a guard")
    with target.build(programs={"p": {"source": SOURCE}}) as env:
        yield env


@pytest.fixture
def info(env):
    return env.info()


def visits(info, kernel, size, **options):
    """Launch `visit`, and return the counts of its items and of 300 more."""
    counts = info.zeros(np.prod(size) + 300, np.int32)
    kernel(counts, 1, size=size, **options)
    return info.to_host(counts)


def assert_once_each(counts, times=1):
    assert (counts[:-300] == times).all()
    assert not counts[-300:].any()


@pytest.mark.sampled
@pytest.mark.parametrize("size", SHAPES, ids=str)
def test_an_awkward_size_runs_each_item_once_in_large_groups(info, size):
    kernel = info.kernel("visit")
    assert_once_each(visits(info, kernel, size))
    assert math.prod(last_group(kernel)) >= min(64, kernel.max_group_size * 0.9)


@pytest.mark.slow
@pytest.mark.parametrize(
    "size", [(PRIME,), (1, PRIME), (1, 1024), (4099, 8), (43, 47, 53)], ids=str
)
def test_a_kernel_that_never_asks_for_its_id_is_exact_and_sees_the_size(info, size):
    out = info.zeros(4, np.int32)
    info.kernel("census")(out, size=size)
    assert list(info.to_host(out)) == [math.prod(size), *(*size, 1, 1)[:3]]


@pytest.mark.parametrize("size", [(1, 20_000_003), (1, 1, 20_000_003), (3, 5_000_011)], ids=str)
def test_an_axis_may_be_longer_than_a_gpus_grid(info, target, size):
    if target.facts.type != "gpu" or target.driver == "stand-in":
        pytest.skip("only a GPU limits its grid")
    assert_once_each(visits(info, info.kernel("visit"), size))


def test_one_kernel_takes_any_sequence_of_sizes_and_groups(info):
    kernel, choose = info.kernel("visit"), random.Random(0)
    launches = [(choose.randrange(70_000, 90_000), {}) for _ in range(12)]
    launches += [(size, {}) for size in (PRIME, PRIME, 0, 1, 7, 1 << 17, (331, 337), (PRIME,))]
    launches += [(1 << 12, {"group": 64}), (PRIME, {"group": "auto"}), ((64, 8), {"group": (8, 8)})]
    if info.api == "opencl":
        launches.append((1 << 12, {"offset": 0}))
    for _ in range(2):
        choose.shuffle(launches)
        for size, options in [(PRIME, {}), *launches]:
            assert_once_each(visits(info, kernel, size, **options))


def test_an_offset_keeps_its_meaning_after_a_guarded_launch(opencl):
    with opencl.build(programs={"p": {"source": SOURCE}}) as env:
        info = env.info()
        kernel, counts = info.kernel("visit"), info.zeros(PRIME, np.int32)
        kernel(counts, 1, size=PRIME if opencl.driver != "oclgrind" else 8)
        kernel(counts, 10, size=2, offset=3)
        assert list(info.to_host(counts)[:6]) == [1, 1, 1, 11, 11, 1]


def test_bound_recorded_and_timed_launches_are_exact(env, info):
    kernel, counts = info.kernel("visit"), info.zeros(PRIME + 300, np.int32)
    bound = kernel.bind(counts, 1, size=PRIME)
    with info.record() as steps:
        bound()
        kernel(counts, 10, size=(1, PRIME))
    visits(info, kernel, 70_001)  # a later size must not reach those
    bound()
    steps()
    steps()
    with env.profile():
        kernel(counts, 100, size=PRIME)
    assert_once_each(info.to_host(counts), 123)


def test_a_kernel_that_sees_its_group_gets_whole_groups_and_a_gpu_warns_once(target):
    if target.driver == "oclgrind":
        pytest.skip("Oclgrind is too slow for launches that need a guard")
    with target.build(programs={"p": {"source": SOURCE}}) as env:
        info = env.info()
        kernel, out = info.kernel("count_groups"), info.zeros(1, np.int32)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            kernel(out, size=PRIME)
            kernel(out, size=70_001)
        assert info.to_host(out)[0] == PRIME + 70_001
    assert len(caught) == (target.facts.type != "cpu")
    for warning in caught:
        assert warning.filename == __file__
        assert "can see its group" in str(warning.message)
        assert 'group="auto", exact=False' in str(warning.message)


def test_a_shape_that_no_grid_holds_says_what_to_do(info):
    if info.api != "cuda":
        pytest.skip("OpenCL has no grid")
    with pytest.raises(LaunchError, match="no block divides.*see its group.*exact=False"):
        info.kernel("count_groups")(info.zeros(1, np.int32), size=(1, PRIME))


def test_a_binary_of_another_nvrtc_is_not_mixed_with_a_guard_of_this_one(cuda):
    with cuda.build(programs={"p": {"source": SOURCE}}) as env:
        info, program = env.info(), program_of(env.info())
        if b", V1" not in program.image:
            pytest.skip("this NVRTC does not sign its cubins")
        program.image = program.image.replace(b", V1", b", V0")
        with pytest.warns(RuntimeWarning, match="another release of NVRTC"):
            assert_once_each(visits(info, info.kernel("visit"), PRIME))


@pytest.mark.slow
def test_a_guard_keeps_strict_bits_and_tables(info, target):
    need_strict(target)
    source = """#include <clenv.h>
        CONSTANT float weights[3] = {0.1f, 0.7f, 1.3f};
        KERNEL void weigh(GLOBAL float *x) {
            const size_t i = get_global_id(0);
            x[i] = x[i] * weights[i % 3] + sin(x[i]);
        }"""
    kernel = info.compile(source=source, math="strict").kernel("weigh")
    host = np.random.default_rng(0).random(PRIME, np.float32)
    guarded, plain = info.to_device(host), info.to_device(host)
    kernel(plain, size=PRIME, group=1)
    kernel(guarded, size=PRIME)
    assert last_group(kernel)[0] > 1
    assert info.to_host(guarded).tobytes() == info.to_host(plain).tobytes() != host.tobytes()
