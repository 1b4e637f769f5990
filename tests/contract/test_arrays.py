"""The calls on arrays, and the sizes of launches, which are the same on both APIs."""

import copy
import operator
import pickle

import numpy as np
import pytest

from clenv import ConfigError, LaunchError, StateError
from tests.support import portable

PROGRAM = portable("""
    KERNEL add(GLOBAL int *x, int n) { x[ID(0)] += n; }
    KERNEL count(GLOBAL int *x) { COUNT(x); x[1] = GROUP_SIZE(0) * GROUP_SIZE(1) * GROUP_SIZE(2); }
    KERNEL three(GLOBAL float *x, float3 v) { *x = v.z; }
""")
RECORD = np.dtype([("a", "f4"), ("b", "i4", 2)])


@pytest.fixture(scope="module")
def info(target):
    with target.build(programs={"p": PROGRAM}) as env:
        yield env.info()


@pytest.mark.parametrize("shape", [0, (), 5, (3, 0), (7, 11)])
@pytest.mark.parametrize("dtype", ["u1", "f8", RECORD])
def test_zeros_are_zeros_even_in_memory_that_was_used(info, shape, dtype):
    info.to_device(np.ones(shape, dtype))
    np.testing.assert_array_equal(
        info.to_host(info.zeros(shape, dtype)), np.zeros(shape, dtype), strict=True
    )


@pytest.mark.parametrize(
    ("dtype", "value"),
    [
        ("?", True), ("i1", -3), ("u2", 513), ("f2", 1.5), ("i4", -7), ("f4", -0.0), ("f8", 0.1),
        ("u8", 2**64 - 2), ("c8", 1 - 2j), ("c16", 3), (RECORD, (1.5, (2, 3))),
    ],
)  # fmt: skip
@pytest.mark.parametrize("part", [slice(None), slice(3, 990), slice(5, 6), slice(4, 4)])
def test_fill_sets_what_numpy_would(info, dtype, value, part):
    host = np.ones(1001, dtype)
    array = info.to_device(host)
    info.fill(array[part], value)
    host[part] = value
    assert info.to_host(array).tobytes() == host.tobytes()


@pytest.mark.parametrize("duplicate", [pickle.dumps, copy.deepcopy])
def test_an_array_says_what_to_do_in_place_of_pickling(info, duplicate):
    array = info.zeros(4, "i4")
    for given in (array, array[1:], array[:0]):
        with pytest.raises(StateError, match=r"Send info.to_host\(array\), or .* info.copy\(\)"):
            duplicate({"state": given})


@pytest.mark.parametrize(
    "part",
    [np.s_[:], np.s_[1:], np.s_[:0], np.s_[1, 2], np.s_[:, 1], np.s_[::-1, 1::2], np.s_[:, 2:2]],
    ids=["whole", "rows", "no rows", "item", "column", "reversed", "no columns"],
)
def test_numpy_gets_the_values_of_an_opencl_array(opencl, part):
    with opencl.build(programs={"p": PROGRAM}) as env:
        info, host = env.info(), np.arange(12, dtype="i4").reshape(3, 4)
        array = info.to_device(host)
        info.kernel("add")(array, 10, size=12)
        expected = (host + 10)[part]
        np.testing.assert_array_equal(np.asarray(array[part]), expected, strict=True)
        assert np.asarray(array[part], "f8").tobytes() == expected.astype("f8").tobytes()
        assert np.array_equal(array[part], expected)
        with pytest.raises(ValueError, match="without a copy"):
            array[part].__array__(copy=False)


@pytest.mark.parametrize("compare", [operator.eq, operator.ne])
def test_an_opencl_array_compares_with_host_data_item_by_item(opencl, compare):
    with opencl.build() as env:
        info, values, other = env.info(), np.int32([1, 2, 3]), np.int32([1, 0, 3])
        array, expected = info.to_device(values), compare(values, other).tolist()
        for host in (other, other.tolist()):
            assert compare(array, host).tolist() == compare(host, array).tolist() == expected
        assert info.to_host(compare(array, info.to_device(other))).tolist() == expected
        assert compare(array, None) is compare(1, None)


@pytest.mark.parametrize(
    "function", [np.array_equal, np.array_equiv, np.allclose, operator.eq, operator.ne]
)
def test_numpy_refuses_to_compare_a_cuda_array(cuda, function):
    with cuda.build() as env:
        array, host = env.info().zeros((2, 3), "f4"), np.zeros((2, 3), "f4")
        for pair in ((array, host), (host, array)):
            with pytest.raises(TypeError, match=r"info.to_host\(array\)"):
                function(*pair)
        assert (np.shape(array), np.size(array), np.result_type(array)) == ((2, 3), 6, "f4")


def test_a_shallow_copy_of_an_opencl_array_is_a_view(opencl):
    with opencl.build(programs={"p": PROGRAM}) as env:
        info = env.info()
        view = copy.copy(info.to_device(np.int32([1, 2, 3]))[1:])
        info.zeros(3, "i4")  # this would take the memory, if the view did not hold it
        info.kernel("add")(view, 10, size=2)
        assert info.to_host(view).tolist() == [12, 13]


def test_fill_reaches_past_four_gibibytes(info):
    if info.facts.type != "gpu" or info.facts.global_mem_size < 32 << 30:
        pytest.skip("needs a large GPU")
    array = info.zeros(5 << 28, "i4")
    info.fill(array, 7)
    assert [info.to_host(array[at : at + 1])[0] for at in range(0, 5 << 28, (1 << 28) - 1)] == [
        7
    ] * 6


@pytest.mark.parametrize(
    ("dtype", "value"),
    [("u1", 256), ("i4", 1.5), ("f4", 1j), ("f4", "1"), (RECORD, 1)]
    + [("G", 1)] * (np.dtype("G").itemsize > 16),  # on Windows a long double is a double
)
def test_fill_refuses_what_would_arrive_as_another_number(info, dtype, value):
    with pytest.raises(LaunchError, match=r"fill\(\): the value"):
        info.fill(info.empty(3, dtype), value)


def test_reshape_and_slices_are_views(info):
    host = np.arange(24, dtype="i4")
    array = info.to_device(host)
    for view in (
        lambda x: x.reshape(4, -1)[1:3],
        lambda x: x.reshape((2, 3, 4))[-1],
        lambda x: x[20:99],
        lambda x: x[-5:][1:].reshape(2, 2),
    ):
        np.testing.assert_array_equal(info.to_host(view(array)), view(host), strict=True)
    info.copy(array[:4], array[20:])
    assert info.to_host(array)[:5].tolist() == [20, 21, 22, 23, 4]
    with pytest.raises(LaunchError, match="overlaps"):
        info.copy(array[:4], array[2:6])
    with pytest.raises(IndexError):
        array[24]


def test_an_aligned_slice_is_an_argument_and_keeps_its_memory(info):
    array, add = info.zeros((4, 1024), "i4"), info.kernel("add")
    for row in (1, 3, 3):
        add(array[row], row, size=1024)
        add(array, 1, size=4096)
    assert info.to_host(array)[:, ::1023].tolist() == [[3, 3], [4, 4], [3, 3], [9, 9]]
    last = array[3]
    bound = add.bind(last, 1, size=1)
    del array
    info.fill(info.empty((4, 1024), "i4"), -1)
    bound()
    assert info.to_host(last)[:2].tolist() == [10, 9]


@pytest.mark.parametrize("size", [(10_007,), (1,), (37, 41), (3, 5, 7)])
def test_auto_rounds_up_to_a_good_group_only_when_asked(info, size):
    counts, count = info.zeros(2, "i4"), info.kernel("count")
    count(counts, size=size, group="auto", exact=False)
    ran, group = info.to_host(counts)
    assert group == min(256, count.max_group_size)
    assert ran % group == 0
    assert np.prod(size) <= ran <= max(3 * np.prod(size), 512)
    for keywords in ({}, {"exact": True}):
        info.fill(counts, 0)
        count(counts, size=size, group="auto", **keywords)
        assert info.to_host(counts)[0] == np.prod(size)


@pytest.mark.parametrize("size", [(1000, 1), (1000, 1, 1), (4, 1)])
def test_auto_leaves_an_axis_of_one_alone(info, size):
    array = info.zeros(1024, "i4")
    info.kernel("add")(array, 1, size=size, group="auto", exact=False)
    assert set(info.to_host(array)[: size[0]]) == {1}
    counts = info.zeros(2, "i4")
    info.kernel("count")(counts, size=size, group="auto", exact=False)
    assert info.to_host(counts)[0] <= 1024


def test_exact_refuses_a_size_that_would_be_rounded(info):
    counts, count = info.zeros(2, "i4"), info.kernel("count")
    count(counts, size=(64, 4), group=(32, 2), exact=True)
    for launch in (count, count.bind):
        with pytest.raises(LaunchError, match=r"size=65 is not a multiple of group=32"):
            launch(counts, size=65, group=32, exact=True)
    assert info.to_host(counts)[0] == 256
    with pytest.raises(LaunchError, match='or "auto", not .best'):
        count(counts, size=64, group="best")


def test_a_vector_of_the_wrong_length_is_told_both(info):
    with pytest.raises(LaunchError, match="sequence of 3 numbers, not 4"):
        info.kernel("three")(info.empty(1, "f4"), (1, 2, 3, 4), size=1)


def test_arrays_in_structs_of_the_other_byte_order_arrive_as_their_numbers(info):
    host = np.array([(3, (4, 5))], [("a", "f4"), ("b", ">i4", 2)])
    assert info.to_host(info.to_device(host).view("i4"))[1:].tolist() == [4, 5]


@pytest.mark.parametrize("setting", [True, False, 0, "1 MiB"])
def test_any_pool_gives_arrays_that_are_apart_and_outlive_it(target, setting):
    with target.build(contexts={"c": {"memory_pool": setting}}) as env:
        info, kept = env.info(), {}
        for value in range(60):
            kept[value % 7] = value, info.empty(1000 * (1 + value % 3) ** 6, "i4")
            info.fill(kept[value % 7][1], value)
        for value, array in kept.values():
            assert set(info.to_host(array)[::999]) == {value}
    kept.clear()


def test_a_bad_pool_is_refused(target):
    with pytest.raises(ConfigError, match="memory_pool"):
        target.builder(contexts={"c": {"memory_pool": "lots"}})
