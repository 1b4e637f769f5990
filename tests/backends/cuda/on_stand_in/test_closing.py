"""However an environment ends, its work finishes and nothing leaks (see conftest.py)."""

import gc

import numpy as np
import pytest
from cuda.bindings import driver as cu

from tests.backends.cuda.on_stand_in.conftest import SOURCE
from tests.backends.cuda.stand_in.arrays import call
from tests.backends.cuda.stand_in.memory import CAPACITY, Allocation, Pool

CONTEXTS = {
    "primary": {},
    "own": {"cuda": {"primary": False}},
    "unpooled": {"memory_pool": False},
}
contexts = pytest.mark.parametrize("context", CONTEXTS.values(), ids=CONTEXTS)


def use_everything(env):
    """Leave work of every kind queued, which ends by setting `host` to 5. Return what it needs."""
    info = env.info()
    own, x, host = info.new_queue(), info.zeros(1, "i4"), info.pinned(1, "i4")
    add, host[0] = own.kernel("add"), 0
    with env.profile():
        add(x, 1, size=1)
    with info.record() as recording:
        info.kernel("add")(x, 2, size=1)
    bound = add.bind(x, 2, size=1)
    recording(), bound()
    own.kernel("take")(own.empty(1, "i4"), x, size=1)
    info.copy(host, x)
    return host, [own, x, add, recording, bound, info.mark()]


@contexts
@pytest.mark.parametrize("kept", [False, True], ids=["dropped-first", "kept"])
def test_closing_finishes_queued_work(build, context, kept):
    with build(contexts={"c": context}) as env:
        host, things = use_everything(env)
        if not kept:
            things.clear()
    assert host[0] == 5


@contexts
def test_an_environment_that_is_dropped_unclosed_frees_everything(build, context, alive):
    use_everything(build(contexts={"c": context}))
    gc.collect()
    assert not alive()


@contexts
@pytest.mark.parametrize("name", ["context", "queue"])
def test_a_context_or_a_stream_outlives_a_dropped_environment_but_not_a_closed_one(
    build, context, name, alive
):
    native = getattr(build(contexts={"c": context}).info(), name)
    gc.collect()
    native.synchronize()
    with build(contexts={"c": context}) as env:
        native = getattr(env.info(), name)
    assert not alive()


@pytest.mark.parametrize("closed", [False, True], ids=["unclosed", "closed"])
def test_the_collector_frees_a_cycle_of_our_objects_in_a_safe_order(build, closed, alive):
    env = build()
    cycle = [use_everything(env)]
    cycle.append(cycle)
    if closed:
        env.close()
    del env, cycle
    gc.collect()
    assert not alive()


@contexts
def test_after_close_only_the_arrays_that_are_held_have_memory(build, context, alive):
    with build(contexts={"c": context}) as env:
        x = env.info().zeros(128, "i4")
        use_everything(env)
    assert [one.size for one in alive() if isinstance(one, Allocation)] == [x.nbytes]


def test_an_adopted_context_and_stream_outlive_close(cuda, build):
    with build(contexts={"c": CONTEXTS["own"]}) as host:
        adopting = cuda.builder().adopt("worker", int(host.context()), [host.queue().raw])
        with adopting.build() as env:
            assert env.info().to_host(env.info().zeros(1, "i4"))[0] == 0
        assert host.info().to_host(host.info().to_device([3]))[0] == 3


@pytest.mark.parametrize("pooled", [True, False])
@pytest.mark.parametrize("destroyed", [True, False])
def test_arrays_may_outlive_an_adopted_context(cuda, alive, pooled, destroyed):
    context = call(cu.cuCtxCreate, None, 0, 0)
    call(cu.cuCtxPopCurrent)
    builder = cuda.builder(
        programs={"p": {"source": SOURCE}}, contexts={"c": {"memory_pool": pooled}}
    )
    with builder.adopt("c", int(context)).build() as env:
        things = use_everything(env)
        shared = env.info().zeros(1, "i4")
        assert shared.ptr
    if destroyed:
        call(cu.cuCtxDestroy, context)
    del env, things, shared
    gc.collect()
    assert [int(one) for one in alive()] == ([] if destroyed else [int(context)])
    if not destroyed:
        call(cu.cuCtxDestroy, context)


def test_an_adopted_stream_may_be_destroyed_after_close(build):
    with build() as env:
        with env.context():
            stream = call(cu.cuStreamCreate, 1)
        own = env.info().adopt_queue(stream)
        x = own.zeros(1, "i4")
        own.kernel("add")(x, 1, size=1)
        own.zeros(2, "i4")
    call(cu.cuStreamDestroy, stream)
    with build() as other:
        assert other.info().to_host(x)[0] == 1


@pytest.fixture
def pooled_bytes(alive):
    return lambda: sum(one.reserved for one in alive() if isinstance(one, Pool))


def test_the_pool_reuses_memory_without_waiting(build, pooled_bytes):
    with build() as env:
        info, host = env.info(), env.info().pinned(1, "i4")
        host[0] = 0
        info.copy(host, info.to_device(np.int32([7])))
        for _ in range(50):
            info.zeros(1000, "i4")
        assert host[0] == 0  # work runs only when the host waits
        assert 4000 <= pooled_bytes() < 3 * 4000
    assert host[0] == 7


def test_small_arrays_of_similar_sizes_share_a_block_that_holds_each(build, alive):
    with build() as env:
        info, blocks, before = env.info(), set(), set(alive())
        for size in [*range(1, 600, 7), *range(4000, 5120, 99), (1 << 20) - 1, 1 << 20]:
            x = info.zeros(size, "u1")
            assert (info.to_host(x).sum(), env.memory().live) == (0, size)
            blocks |= {one.size for one in set(alive()) - before if isinstance(one, Allocation)}
            del x
    assert blocks == {512, 1024, 4096, 4608, 5120, 1 << 20}


def test_the_pool_keeps_no_more_than_its_limit(build, pooled_bytes):
    with build(contexts={"c": {"memory_pool": "1 MiB"}}) as env:
        arrays = [env.info().zeros(100_000 + size, "u1") for size in range(40)]
        assert pooled_bytes() > 4_000_000
        arrays.clear()
        assert pooled_bytes() <= 1 << 20


def test_pooled_memory_is_given_back_before_an_allocation_fails(build):
    with build() as one, build() as other:
        one.info().empty(100 << 20, "u1")
        assert other.info().empty(CAPACITY - (50 << 20), "u1").ndim == 1
