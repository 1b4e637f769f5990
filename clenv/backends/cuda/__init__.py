"""CUDA, through cuda.bindings."""

from clenv.backends.cuda.adoption import adopt
from clenv.backends.cuda.context import CudaContext as open_context
from clenv.backends.cuda.partitions import split
from clenv.backends.cuda.probing import probe

__all__ = ["adopt", "open_context", "probe", "split"]
