"""Builds a `cl.Program` from source, SPIR-V or device binaries: compiling, linking and logs."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import pyopencl as cl

from clenv.atomic import scratch_folder
from clenv.backends.opencl import driver
from clenv.backends.opencl.compile.options import (
    enforce_strict,
    protect_local_arrays,
    with_driver_options,
)
from clenv.backends.opencl.quirks import quirks_of
from clenv.config.models.options import parse_options, without_bare_quotes
from clenv.config.reading.files import encode
from clenv.devices.facts import DeviceFacts, has_feature
from clenv.errors import BuildError
from clenv.programs.sources.logs import build_error, restore_positions, string_advice
from clenv.programs.sources.snapshot import Snapshot
from clenv.programs.sources.staging import StagedUnit, stage

_ARG_INFO = "-cl-kernel-arg-info"
_STANDARD = "-cl-std="
_WARNING = re.compile(r"\bwarning:")
# This pragma is used in place of -w. See `Quirks.keeps_warning_options`.
_NO_WARNINGS = '#pragma clang diagnostic ignored "-Weverything"\n'
# PoCL puts this before a kernel that is named like a built-in function, such as step or dot.
_POCL_PREFIX = "_cl_"
_PTX_VARIABLE = re.compile(rb"^\s*(?:\.\w+\s+)?\.global\s+\.align\b", re.MULTILINE)
_SPIRV_MAGIC = (b"\x03\x02\x23\x07", b"\x07\x23\x02\x03")
# NVIDIA (driver 580) gives this warning for every kernel.
_NOINLINE_WARNING = re.compile(
    r"^.*is a kernel, so overriding noinline attribute.*\n?", re.MULTILINE
)


def kernel_names(program: cl.Program) -> tuple[str, ...]:
    """Return a built program's kernels, sorted."""
    # NVIDIA (driver 580) crashes if it is asked for the kernel names of a program that has none.
    symbols = program.kernel_names.split(";") if program.num_kernels else ()
    return tuple(sorted(symbol.removeprefix(_POCL_PREFIX) for symbol in symbols))


def new_kernel(program: cl.Program, name: str) -> cl.Kernel:
    """Make a kernel object for one of `kernel_names`."""
    prefixed = _POCL_PREFIX + name
    return cl.Kernel(program, prefixed if prefixed in program.kernel_names.split(";") else name)


@contextmanager
def _with_headers_on_disk(staged: StagedUnit, program: str) -> Iterator[str]:
    """Yield the source, with its headers in a temporary folder, as clBuildProgram needs files."""
    if not staged.copies:
        yield staged.source()
        return
    with ExitStack() as stack:
        try:
            folder = Path(stack.enter_context(scratch_folder()))
            for name, copy in staged.copies.items():
                (folder / name).write_bytes(encode(copy.text))
        except OSError as error:
            raise BuildError(
                f"program {program!r}: its headers cannot be written to a temporary folder "
                f"({error.strerror}). Set TMPDIR to a writable one."
            ) from None
        yield staged.source(f"{folder.as_posix()}/")


class _AddedCode(NamedTuple):
    before: str
    after: str
    unit: int | None
    options: Sequence[str]


class ProgramBuilder:
    """Builds one snapshot, and the variants of it with added code that reflection needs."""

    def __init__(
        self,
        context: cl.Context,
        devices: Sequence[cl.Device],
        facts: Sequence[DeviceFacts],
        snapshot: Snapshot,
    ) -> None:
        self._context = context
        self._devices = list(dict.fromkeys(devices))
        self.facts = facts
        self.snapshot = snapshot
        self.quirks = quirks_of(facts[0])
        self._target = " and ".join(dict.fromkeys(device.name for device in facts)) + " (OpenCL)"

    @cached_property
    def _units(self) -> list[Snapshot]:
        units = self.snapshot.units
        if self.snapshot.drops_quotes:
            units = tuple(replace(u, options=without_bare_quotes(u.options)) for u in units)
        return list(map(with_driver_options, units))

    @cached_property
    def _staged(self) -> list[StagedUnit | None]:
        """Each unit's staged source, or None for a binary."""
        return [self._stage(unit) if unit.binary is None else None for unit in self._units]

    def _stage(self, unit: Snapshot) -> StagedUnit:
        staged = enforce_strict(stage(unit)) if self.snapshot.math == "strict" else stage(unit)
        return protect_local_arrays(staged, unit) if self.quirks.loses_local_arrays else staged

    def build(self) -> tuple[cl.Program, str, bool]:
        """Return the program, its log, and whether it was built with argument info."""
        try:
            return *self._build(arg_info=True), True
        except BuildError:
            if not self.quirks.arg_info_needs_parameters:
                raise
        return *self._build(arg_info=False), False

    def load(self, binaries: Sequence[bytes]) -> cl.Program:
        """Make the program from the result of `binaries`. Raise cl.Error or CallFailed."""
        program = cl.Program(self._context, self._devices, list(binaries))
        # NVIDIA's binary is PTX, so options such as -cl-nv-maxrregcount take effect here.
        main = self._units[0]
        options = self._link_options() if self.snapshot.links else main.options
        driver.build(program, self._devices, self._command_line(options))
        return program

    def binaries(self, program: cl.Program) -> tuple[bytes, ...]:
        """Return a binary for each device. On PoCL this is slow, as it compiles every kernel."""
        by_device = dict(zip(program.devices, program.binaries, strict=False))
        # PoCL lists a parent device in place of its sub-devices, and that binary serves them all.
        return tuple(
            bytes(by_device.get(device) or next(iter(by_device.values())))
            for device in self._devices
        )

    def variables_in(self, program: Any) -> int:
        """Measure a program's variables in global memory: in bytes, or on NVIDIA by their count."""
        if self.quirks.misreports_variables:
            return max(len(_PTX_VARIABLE.findall(ptx)) for ptx in self.binaries(program))
        size = cl.program_build_info.GLOBAL_VARIABLE_TOTAL_SIZE
        try:
            return max(int(program.get_build_info(device, size)) for device in program.devices)
        except cl.Error:  # before OpenCL 2.0, there are no variables at program scope
            return 0

    def build_variant(
        self,
        before: str = "",
        after: str = "",
        unit: int | None = None,
        options: Sequence[str] = (),
    ) -> cl.Program:
        """Build with `before` added to every unit, and `after` to one unit, or to all with None.

        The program has argument info, unless `after` is given.
        """
        return self._build(arg_info=not after, added=_AddedCode(before, after, unit, options))[0]

    def _build(self, arg_info: bool, added: _AddedCode | None = None) -> tuple[cl.Program, str]:
        """Compile each unit, link them if there are several, and return the program and its log."""
        is_only_unit = len(self._units) == 1
        parts, logs = [], []
        for index, (unit, staged) in enumerate(zip(self._units, self._staged, strict=True)):
            options = list(unit.options)
            if staged is None:
                parts.append(self._from_binary(unit.binary or b""))
                if is_only_unit or (unit.binary or b"").startswith(_SPIRV_MAGIC):
                    logs.append(self._compile(parts[-1], unit, None, options, is_only_unit))
                continue
            if arg_info:
                options.append(_ARG_INFO)
            before = after = ""
            if added:  # the real build has already given the warnings
                options = [option for option in options if option != "-Werror"]
                if any(option.startswith(_STANDARD) for option in added.options):
                    # Given two standards, PoCL 5 takes the first, and PoCL 7.1 fails.
                    options = [option for option in options if not option.startswith(_STANDARD)]
                before = added.before
                options += added.options
                if added.unit in (None, index):
                    after = added.after
            if added or "-w" in options:
                before = _NO_WARNINGS + before
                # The option would also silence the warnings that clenv.h turns into errors.
                options = [option for option in options if option != "-w"]
            staged = staged.after(before)
            with _with_headers_on_disk(staged, unit.name) as source:
                parts.append(driver.from_source(self._context, encode(source + after)))
                logs.append(self._compile(parts[-1], unit, staged, options, is_only_unit))
        if len(parts) > 1:
            parts = [self._link(parts, arg_info)]
            logs.append(self._log(parts[0]))
        return parts[0], "\n".join(filter(None, logs))

    def _from_binary(self, binary: bytes) -> cl.Program:
        problem = f"program {self.snapshot.name!r} cannot be loaded on {self._target}"
        spirv = binary.startswith(_SPIRV_MAGIC)
        if spirv and not all(has_feature(facts, "spirv") for facts in self.facts):
            raise BuildError(
                f"{problem}: it is SPIR-V, which this driver does not take. "
                "Add `requires: [spirv]` to its device, or give source."
            )
        try:
            if spirv:
                return cl.Program(self._context, binary)
            if not self.quirks.may_load(binary):
                raise driver.CallFailed("it is not in this driver's format")
            return cl.Program(self._context, self._devices, [binary] * len(self._devices))
        except (cl.Error, driver.CallFailed) as error:
            raise BuildError(
                f"{problem} ({error}). A device binary suits only the device and driver that made "
                "it: build it again here, or give source."
            ) from None

    def _compile(
        self,
        part: cl.Program,
        unit: Snapshot,
        staged: StagedUnit | None,
        options: list[str],
        is_only_unit: bool,
    ) -> str:
        """Build a whole program or compile one unit of it. Return the log, or raise BuildError."""
        failure = None
        refuses_warnings = self.quirks.keeps_warning_options and "-Werror" in options
        if refuses_warnings:  # a program from the driver's own cache would have no log
            options = [*options, f"-DCLENV_UNCACHED={os.urandom(8).hex()}"]
        try:
            given = self._command_line([*self.quirks.build_options, *options])
            (driver.build if is_only_unit else driver.compile_unit)(part, self._devices, given)
        except driver.CallFailed as error:
            failure = str(error)
        log = self._log(part)
        if refuses_warnings and _WARNING.search(log):
            log, failure = _WARNING.sub("error:", log), "it has warnings"
        log = restore_positions(log, unit, staged) if staged else log
        if failure:
            # Mesa (22.3) refuses an option with a log that does not name it.
            shown = [f"Its options are: {' '.join(unit.options)}"] if unit.options else []
            typed = (
                option for member in self.snapshot.units for option in parse_options(member.options)
            )
            advice = string_advice(option.flag + option.value for option in typed)
            raise build_error(unit, self._target, log or failure, *shown, *advice)
        return log

    def _command_line(self, options: Sequence[str]) -> str:
        left_out = ("-w", "-Werror") if self.quirks.keeps_warning_options else ()
        return " ".join(option for option in options if option not in left_out)

    def _link_options(self) -> list[str]:
        # The standard math options took effect in each unit, and PoCL 3 refuses them at link time.
        prefixes = self.quirks.link_prefixes
        return [option for option in self._units[0].options if option.startswith(prefixes)]

    def _link(self, parts: list[cl.Program], arg_info: bool) -> cl.Program:
        options = self._link_options()
        if arg_info and self.quirks.link_needs_arg_info:
            options.append(_ARG_INFO)
        try:
            return driver.link(self._context, self._devices, " ".join(options), parts)
        except driver.CallFailed as error:
            raise BuildError(
                f"program {self.snapshot.name!r} failed to link for {self._target} ({error}). "
                "Check that each function is defined in exactly one unit.",
                str(error),
            ) from None

    def _log(self, part: Any) -> str:
        logs = (part.get_build_info(device, cl.program_build_info.LOG) for device in self._devices)
        logs = (self.quirks.without_chatter(log) for log in logs)
        return "\n".join(
            dict.fromkeys(_NOINLINE_WARNING.sub("", log).strip() for log in logs)
        ).strip()
