"""Launches on CUDA."""

from __future__ import annotations

import ctypes
import inspect
import math
import sys
import threading
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from clenv.backends.cuda.driver import check, cu, current, failure
from clenv.backends.cuda.kernel.arguments import Arguments, pack_address
from clenv.backends.cuda.kernel.driver_call import NULL, Block, configuration, launcher
from clenv.backends.cuda.memory.foreign import View
from clenv.backends.cuda.natives.stream import OpenStream
from clenv.backends.cuda.program import CudaProgram
from clenv.devices.facts import DeviceFacts
from clenv.errors import ClenvError
from clenv.launch.geometry import (
    Sizes,
    checked_group,
    dividing_block,
    extent,
    groups_covering,
    whole_numbers,
)
from clenv.launch.launcher import Launcher, Refusal
from clenv.launch.shortcut import remember
from clenv.launch.steps import Site

# A launch this large in blocks this small leaves most of the GPU idle for long enough to matter.
_LARGE_LAUNCH, _SMALL_BLOCK = 1 << 16, 32
_ATTRIBUTE = "CU_FUNC_ATTRIBUTE_"

_growing_shared = threading.Lock()


class CudaLauncher(Launcher):
    """A function of a module, launched on one stream with no context made current."""

    def __init__(
        self,
        program: CudaProgram,
        site: Site,
        stream: OpenStream,
        device: int,
        facts: DeviceFacts,
    ) -> None:
        super().__init__(site, program.kernels[site.kernel].signature, stream.lifetime)
        self.program = program  # keeps the module loaded
        self.stream = stream
        self._warned = False
        limits = facts.cuda_attributes or {}
        self._most_along = facts.max_work_item_sizes or ()
        self._most_blocks = tuple(limits[f"max_grid_dim_{axis}"] for axis in "xyz")
        self.arguments = Arguments(stream, device)
        with current(stream.lane.context):
            self._function = program.function(site.kernel)
            self.max_group_size = self._attribute("MAX_THREADS_PER_BLOCK")
            most_shared = limits["max_shared_memory_per_block_optin"] or facts.local_mem_size or 0
            self._most_shared = most_shared - self._attribute("SHARED_SIZE_BYTES")
            if self.signature is None:
                sizes = self._sizes()
            else:
                sizes = [8 if p.kind == "pointer" else p.size or 0 for p in self.signature]
        parameters = self.signature or [None] * len(sizes)
        self.converters = list(map(self.arguments.converter, parameters, sizes))
        self._sizes_of = sizes
        self.enqueue = launcher(stream.lane)
        self.handle = ctypes.c_void_p.from_param(int(self._function))

        # For the shortcut.
        self.configurations: dict[Any, object] = {}
        self.spares = [self.new_spare()]
        self.device = device
        self.cupy: type | None = None
        self.cupy_stream: Any = None
        self.cupy_in_step: object = None

    def native(self) -> Any:
        return self._function

    def attributes(self) -> dict[str, int]:
        function = self._function
        with current(self.stream.lane.context):
            results = {a.name: cu.cuFuncGetAttribute(a, function) for a in cu.CUfunction_attribute}
        return {
            name.removeprefix(_ATTRIBUTE).lower(): r[1] for name, r in results.items() if not r[0]
        }

    def set_shared(self, count: int) -> None:
        try:
            self.shared = self._shared_bytes(count)
        except Refusal as refusal:
            raise self.bad_launch(refusal) from None
        self.configurations = {}

    def new_spare(self) -> tuple[memoryview, object, Block]:
        """Return room for one launch's arguments, the driver's view of it, and its owner."""
        block = Block(self._sizes_of)
        return memoryview(block.data).cast("B"), block.pointers, block

    def _attribute(self, name: str) -> int:
        attribute = getattr(cu.CUfunction_attribute, _ATTRIBUTE + name)
        return int(check(cu.cuFuncGetAttribute(attribute, self._function), "describe a kernel"))

    def _sizes(self) -> list[int]:
        sizes: list[int] = []
        while not (found := cu.cuFuncGetParamInfo(self._function, len(sizes)))[0]:
            sizes.append(found[2])
        return sizes

    def step(
        self, args: Sequence[Any], size: object, group: object, options: dict[str, Any]
    ) -> CudaStep:
        grid, shared = options.pop("grid", None), options.pop("shared", None)
        if options:
            raise self.unknown_options(options, "CUDA", "grid= and shared=")
        values = self.convert(args)
        try:
            blocks, block = self._geometry(size, group, grid)
            count = self.shared if shared is None else self._shared_bytes(shared)
        except Refusal as refusal:
            raise self.bad_launch(refusal) from None
        shape = (*(*blocks, 1, 1)[:3], *(*block, 1, 1)[:3], count)
        packed = configuration(shape, self.stream.lane.stream)
        if grid is None and shared is None and 0 not in blocks:
            remember(self.configurations, size, group, packed)
        views = [value for value in values if isinstance(value, View)]
        self._notice_cupy(views)
        data = b"".join(pack_address(v.ptr) if isinstance(v, View) else v for v in values)
        return CudaStep(self, Block(self._sizes_of, data), shape, packed, views, args)

    def _notice_cupy(self, views: Sequence[View]) -> None:
        """Let the shortcut take CuPy's arrays, once one has passed the full checks here."""
        cupy = sys.modules.get("cupy")
        seen = cupy and any(type(view.owner) is cupy.ndarray for view in views)
        if cupy and seen and hasattr(cupy.ndarray, "_c_contiguous"):
            self.cupy_stream, self.cupy = cupy.cuda.get_current_stream, cupy.ndarray
            if (stream := self.cupy_stream(self.device)).ptr in self.arguments.in_step:
                self.cupy_in_step = stream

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
            level = 2
            while (
                inspect.stack(0)[level - 1].frame.f_globals.get("__name__", "").startswith("clenv.")
            ):
                level += 1
            warnings.warn(
                f"kernel {self.name!r}: size={size} divides only into blocks of {block}, which "
                "leaves most of the GPU idle. Pass group=, and check bounds in the kernel.",
                RuntimeWarning,
                stacklevel=level,
            )

    def _shared_bytes(self, shared: object) -> int:
        count = whole_numbers(shared)
        if count is None or len(count) != 1 or not 0 <= count[0] <= self._most_shared:
            raise Refusal(f"shared= takes 0 to {self._most_shared} bytes, not {shared!r}")
        # Past 48 KiB a function must opt in. Other kernel objects share it, so it only grows.
        name = "MAX_DYNAMIC_SHARED_SIZE_BYTES"
        with _growing_shared, current(self.stream.lane.context):
            if count[0] > self._attribute(name):
                attribute = getattr(cu.CUfunction_attribute, _ATTRIBUTE + name)
                check(
                    cu.cuFuncSetAttribute(self._function, attribute, count[0]),
                    "grant shared memory",
                )
        return count[0]

    def failure(self, status: int, shape: Sizes) -> ClenvError:
        name = cu.CUresult(status).name
        if name in ("CUDA_ERROR_INVALID_VALUE", "CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES"):
            return self.bad_launch(
                f"the driver refused grid={shape[:3]}, group={shape[3:6]}, shared={shape[6]} "
                f"({name}). Check them against the kernel's launch attributes"
            )
        return failure(status, f"launch kernel {self.name!r}")


@dataclass(frozen=True, slots=True)
class CudaStep:
    """A checked launch. `shape` is its grid, its block and its shared bytes."""

    launcher: CudaLauncher
    block: Block
    shape: Sizes
    configuration: object
    views: list[View]
    kept_alive: object

    @property
    def site(self) -> Site:
        return self.launcher.site

    def run(self) -> None:
        with self.launcher.arguments.in_order_with(self.views):
            self.enqueue(self.configuration)

    def enqueue(self, packed: object) -> None:
        """Launch on the stream in a configuration, with no regard for others."""
        owner = self.launcher
        if 0 not in self.shape[:3] and (
            status := owner.enqueue(packed, owner.handle, self.block.pointers, NULL)
        ):
            raise owner.failure(status, self.shape)

    def bound(self) -> Callable[[], None]:
        owner = self.launcher
        lifetime, enqueue, handle = owner.lifetime, owner.enqueue, owner.handle
        packed, pointers, null = self.configuration, self.block.pointers, NULL
        foreign = [view for view in self.views if view.stream]
        if 0 in self.shape[:3] or any(type(view.owner) is not owner.cupy for view in foreign):
            return lambda: lifetime.submit(self)
        cupy_stream, in_step, device = owner.cupy_stream, owner.cupy_in_step, owner.device
        calls, get_ident = lifetime.calls, threading.get_ident

        def launch() -> None:
            thread = get_ident()
            try:
                calls.append(thread)
                if lifetime.detour or (foreign and cupy_stream(device) is not in_step):
                    lifetime.submit(self)
                elif status := enqueue(packed, handle, pointers, null):
                    raise owner.failure(status, self.shape)
            finally:
                calls.remove(thread)

        return launch
