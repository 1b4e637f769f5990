"""An OpenCL program, from the cache or from the compiler."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

import pyopencl as cl

from clenv.backends.ambient import ambient_variables
from clenv.backends.opencl.compiler import Compiler, kernel_names
from clenv.backends.opencl.driver import driver
from clenv.backends.opencl.signatures import Signatures
from clenv.building import cache
from clenv.building.snapshot import Snapshot
from clenv.planning.facts import Facts


class OpenCLProgram:
    """`signatures` has an item for each device, as a typedef may differ between them."""

    def __init__(
        self,
        context: cl.Context,
        devices: Sequence[cl.Device],
        facts: Sequence[Facts],
        snapshot: Snapshot,
        prebuilt: Mapping[str, cache.Entry],
    ) -> None:
        self._compiler = Compiler(context, devices, facts, snapshot)
        self._from_source = bool(snapshot.links) or snapshot.binary is None
        target = [(f.platform, f.name, f.version, f.driver_version) for f in facts]
        ambient = ambient_variables(["opencl"])
        self._key = cache.build_key(snapshot, devices[0].platform.version, target, ambient)
        self._entry = prebuilt.get(self._key) or cache.fetch(self._key)
        with driver(f"build program {snapshot.name!r}"):
            self.cached = self._load(devices)
            if self.cached:
                return
            self.native, self.log, arg_info = self._compiler.build()
            self.kernel_names = kernel_names(self.native)
            self.signatures = [
                Signatures(self._compiler, self.native, d, arg_info) for d in devices
            ]
            # Elsewhere the binaries may cost far more than the build: PoCL took 20 times as long.
            if self._from_source and "NVIDIA" in (facts[0].platform or "") and self.kernel_names:
                cache.store(self._describe())

    def _load(self, devices: Sequence[cl.Device]) -> bool:
        if self._entry is not None:
            with suppress(cl.Error):  # a driver that refuses its own binary compiles anew
                self.native = self._compiler.load(self._entry.binaries)
                about = self._entry.about
                self.log, self.kernel_names = about["log"], tuple(about["kernels"])
                self.signatures = [
                    Signatures(self._compiler, self.native, device, False, known)
                    for device, known in zip(devices, about["signatures"], strict=True)
                ]
                return True
        self._entry = None
        return False

    def _describe(self) -> cache.Entry:
        about = {
            "program": self._compiler.snapshot.name,
            "api": "opencl",
            "log": self.log,
            "kernels": self.kernel_names,
            "signatures": [signatures.known() for signatures in self.signatures],
        }
        if self._entry is not None:
            return replace(self._entry, about=about)
        return cache.Entry(self._key, about, self._compiler.binaries(self.native))

    def jit_report(self) -> None:
        return None

    def cache_entry(self) -> cache.Entry | None:
        if not (self._from_source and self.kernel_names):
            return None
        with driver(f"fetch the binaries of program {self._compiler.snapshot.name!r}"):
            for signatures in self.signatures:
                for name in self.kernel_names:
                    signatures.of(name)
            return self._describe()
