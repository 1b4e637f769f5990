"""What only OpenCL has."""

import re
import sys
import time

import numpy as np
import pyopencl as cl
import pyopencl.array
import pytest

from clenv import BuildError, DriverError, LaunchError
from tests.sharing.tasks import until
from tests.support import WINDOWS, python, run, targets

SOURCE = """
    kernel void ids(global int *out) { out[get_global_id(0)] = get_global_id(0); }
    kernel void reverse(global int *data, local int *scratch) {
        int i = get_local_id(0);
        scratch[i] = data[i];
        barrier(CLK_LOCAL_MEM_FENCE);
        data[i] = scratch[get_local_size(0) - 1 - i];
    }
    kernel void pixel(global float *out, read_only image2d_t image, sampler_t sampler) {
        *out = read_imagef(image, sampler, (int2)(1, 0)).x;
    }
    kernel __attribute__((reqd_work_group_size(4, 1, 1))) void fours(global int *out) {
        *out = get_local_size(0);
    }
"""


@pytest.fixture(scope="module")
def info(opencl):
    with opencl.build(programs={"p": {"source": SOURCE}}) as env:
        yield env.info()


def test_handles_give_pyopencl_objects(info):
    assert isinstance(info.platform, cl.Platform)
    assert isinstance(info.program, cl.Program)
    assert isinstance(info.kernel("ids").native, cl.Kernel)
    assert isinstance(info.empty(1, "f4"), cl.array.Array)
    assert (info.queue.context, info.queue.device) == (info.context, info.device)
    assert info.device.platform == info.platform


def test_launches_take_offset_and_events_and_return_an_event(info):
    out = cl.array.zeros(info.queue, 6, np.int32)
    ids = info.kernel("ids")
    first = ids(out, size=2, offset=1)
    ids.bind(out, size=1, offset=5)(wait_for=[first]).wait()
    assert first.command_execution_status == cl.command_execution_status.COMPLETE
    assert out.get().tolist() == [0, 1, 2, 0, 0, 5]
    for bad in ({"wait_for": [1]}, {"offset": (1, 1)}, {"shared": 4}, {"grid": 1}):
        with pytest.raises(LaunchError, match=f"{next(iter(bad))}="):
            ids(out, size=1, **bad)


def test_local_memory_passes_and_is_checked(info):
    data, reverse = info.to_device(np.arange(4, dtype="i4")), info.kernel("reverse")
    reverse(data, cl.LocalMemory(16), size=4, group=4)
    assert info.to_host(data).tolist() == [3, 2, 1, 0]
    with pytest.raises(LaunchError, match=r"scratch\) needs a pyopencl.LocalMemory"):
        reverse(data, data, size=4)
    with pytest.raises(LaunchError, match="`shared` is CUDA's"):
        reverse.shared = 16
    with pytest.raises(LaunchError, match="bytes of local memory"):
        reverse(data, cl.LocalMemory(1 << 30), size=4)


def test_images_and_samplers_pass_and_are_checked(info):
    image = cl.image_from_array(info.context, np.arange(16, dtype="f4").reshape(2, 2, 4), 4)
    sampler = cl.Sampler(info.context, False, cl.addressing_mode.CLAMP, cl.filter_mode.NEAREST)
    out, pixel = info.empty(1, "f4"), info.kernel("pixel")
    pixel(out, image, sampler, size=1)
    assert info.to_host(out)[0] == 4
    with pytest.raises(LaunchError, match=r"image\) needs a pyopencl.Image"):
        pixel(out, out, sampler, size=1)


def test_a_required_group_is_used(info):
    out, fours = info.empty(1, "i4"), info.kernel("fours")
    fours(out, size=4)
    assert info.to_host(out)[0] == 4
    for group in (None, "auto", 4):
        fours(out, size=8, group=group)
        with pytest.raises(LaunchError, match="group of 4 that its source requires, so 2 extra"):
            fours(out, size=6, group=group)
        info.fill(out, 0)
        fours(out, size=6, group=group, exact=False)
        assert info.to_host(out)[0] == 4
    with pytest.raises(LaunchError, match=r"requires groups of \(4, 1, 1\)"):
        fours(out, size=8, group=8)


def test_views_and_foreign_arrays_are_refused_by_name(info, opencl):
    array = info.to_device(np.arange(16, dtype="i4").reshape(4, 4))
    with opencl.build() as other:
        foreign = other.info().empty(4, "i4")
    for view, reason in ((array.T, "contiguous"), (foreign, "context")):
        with pytest.raises(LaunchError, match=rf"out\) .*{reason}"):
            info.kernel("ids")(view, size=1)
    assert info.to_host(array[3]).tolist() == [12, 13, 14, 15]


def test_launches_work_without_pyopencls_private_setters(info, monkeypatch):
    monkeypatch.setattr("clenv.backends.opencl.kernel.arguments.PRIVATE_SETTERS", False)
    put = info.compile(source="kernel void put(global int *x, int v) { *x = v; }").kernel("put")
    out = info.empty(1, "i4")
    for value in (1, 2, 3):
        put(out, value, size=1)
        assert info.to_host(out)[0] == value


def test_launches_work_without_pyopencls_private_flags(info, monkeypatch):
    put = info.compile(source="kernel void put(global int *x, int v) { *x = v; }").kernel("put")
    out = info.empty(1, "i4")
    flags = out.flags
    monkeypatch.setattr(type(out), "flags", flags)
    monkeypatch.delattr(out, "_flags")
    for value in (1, 2, 3):
        put(out, value, size=1)
        assert info.to_host(out)[0] == value


@pytest.mark.parametrize("busy", range(5))
def test_launches_wait_for_pyopencls_own_work_on_any_array(info, opencl, busy):
    if opencl.runs_in_caller:
        pytest.skip("needs a device that works in the background")
    parameters = ", ".join(f"global int *{name}" for name in "abcde")
    kernel = info.compile(source=f"kernel void f({parameters}) {{ *a = 1; }}").kernel("f")
    arrays = [info.empty(1, "i4") for _ in range(5)]
    for launch in (kernel.bind(*arrays, size=1), lambda: kernel(*arrays, size=1)):
        launch().wait()
        gate = cl.UserEvent(info.context)
        arrays[busy].add_event(gate)
        event = launch()
        info.queue.flush()
        time.sleep(0.05)
        status = event.command_execution_status
        gate.set_status(0)
        event.wait()
        assert status != cl.command_execution_status.COMPLETE


def test_a_replay_keeps_events_order_and_each_launchs_queue(opencl):
    if opencl.runs_in_caller:
        pytest.skip("needs a device that works in the background")
    if "out_of_order_exec_mode_enable" not in opencl.facts.queue_properties:
        pytest.skip("needs out-of-order queues")
    source = "kernel void grow(global int *x, int by) { *x = *x * 10 + by; }"
    queues = {"free": {"opencl": {"out_of_order": True}}, "plain": {}}
    with opencl.build(queues=queues, programs={"p": {"source": source}}) as env:
        info = env.info_at(queues=[0, 1])
        free, plain = (info.with_queue(i).kernel("grow") for i in range(2))
        x, gate = info.to_device(np.zeros(1, "i4")), cl.UserEvent(info.context)
        with info.record() as steps:
            first = free(x, 1, size=1, wait_for=[gate])
            free(x, 2, size=1, wait_for=[first])
            plain(x, 3, size=1)
            free(x, 4, size=1)
        steps()
        last = free(x, 5, size=1)
        info.queue.flush()
        time.sleep(0.05)
        status = last.command_execution_status
        gate.set_status(0)
        assert status != cl.command_execution_status.COMPLETE
        assert info.to_host(x)[0] == 12345


def test_too_much_static_local_memory_is_refused(info):
    source = "kernel void f(global float *x) { volatile local float s[16000000]; *x = s[(int)*x]; }"
    if info.facts.driver_version.startswith(("5.", "6.")):
        pytest.skip("PoCL 5 and 6 report no kernel's own local memory, and crash on the launch")
    with pytest.raises((LaunchError, BuildError), match="local memory|shared data"):
        info.compile(source=source).kernel("f")(info.empty(1, "f4"), size=1)


def test_queue_properties_take_effect_or_are_refused(opencl):
    queues = {"plain": {}, "timed": {"profiling": True}, "free": {"opencl": {"out_of_order": True}}}
    if "out_of_order_exec_mode_enable" not in opencl.facts.queue_properties:
        with pytest.raises(
            DriverError, match=f"'free' .* out_of_order.*{re.escape(opencl.facts.name)}"
        ):
            opencl.build(queues=queues)
        return
    with opencl.build(queues=queues, programs={"p": {"source": SOURCE}}) as env:
        assert [env.queue(0, i).properties for i in range(3)] == [0, 2, 1]
        for name in ("free", "timed"):
            info = env.info_at(queues=name)
            out = info.empty(1000, "i4")
            event = info.kernel("ids")(out, size=1000)
            assert info.to_host(out).tolist() == list(range(1000))
        assert event.profile.end > event.profile.start


def test_a_failed_build_releases_what_it_made(opencl, monkeypatch):
    made = []
    make = cl.Context
    monkeypatch.setattr(cl, "Context", lambda devices: made.append(make(devices)) or made[-1])
    good = {"source": "kernel void f(global int *x) {}"}
    with pytest.raises(BuildError, match="'c'") as held:
        opencl.build(programs={"a": good, "b": good, "c": {"source": "kernel void f(oops"}})
    (context,) = made
    (unshared,) = _ = [object()]  # held as that one should be: by a list and a name
    assert sys.getrefcount(context) == sys.getrefcount(unshared)
    until(lambda: made[0].reference_count == 1, 20)  # a queue's own thread may be the last
    assert held.value.log


def test_ambient_build_options_are_kept_out(opencl, monkeypatch):
    monkeypatch.setenv("PYOPENCL_BUILD_OPTIONS", "-DAMBIENT")
    source = "#ifndef AMBIENT\nkernel void clean(int x) {}\n#endif"
    with opencl.build(programs={"p": {"source": source}}) as env:
        assert env.info().kernel_names == ("clean",)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("blocked", "api", "advice"),
    [("pyopencl", "opencl", "pip install pyopencl"), ("cuda", "cuda", "pyclenv[cuda]")],
)
def test_missing_bindings_say_what_to_install(blocked, api, advice):
    code = f"""
        import sys, clenv
        from clenv.backends.cuda import hardware
        hardware.has_card = lambda: True
        sys.modules["{blocked}"] = None
        try:
            clenv.EnvBuilder.from_dict({{"platforms": {{"p": {{"api": "{api}"}}}}}}).build()
        except clenv.SelectionError as error:
            print(error)
    """
    assert advice in python(code)


def test_a_machine_with_no_device_is_told_what_hides_them(write):
    if WINDOWS or any(t.facts.type != "cpu" for t in targets("opencl")):
        pytest.skip("needs a machine whose only OpenCL drivers can be hidden")
    write("clenv.yaml", "platforms: {p: {api: opencl}}")
    hidden = {"POCL_DEVICES": "none", "OCL_ICD_VENDORS": write("icd/none", "").parent}
    result = run(sys.executable, "-m", "clenv", "check", env=hidden)
    assert result.returncode == 1
    assert 'POCL_DEVICES="none"' in result.stderr
