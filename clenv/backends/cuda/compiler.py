"""CUDA C++ to a cubin with its kernels' names and signatures. It needs no driver.

The output is a cubin because a driver refuses PTX from any NVRTC newer than itself.
"""

from __future__ import annotations

import re
import shlex
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from clenv.backends.cuda import nvrtc
from clenv.backends.cuda.cubin import entry_symbols, source_name
from clenv.backends.cuda.declarations import find_declarations, with_names
from clenv.backends.cuda.signatures import PRELUDE, TAG, read_tag, stand_ins, tag_expression
from clenv.backends.signature import Signature
from clenv.building.diagnostics import build_error
from clenv.building.directives import line_marker
from clenv.building.flatten import DEFINES_NAME, answer_has_include, define_lines
from clenv.building.snapshot import Snapshot
from clenv.errors import BuildError, DriverError, suggest

_POSITION = re.compile(r"^(\S.*?)\((\d+)\): ", re.MULTILINE)
_ARCHITECTURE = ("-arch", "--gpu-architecture")


@dataclass(frozen=True, slots=True)
class Entry:
    """A kernel's symbol in the image, and its parameters if they are known."""

    symbol: str
    signature: Signature | None


@dataclass(frozen=True, slots=True)
class Compiled:
    """An image, and its kernels by the names that users know."""

    image: bytes
    kernels: dict[str, Entry]
    log: str


def compile_snapshot(snapshot: Snapshot, capability: tuple[int, int], device: str) -> Compiled:
    """Compile for a GPU of this compute capability, or raise BuildError."""
    if reason := nvrtc.toolchain().cannot_target(capability):
        raise DriverError(f"program {snapshot.name!r} cannot be built for {device}: {reason}")
    return _Compilation(snapshot, capability, device).run()


class _Compilation:
    def __init__(self, snapshot: Snapshot, capability: tuple[int, int], device: str) -> None:
        self._snapshot = snapshot
        self._target = f"{device} (CUDA)"
        self._headers, self._text = _translation_unit(snapshot)
        self._declarations = find_declarations(file.text for file in snapshot.files.values())
        self._options = [word for option in snapshot.options for word in shlex.split(option)]
        if not any(option.startswith(_ARCHITECTURE) for option in self._options):
            self._options.append("--gpu-architecture=sm_{}{}".format(*capability))
        self._options += [f"--include-path={folder}" for folder in nvrtc.header_folders()]

    def run(self) -> Compiled:
        listed = self._snapshot.kernels
        # Asking about the kernels in plain sight at once nearly always saves a second pass.
        guesses = {d.name for d in self._declarations if not d.is_template}.difference(listed)
        output = self._compile(listed, sorted(guesses))
        if output.image is None:
            output = self._without_guesses()
        if not output.image:
            raise BuildError(
                f"program {self._snapshot.name!r} gave no cubin for {self._target}. Remove the "
                "option that prevents one, such as -arch=compute_XY or -dlto.",
                output.log,
            )
        symbols = [s for s in entry_symbols(output.image) if TAG not in s]
        return Compiled(output.image, self._kernels(symbols, output.lowered), output.log)

    def _compile(self, listed: Sequence[str], others: Sequence[str]) -> nvrtc.Output:
        asked = [*listed, *(f"::{name}" for name in others)]
        text = (
            f"{self._text}{line_marker(1, '<clenv>')}\n{stand_ins(others)}"
            if others
            else self._text
        )
        output = nvrtc.run(
            text, self._headers, self._options, [*listed, *map(tag_expression, asked)]
        )
        return nvrtc.Output(output.image, _POSITION.sub(r"\1:\2: ", output.log), output.lowered)

    def _without_guesses(self) -> nvrtc.Output:
        """Tell a mistake in the source from one under `kernels`, and from a bad guess."""
        output = self._compile((), ())
        if output.image is None:
            error = build_error(self._snapshot, self._target, output.log)
            if re.search(r'open source file "(cuda|nv|cooperative|mma|crt/|vector_)', output.log):
                advice = f"CUDA's own headers come with the extra {nvrtc.EXTRA}."
                error = BuildError(f"{error}\n{advice}", error.log)
            raise error
        if self._snapshot.kernels:
            output = self._compile(self._snapshot.kernels, ())
        if output.image is None:
            raise self._blame_listed(output.log)
        return output

    def _blame_listed(self, log: str) -> BuildError:
        known = sorted({declaration.name for declaration in self._declarations})
        summary = build_error(self._snapshot, self._target, log)
        missing = re.search(r'identifier "(\w+)" is undefined', log)
        if missing and missing[1] in (name.partition("<")[0] for name in self._snapshot.kernels):
            others = [name for name in known if name != missing[1]]
            return BuildError(
                f"program {self._snapshot.name!r} lists {missing[1]!r} under 'kernels', and its "
                f"source has no such kernel. {suggest(missing[1], others, 'kernels')}",
                log,
            )
        return BuildError(
            f"{summary}\nCheck the names and template arguments under 'kernels'.", log
        )

    def _kernels(self, symbols: list[str], lowered: dict[str, str]) -> dict[str, Entry]:
        listed = {
            name: lowered[name] for name in self._snapshot.kernels if lowered[name] in symbols
        }
        unlisted = {s: source_name(s) for s in symbols if s not in listed.values()}
        uses = Counter(map(source_name, symbols))
        # Overloads and unlisted template instances have no name but their symbol.
        found = {name if uses[name] == 1 else symbol: symbol for symbol, name in unlisted.items()}

        def signature(expression: str) -> Signature | None:
            return read_tag(lowered.get(tag_expression(expression), ""))

        hidden = [n for n in found if not n.startswith("_Z") and signature(f"::{n}") is None]
        if hidden:
            lowered = lowered | self._ask_about(hidden)
        kernels = {}
        for name, symbol in (found | listed).items():
            types = signature(name if name in listed else f"::{name}")
            kernels[name] = Entry(symbol, types and with_names(name, types, self._declarations))
        return kernels

    def _ask_about(self, names: list[str]) -> dict[str, str]:
        output = self._compile((), names)
        if output.image is not None or len(names) == 1:
            return output.lowered
        return self._ask_about(names[: len(names) // 2]) | self._ask_about(names[len(names) // 2 :])


def _translation_unit(snapshot: Snapshot) -> tuple[dict[str, str], str]:
    """Return the snapshot's files as NVRTC's in-memory headers, and the text that joins them."""
    aliases = {name: f"clenv_file_{number}" for number, name in enumerate(snapshot.files)}
    headers = {}
    for name, file in snapshot.files.items():
        text = answer_has_include(file.text, file.includes)
        for include in reversed([include for include in file.includes if not include.asks]):
            lines = "\\\n" * text.count("\n", include.start, include.end)
            directive = f'#include {lines}"{aliases[include.target]}"'
            text = text[: include.start] + directive + text[include.end :]
        headers[aliases[name]] = f"{line_marker(1, name)}\n{text}\n\n"
    joined = [
        PRELUDE,
        line_marker(1, DEFINES_NAME),
        *define_lines(snapshot),
        line_marker(1, "<clenv>"),
        *(f'#include "{aliases[name]}"' for name in snapshot.roots),
    ]
    return headers, "\n".join(joined) + "\n"
