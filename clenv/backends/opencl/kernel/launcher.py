"""OpenCL's `Launcher` and `KernelCall`."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import pyopencl as cl

from clenv.backends.opencl.compile.builder import new_kernel
from clenv.backends.opencl.compile.compiler import OpenCLProgram
from clenv.backends.opencl.compile.wrappers import Wrapper
from clenv.backends.opencl.kernel import templates
from clenv.backends.opencl.kernel.arguments import (
    LocalMemoryArguments,
    ObjectParameter,
    PointerOffsets,
    value_setter,
)
from clenv.backends.opencl.kernel.config import GuardFinder, OpenCLLaunchConfig
from clenv.backends.opencl.memory.order import OpenCLCommand, Use
from clenv.backends.opencl.queue import OpenCLQueueState
from clenv.errors import ClenvError, DriverError
from clenv.launch.codegen import ArgumentBinder
from clenv.launch.commands import CommandInfo
from clenv.launch.config import GroupLimits
from clenv.launch.launcher import KernelCall, Launcher
from clenv.launch.ledger import out_of_memory
from clenv.launch.lifetime import Lifetime
from clenv.launch.marks import events_in
from clenv.launch.values import ValueParameter
from clenv.log import logged
from clenv.programs.reflection.signature import ParameterInfo, Signature


class OpenCLLauncher(Launcher):
    """Gives each call a `pyopencl.Kernel` of its own, since a kernel stores its arguments."""

    def __init__(
        self,
        program: OpenCLProgram,
        signature: Signature | None,
        info: CommandInfo,
        queue_state: OpenCLQueueState,
        lifetime: Lifetime,
    ) -> None:
        super().__init__(info, signature, lifetime)
        self.queue_state = queue_state
        self._program = program.native
        self._unused_kernels = [self.native()]
        self.count: int = self._unused_kernels[0].num_args
        device, query = queue_state.device, cl.kernel_work_group_info
        get_info = self._unused_kernels[0].get_work_group_info
        required = tuple(get_info(query.COMPILE_WORK_GROUP_SIZE, device))
        self.groups = GroupLimits(
            get_info(query.WORK_GROUP_SIZE, device),
            tuple(device.max_work_item_sizes),
            required if any(required) else (),
            device.max_work_group_size if queue_state.quirks.understates_groups else 0,
        )
        self.free_local_memory = device.local_mem_size - get_info(query.LOCAL_MEM_SIZE, device)
        self.find_wrapper = partial(program.wrappers.get, self.name)
        is_cpu = bool(device.type & cl.device_type.CPU)
        self.guards = GuardFinder(self.name, self.groups, is_cpu, self.find_wrapper)

    def native(self) -> cl.Kernel:
        return new_kernel(self._program, self.name)

    def new_call(self) -> OpenCLCall:
        if self.free_local_memory < 0:
            raise self.bad_launch(
                f"it needs {-self.free_local_memory} more bytes of local memory than there are"
            )
        try:
            kernel = self._unused_kernels.pop()
        except IndexError:
            kernel = self.native()
        return OpenCLCall(self, kernel)


class OpenCLCall(KernelCall, OpenCLCommand):
    """A launch, with a `pyopencl.Kernel` of its own."""

    launcher: OpenCLLauncher
    refused_by_driver = (cl.Error,)
    enqueue_template = templates.ENQUEUE

    def __init__(self, launcher: OpenCLLauncher, kernel: Any) -> None:
        queue_state, info = launcher.queue_state, launcher.info
        OpenCLCommand.__init__(self, info, queue_state)
        names = {
            "retained": self.retained,
            "queue_state": queue_state,
            "queue_key": queue_state.key,
            "calls": queue_state.calls,
        }
        self._svm: frozenset[int] = frozenset()
        config = self._use_kernel(launcher, kernel, None)
        KernelCall.__init__(self, launcher, launcher.count, config, names)
        self._flushes = not queue_state.quirks.starts_unflushed

    def _use_kernel(
        self, launcher: OpenCLLauncher, kernel: Any, wrapper: Wrapper | None
    ) -> OpenCLLaunchConfig:
        self._kernel = kernel
        self._local = LocalMemoryArguments(kernel, launcher.free_local_memory)
        self._offsets = PointerOffsets(kernel, launcher.count, wrapper) if wrapper else None
        axes = wrapper.guarded_axes if wrapper else 0
        return OpenCLLaunchConfig(
            kernel, launcher.groups, self.info, self.queue_state, launcher.guards, axes
        )

    def switch(
        self, variant: Wrapper | None, svm: frozenset[int] | None = None
    ) -> Callable[..., Any]:
        launcher = self.launcher
        if svm is not None:
            self._svm = svm
        kernel = variant.new_kernel() if variant else launcher.native()
        self.reset(launcher.count, self._use_kernel(launcher, kernel, variant))
        return self.launch

    def binder(self, index: int, parameter: ParameterInfo | None, kind: type) -> ArgumentBinder:
        if parameter is not None and parameter.kind == "value":
            setter = partial(value_setter, self._kernel, index)
            return ValueParameter(parameter, setter, self.cached, index).binder(kind)
        argument = ObjectParameter(
            self._kernel,
            index,
            parameter,
            self.queue_state,
            self.retained,
            self._offsets,
            partial(self.launcher.find_wrapper, 0),
            self._svm,
        )
        return argument.binder(kind, self._local)

    def run_in_order(self, waits: list[cl.Event] | None, uses: list[Use]) -> cl.Event:
        """Enqueue a launch whose arguments are set, after all the work that it depends on."""
        if self.request:
            return self.run_on(self.queue_state.queue, waits or ())
        self.enqueue, self.operands = self.config.enqueue, self.config.operands
        self.uses = uses
        event = self.run_on(self.queue_state.queue, waits or ())
        del uses[:], self.retained[:]
        return event

    def clear(self) -> None:
        super().clear()
        self.retained.clear()

    def events(self, given: Any) -> list[cl.Event]:
        events = given[:] if type(given) is list else [given]
        for event in events:
            if type(event) is not cl.Event:
                events = list(events_in(events, self.launcher.lifetime))
                if not all(isinstance(item, cl.Event) for item in events):
                    reason = f"wait_for= takes pyopencl events or marks, not {given!r}"
                    raise self.launcher.bad_launch(reason)
                break
        if self._flushes:
            self.queue_state.flush_for(events)
        return events + self.waits if self.waits else events

    def failure(self, error: cl.Error) -> ClenvError:
        size, group = self.operands[2:4]
        message = f"the driver refused size={size}, group={group} ({error})"
        if group is not None and math.prod(group) > self.launcher.groups.max_size:
            return self.launcher.bad_launch(f"{message}. Try a smaller group")
        if isinstance(error, cl.LogicError):
            return self.launcher.bad_launch(message)
        failed = f"kernel {self.info.name!r}: {message}."
        if isinstance(error, cl.MemoryError):
            return out_of_memory(failed)
        return logged(DriverError(f"{failed} Try smaller arrays or groups."))
