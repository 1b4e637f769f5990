"""A snapshot to an image that the driver loads: compiled, linked or as it was given.

Nothing here needs a driver, so it can run ahead of time for a GPU that is elsewhere.
"""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from clenv.backends.cuda.compile import jit, nvrtc
from clenv.backends.cuda.compile.cubin import (
    entry_symbols,
    fatbin_cubins,
    image_kind,
    is_whole,
)
from clenv.backends.cuda.compile.source_unit import (
    Compilation,
    Function,
    kernels_of,
    without_own_reports,
)
from clenv.backends.cuda.compile.translation_unit import TranslationUnit
from clenv.cache import store
from clenv.cache.builds import Saved
from clenv.errors import BuildError, DriverError
from clenv.launch.signature import SIGNATURE_FORMAT, signature_data, signature_from
from clenv.sources.snapshot import Snapshot

_ARCHITECTURE = ("-arch", "--gpu-architecture")
# With link-time optimisation, it is the linker that acts on these.
_MATH_FLAGS = {"ftz": "ftz", "prec-div": "prec-div", "prec-sqrt": "prec-sqrt", "fmad": "fma"}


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
        self._target = f"{device} (CUDA)"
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
        return _key(self.snapshot, self._capability, tools, SIGNATURE_FORMAT)

    def compile(self) -> Image:
        snapshot, kinds = self.snapshot, self._kinds
        if self.key is None:
            return _as_given(snapshot, kinds[0], self._capability)
        jit.refuse(snapshot, ["fallback"], "it chooses within a fatbin that is loaded alone")
        if self._linked:
            jit.refuse(snapshot, jit.LOAD_TIME, "the linker must find every symbol in the units")
            if not {"source", "ptx", "ltoir"} & set(kinds):
                jit.refuse(snapshot, snapshot.jit, "every unit is machine code already")
        units = self.source_units()
        return _make(
            snapshot, units, self._capability, self._target, self._linked, "ltoir" in kinds
        )

    def source_units(self) -> list[TranslationUnit]:
        """Return the units that are source, each with the options that it is compiled with."""
        sources = (unit for unit in self.snapshot.units if unit.binary is None)
        return [TranslationUnit(unit, self._options(unit), self._target) for unit in sources]

    def _options(self, unit: Snapshot) -> list[str]:
        snapshot = self.snapshot
        options = _words(unit)
        if any(option.startswith(_ARCHITECTURE) for option in options):
            jit.refuse(snapshot, ["target"], "'options' has an architecture too")
        else:
            options.append(_architecture(snapshot, self._capability))
        options += jit.tool_flags(snapshot.jit, "-G")
        if snapshot.jit.get("verbose") and nvrtc.toolchain().version >= (12, 9):
            options.append("--no-cache")  # a hit in NVRTC's own cache has no log
        if self._linked or "global_symbols" in snapshot.jit:
            options.append("-dlto" if snapshot.lto else "-rdc=true")
        return options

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
    snapshot: Snapshot,
    units: Sequence[TranslationUnit],
    capability: tuple[int, int],
    target: str,
    linked: bool,
    has_ltoir: bool,
) -> Image:
    architecture, sources = _architecture(snapshot, capability), iter(units)
    compilations, parts, logs = [], [], []
    for unit in snapshot.units:
        if unit.binary is not None:
            parts.append(unit.binary)
            continue
        compilations.append(Compilation(next(sources)))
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
    return Image(data, kernels_of(entry_symbols(data), compilations), "\n".join(filter(None, logs)))


def _architecture(snapshot: Snapshot, capability: tuple[int, int]) -> str:
    return f"-arch={snapshot.jit.get('target', 'sm_{}{}'.format(*capability))}"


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
