"""OpenCL, through pyopencl."""

from clenv.backends.opencl.context import OpenCLContext as open_context
from clenv.backends.opencl.probing import probe

__all__ = ["open_context", "probe"]
