"""The files that `clenv init` writes."""

from clenv.config.finding import DEFAULT_FILE

_CONFIG = """\
# `clenv plan` shows what this file chooses, and why. `clenv check` builds it. In Python:
#
#   import clenv, numpy as np
#
#   with clenv.load() as env:
#       info = env.info("scaler")
#       data = info.to_device(np.arange(4, dtype=np.float32))
#       info.kernel("scale")(data, 2, size=4)
#       print(info.to_host(data))
#
version: 1

devices:
  # Say what you need. The best device that fits is taken: a GPU where there is one.
  # CLENV_DEVICE=cpu narrows the choice for one run.
  worker:
    pick: best
    # type: gpu
    # requires: [fp64]
    # min_memory: 4 GB

# With `contexts` left out, each device has one.
queues:
  compute: {profiling: false}

programs:
  blas:
    defines: {REAL: float}
    # With code for both APIs, an NVIDIA GPU uses CUDA. Either block may be removed.
    opencl: {sources: [kernels/scale.cl]}
    cuda: {sources: [kernels/scale.cu]}

# A handle is what one part of your program is given.
handles:
  scaler: {queues: [compute], program: blas}
"""
_OPENCL = """\
// Multiplies each element by a factor. clenv.yaml defines REAL.
__kernel void scale(__global REAL *x, REAL factor) {
    x[get_global_id(0)] *= factor;
}
"""
_CUDA = """\
// Multiplies each element by a factor. clenv.yaml defines REAL.
__global__ void scale(REAL *x, REAL factor) {
    x[blockIdx.x * blockDim.x + threadIdx.x] *= factor;
}
"""
FILES = {
    DEFAULT_FILE: _CONFIG,
    "kernels/scale.cl": _OPENCL,
    "kernels/scale.cu": _CUDA,
}
