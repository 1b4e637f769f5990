"""Journals of what only OpenCL has: bare buffers, local memory, images and events."""

import numpy as np
import pyopencl as cl
import pytest
from pyopencl import cltypes

from clenv import DriverError
from tests.replay.journal.journals import checksum, diff, launches, noise

SOURCE = """
typedef struct { float3 corners[2]; char tag; } Box;
__kernel void boxes(__global Box *boxes, __global const float3 *points, float3 shift) {}
__kernel void add(__global int *x, int amount) { x[get_global_id(0)] += amount; }
__kernel void staged(__global int *x, __local int *scratch, __global const int *maybe) {}
#ifdef __IMAGE_SUPPORT__
__kernel void paint(__write_only image2d_t canvas) {}
#endif
"""


@pytest.fixture(scope="module")
def info(opencl):
    with opencl.build(programs={"p": {"source": SOURCE}}) as env:
        yield env.info()


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.journal"


def test_a_bare_buffer_has_its_declared_type_and_local_memory_is_left_out(info, path):
    host = np.arange(8, dtype=np.int32)
    buffer = cl.Buffer(info.context, cl.mem_flags.COPY_HOST_PTR, hostbuf=host)
    with info.env.journal(path):
        info.kernel("staged")(buffer, cl.LocalMemory(64), None, size=1)
    assert launches(path) == [("staged", checksum(host), "null")]


def test_the_fourth_lane_of_a_3_vector_does_not_count(info, path):
    boxes, points = noise(100, info.dtype("Box")), noise(400, "f4").reshape(-1, 4)
    arrays = info.to_device(boxes), info.to_device(points)
    with info.env.journal(path):
        for shift in [(1, 2, 3), cltypes.make_float3(1, 2, 3, 99), (1, 2, 4)]:
            info.kernel("boxes")(*arrays, shift, size=1)
    first, same, other = launches(path)
    assert first == same != other
    assert first[1] == checksum(boxes["corners"][..., :3], boxes["tag"])
    assert first[2] == checksum(points[:, :3])


def test_a_failed_event_is_still_raised_to_the_program(opencl, info, path):
    if opencl.driver != "pocl" or opencl.runs_in_caller:
        pytest.skip("other drivers may end a context whose event has failed")
    x, gate = info.zeros(8, np.int32), cl.UserEvent(info.context)
    with info.env.journal(path):
        # PoCL can crash later if an event fails while an earlier command is still running. After
        # this launch the journal knows x, so it queues no checksum before the next one.
        info.kernel("add")(x, 0, size=8)
        info.finish()
        info.kernel("add")(x, 1, size=8, wait_for=[gate])
        gate.set_status(-1)
    with pytest.raises(DriverError, match="did not run"):
        info.finish()


def test_an_image_that_may_be_written_is_reported_and_never_passes(info, path):
    if "paint" not in info.kernel_names:
        pytest.skip("needs images")
    form = cl.ImageFormat(cl.channel_order.RGBA, cl.channel_type.FLOAT)
    image = cl.create_image(info.context, cl.mem_flags.WRITE_ONLY, form, shape=(4, 4))
    with info.env.journal(path):
        info.kernel("paint")(image, size=1)
    result = diff(path, path)
    assert result.exit_code == 1
    assert "Not checked: paint.canvas is a pyopencl.Image." in result.stdout


def test_a_launch_that_waits_for_a_user_event_does_not_block_the_host(opencl, info, path):
    if opencl.runs_in_caller:
        pytest.skip("the driver itself would block")
    buffer, host = cl.Buffer(info.context, 0, 32), np.arange(8, dtype=np.int32)
    own, gate = cl.CommandQueue(info.context), cl.UserEvent(info.context)
    with info.env.journal(path):
        upload = cl.enqueue_copy(own, buffer, host, wait_for=[gate], is_blocking=False)
        done = info.kernel("add")(buffer, 1, size=8, wait_for=[upload])
        wipe = cl.enqueue_fill_buffer(own, buffer, np.int32(0), 0, 32, wait_for=[done])
        gate.set_status(cl.command_execution_status.COMPLETE)
        wipe.wait()
    assert launches(path) == [("add", checksum(host + 1), "1")]
