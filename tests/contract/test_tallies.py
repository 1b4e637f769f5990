"""<clenv/tally.h> adds exactly, and leaves the same bytes on every device."""

import numpy as np
import pytest

from clenv import BuildError, tally_values
from tests.cuda_code import built
from tests.programs.sources.snapshots import snapshots
from tests.support import widest
from tests.tallies.exact import assert_same_bits, exact_sum, hard_rows, tallies_of

SOURCE = """
#include <clenv.h>
#ifdef NARROW
#undef CLENV_ATOMICS_64
#endif
#include <clenv/tally.h>

KERNEL void scatter(GLOBAL TALLY *tallies, int count, GLOBAL const REAL *terms) {
    tally_add(&tallies[get_global_id(0) % count], terms[get_global_id(0)]);
}
KERNEL void values(GLOBAL const TALLY *tallies, GLOBAL REAL *out) {
    out[get_global_id(0)] = tally_value(&tallies[get_global_id(0)]);
}
DEVICE void add_pair(TALLY *tally, GLOBAL const REAL *pair) {
    tally_add(tally, pair[0]);
    tally_add(tally, pair[1]);
}
// Terms go by way of a work-item's tally, or straight to the group's.
KERNEL void gather(GLOBAL TALLY *tallies, GLOBAL REAL *out, GLOBAL const REAL *terms) {
    LOCAL TALLY together;
    TALLY own = {0};
    if (get_local_id(0) == 0) together = own;
    barrier(CLK_LOCAL_MEM_FENCE);
    add_pair(&own, terms + 4 * get_global_id(0));
    tally_add(&together, own);
    for (int i = 2; i < 4; ++i) tally_add(&together, terms[4 * get_global_id(0) + i]);
    barrier(CLK_LOCAL_MEM_FENCE);
    if (get_local_id(0) == 0) {
        out[get_group_id(0)] = tally_value(&together);
        tally_add(&tallies[get_group_id(0)], together);
    }
}
"""
TYPES = {
    "float32": {"REAL": "float", "TALLY": "TallyFloat"},
    "float64": {"REAL": "double", "TALLY": "TallyDouble"},
}


@pytest.fixture(scope="module", params=TYPES)
def dtype(request):
    return np.dtype(request.param)


@pytest.fixture(scope="module", params=[{}, {"NARROW": 1}], ids=["as it is", "32-bit atomics"])
def info(target, dtype, request):
    if dtype.itemsize > widest(target).itemsize:
        pytest.skip("needs fp64")
    keys = {"source": SOURCE, "defines": TYPES[dtype.name] | request.param}
    with target.build(programs={"p": keys}) as env:
        yield env.info()


def scale(info):
    return 1 if info.facts.platform == "Oclgrind" else 50


def scatter(info, rows, group=None):
    tallies = info.zeros(len(rows), info.dtype(info.defines["TALLY"]))
    info.kernel("scatter")(tallies, len(rows), info.to_device(rows.T), size=rows.size, group=group)
    return tallies


def test_a_tally_is_exact_and_its_value_correctly_rounded(info, dtype):
    rows = hard_rows(dtype, 5 * scale(info))
    tallies, out = scatter(info, rows), info.empty(len(rows), dtype)
    info.kernel("values")(tallies, out, size=len(rows))
    expected = [exact_sum(row) for row in rows]
    assert info.to_host(tallies).tobytes() == tallies_of(rows).tobytes()
    assert_same_bits(info.to_host(out), expected)
    assert_same_bits(tally_values(info.to_host(tallies)), expected)


def test_no_carry_is_lost_when_all_add_to_one_tally_whose_sign_keeps_changing(info, dtype):
    random = np.random.default_rng(1)
    terms = (random.normal(size=512) * 2.0 ** random.integers(-70, 70, 512)).astype(dtype)
    left = np.array([[np.finfo(dtype).smallest_subnormal, *terms[:63]]], dtype)
    pairs = np.tile(np.stack([terms, -terms], axis=1).ravel(), scale(info) ** 2 // 10 + 1)
    rows = np.hstack([pairs[None], left])
    for group in (1, 64):
        found = info.to_host(scatter(info, rows, group))
        assert found.tobytes() == tallies_of(left).tobytes()
        rows = random.permutation(rows, axis=1)


def check_gather(info, dtype):
    rows = hard_rows(dtype, scale(info), length=32)
    tallies = info.zeros(len(rows), info.dtype(info.defines["TALLY"]))
    out = info.empty(len(rows), dtype)
    info.kernel("gather")(tallies, out, info.to_device(rows), size=8 * len(rows), group=8)
    assert info.to_host(tallies).tobytes() == tallies_of(rows).tobytes()
    assert_same_bits(info.to_host(out), [exact_sum(row) for row in rows])


def test_private_and_local_tallies_add_up_and_join_others(info, dtype):
    check_gather(info, dtype)


def test_a_kernels_only_tally_and_stream_may_be_local(target):
    source = """
    #include <clenv/random.h>
    #include <clenv/tally.h>
    KERNEL void f(GLOBAL float *out) {
        LOCAL TallyFloat tally;
        LOCAL RandomStream stream;
        const TallyFloat empty = {0};
        tally = empty;
        stream = random_stream(1, 2);
        tally_add(&tally, random_float(&stream));
        tally_add(&tally, random_float(&stream));
        tally_add(&tally, random_float(&stream));
        *out = tally_value(&tally);
    }
    """
    terms = np.random.Generator(np.random.Philox(key=[1, 2])).random(3, np.float32)
    with target.build(programs={"p": {"source": source}}) as env:
        info = env.info()
        info.kernel("f")(out := info.empty(1, np.float32), size=1)
        assert info.to_host(out) == exact_sum(terms)


@pytest.mark.parametrize("options", ["-cl-std=CL2.0", "-cl-std=CL3.0", ""])
def test_a_generic_pointer_to_a_global_tally_is_still_atomic(opencl, options):
    if opencl.driver != "nvidia-opencl" and not (opencl.driver == "intel" and options):
        pytest.skip("needs generic pointers")
    source = SOURCE.replace(
        "tally_add(&tallies[get_global_id(0) % count]", "tally_add((TALLY *)tallies"
    )
    keys = {"source": source, "defines": TYPES["float32"], "options": options}
    with opencl.build(programs={"p": keys}) as env:
        tallies = scatter(env.info(), np.ones((1, 1 << 21), np.float32))
        assert tally_values(env.info().to_host(tallies)) == [1 << 21]
        check_gather(env.info(), np.dtype("f4"))


def test_a_pointer_to_anything_else_does_not_build(target):
    source = "#include <clenv/tally.h>\nKERNEL void f(GLOBAL float *x) { tally_add(x, 1.0f); }"
    with pytest.raises(BuildError, match="tally_add"):
        target.build(programs={"p": {"source": source}})


def test_it_builds_for_cuda_without_a_warning(dtype):
    assert not built(snapshots({"source": SOURCE, "defines": TYPES[dtype.name]})["cuda"]).code.log
