"""Builds a kernel's *wrapper*: a kernel that calls it, for launches that OpenCL cannot express.

A wrapper takes the kernel's arguments and then an offset for each pointer, so that a slice may
start anywhere. A wrapper that is a *guard* also skips the work-items beyond the launch's size.
"""

from __future__ import annotations

import itertools
import re
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import pyopencl as cl

from clenv.backends.opencl.compile.builder import ProgramBuilder, new_kernel
from clenv.backends.opencl.compile.options import mentions_local_memory
from clenv.backends.opencl.compile.signatures import OpenCLSignatures
from clenv.backends.opencl.driver import CallFailed
from clenv.errors import BuildError
from clenv.programs.build import SerializedCode
from clenv.programs.sources.lexer import scan
from clenv.programs.sources.macros import MacroTable, macro_name
from clenv.programs.variants import SEES_GROUP, NoVariantError, cached_variant, check_portable

_ENTRY = "clenv_wrapper"
_EMPTY = "clenv_empty"  # a baseline, as NVIDIA reports a few local bytes for any kernel
_LOCAL = "__local ulong16 *"  # the widest type, since a driver aligns the memory for it
_ACCESS = {
    cl.kernel_arg_access_qualifier.READ_ONLY: "__read_only ",
    cl.kernel_arg_access_qualifier.WRITE_ONLY: "__write_only ",
    cl.kernel_arg_access_qualifier.READ_WRITE: "__read_write ",
}

# A guard is launched in whole groups, so it has more work-items than `size`. The excess is passed
# as the global offset, since any function can read that. Each built-in that reveals the group is
# redefined to call an undefined function, so the program links only if the kernel uses none.
_UNDEFINED = "clenv_sees_group"
_GUARD = f"""
size_t {_UNDEFINED}(void);
static inline bool clenv_inside(uint d) {{ return get_global_id(d) < get_global_size(d); }}
static inline bool clenv_not_last(uint d) {{ return get_group_id(d) + 1 < get_num_groups(d); }}
static inline size_t clenv_excess(uint d) {{  // PoCL 7.1 gives offsets only for constant axes
    const size_t x = get_global_offset(0), y = get_global_offset(1), z = get_global_offset(2);
    return (d == 0) * x + (d == 1) * y + (d == 2) * z;
}}
static inline size_t clenv_id(uint d) {{ return get_global_id(d) - clenv_excess(d); }}
static inline size_t clenv_size(uint d) {{ return get_global_size(d) - clenv_excess(d); }}
"""
_GUARD_MACROS = {
    "get_global_id(d)": "clenv_id(d)",
    "get_global_size(d)": "clenv_size(d)",
    "get_global_offset(d)": "((size_t)0)",
    **dict.fromkeys(
        ["get_local_id(d)", "get_local_size(d)", "get_group_id(d)", "get_num_groups(d)"],
        f"{_UNDEFINED}()",
    ),
    "barrier(flags)": f"{_UNDEFINED}()",
}
# The other built-ins that reveal the group have many signatures. Renaming them breaks their calls.
_OTHER_GROUP_BUILTINS = re.compile(
    r"\b(?!__opencl_c_)"  # those are the compiler's macros for its features
    r"(?:\w*(?:work|sub)_group_\w+|get_\w*(?:linear_id|enqueued_local_size|sub_groups)"
    r"|wait_group_events|_*asm_*|__nvvm_\w+|__builtin_(?:amdgcn|IB)_\w+|__ock?l_\w+|__spirv_\w+)\b"
)
# Names that a macro may form with ##, which a search of the text would miss.
_PASTED = [
    "_".join(words)
    for words in itertools.product(
        ("work_group", "sub_group"),
        ("reduce", "scan_inclusive", "scan_exclusive"),
        ("add", "min", "max"),
    )
]
# With this, clang emits only the functions and kernels that the wrapper reaches.
_INTERNAL = "#define CLENV_LINKAGE __attribute__((internal_linkage))\n"


class Wrapper(NamedTuple):
    program: cl.Program
    guarded_axes: int
    """How many axes of the size it checks. It is 0 for a wrapper that is not a guard."""
    pointers: list[int]
    """The positions of the parameters that have offsets."""
    constant: list[int]
    """The positions of those that point to constant memory."""

    def new_kernel(self) -> cl.Kernel:
        return cl.Kernel(self.program, _ENTRY)


class KernelWrappers:
    """The wrappers of one program's kernels, each built when it is first asked for."""

    def __init__(
        self,
        builder: ProgramBuilder,
        program: cl.Program,
        signatures: OpenCLSignatures,
        key: Callable[[], str],
    ) -> None:
        self._builder, self._program, self._signatures = builder, program, signatures
        self._key = key
        self._known: dict[tuple[str, int], Wrapper | str] = {}
        self._lock = threading.Lock()

    def get(self, name: str, guarded_axes: int) -> Wrapper | str:
        """Return a kernel's wrapper, or else the reason why it can have none."""
        with self._lock:
            if (key := (name, guarded_axes)) not in self._known:
                try:
                    self._known[key] = self._load_or_build(*key)
                except NoVariantError as error:
                    self._known[key] = str(error)
                except (BuildError, CallFailed, cl.Error):
                    self._known[key] = "this driver cannot build a kernel that calls it"
            return self._known[key]

    def _load_or_build(self, name: str, axes: int) -> Wrapper:
        builder, built = self._builder, []
        if axes:
            check_portable(builder.snapshot)
            if any(unit.binary is not None for unit in builder.snapshot.units):
                raise NoVariantError("it is linked with a binary")

        def make() -> SerializedCode:
            built.append(wrapper := self._build(name, axes))
            binaries = builder.binaries(wrapper.program) if builder.quirks.cheap_binaries else ()
            return {"pointers": wrapper.pointers, "constant": wrapper.constant}, binaries

        metadata, binaries = cached_variant(builder.snapshot, [self._key(), name, axes], make)
        if built:
            return built[0]
        return Wrapper(builder.load(binaries), axes, metadata["pointers"], metadata["constant"])

    def _check_no_variables(self) -> None:
        """Raise NoVariantError if the program has variables, as a second build would have its own.

        Intel's CPU runtime (2026.2) counts constants as variables. OpenCL C 1.2 allows only
        constants, so a program that has as many when built as 1.2 has no variables.
        """
        builder = self._builder
        if amount := builder.variables_in(self._program):
            with suppress(BuildError):
                if builder.variables_in(builder.build_variant(options=["-cl-std=CL1.2"])) == amount:
                    return
            raise NoVariantError("its program has global variables")

    def _build(self, name: str, axes: int) -> Wrapper:
        builder, unit = self._builder, self._signatures.unit_of(name)
        if unit is None:
            raise NoVariantError("its source is not at hand")
        self._check_no_variables()
        kernel = new_kernel(self._program, name)
        described = self._signatures.with_arg_info(name) if kernel.num_args else kernel
        parameters = [_parameter(described, index) for index in range(kernel.num_args)]
        pointers = [n for n, (_, space) in enumerate(parameters) if space]
        constant = [n for n in pointers if parameters[n][1] == "__constant"]
        after = _wrapper_source(kernel, parameters, axes)
        macros = MacroTable.of(builder.snapshot.units[unit]).used_in(after)
        after = "".join(f"#undef {macro}\n" for macro in [*macros, kernel.function_name]) + after
        if axes and any(kind == _LOCAL for kind, _ in parameters):
            raise NoVariantError(SEES_GROUP)
        if axes:
            program = self._build_guard(kernel, after, unit)
        else:
            program = self._build_with_local_memory(kernel, after, unit)
        return Wrapper(program, axes, pointers, constant)

    def _build_guard(self, kernel: cl.Kernel, after: str, unit: int) -> cl.Program:
        snapshot = self._builder.snapshot
        texts = [file.text for part in snapshot.units for file in part.files.values()]
        texts += [f"{part.defines} {part.options}" for part in snapshot.units]
        others = {*_OTHER_GROUP_BUILTINS.findall(" ".join(texts)), *_PASTED}
        others.discard("reqd_work_group_size")
        macros = _GUARD_MACROS | {word: f"{_UNDEFINED}_{word}" for word in sorted(others)}
        _check_directives(texts, {macro_name(macro) for macro in macros})
        before = _GUARD + "".join(
            f"#undef {macro.partition('(')[0]}\n#define {macro} {body}\n"
            for macro, body in macros.items()
        )
        if len(snapshot.units) == 1:
            before += _INTERNAL
        if self._may_hide_local_arrays(unit):
            # This makes the kernel a plain function, in which a local variable does not build.
            call = _macro_call(kernel)
            before += f"#define {call} clenv_declared_{call}; void {call}\n"
        try:
            program = self._builder.build_variant(before, f"\n{after}", unit)
        except BuildError as error:
            if _UNDEFINED in f"{error.log}" or "non-kernel function" in f"{error.log}":
                raise NoVariantError(SEES_GROUP) from None
            raise
        if _local_bytes(kernel) > _local_bytes(cl.Kernel(program, _EMPTY)):
            raise NoVariantError(SEES_GROUP)
        return program

    def _build_with_local_memory(self, kernel: cl.Kernel, after: str, unit: int) -> cl.Program:
        """Build a wrapper that has the kernel's local arrays, which OpenCL does not promise.

        PoCL (3.0 to 7.1) and Oclgrind (21.10) give a kernel the arrays whose symbols start with the
        kernel's own symbol and a dot. So the second try renames the inner kernel in that way.
        """
        call = _macro_call(kernel)
        label = f'__asm__("{_ENTRY}.inner") __attribute__((always_inline))'
        renamed = f"#define {call} {call} {label}; __kernel void {call}\n"
        for before in [renamed] if self._may_hide_local_arrays(unit) else ["", renamed]:
            program = self._builder.build_variant(before, f"\n{after}", unit)
            if _local_bytes(cl.Kernel(program, _ENTRY)) >= _local_bytes(kernel):
                return program
        raise NoVariantError("this driver gives no local memory to a kernel that another calls")

    def _may_hide_local_arrays(self, unit: int) -> bool:
        """Might a kernel of this unit have local arrays that the driver does not report?"""
        builder = self._builder
        return builder.quirks.hides_local_arrays and mentions_local_memory(
            builder.snapshot.units[unit]
        )


def _macro_call(kernel: Any) -> str:
    """Return the head of a macro that matches a kernel's name and its list of parameters."""
    count = max(kernel.num_args, 1)  # one also matches `()` and `(void)`
    return f"{kernel.function_name}({', '.join(f'_{n}' for n in range(count))})"


def _check_directives(texts: list[str], macros: set[str]) -> None:
    """Raise NoVariantError if a source would notice or undo one of the guard's macros."""
    for word, rest, *_ in itertools.chain.from_iterable(map(scan, texts)):
        if word == "define":
            names = re.findall(r"^get_\w+", rest)
        else:
            names = re.findall(r"\w+", rest) if word.startswith(("if", "elif", "undef")) else []
        if found := macros.intersection(names):
            raise NoVariantError(f"its source has #{word} with {min(found)}")


def _local_bytes(kernel: Any) -> int:
    query = cl.kernel_work_group_info.LOCAL_MEM_SIZE
    return max(int(kernel.get_work_group_info(query, d)) for d in kernel.program.devices)


def _parameter(kernel: Any, index: int) -> tuple[str, str]:
    """Return a parameter's type in the wrapper, and its address space if it gets an offset."""
    info, spaces = cl.kernel_arg_info, cl.kernel_arg_address_qualifier
    name = kernel.get_arg_info(index, info.TYPE_NAME)
    if not name.endswith("*"):
        return _ACCESS.get(kernel.get_arg_info(index, info.ACCESS_QUALIFIER), "") + name, ""
    address = kernel.get_arg_info(index, info.ADDRESS_QUALIFIER)
    if address == spaces.LOCAL:
        return _LOCAL, ""
    space = "__constant" if address == spaces.CONSTANT else "__global"
    qualifiers, bits = kernel.get_arg_info(index, info.TYPE_QUALIFIER), cl.kernel_arg_type_qualifier
    const = "const " if qualifiers & bits.CONST else ""
    return f"{space} {const}char *{'restrict' if qualifiers & bits.RESTRICT else ''}", space


def _wrapper_source(kernel: Any, parameters: list[tuple[str, str]], axes: int) -> str:
    declared = [f"{kind} clenv_{n}" for n, (kind, _) in enumerate(parameters)]
    passed = []
    for n, (kind, space) in enumerate(parameters):
        if space:
            declared.append(f"ulong clenv_offset_{n}")
            passed.append(f"({space} void *)(clenv_{n} + clenv_offset_{n})")
        else:
            passed.append(f"{'(__local void *)' if kind == _LOCAL else ''}clenv_{n}")
    query, device = cl.kernel_work_group_info.COMPILE_WORK_GROUP_SIZE, kernel.program.devices[0]
    required = tuple(kernel.get_work_group_info(query, device))
    attributes = [f"reqd_work_group_size{required}"] if any(required) else []
    if "cl_intel_required_subgroup_size" in device.extensions:
        attributes += re.findall(r"intel_reqd_sub_group_size\(\d+\)", kernel.attributes)
    inside = " & ".join(f"clenv_inside({axis})" for axis in range(axes)) or "1"
    if axes and device.type & cl.device_type.CPU:
        # PoCL 3 vectorizes no loop with a check in it. Checking only the last group is 5x faster.
        not_last = " & ".join(f"clenv_not_last({axis})" for axis in range(axes))
        inside = f"({not_last}) || ({inside})"
    return f"""
        __kernel __attribute__(({", ".join(attributes)})) void {_ENTRY}({", ".join(declared)}) {{
            if ({inside}) {kernel.function_name}({", ".join(passed)});
        }}
        __kernel void {_EMPTY}(int clenv_unused) {{}}
    """
