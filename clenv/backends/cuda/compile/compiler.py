"""A snapshot to an image that the driver loads: compiled, linked or as it was given.

Nothing here needs a driver, so it can run ahead of time for a GPU that is elsewhere.
"""

from __future__ import annotations

import re
import shlex
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, NamedTuple

from clenv.backends.cuda.compile import jit, nvrtc
from clenv.backends.cuda.compile.cubin import (
    entry_symbols,
    fatbin_cubins,
    image_kind,
    is_whole,
    source_name,
)
from clenv.backends.cuda.compile.signatures import TAG
from clenv.cache import store
from clenv.cache.builds import Saved
from clenv.errors import BuildError, DriverError
from clenv.launch.signature import Signature, signature_data, signature_from
from clenv.sources.snapshot import Snapshot

if TYPE_CHECKING:
    from clenv.backends.cuda.compile.source_unit import Compilation

_DEVICE_RUNTIME = re.compile(r"^__nv_static_|mem(set|cpy)_3d_device")
_ARCHITECTURE = ("-arch", "--gpu-architecture")
# With link-time optimisation, it is the linker that acts on these.
_MATH_FLAGS = {"ftz": "ftz", "prec-div": "prec-div", "prec-sqrt": "prec-sqrt", "fmad": "fma"}


class Function(NamedTuple):
    """A kernel's symbol in the image, and its parameters if they are known."""

    symbol: str
    signature: Signature | None = None


@dataclass(frozen=True, slots=True)
class Image:
    """Code for the driver. `kernels` is None for a user's binary, which the driver must list."""

    data: bytes
    kernels: dict[str, Function] | None = None
    log: str = ""
    driver_options: dict[str, int] = field(default_factory=dict)


class CudaCompiler:
    """Builds a snapshot for GPUs of one compute capability, or raises BuildError."""

    gains_from_threads = True

    def __init__(self, snapshot: Snapshot, capability: tuple[int, int], device: str) -> None:
        jit.check_together(snapshot)
        self.snapshot = snapshot
        self._capability = capability
        self._device = device
        kinds = self._kinds = [_kind(unit) for unit in snapshot.units]
        alone = len(kinds) == 1 and kinds[0] not in ("ltoir", "object")
        self._linked = not alone or snapshot.lto or snapshot.device_runtime
        self.key = _key(snapshot, capability) if kinds == ["source"] or self._linked else None

    def cache_key(self) -> str:
        tools: list[object] = []
        if "source" in self._kinds:
            if reason := nvrtc.toolchain().cannot_target(self._capability):
                name = self.snapshot.name
                raise DriverError(f"program {name!r} cannot be built for {self._device}: {reason}")
            tools.append(nvrtc.identity())
        if self._linked:
            from clenv.backends.cuda.compile import linker

            tools.append(linker.version())
        return _key(self.snapshot, self._capability, tools)

    def compile(self) -> Image:
        snapshot, kinds = self.snapshot, self._kinds
        if self.key is None:
            return _as_given(snapshot, kinds[0], self._capability)
        jit.refuse(snapshot, ["fallback"], "it chooses within a fatbin that is loaded alone")
        if self._linked:
            jit.refuse(snapshot, jit.LOAD_TIME, "the linker must find every symbol in the units")
            if not {"source", "ptx", "ltoir"} & set(kinds):
                jit.refuse(snapshot, snapshot.jit, "every unit is machine code already")
        target = f"{self._device} (CUDA)"
        return _make(snapshot, self._capability, target, self._linked, "ltoir" in kinds)

    def save(self, code: Image, ahead_of_time: bool) -> Saved:
        functions = (code.kernels or {}).items()
        kernels = {name: [one.symbol, signature_data(one.signature)] for name, one in functions}
        return {"log": code.log, "kernels": kernels}, (code.data,)

    def restore(self, entry: store.Entry) -> Image:
        saved = entry.about["kernels"].items()
        kernels = {name: Function(symbol, signature_from(types)) for name, (symbol, types) in saved}
        return Image(entry.binaries[0], kernels, entry.about["log"])


def _key(snapshot: Snapshot, *target: object) -> str:
    # Addresses differ in every process, and only their presence changes the code.
    if "global_symbols" in snapshot.jit:
        snapshot = replace(snapshot, jit=snapshot.jit | {"global_symbols": True})
    return store.build_key(snapshot, *target)


def by_source_name(symbols: Sequence[str]) -> dict[str, str]:
    """Map names to symbols. Overloads and template instances have no name but their symbol."""
    uses = Counter(map(source_name, symbols))
    return {name if uses[name := source_name(s)] == 1 else s: s for s in symbols if TAG not in s}


def _kind(unit: Snapshot) -> str:
    if unit.binary is None:
        return "source"
    kind = image_kind(unit.binary)
    if kind is None or not is_whole(unit.binary, kind):
        what = f"a {kind} that is cut short" if kind else "not PTX, a cubin or a fatbin"
        raise BuildError(f"a binary of program {unit.name!r} is {what}. Build it again.")
    return kind


def _as_given(snapshot: Snapshot, kind: str, capability: tuple[int, int]) -> Image:
    data = snapshot.binary or b""
    if snapshot.options:
        raise BuildError(
            f"program {snapshot.name!r}: 'options' are for NVRTC, and cannot apply to a binary. "
            "Use 'jit', or remove them."
        )
    generating = snapshot.jit.keys() - jit.LOAD_TIME - {"fallback"}
    if kind != "fatbin":
        jit.refuse(snapshot, ["fallback"], "it chooses within a fatbin")
    if kind == "cubin":
        jit.refuse(snapshot, generating, "a cubin is machine code already")
    elif kind == "ptx":
        jit.refuse(
            snapshot,
            jit.LOAD_TIME,
            "the driver binds symbols only in source or a relocatable cubin",
        )
    else:
        fitting = [
            a for a in fatbin_cubins(data) if (capability[0], 0) <= divmod(a, 10) <= capability
        ]
        exact = capability[0] * 10 + capability[1] in fitting
        if exact or (fitting and snapshot.jit.get("fallback") != "prefer_ptx"):
            jit.refuse(snapshot, generating, "the fatbin has machine code for this GPU")
    return Image(data, driver_options=jit.driver_options(snapshot.jit))


def _make(
    snapshot: Snapshot, capability: tuple[int, int], target: str, linked: bool, has_ltoir: bool
) -> Image:
    from clenv.backends.cuda.compile.source_unit import Compilation, without_own_reports

    architecture = "-arch=" + snapshot.jit.get("target", "sm_{}{}".format(*capability))
    compilations, parts, logs = [], [], []
    for unit in snapshot.units:
        if unit.binary is not None:
            parts.append(unit.binary)
            continue
        options = _words(unit)
        if any(option.startswith(_ARCHITECTURE) for option in options):
            jit.refuse(snapshot, ["target"], "'options' has an architecture too")
        else:
            options.append(architecture)
        options += jit.tool_flags(snapshot.jit, "-G")
        if snapshot.jit.get("verbose") and nvrtc.toolchain().version >= (12, 9):
            options.append("--no-cache")  # a hit in NVRTC's own cache has no log
        if linked or "global_symbols" in snapshot.jit:
            options.append("-dlto" if snapshot.lto else "-rdc=true")
        compilations.append(Compilation(unit, options, target))
        part, log = compilations[-1].run()
        parts.append(part)
        logs.append(log)
    data = parts[0]
    if linked:
        from clenv.backends.cuda.compile import linker

        options = [architecture, *jit.tool_flags(snapshot.jit, "-g")]
        options += ["-verbose", "-no-cache"] * bool(snapshot.jit.get("verbose"))
        if snapshot.lto or has_ltoir:
            options += ["-lto", *_math_flags(_words(snapshot))]
        parts += [linker.device_runtime()] if snapshot.device_runtime else []
        data, log = linker.link(parts, options, f"program {snapshot.name!r} for {target}")
        logs.append(without_own_reports(log))
    return Image(data, _kernels(entry_symbols(data), compilations), "\n".join(filter(None, logs)))


def _words(unit: Snapshot) -> list[str]:
    return [word for option in unit.options for word in shlex.split(option)]


def _math_flags(options: Sequence[str]) -> list[str]:
    flags: dict[str, int] = {}
    for option in options:
        name, _, value = option.lstrip("-").partition("=")
        if name == "use_fast_math":
            flags |= {"ftz": 1, "prec-div": 0, "prec-sqrt": 0}
        elif name in _MATH_FLAGS:
            flags[_MATH_FLAGS[name]] = int(value == "true")
    return [f"-{name}={value}" for name, value in flags.items()]


def _kernels(symbols: list[str], compilations: Sequence[Compilation]) -> dict[str, Function]:
    listed = {n: s for unit in compilations for n, s in unit.listed().items() if s in symbols}
    # The device runtime brings kernels of its own, for memcpy and memset.
    ours = [symbol for symbol in symbols if not _DEVICE_RUNTIME.search(symbol)]
    found = {n: s for n, s in by_source_name(ours).items() if s not in listed.values()}

    def signature(name: str) -> Signature | None:
        return next((s for unit in compilations if (s := unit.signature(name)) is not None), None)

    for unit in compilations:
        if hidden := [n for n in found if not n.startswith("_Z") and signature(n) is None]:
            unit.ask_about(hidden)
    return {name: Function(symbol, signature(name)) for name, symbol in (found | listed).items()}
