"""Launches a CUDA kernel, and explains why the driver refused a launch."""

from __future__ import annotations

import math
import sys
from collections.abc import Sequence
from functools import partial
from typing import Any

from clenv.backends.cuda.driver import cu, failure
from clenv.backends.cuda.kernel import templates
from clenv.backends.cuda.kernel.arguments import ParameterBuffer, PointerParameter, handle_of
from clenv.backends.cuda.kernel.config import CudaLaunchConfig, LoadedFunction
from clenv.backends.cuda.memory.array import CudaArray
from clenv.backends.cuda.memory.order import Use
from clenv.backends.cuda.program import CudaProgram
from clenv.backends.cuda.queue import CudaCommand, CudaQueueState
from clenv.devices.facts import DeviceFacts
from clenv.errors import ClenvError
from clenv.launch.codegen import ArgumentBinder, function_binder, rejecting_binder
from clenv.launch.commands import CommandInfo, LaunchRequest
from clenv.launch.config import warn_caller
from clenv.launch.launcher import KernelCall, Launcher
from clenv.launch.values import BY_VALUE, ArgumentError, ValueParameter, pack_untyped
from clenv.programs.reflection.signature import ParameterInfo

_BAD_SHAPES = ("INVALID_VALUE", "LAUNCH_OUT_OF_RESOURCES", "INVALID_CLUSTER_SIZE")


class CudaLauncher(Launcher):
    """One kernel on one queue. Launching it does not need its context to be current."""

    def __init__(
        self, program: CudaProgram, info: CommandInfo, queue: CudaQueueState, facts: DeviceFacts
    ) -> None:
        super().__init__(info, program.kernels[info.name].signature, queue.stream.lifetime)
        self.queue = queue
        self.function = LoadedFunction(program, info.name, queue.stream.context, facts)
        self.groups = self.function.groups
        self.multiprocessors = facts.max_compute_units or 1
        if self.signature is None:
            self.sizes = self.function.parameter_sizes()
            # A binary has no types to find, and nor has an overload that is called by its symbol.
            is_source = all(unit.binary is None for unit in program.snapshot.units)
            if is_source and not self.name.startswith("_Z"):
                warn_caller(
                    f"kernel {self.name!r}: the compiler did not give its parameters' types, so "
                    "only the number and sizes of its arguments are checked. If it is in a "
                    f"namespace, list it under 'kernels' as NAMESPACE::{self.name}."
                )
        else:
            self.sizes = [8 if p.kind == "pointer" else p.size or 0 for p in self.signature]

    def native(self) -> Any:
        return self.function.raw

    def attributes(self) -> dict[str, int]:
        return self.function.attributes()

    def set_shared(self, count: int) -> None:
        try:
            self.shared = self.function.shared_bytes(count)
        except ArgumentError as error:
            raise self.bad_launch(error) from None

    def new_call(self) -> CudaCall:
        return CudaCall(self)


class CudaCall(KernelCall, CudaCommand):
    """A launch, with its arguments and its shape where the driver reads them."""

    launcher: CudaLauncher
    config: CudaLaunchConfig
    enqueue_template = templates.ENQUEUE
    own_types = (CudaArray,)
    joins_graph = CudaCommand.joins_graph

    def __init__(self, launcher: CudaLauncher) -> None:
        queue, info = launcher.queue, launcher.info
        self.parameters = parameters = ParameterBuffer(launcher.sizes)
        config = CudaLaunchConfig(
            launcher.function, info, queue.stream, parameters, launcher.shared
        )
        CudaCommand.__init__(self, info, queue)
        names = {
            "queue": queue,
            "modules": sys.modules,
            "current_streams": queue.interop.current_streams,
            "stream_getters": queue.interop.current_streams.getters,
            "unsynced_with_default": 0 not in queue.implicitly_synced,
        }
        KernelCall.__init__(self, launcher, len(launcher.sizes), config, names)

    def hold(self, request: LaunchRequest) -> None:
        super().hold(request)
        self.arguments = request.args

    def clear(self) -> None:
        super().clear()
        self._drop_arguments()

    def _drop_arguments(self) -> None:
        self.arguments = ()
        del self.uses[:], self.foreign_arrays[:], self.tensors[:]

    def run_in_order(self, arguments: Sequence[Any], uses: list[Use]) -> None:
        """Queue a launch whose arguments are set, for the cases that the templates leave out."""
        if self.request:
            self.run_with(self.enqueue)
            return
        self.enqueue, self.operands = self.config.enqueue, self.config.operands
        self.arguments, self.uses = arguments, uses
        self.run_with(self.enqueue)
        self._drop_arguments()

    def join_graph(self, stream: int) -> None:
        super().join_graph(stream)
        self.launcher.function.program.keep_loaded()

    def enqueue_on(self, stream: int) -> None:
        packed = self.config.packed.on_stream(stream)
        if status := self.enqueue(packed.pointer, *self.operands[1:]):
            raise self.failure(status)

    def binder(self, index: int, parameter: ParameterInfo | None, kind: type) -> ArgumentBinder:
        size, setter = self.launcher.sizes[index], partial(self.parameters.setter, index)
        to_handle = handle_of(kind)
        if parameter is not None and parameter.kind != "pointer":
            value = ValueParameter(parameter, setter, self.cached, index)
            if not to_handle:
                return value.binder(kind)
            set_value = value.reader(int)
        elif parameter is None and issubclass(kind, BY_VALUE):
            set_value = setter(f"{size}s")
            return function_binder(lambda given: set_value(pack_untyped(given, size)))
        elif size != 8:
            return rejecting_binder(
                lambda _: ArgumentError(f"needs a value of {size} bytes, not a pointer")
            )
        elif parameter is None and to_handle:
            set_value = setter("Q")
        else:
            place = self.parameters.words, self.parameters.offsets[index] // 8
            pointer = PointerParameter(
                *place, parameter, self.queue, self.foreign_arrays, self.tensors
            )
            return pointer.binder(kind, held=self.request is not None)
        return function_binder(lambda given: set_value(to_handle(given)))

    def failure(self, status: int) -> ClenvError:
        launcher, packed = self.launcher, self.config.packed
        name, shape = cu.CUresult(status).name, packed.shape
        if name == "CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE":
            max_blocks = (
                launcher.function.resident_blocks(math.prod(shape[3:6]), shape[6])
                * launcher.multiprocessors
            )
            return launcher.bad_launch(
                f"cooperative=True needs all {math.prod(shape[:3])} blocks to run at once, and "
                f"this GPU holds {max_blocks}. Launch fewer, and loop in the kernel"
            )
        if name.removeprefix("CUDA_ERROR_") in _BAD_SHAPES:
            cluster = f", cluster={packed.cluster}" if packed.cluster else ""
            return launcher.bad_launch(
                f"the driver refused grid={shape[:3]}, group={shape[3:6]}, shared={shape[6]}"
                f"{cluster} ({name}). Check them against the kernel's launch attributes"
            )
        return failure(status, f"launch kernel {self.info.name!r}")
