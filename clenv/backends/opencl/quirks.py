"""Where drivers depart from the standard or from each other, as flags for the backend."""

from __future__ import annotations

import ctypes
import importlib.util
import os
import re
import shutil
import struct
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from clenv.devices.facts import POCL_WHEEL_VERSION, DeviceFacts

POCL = "Portable Computing Language"
INSTALL_LD = "Add its folder to the PATH, or " + (
    "install it with `xcode-select --install`."
    if sys.platform == "darwin"
    else "install gcc and binutils, as with `apt install build-essential` or `dnf install gcc`."
)

# The clang inside a driver writes "1 warning generated." to standard error unless it is given this.
_NO_WARNING_COUNT = "-fno-caret-diagnostics"
# Intel's CPU runtime (2026.2) logs its progress through every build.
_INTEL_PROGRESS = re.compile(
    r"^(?:(?:Compilation|Linking|Device build) (?:started|done)|Done\.|"
    r"Options used by backend compiler:.*|remark: <unknown>:0:0: .*|"
    r"Kernel [\"<].*[\">] was (?:not|successfully) vectorized.*|"
    r"Reload Program Binary Object\.)\r?$\n?",
    re.MULTILINE,
)


@dataclass(frozen=True, slots=True)
class Quirks:
    """One driver's quirks. The defaults suit an unknown driver."""

    build_options: tuple[str, ...] = ()
    """Options to put before the user's."""
    reflection_options: tuple[str, ...] = ()
    """Options that speed up a build which is made only to ask about types."""
    arg_info_needs_parameters: bool = False
    """A kernel with no parameters fails to build when argument info is asked for."""
    keeps_warning_options: bool = False
    """-w and -Werror stay in force for every later build in the process, so they are emulated."""
    link_needs_arg_info: bool = False
    """Argument info is kept only if the link asks for it too. Other drivers reject that option."""
    loses_local_arrays: bool = False
    """A static function that is not inlined gets the wrong address for a kernel's local array."""
    hides_local_arrays: bool = False
    """The local memory that the driver reports for a kernel leaves out the kernel's own arrays."""
    misreports_variables: bool = False
    """It reports a wrong size for a program's variables, so they are counted in the PTX."""
    cheap_binaries: bool = True
    """Fetching a program's binaries costs little. On PoCL it took 20 times as long as the build."""
    link_prefixes: tuple[str, ...] = ()
    """The prefixes of the driver's own options that take effect at link time."""
    allocates_late: bool = False
    """Memory is allocated on first use, and the process crashes if none is left then."""
    needs_ld: bool = False
    """The driver runs `ld` at a kernel's first launch, not at its build."""
    starts_unflushed: bool = False
    """Queued work starts without a flush. Where it does not (Mesa), a wait for it would hang."""
    never_starts_unflushed: bool = False
    """Every command needs a flush, or pyopencl would wait for it forever from another queue."""
    finish_misses_flushed: bool = False
    """clFinish waits only if the queue has work that is yet to be flushed."""
    understates_groups: bool = False
    """The driver reports the same group limit for every kernel, but runs larger groups."""
    repeats_work_items: bool = False
    """In a group that is one work-item wide but has several rows, a work-item may run twice."""
    checks_memory: bool = False
    """The driver reports reads of uninitialized memory, which a pool would hide."""
    thread_safe: bool = True
    """Two threads may use a queue at once. Oclgrind aborts, and PoCL 3's basic device can hang."""
    chatter: re.Pattern[str] | None = None
    """Matches the lines of a build log that say nothing about the code."""
    may_load: Callable[[bytes], bool] = lambda binary: True
    """Is it safe to pass these bytes as a binary? Most drivers reject foreign ones cleanly."""

    def without_chatter(self, log: str) -> str:
        return self.chatter.sub("", log) if self.chatter else log


def quirks_of(facts: DeviceFacts) -> Quirks:
    """Return the quirks of a device's driver."""
    if facts.platform == POCL:
        # PoCL (3.0 to 7.1) takes only OpenCL's own options, but clang splits them at tabs too.
        # A PoCL that kept the tab would merely define an unused macro.
        return Quirks(
            build_options=(f"-DCLENV_QUIET=\t{_NO_WARNING_COUNT}",),
            reflection_options=("-cl-opt-disable",),  # a twelfth of the time, for a large source
            link_needs_arg_info=True,
            loses_local_arrays=True,
            hides_local_arrays="4" <= (facts.driver_version or "") < "7.1",  # seen in 5.0 and 6.0
            repeats_work_items=(facts.driver_version or "").startswith("6."),  # with LLVM 18
            cheap_binaries=False,
            allocates_late=facts.type == "cpu",  # PoCL 3
            starts_unflushed=True,
            thread_safe=not facts.name.startswith(("basic-", "cpu-minimal-")),
            needs_ld=facts.type == "cpu" and _runs_plain_ld(facts),
        )
    if facts.platform == "Oclgrind":  # 21.10. pyopencl's headers ask for the macro
        return Quirks(
            build_options=(_NO_WARNING_COUNT, "-DPYOPENCL_USING_OCLGRIND"),
            checks_memory=True,
            thread_safe=False,
        )
    if "NVIDIA" in (facts.platform or ""):  # driver 580, which cannot hide the count of warnings
        return Quirks(
            arg_info_needs_parameters=True,
            keeps_warning_options=True,
            misreports_variables=True,
            link_prefixes=("-cl-nv-",),
            starts_unflushed=True,
            understates_groups=True,
        )
    if (facts.platform or "").startswith("Intel"):
        return Quirks(chatter=_INTEL_PROGRESS)
    if facts.platform == "rusticl":  # Mesa 22.3
        old = (facts.driver_version or "").startswith("22.")
        return Quirks(
            never_starts_unflushed=True,
            finish_misses_flushed=True,
            understates_groups=True,
            may_load=lambda binary: not old or _is_rusticl_22(binary),
        )
    return Quirks()


def _is_rusticl_22(binary: bytes) -> bool:
    # Mesa 22 aborts the process unless a binary starts with the version, 1, and its body's size.
    return len(binary) > 12 and binary[:8] == struct.pack("=II", 1, len(binary) - 12)


def _runs_plain_ld(facts: DeviceFacts) -> bool:
    # PoCL's clang first tries a linker that is named after its target, as conda's compilers supply.
    if "-conda-linux-" in (facts.version or ""):
        return shutil.which(f"{os.uname().machine}-conda-linux-gnu-ld") is None
    if facts.driver_version == POCL_WHEEL_VERSION:  # mend_pocl_wheel can give it another linker
        return _zig_folder() is None
    return sys.platform != "win32"


def ordering_variable(platform_name: str) -> str | None:
    """Return the environment variable that sets the order of a platform's devices, if any."""
    if "NVIDIA" in platform_name:
        return "CUDA_VISIBLE_DEVICES"
    return "ROCR_VISIBLE_DEVICES" if platform_name.startswith("AMD Accelerated") else None


# The extra `cpu` pins the last wheel of PoCL. Its library's name holds a hash of the code, so these
# offsets into a device's struct are known to be right for that name, and are used for no other.
_WHEEL_LIBRARY = "libpocl-21062cec.so"
_CPU_NAME_OFFSET, _LINK_OPTIONS_OFFSET = 640, 696


def mend_pocl_wheel(device: int, facts: DeviceFacts) -> None:
    """Let the wheel's PoCL build on a CPU that is newer than itself, and on a machine with no gcc.

    No variable or build option can do either. `device` is the address of a device of any driver.
    """
    if facts.driver_version != POCL_WHEEL_VERSION or _library_of(device) != _WHEEL_LIBRARY:
        return
    # Its LLVM 14 calls an unknown CPU, such as AMD's Zen 5, "generic", which its clang refuses.
    cpu_name = device + _CPU_NAME_OFFSET
    if ctypes.c_char_p.from_address(cpu_name).value == b"generic":
        _set_pointer(cpu_name, _c_string(_known_cpu(facts)))
    if options := _link_options():
        _set_pointer(device + _LINK_OPTIONS_OFFSET, options)


def _library_of(device: int) -> str:
    """Return the file name of a device's driver, which holds the device's dispatch table."""
    info = (ctypes.c_char_p * 4)()  # a Dl_info, whose first field is the library's path
    ctypes.CDLL("libdl.so.2").dladdr(ctypes.c_void_p.from_address(device), info)
    return Path(os.fsdecode(info[0] or b"")).name


def _known_cpu(facts: DeviceFacts) -> str:
    """Return the CPU for which the math library that PoCL chooses on this machine was compiled.

    A kernel for a CPU with narrower vectors passes them in another way, which crashes PoCL.
    """
    if facts.native_vector_width_float == 16:
        return "skylake-avx512"
    if facts.native_vector_width_float == 8:
        return "haswell" if " avx2 " in Path("/proc/cpuinfo").read_text() else "sandybridge"
    return "x86-64"


@cache
def _link_options() -> int | None:
    """Return the address of replacement link options, or None if PoCL's own options work here.

    PoCL's own need `ld`, and the development files of gcc and the C library. With the replacements,
    a kernel takes those libraries' functions from the process when it is loaded.
    """
    folders = [Path(name) for name in ("/usr/lib/x86_64-linux-gnu", "/usr/lib64", "/usr/lib")]
    has_libc = any((folder / "libc.so").exists() for folder in folders)
    has_libgcc = any(any(folder.glob("gcc/x86_64*/*/libgcc.a")) for folder in folders)
    has_ld = shutil.which("ld")
    if has_libc and has_libgcc and has_ld:
        return None
    ctypes.CDLL("libgcc_s.so.1", ctypes.RTLD_GLOBAL)
    options = ["-shared", "-nostdlib"]
    if not has_ld and (zig := _zig_folder()):
        options += [f"--ld-path={Path(__file__).with_name('ld.sh')}", f"-L{zig}"]
    array = (ctypes.c_void_p * (len(options) + 1))(*map(_c_string, options))
    return _in_c_memory(bytes(array))


def _zig_folder() -> Path | None:
    spec = importlib.util.find_spec("ziglang")
    return Path(spec.origin).parent if spec and spec.origin else None


@cache
def _c_string(text: str) -> int:
    return _in_c_memory(os.fsencode(text) + b"\0")


def _in_c_memory(data: bytes) -> int:
    """Return the address of a copy that is never freed, as PoCL's threads may outlive Python."""
    malloc = ctypes.CDLL(None).malloc
    malloc.restype = ctypes.c_void_p
    address: int = malloc(ctypes.c_size_t(len(data)))
    ctypes.memmove(address, data, len(data))
    return address


def _set_pointer(pointer: int, target: int) -> None:
    ctypes.c_void_p.from_address(pointer).value = target
