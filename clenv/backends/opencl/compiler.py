"""OpenCL C to a built program."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pyopencl as cl

from clenv.building.diagnostics import build_error, restore_positions
from clenv.building.flatten import flatten
from clenv.building.snapshot import Snapshot

ARG_INFO = "-cl-kernel-arg-info"
# NVIDIA (driver 580) says this of every kernel.
_NOISE = re.compile(r"^.*is a kernel, so overriding noinline attribute.*\n?", re.MULTILINE)


class CompileFailure(Exception):
    """The compiler refused a text. The argument is its log."""


@dataclass(frozen=True, slots=True)
class Compiled:
    """A program, and what it takes to compile variants of it."""

    program: cl.Program
    log: str
    text: str
    options: tuple[str, ...]
    has_arg_info: bool


def kernel_names(program: cl.Program) -> tuple[str, ...]:
    """Return a built program's kernels, sorted."""
    # Asked for the names of no kernels, NVIDIA (driver 580) crashes the process.
    return tuple(sorted(program.kernel_names.split(";"))) if program.num_kernels else ()


def compile_snapshot(
    context: cl.Context, devices: Sequence[cl.Device], snapshot: Snapshot
) -> Compiled:
    """Build a snapshot, or raise BuildError in terms of the user's files."""
    flat = flatten(snapshot)
    options = snapshot.options
    platform = devices[0].platform.name
    if platform == "Oclgrind":
        options += ("-DPYOPENCL_USING_OCLGRIND",)  # pyopencl's headers ask for it
    # NVIDIA (driver 580) fails on a kernel with no parameters when asked for argument info.
    attempts = (True, False) if "NVIDIA" in platform else (True,)
    for arg_info in attempts:
        try:
            asked = (*options, ARG_INFO) if arg_info else options
            program, log = compile_text(context, devices, flat.text, asked)
        except CompileFailure as failure:
            log = str(failure)
        else:
            log = restore_positions(log, snapshot, flat)
            return Compiled(program, log, flat.text, options, arg_info)
    target = " and ".join(dict.fromkeys(device.name.strip() for device in devices))
    raise build_error(snapshot, f"{target} (OpenCL)", restore_positions(log, snapshot, flat))


def compile_text(
    context: cl.Context, devices: Sequence[cl.Device], text: str, options: Sequence[str]
) -> tuple[cl.Program, str]:
    """Build a text with exactly these options, and return the program with its log."""
    # Program.build would add PYOPENCL_BUILD_OPTIONS and a header folder that breaks PoCL when
    # its path has a space, warn about any log, and on some drivers fetch binaries to cache them.
    bare: Any = cl._cl._Program(context, text)
    try:
        bare._build(options=" ".join(options).encode(), devices=list(devices))
    except cl.Error as error:
        raise CompileFailure(
            _log(bare, devices) or f"{error}; options: {' '.join(options)}"
        ) from None
    return cl.Program(bare), _log(bare, devices)


def _log(bare: Any, devices: Sequence[cl.Device]) -> str:
    logs = (bare.get_build_info(device, cl.program_build_info.LOG) for device in devices)
    return "\n".join(dict.fromkeys(_NOISE.sub("", log).strip() for log in logs)).strip()
