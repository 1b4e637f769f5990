"""OpenCL's `Compiler`: the driver builds a program, and returns its binaries for the cache."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import pyopencl as cl

from clenv.backends.apis import build_variables
from clenv.backends.opencl.compile.builder import ProgramBuilder, kernel_names
from clenv.backends.opencl.compile.options import check_strict
from clenv.backends.opencl.compile.signatures import OpenCLSignatures
from clenv.backends.opencl.compile.wrappers import KernelWrappers
from clenv.backends.opencl.driver import CallFailed, driver_errors
from clenv.programs.build import BUILD_FORMAT, SerializedCode
from clenv.programs.cache import CacheEntry, build_key
from clenv.programs.reflection.signature import SIGNATURE_FORMAT, Signature


@dataclass(slots=True)
class OpenCLProgram:
    """A built program. `signatures` has an item per device, as a typedef may differ by device."""

    native: cl.Program
    builder: ProgramBuilder
    kernel_names: tuple[str, ...]
    log: str
    signatures: list[OpenCLSignatures]
    wrappers: KernelWrappers
    binaries: tuple[bytes, ...] = ()
    """The binaries that it was loaded from. Empty if it was compiled."""

    @property
    def cached(self) -> bool:
        return bool(self.binaries)

    def has_variables(self) -> bool:
        return bool(self.kernel_names and self.builder.variables_in(self.native))

    def jit_report(self) -> None:
        return None

    def kernel_signatures(self) -> dict[str, Signature | None]:
        with driver_errors("describe a program's kernels"):
            return {name: self.signatures[0].signature(name) for name in self.kernel_names}


class OpenCLCompiler:
    """Builds a snapshot for the devices of one context."""

    compiles_in_parallel: bool = False  # threads were not reliably faster on PoCL or NVIDIA

    def __init__(self, builder: ProgramBuilder, devices: Sequence[cl.Device]) -> None:
        check_strict(builder.snapshot, builder.facts)
        self.snapshot = builder.snapshot
        self._builder = builder
        self._devices = devices

    @cached_property
    def bundle_key(self) -> str | None:
        if self.snapshot.binary is not None and not self.snapshot.links:
            return None
        target = [(f.platform, f.name, f.version, f.driver_version) for f in self._builder.facts]
        version = self._devices[0].platform.version
        stored = replace(self.snapshot, drops_quotes=False)  # a bundle's keys lack this mark
        return build_key(stored, version, target, build_variables(["opencl"]))

    def cache_key(self) -> str:
        # The driver is the compiler, so `bundle_key` already covers every tool.
        return build_key(self.snapshot, self.bundle_key, SIGNATURE_FORMAT, BUILD_FORMAT)

    def compile(self) -> OpenCLProgram:
        with driver_errors(f"build program {self.snapshot.name!r}"):
            native, log, arg_info = self._builder.build()
            signatures = [
                OpenCLSignatures(self._builder, native, d, arg_info, self.cache_key)
                for d in self._devices
            ]
            wrappers = KernelWrappers(self._builder, native, signatures[0], self.cache_key)
            names = kernel_names(native)
            return OpenCLProgram(native, self._builder, names, log, signatures, wrappers)

    def save(self, code: OpenCLProgram, ahead_of_time: bool) -> SerializedCode | None:
        if not code.kernel_names or not (ahead_of_time or self._builder.quirks.cheap_binaries):
            return None
        with driver_errors(f"fetch the binaries of program {self.snapshot.name!r}"):
            for signatures in code.signatures if ahead_of_time else ():
                for name in code.kernel_names:
                    signatures.signature(name)
            known = [signatures.to_json() for signatures in code.signatures]
            metadata = {"log": code.log, "kernels": code.kernel_names, "signatures": known}
            try:
                return metadata, code.binaries or self._builder.binaries(code.native)
            except cl.Error:  # the program still runs if the driver has no binaries for it
                if ahead_of_time:
                    raise
                return None

    def restore(self, entry: CacheEntry) -> OpenCLProgram | None:
        try:
            native = self._builder.load(entry.binaries)
        except (cl.Error, CallFailed):
            return None
        metadata = entry.metadata
        signatures = [
            OpenCLSignatures(self._builder, native, device, False, self.cache_key, known)
            for device, known in zip(self._devices, metadata["signatures"], strict=True)
        ]
        names = tuple(metadata["kernels"])
        wrappers = KernelWrappers(self._builder, native, signatures[0], self.cache_key)
        return OpenCLProgram(
            native, self._builder, names, metadata["log"], signatures, wrappers, entry.binaries
        )
