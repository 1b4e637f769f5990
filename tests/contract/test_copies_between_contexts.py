"""`copy` between two contexts, of one API or of two, in order with the work on both sides."""

import threading
from contextlib import ExitStack
from functools import cache, partial
from itertools import product

import numpy as np
import pytest

from clenv import LaunchError
from clenv.runtime.staged_copies import STAGING_SIZE
from tests.races import SLOW, spins, warm
from tests.support import targets


def kinds():
    return list({(t.api, t.platform, t.version): t for t in targets()}.values())


def open_context(target, private):
    """On CUDA, two environments share the primary context unless one asks for its own."""
    context = {"cuda": {"primary": False}} if private and target.api == "cuda" else {}
    return target.build(contexts={"c": context}, queues={"a": {}, "b": {}}, programs={"p": SLOW})


@pytest.fixture(scope="module")
def shared_context():
    """Open each context only once, since a GPU takes a fifth of a second for each."""
    with ExitStack() as stack:

        @cache
        def shared_context(target, private):
            env = stack.enter_context(open_context(target, private))
            warm(env.info())
            return env

        yield shared_context


@pytest.fixture(params=list(product(kinds(), ["to", "from"])), ids=lambda p: f"{p[1]}-{p[0]}")
def ends(request, target, shared_context):
    """Return the source's and the target's environments. One is the device under test."""
    other, direction = request.param
    found = [(shared_context(target, False), target), (shared_context(other, True), other)]
    return found if direction == "to" else found[::-1]


@pytest.fixture
def pair(ends):
    return [env.info_at(queues="a") for env, _ in ends]


@pytest.fixture(params=["source", "target"])
def caller(request, pair):
    return pair[request.param == "target"]


@pytest.mark.parametrize("queue", ["a", "b"])
def test_a_copy_follows_the_sources_writer_and_comes_before_its_next(ends, pair, caller, queue):
    (env, device), (a, b) = ends[0], pair
    x, y, put = a.zeros(1, "i4"), b.zeros(1, "i4"), env.info_at(queues=queue).kernel("put")
    put(x, 7, spins(device), size=1)
    caller.copy(y, x)
    put(x, 9, 0, size=1)
    assert (b.to_host(y)[0], a.to_host(x)[0]) == (7, 9)


@pytest.mark.parametrize("queue", ["a", "b"])
def test_a_copy_follows_the_targets_reader_and_comes_before_its_next(ends, pair, caller, queue):
    (env, device), (a, b) = ends[1], pair
    x, y = a.to_device(np.int32([7])), b.to_device(np.int32([1]))
    before, after, take = (
        b.zeros(1, "i4"),
        b.zeros(1, "i4"),
        env.info_at(queues=queue).kernel("take"),
    )
    take(before, y, spins(device), size=1)
    caller.copy(y, x)
    take(after, y, 0, size=1)
    assert (b.to_host(before)[0], b.to_host(after)[0]) == (1, 7)


def test_the_source_may_be_dropped_at_once(ends, pair):
    (a, b), y = pair, pair[1].zeros(256, "i4")
    b.kernel("put")(y, 0, spins(ends[1][1]), size=1)
    for row in range(4):
        b.copy(y[64 * row : 64 * (row + 1)], a.to_device(np.full(64, row, "i4")))
    assert b.to_host(y).tolist() == np.arange(4).repeat(64).tolist()


def test_the_callers_finish_covers_the_copy(ends, pair):
    (a, b), seen = pair, pair[1].pinned(1, "i4")
    x, y = a.to_device(np.int32([7])), b.zeros(1, "i4")
    b.kernel("put")(y, 3, spins(ends[1][1]), size=1)
    b.copy(seen, y)
    a.copy(y, x)
    a.finish()
    assert seen[0] == 3  # so the target's queue has come at least as far as the copy


@pytest.mark.parametrize("row", [3, 2 * STAGING_SIZE + 5])
def test_rows_at_any_offset_are_copied_and_nothing_else(pair, caller, row):
    (a, b), host = pair, np.random.default_rng(0).integers(1, 256, (3, row), np.uint8)
    x, y = a.to_device(host), b.zeros((3, row), np.uint8)
    caller.copy(y[1], x[-1])
    found = b.to_host(y)
    assert (found[1] == host[2]).all()
    assert not found[[0, 2]].any()


def test_structs_scalars_and_empty_arrays_are_copied(pair, caller):
    a, b = pair
    for host in (np.array([(1, 2.5)], "u1,f4"), np.array(3.5), np.zeros((0, 2), "i4")):
        y = b.empty(host.shape, host.dtype)
        caller.copy(y, a.to_device(host))
        assert b.to_host(y).tobytes() == host.tobytes()


def test_a_handle_copies_within_another_context(pair):
    (a, b), y = pair, pair[1].zeros(2, "i4")
    a.copy(y, b.to_device(np.int32([1, 2])))
    assert b.to_host(y).tolist() == [1, 2]


def test_one_contexts_pinned_array_is_in_order_in_another(ends, pair):
    (a, b), host = pair, pair[0].pinned(1, "i4")
    x, y = a.zeros(1, "i4"), b.zeros(1, "i4")
    host[0] = 0
    a.kernel("put")(x, 5, spins(ends[0][1]), size=1)
    a.copy(host, x)
    b.copy(y, host)
    assert b.to_host(y)[0] == 5


def test_threads_copy_both_ways_at_once(ends, pair):
    if any(device.runs_in_caller for _, device in ends):
        pytest.skip("Oclgrind 21.10 and PoCL's basic device are not thread-safe")

    def relay(a, b, start):
        x, y = a.to_device(np.int32([start])), b.zeros(1, "i4")
        for _ in range(20):
            b.copy(y, x), a.fill(x, 0), a.copy(x, y)
        results[start] = a.to_host(x)[0]

    results = {}
    threads = [threading.Thread(target=relay, args=(*pair[::way], way)) for way in (1, -1)]
    [thread.start() for thread in threads], [thread.join() for thread in threads]
    assert results == {1: 1, -1: -1}


@pytest.mark.parametrize("bound", [False, True])
def test_a_launch_waits_for_a_mark_of_another_context(ends, pair, bound):
    a, b = pair
    if b.api != "opencl":
        pytest.skip("only OpenCL launches take wait_for=")
    y, put = b.zeros(1, "i4"), b.kernel("put")
    launch = put.bind(y, 7, 0, size=1) if bound else partial(put, y, 7, 0, size=1)
    a.kernel("put")(a.empty(1, "i4"), 1, spins(ends[0][1]), size=1)
    launch(wait_for=[mark := a.mark(), b.mark()])
    assert (b.to_host(y)[0], mark.done()) == (7, True)


def test_mistakes_are_named(pair, caller):
    b, x = pair[1], pair[0].zeros(2, "i4")
    with pytest.raises(LaunchError, match=r"target is int32 of shape \(3,\).*must be the same"):
        caller.copy(b.empty(3, "i4"), x)
    with pytest.raises(LaunchError, match="target needs a device array of an open environment"):
        caller.copy("y", x)
    with pytest.raises(LaunchError, match="another context. Use a handle|of this context"):
        b.kernel("put")(x, 1, 0, size=1)
    with pytest.raises(LaunchError, match=r"to_device\(\) needs a host array"):
        b.to_device(x)
    y = b.empty(2, "i4")
    with pytest.raises(LaunchError, match="another context cannot be recorded"), caller.record():
        caller.copy(y, x)


def test_an_array_of_a_closed_context_is_refused(target):
    with open_context(target, private=True) as closed:
        x = closed.info().zeros(1, "i4")
    with target.build() as env, pytest.raises(LaunchError, match="source.*an open environment"):
        env.info().copy(env.info().empty(1, "i4"), x)


def test_a_profile_shows_the_copy(ends, pair):
    (a, b), x, y = pair, pair[0].zeros(4, "i4"), pair[1].zeros(4, "i4")
    with ends[1][0].profile() as profile:
        b.copy(y, x)
    name = "between contexts" if a.api == b.api == "cuda" else "to device"
    assert list(profile.stats("copy")) == [name]
