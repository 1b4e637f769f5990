"""CUDA, through cuda.bindings."""

from clenv.backends.cuda.context import CudaContext as open_context
from clenv.backends.cuda.probing import probe

__all__ = ["open_context", "probe"]
