"""Launches on CUDA."""

from __future__ import annotations

import ctypes
import math
import warnings
from collections.abc import Callable, Sequence
from typing import Any

from clenv.backends.cuda.arguments import Arguments
from clenv.backends.cuda.compiler import Entry
from clenv.backends.cuda.driver import check, cu, current, failure
from clenv.backends.cuda.natives import Context, Module, Stream
from clenv.backends.geometry import (
    Sizes,
    checked_group,
    dividing_block,
    extent,
    groups_covering,
    whole_numbers,
)
from clenv.backends.kernel import Extent, Kernel, Refusal
from clenv.errors import ClenvError
from clenv.planning.facts import DeviceFacts

# A launch this large in blocks this small leaves most of the GPU idle for long enough to matter.
_LARGE_LAUNCH, _SMALL_BLOCK = 1 << 16, 32
_ALIGNMENT = 16


class _Block:
    """Packed arguments. `address` is that of the array of pointers to them."""

    def __init__(self, values: Sequence[bytes]) -> None:
        slots = [value.ljust(-(-len(value) // _ALIGNMENT) * _ALIGNMENT, b"\0") for value in values]
        self._data = ctypes.create_string_buffer(b"".join(slots))
        self._pointers = (ctypes.c_void_p * len(slots))()
        position = ctypes.addressof(self._data)
        for index, slot in enumerate(slots):
            self._pointers[index] = position
            position += len(slot)
        self.address = ctypes.addressof(self._pointers) if slots else 0


class CudaKernel(Kernel):
    """A function of a module, launched on one stream with no context made current."""

    def __init__(
        self,
        name: str,
        entry: Entry,
        module: Module,
        stream: Stream,
        context: Context,
        facts: DeviceFacts,
    ) -> None:
        self.name = name
        self.signature = entry.signature
        self._module = module
        self._stream = stream
        self._context = context
        self._lifetime = stream._lifetime
        self._warned = False
        limits = facts.cuda_attributes or {}
        self._most_along = facts.max_work_item_sizes or ()
        self._most_blocks = tuple(limits[f"max_grid_dim_{axis}"] for axis in "xyz")
        with current(context.raw):
            found = cu.cuModuleGetFunction(module.raw, entry.symbol.encode())
            self._function = check(found, f"load kernel {name!r}")
            self.max_group_size = self._attribute("MAX_THREADS_PER_BLOCK")
            self._most_shared = self._attribute("MAX_DYNAMIC_SHARED_SIZE_BYTES")
            arguments = Arguments(context.raw)
            if entry.signature is None:
                self._converters = [arguments.converter(None, size) for size in self._sizes()]
            else:
                self._converters = [arguments.converter(p, p.size) for p in entry.signature]

    @property
    def native(self) -> Any:
        self._lifetime.check()
        return self._function

    def __call__(
        self,
        *args: Any,
        size: Extent | None = None,
        group: Extent | None = None,
        grid: Extent | None = None,
        shared: int = 0,
        **options: Any,
    ) -> None:
        self._launch(*self._prepare(args, size, group, grid, shared, options))

    def bind(
        self,
        *args: Any,
        size: Extent | None = None,
        group: Extent | None = None,
        grid: Extent | None = None,
        shared: int = 0,
        **options: Any,
    ) -> Callable[[], None]:
        block, shape = self._prepare(args, size, group, grid, shared, options)

        def launch(_kept_alive: object = args) -> None:
            self._launch(block, shape)

        return launch

    def _attribute(self, name: str) -> int:
        attribute = getattr(cu.CUfunction_attribute, f"CU_FUNC_ATTRIBUTE_{name}")
        return int(check(cu.cuFuncGetAttribute(attribute, self._function), "describe a kernel"))

    def _sizes(self) -> list[int]:
        sizes: list[int] = []
        while not (found := cu.cuFuncGetParamInfo(self._function, len(sizes)))[0]:
            sizes.append(found[2])
        return sizes

    def _prepare(
        self,
        args: Sequence[Any],
        size: object,
        group: object,
        grid: object,
        shared: object,
        options: dict[str, Any],
    ) -> tuple[_Block, Sizes]:
        """Return the packed arguments, and the grid, block and shared bytes as seven numbers."""
        self._lifetime.check()
        if options:
            raise self._unknown_options(options, "CUDA", "grid= and shared=")
        values = self._convert(args)
        try:
            blocks, block = self._geometry(size, group, grid)
            shape = (*(*blocks, 1, 1)[:3], *(*block, 1, 1)[:3], self._shared_bytes(shared))
        except Refusal as refusal:
            raise self._bad_launch(refusal) from None
        return _Block(values), shape

    def _geometry(self, size: object, group: object, grid: object) -> tuple[Sizes, Sizes]:
        if grid is not None and (size is not None or group is None):
            raise Refusal("grid= counts blocks, so it needs group= and replaces size=")
        counts = extent("size", size) if grid is None else extent("grid", grid)
        if group is not None:
            dimensions = len(counts if grid is None else extent("group", group, least=1))
            block = checked_group(group, dimensions, self.max_group_size, self._most_along)
        elif 0 in counts:
            block = (1,) * len(counts)
        else:
            block = dividing_block(counts, self.max_group_size, self._most_along, self._most_blocks)
            self._warn_if_wasteful(counts, block)
        blocks = groups_covering(counts, block) if grid is None else counts
        if any(count > most for count, most in zip(blocks, self._most_blocks, strict=False)):
            raise Refusal(f"{blocks} blocks pass the device's limit of {self._most_blocks}")
        return blocks, block

    def _warn_if_wasteful(self, size: Sizes, block: Sizes) -> None:
        small = math.prod(block) < min(_SMALL_BLOCK, self.max_group_size)
        if small and math.prod(size) >= _LARGE_LAUNCH and not self._warned:
            self._warned = True
            warnings.warn(
                f"kernel {self.name!r}: size={size} divides only into blocks of {block}, which "
                "leaves most of the GPU idle. Pass group=, and check bounds in the kernel.",
                RuntimeWarning,
                stacklevel=5,
            )

    def _shared_bytes(self, shared: object) -> int:
        count = whole_numbers(shared)
        if count is None or len(count) != 1 or not 0 <= count[0] <= self._most_shared:
            raise Refusal(f"shared= takes 0 to {self._most_shared} bytes, not {shared!r}")
        return count[0]

    def _launch(self, block: _Block, shape: Sizes) -> None:
        stream = self._stream.raw
        if 0 in shape[:3]:
            return
        (status,) = cu.cuLaunchKernel(self._function, *shape, stream, block.address, 0)
        if status:
            raise self._failure(status, shape)

    def _failure(self, status: Any, shape: Sizes) -> ClenvError:
        if status.name in ("CUDA_ERROR_INVALID_VALUE", "CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES"):
            return self._bad_launch(
                f"the driver refused grid={shape[:3]}, group={shape[3:6]}, shared={shape[6]} "
                f"({status.name}). Check them against the kernel's launch attributes"
            )
        return failure(status, f"launch kernel {self.name!r}")
