"""The rule of order, for clenv's own arrays on two queues of either API."""

import threading
import time

import numpy as np
import pytest

from clenv import LaunchError
from tests.races import SLOW, Launches, bare, forms, spins, warm


@pytest.fixture(scope="module")
def shared_env(target):
    with target.build(queues={"a": {}, "b": {}}, programs={"p": SLOW}) as env:
        warm(env.info_at(queues="a"))
        yield env


@pytest.fixture
def pair(env):
    return env.info_at(queues="a"), env.info_at(queues="b")


@pytest.fixture
def n(target):
    return spins(target)


@forms
def test_a_kernel_sees_what_another_queue_is_still_writing(env, pair, n, form):
    (a, b), launch = pair, Launches(env, form)
    x, y = a.zeros(1, "i4"), a.zeros(1, "i4")
    write, read = launch(a, "put", x, 42, n), launch(b, "take", y, x, 0)
    for _ in range(2):
        a.fill(x, 0)
        write(), read()
        assert b.to_host(y)[0] == 42


@pytest.mark.sampled
@forms
@pytest.mark.parametrize("writer", ["kernel", "fill", "copy"])
def test_an_array_is_not_changed_under_another_queues_reader(env, pair, n, form, writer):
    (a, b), launch = pair, Launches(env, form)
    x, y = a.to_device(np.int32([7])), a.zeros(1, "i4")
    write = {
        "kernel": launch(b, "put", x[0:], 9, 0),
        "fill": lambda: b.fill(x, 9),
        "copy": lambda: b.copy(x, np.int32([9])),
    }[writer]
    launch(a, "take", y, x, n)()
    write()
    assert (b.to_host(y)[0], a.to_host(x)[0]) == (7, 9)


@forms
def test_a_writer_waits_for_the_latest_of_a_queues_reads(env, pair, n, form):
    (a, b), launch = pair, Launches(env, form)
    x, y, z = b.to_device(np.int32([7])), a.zeros(1, "i4"), b.zeros(1, "i4")
    quick, slow, theirs = (
        launch(*one) for one in ((a, "take", y, x, 0), (a, "take", y, x, n), (b, "take", z, x, 0))
    )
    quick(), theirs(), quick(), slow(), theirs()
    b.fill(x, 9)
    assert (a.to_host(y)[0], b.to_host(z)[0], a.to_host(x)[0]) == (7, 7, 9)


@pytest.mark.sampled
@forms
@pytest.mark.parametrize("user", [0, 1], ids=["own-queue", "other-queue"])
def test_memory_is_not_reused_under_queued_work(env, pair, n, form, user):
    a, y = pair[0], pair[0].zeros(1, "i4")
    Launches(env, form)(pair[user], "take", y, a.to_device(np.full(256, 1, "i4")), n)()
    others = [info.empty(256, "i4") for info in pair * 4]
    for info, other in zip(pair * 4, others, strict=True):
        info.fill(other, 9)
    assert a.to_host(y)[0] == 1


@pytest.mark.parametrize("watcher", ["none", "profile", "recording"])
def test_a_replay_keeps_its_order_across_queues(env, pair, n, watcher):
    (a, b), x, y = pair, pair[0].zeros(1, "i4"), pair[0].zeros(1, "i4")
    with env.info_at(queues=["a", "b"]).record() as steps:
        a.kernel("put")(x, 7, n, size=1)
        b.kernel("take")(y, x, 0, size=1)
    if watcher == "recording":
        with a.record():
            thread = threading.Thread(target=steps)
            thread.start(), thread.join()
    else:
        Launches(env, "profiled" if watcher == "profile" else "plain")
        steps()
    assert a.to_host(y)[0] == 7


def test_copies_through_one_pinned_array_are_in_order_between_queues(pair, n):
    a, b = pair
    x, y, host = a.zeros(1, "i4"), b.zeros(1, "i4"), a.pinned(2, "i4")
    host[:] = 0
    a.kernel("put")(x, 5, n, size=1)
    a.copy(host[1:], x)
    b.copy(y, host[1:])
    assert b.to_host(y)[0] == 5


def test_a_mark_holds_work_back_for_what_came_before_it(pair, n):
    (a, b), x, y = pair, pair[0].zeros(1, "i4"), pair[1].zeros(1, "i4")
    a.finish()
    a.kernel("put")(bare(a, x), 5, n, size=1)
    b.wait_for(a.mark())
    b.kernel("take")(y, bare(a, x), 0, size=1)
    assert b.to_host(y)[0] == 5


@pytest.mark.parametrize("shared", ["nothing", "an input", "a marked result"])
def test_a_queue_does_not_wait_for_work_that_it_does_not_need(pair, n, target, shared):
    if not target.overlaps:
        pytest.skip("this device does one thing at a time")
    (a, b), x = pair, pair[0].to_device(np.int32([3]))
    slow, quick, host = a.kernel("take"), b.kernel("take"), b.pinned(1, "i4")
    mine, yours = a.empty(1, "i4"), a.empty(1, "i4")
    if shared == "a marked result":
        a.kernel("put")(x, 3, 0, size=1)
        b.wait_for(a.mark())
    slow(mine, x if shared == "an input" else mine, 8 * n, size=1)
    started = time.perf_counter()
    quick(yours, x, 0, size=1)
    b.copy(host, yours), b.finish()
    middle = time.perf_counter()
    a.finish()
    assert host[0] == 3
    assert middle - started < time.perf_counter() - middle  # the slow one was still running


def test_an_empty_array_holds_no_queue_back(pair, n, target):
    if not target.overlaps:
        pytest.skip("this device does one thing at a time")
    (a, b), nothing = pair, pair[0].empty(0, "i4")
    slow, mine, late = a.kernel("put"), a.empty(1, "i4"), a.kernel("take")
    quick, yours = b.kernel("take"), b.empty(1, "i4")
    slow(mine, 1, 8 * n, size=1)
    late(mine, nothing, 0, size=0)
    started = time.perf_counter()
    quick(yours, nothing, 0, size=0)
    b.finish()
    middle = time.perf_counter()
    a.finish()
    assert middle - started < time.perf_counter() - middle


def test_a_mark_of_another_context_is_waited_for_on_the_host(pair, n, target):
    a, x = pair[0], pair[0].zeros(1, "i4")
    host = a.pinned(1, "i4")
    a.kernel("put")(x, 5, n, size=1)
    a.copy(host, x)
    with target.build() as other:
        other.info().wait_for([a.mark()])
        other.finish()
        assert host[0] == 5


@pytest.mark.parametrize("given", [None, 3, "a", [1]])
def test_only_handles_marks_and_events_can_be_waited_for(pair, given):
    with pytest.raises(LaunchError, match="takes another handle.*a mark"):
        pair[0].wait_for(given)
