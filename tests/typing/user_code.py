"""A user's code. Checkers must flag the lines that end in `# wrong`, and no others."""

from pathlib import Path
from typing import Any

import numpy as np
import pyopencl.array

import clenv


class Tensor:
    """Another library's array."""

    def __dlpack_device__(self) -> tuple[int, int]:
        return 2, 0


def use(info: clenv.EnvInfo, theirs: pyopencl.array.Array, options: dict[str, Any]) -> int:
    kernel: clenv.Kernel = info.compile(sources=[Path("a.cl")], defines={"N": 1}).kernel("f")
    array: clenv.DeviceArray = info.to_device(np.zeros(4))
    kernel(array, theirs, Tensor(), size=array.shape, group=[2])
    kernel(array, grid=2, group=np.int64(2), shared=kernel.shared)
    kernel.bind(array, size=4, **options)()
    kernel.shared = kernel.attributes["num_regs"]
    info.copy(array.view("f4"), np.zeros(8, "f4"))
    info.copy(theirs, Tensor())
    info.fill(info.zeros((2, 2), info.dtype("Params")).reshape(-1)[1:], {"a": 1})
    kernel(array, size=7, group="auto", exact=False, cooperative=True, cluster=2)
    mark: clenv.Mark = info.mark()
    info.wait_for(mark)
    with info.record() as recording:
        kept: clenv.Recording = recording

    kernel(array, szie=4)  # wrong
    kernel.bind(array, size="4")  # wrong
    kernel(array, size=4, group="best")  # wrong
    info.compile(sorces="a.cl")  # wrong
    print(array.shap)  # wrong
    info.to_host("x")  # wrong
    clenv.JitOptions(max_regsters=32)  # wrong
    return len(kept) + info.to_host(theirs).size + info.to_host(Tensor()).size


def on_cuda(context: clenv.CudaContext, stream: clenv.CudaStream, array: clenv.CudaArray) -> int:
    portable: clenv.DeviceArray = array
    context.synchronise()  # wrong
    return stream.priority + array.ptr + portable.nbytes


def line_of(error: clenv.ConfigError) -> int | None:
    problem: clenv.Problem = error.problems[0]
    location: clenv.Location | None = problem.location
    return location.line if location else None
