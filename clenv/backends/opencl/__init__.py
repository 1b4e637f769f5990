"""OpenCL, through pyopencl."""

from clenv.backends.opencl.adoption import adopt
from clenv.backends.opencl.context import OpenCLContext as open_context
from clenv.backends.opencl.partitions import split
from clenv.backends.opencl.probing import probe

__all__ = ["adopt", "open_context", "probe", "split"]
