"""A kernel remembers things between calls. None of that may change what a call does."""

import random
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from clenv import LaunchError
from tests.support import portable, widest

PROGRAM = portable("""
    typedef struct { int i; float f; } Pair;
    KERNEL echo(GLOBAL widest *out, GLOBAL const float *x, int n, float a, float2 v, Pair p) {
        COUNT((GLOBAL int *)(out + 7));
        if (ID(0) || ID(1) || ID(2)) return;
        out[0] = x ? *x : -1; out[1] = n; out[2] = a; out[3] = v.x + 10 * v.y;
        out[4] = p.i + p.f; out[5] = GROUP_SIZE(0); out[6] = GROUP_SIZE(1);
    }
    #ifdef __OPENCL_VERSION__
    #define MOST atomic_max
    #else
    #define MOST atomicMax
    #endif
    KERNEL reach(GLOBAL widest *out) {
        GLOBAL int *totals = (GLOBAL int *)out;
        COUNT(totals);
        for (int axis = 0; axis < 3; axis++) MOST(totals + 1 + axis, ID(axis));
    }
""")
PAIR = np.dtype([("i", "i4"), ("f", "f4")])


@pytest.fixture(scope="module")
def info(target):
    with target.build(programs={"p": PROGRAM}) as env:
        yield env.info()


def random_calls(info, seed):
    """Yield arguments and keywords. Lists and numpy values are changed in place between calls."""
    choose = random.Random(seed)
    x = info.to_device(np.arange(2048, dtype="f4") + 1)
    lanes, sizes, pair, zero_d = [1, 2], [4], np.zeros((), PAIR), np.array(3)
    raw = x.ptr if info.api == "cuda" else x.data
    # For each, what is right and what is wrong.
    parameters = [
        ([x, x[1024:], x.reshape(2, -1), None, raw], [x.view("i4"), np.ones(3, "f4"), 1.0]),
        ([1, 2, True, 3.0, np.int64(4), np.uint8(5), zero_d], [2**31, 1.5, None, np.int64(2**40)]),
        ([1, 1.0, -0.0, 0.0, 0.1, np.float64(2), np.float32(0.1), 2**70], [1e39, 1j, 10**400]),
        (
            [(1, 2), (3.0, True), lanes, 1j, np.float32([5, 6]), np.float64([7, 8])],
            [(1, 2, 3), (1e39, 0), 1],
        ),
        (
            [
                pair,
                np.array((1, 2), PAIR)[()],
                np.array((3, 4), PAIR.newbyteorder()),
                {"i": 5, "f": 6},
                bytes(8),
            ],
            [np.zeros((), "f4,i4"), {"i": 1}, bytes(4)],
        ),
    ]
    options = {
        "size": (
            [1, 8, 8.0, 0, 300, (8,), (1,), (zero_d,), sizes, np.int32(12), zero_d],
            [True, (True,), -1, (4, 2), None],
        ),
        "group": ([None, None, 1, 4, (1,), (4,), "auto", sizes], [True, (True,), 0, 1 << 20]),
        "exact": ([False, False, True, None], ["no"]),
        "shared" if info.api == "cuda" else "wait_for": (
            [None, 16 if info.api == "cuda" else []],
            [-1],
        ),
    }

    def pick(right, wrong):
        return choose.choice(wrong if choose.random() < 0.04 else right)

    values, keywords = [pick(*both) for both in parameters], {"size": 1}
    while True:
        lanes[0] = sizes[0] = zero_d[()] = pair["i"] = choose.randrange(1, 9)
        for at in choose.sample(range(5), choose.randrange(6)):
            values[at] = pick(*parameters[at])
        if choose.random() < 0.6:
            names = [name for name in options if name == "size" or choose.random() < 0.4]
            keywords = {name: pick(*options[name]) for name in names}
        yield values, keywords


def random_shapes(info, seed):
    """Yield keywords of which one or two change at a time, as they do in a loop."""
    choose, cuda = random.Random(seed), info.api == "cuda"
    own = {"grid": None, "shared": None} if cuda else {"offset": None}
    while True:
        axes = choose.choice([1, 1, 2, 3])

        def numbers(most, axes=axes):
            counts = [choose.randrange(1, most) for _ in range(axes)]
            if choose.random() < 0.1:
                counts[-1] = choose.choice([0, -1, True, 2.0, np.int64(3), 2**63])
            bare = axes == 1 and choose.random() < 0.7
            return counts[0] if bare else choose.choices([tuple, list], [9, 1])[0](counts)

        keywords = {"group": choose.choice([None, "auto", numbers(4), numbers(4)])}
        keywords |= choose.choice([{}, {"exact": False}])
        changing = ["grid"] if cuda and choose.random() < 0.4 else ["size"]
        changing += ["offset"] if not cuda and choose.random() < 0.4 else []
        keywords |= {name: numbers(9) for name in changing}
        for _ in range(12):
            name = choose.choice(changing)
            keywords[name] = numbers(9, axes if choose.random() < 0.95 else axes % 3 + 1)
            if choose.random() < 0.15:
                keywords |= choose.choice([{"exact": choose.random() < 0.5}, {"group": numbers(4)}])
            yield own | keywords if choose.random() < 0.05 else keywords


def outcome(info, launch, values, keywords):
    out = info.zeros(8, widest(info))
    try:
        launch(out, *values, **keywords)
    except LaunchError as error:
        return str(error)
    return info.to_host(out).tobytes()


# Python 3.11 refuses two threads that change their trace functions at once, and it also changes one
# when that function raises.
TRACING = threading.Lock()


def interrupted(kernel, line):
    """Return a launch that gets a KeyboardInterrupt before its nth line."""

    def trace(frame, event, _):
        nonlocal line
        # Python raises no interrupt on the way into a `finally` or a `try`, as this would.
        if frame.f_code.co_name in ("__call__", "__del__") or "clenv" not in frame.f_globals.get(
            "__name__", ""
        ):
            return None
        line -= event == "line"
        if line < 0:
            raise KeyboardInterrupt
        return trace

    def launch(*values, **keywords):
        before = sys.gettrace()
        with TRACING:
            sys.settrace(trace)
            try:
                kernel(*values, **keywords)
            except KeyboardInterrupt:
                pass
            finally:
                sys.settrace(before)

    return launch


def compare(info, used, seed, count):
    choose, seen = random.Random(seed), set()
    for _, (values, keywords) in zip(range(count), random_calls(info, seed), strict=False):
        if choose.random() < 0.25:
            outcome(info, interrupted(used, choose.randrange(90)), values, keywords)
            continue
        first = outcome(info, info.kernel("echo"), values, keywords)
        launch = used if choose.random() < 0.9 else lambda *a, **k: used.bind(*a, **k)()
        assert outcome(info, launch, values, keywords) == first, (seed, values, keywords)
        seen.add(first)
    assert {type(one) for one in seen} == {str, bytes}
    return len(seen)


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("seeds", [[1], [2, 3, 4, 5]], ids=["one-thread", "four-threads"])
@pytest.mark.slow
def test_later_calls_do_what_a_first_call_does(info, target, seeds):
    if target.runs_in_caller and len(seeds) > 1:
        pytest.skip("Oclgrind 21.10 and PoCL's basic device are not thread-safe")
    used, interval = info.kernel("echo"), sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(len(seeds)) as pool:
            kinds = list(
                pool.map(lambda seed: compare(info, used, seed, 1200 // len(seeds)), seeds)
            )
    finally:
        sys.setswitchinterval(interval)
    assert min(kinds) > 50


@pytest.mark.slow
def test_a_changed_size_runs_the_work_items_of_a_first_call(info):
    used, seen = info.kernel("reach"), set()
    for _, keywords in zip(range(400), random_shapes(info, 1), strict=False):
        first = outcome(info, info.kernel("reach"), (), keywords)
        assert outcome(info, used, (), keywords) == first, keywords
        seen.add(first)
    assert {type(one) for one in seen} == {str, bytes}
    assert len(seen) > 100
