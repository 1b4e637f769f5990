"""A recording keeps all of a time step's work, or refuses it. Nothing runs once and is left out."""

import gc

import numpy as np
import pytest

from clenv import LaunchError, StateError
from tests.races import SLOW, Launches, bare, spins, warm


@pytest.fixture(scope="module")
def shared_env(target):
    with target.build(queues={"a": {}, "b": {}}, programs={"p": SLOW}) as env:
        warm(env.info_at(queues="a"))
        yield env


@pytest.fixture
def pair(env):
    return env.info_at(queues="a"), env.info_at(queues="b")


@pytest.mark.parametrize("watcher", ["plain", "profiled"])
def test_launches_fills_and_copies_of_every_queue_are_replayed_in_order(env, pair, target, watcher):
    (a, b), late = pair, pair[0].new_queue()
    x, before, after = (a.to_device(np.int32([value])) for value in (1, 0, 0))
    with a.record() as step:
        b.copy(before, x)
        late.kernel("put")(x, 7, spins(target), size=1)
        b.wait_for(late)
        b.kernel("take")(after, x, 0, size=1)
        a.fill(x, 3)
    assert (len(step), [a.to_host(one)[0] for one in (x, before, after)]) == (4, [1, 0, 0])
    del late
    Launches(env, watcher)
    for first in (1, 3):
        a.fill(after, 0)
        step()
        assert [a.to_host(one)[0] for one in (x, before, after)] == [3, first, 7]


@pytest.mark.sampled
@pytest.mark.parametrize("value", [np.float32(1.5), np.int64(-(2**40) - 3), np.complex128(1 + 2j)])
def test_a_recorded_fill_keeps_its_value(pair, value):
    a, x = pair[0], pair[0].zeros(5, value.dtype)
    with a.record() as step:
        a.fill(x, value)
    gc.collect()
    step()
    assert a.to_host(x).tolist() == [value] * 5


def test_zeros_in_a_recording_are_cleared_at_each_replay_and_belong_to_it(pair):
    a, out = pair[0], pair[0].to_device(np.int32([5]))
    with a.record() as step:
        scratch = a.zeros(1, "i4")
        a.copy(out, scratch)
        a.fill(scratch, 9)
    del scratch
    others = [a.to_device(np.int32([1])) for _ in range(4)]
    step(), step()
    assert [a.to_host(one)[0] for one in (out, *others)] == [0, 1, 1, 1, 1]


def test_the_recording_handle_waits_for_a_replay_on_other_queues(pair, target):
    (a, b), x, host = pair, pair[0].zeros(1, "i4"), pair[0].pinned(1, "i4")
    address = bare(a, x)
    with a.record() as step:
        b.kernel("put")(address, 7, spins(target), size=1)
    step()
    a.copy(host, x), a.finish()
    assert host[0] == 7


@pytest.mark.sampled
@pytest.mark.parametrize(
    "work",
    [
        lambda info, x: info.to_host(x),
        lambda info, x: info.to_device([1]),
        lambda info, x: info.copy(x, np.int32([1])),
        lambda info, x: info.copy(info.pinned(1, "i4"), x),
        lambda info, x: info.mark(),
        lambda info, x: info.queue,
        lambda info, x: x.ptr if info.api == "cuda" else x.data,
        lambda info, x: x[:1].__dlpack__() if info.api == "cuda" else x[:1].fill(1),
        lambda info, x: x.__cuda_array_interface__ if info.api == "cuda" else x.__iadd__(1),
    ],
)
def test_work_that_cannot_be_kept_is_refused_on_any_handle(pair, work):
    (a, b), x = pair, pair[0].zeros(1, "i4")
    with a.record() as step, pytest.raises(LaunchError, match="cannot be recorded.*Move it out"):
        work(b, x)
    assert (len(step), a.to_host(x)[0]) == (0, 0)


def test_work_in_another_context_is_refused_unless_that_is_recorded_too(pair, target):
    a = pair[0]
    with target.build(programs={"p": SLOW}) as env:
        other = env.info()
        x, put = other.zeros(1, "i4"), other.kernel("put")
        bound = put.bind(x, 1, 0, size=1)
        works = bound, lambda: put(x, 1, 0, size=1), lambda: other.fill(x, 1)
        with a.record():
            for work in (*works, lambda: a.wait_for(other)):
                with pytest.raises(LaunchError, match="another context,? cannot be recorded"):
                    work()
            with other.record() as theirs:
                bound()
        assert other.to_host(x)[0] == 0
        theirs()
        assert other.to_host(x)[0] == 1


def test_a_context_has_one_recording_at_a_time(pair):
    with pair[0].record(), pytest.raises(StateError, match="one record.. block at a time"):
        pair[1].record().__enter__()


def test_an_error_in_the_block_ends_the_recording(pair):
    a, x = pair[0], pair[0].zeros(1, "i4")
    with pytest.raises(ZeroDivisionError), a.record() as step:
        a.fill(x, 1 // 0)
    a.fill(x, 2)
    assert a.to_host(x)[0] == 2
    with pytest.raises(StateError, match="not complete"):
        step()
