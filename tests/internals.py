"""The private state that tests need. ruff refuses private attributes in every other test file,
so renaming one changes only this file."""

import pytest


def recipe_of(builder):
    return builder._recipe


def assignment_of(plan):
    return plan._assignment


def state_of(env):
    return env._state


def context_of(info):
    """Return the backend's open context, where `info.context` is the driver's."""
    return info._context


def program_of(info):
    """Return the backend's built program, where `info.program` is the driver's."""
    return info._program


def program_key_of(info):
    return info._program_key


def launcher_of(kernel):
    return kernel._pool.launcher


def idle_calls_of(kernel):
    return kernel._pool.idle


def last_group(kernel):
    """Return the group of a kernel's last plain launch, or None if the driver picked it."""
    config = (kernel._idle_calls or kernel._pool.idle)[-1].config
    return config.packed.shape[3:6] if hasattr(config, "packed") else config.operands[3]


def last_kernel_object(kernel):
    """Return the `pyopencl.Kernel` that a kernel's last launch used."""
    return (kernel._idle_calls or kernel._pool.idle)[-1]._kernel


def queue_state_of(info):
    """Return what the backend keeps for a handle's first queue."""
    context, index = info._context, info.queue_indices[0]
    return context._queue_state(index) if info.api == "opencl" else context._queues[index]


def replace_facts(info, facts):
    """Make a handle's open context describe its device with other facts."""
    info._context._facts = facts if info.api == "cuda" else [facts]


def pooled_sizes_counter(info):
    """Return a function that counts the sizes in an OpenCL context's pool, after closing too."""
    pool = info._context._pool
    return lambda: len(pool._bins)


def cuda_pool_of(info):
    return info._context._pools[0]._pool


def unread_timings_of(profiler):
    return sum(map(len, profiler._unread.values()))


def greedy_solution(options, groups):
    """Return the devices that the solver picks without searching, if that works."""
    from clenv.devices.selection import solver

    return solver._Search(options, groups).greedy()


def forget_cuda_reflection():
    compiler = pytest.importorskip("clenv.backends.cuda.compile.compiler")
    compiler._reflection_cache.cache_clear()


def before_cuda_compiles(monkeypatch, action):
    """Call `action` in each thread that is about to run NVRTC."""
    from clenv.backends.cuda.compile.compiler import CudaCompiler

    original = CudaCompiler._compile_and_link
    monkeypatch.setattr(
        CudaCompiler, "_compile_and_link", lambda *given: (action(), original(*given))[1]
    )


def take_idle_capture_streams(ordinal):
    from clenv.backends.cuda.interop import graphs

    return graphs._idle_streams.pop(ordinal, ())


def set_dlpack_type_code(capsule, code):
    from clenv.backends.cuda.interop import dlpack

    dlpack._contents(capsule)[0].code = code
