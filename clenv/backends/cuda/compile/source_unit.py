"""One unit of CUDA C++ through NVRTC, with the signatures of its kernels."""

from __future__ import annotations

import re
from collections.abc import Sequence

from clenv.backends.cuda.compile import nvrtc
from clenv.backends.cuda.compile.declarations import find_declarations, with_names
from clenv.backends.cuda.compile.signatures import PRELUDE, TAG, read_tag, stand_ins, tag_expression
from clenv.errors import BuildError, suggest
from clenv.launch.signature import Signature
from clenv.sources.directives import line_marker
from clenv.sources.expansion import check_expansion
from clenv.sources.flat_text import DEFINES_NAME, answer_has_include, define_lines
from clenv.sources.logs import build_error
from clenv.sources.snapshot import Snapshot

_POSITION = re.compile(r"^(\S.*?)\((\d+)\): ", re.MULTILINE)
# What a verbose ptxas says of the kernels that carry signatures.
_OWN_REPORT = re.compile(
    rf"^.*entry function '\w*{TAG}.*\n?(?:(?!.*entry function).*(?:ptxas|bytes stack).*\n?)*"
    rf"|^ptxas.*{TAG}.*\n?",
    re.MULTILINE,
)


class Compilation:
    """One unit of source. After `run`, it can tell the signatures of its kernels."""

    def __init__(self, snapshot: Snapshot, options: Sequence[str], target: str) -> None:
        check_expansion(snapshot)
        self._snapshot = snapshot
        self._target = target
        self._headers, self._text = _translation_unit(snapshot)
        self._declarations = find_declarations(file.text for file in snapshot.files.values())
        self._lowered: dict[str, str] = {}
        self._options = [*options, *(f"--include-path={path}" for path in nvrtc.header_folders())]

    def run(self) -> tuple[bytes, str]:
        """Return the image and the log, or raise BuildError."""
        listed = self._snapshot.kernels
        # Asking about the kernels in plain sight at once nearly always saves a second pass.
        guesses = {d.name for d in self._declarations if not d.is_template}.difference(listed)
        output = self._compile(listed, sorted(guesses))
        if output.image is None:
            output = self._without_guesses()
        if not output.image:
            raise BuildError(
                f"program {self._snapshot.name!r} gave no cubin for {self._target}. Remove the "
                "option that prevents one, such as -arch=compute_XY.",
                output.log,
            )
        self._lowered = output.lowered
        return output.image, without_own_reports(output.log)

    def listed(self) -> dict[str, str]:
        """Return the symbol of each name under `kernels`."""
        return {name: self._lowered[name] for name in self._snapshot.kernels}

    def signature(self, name: str) -> Signature | None:
        """Return a kernel's parameters, if this unit has been asked about it and knows it."""
        expression = name if name in self._snapshot.kernels else f"::{name}"
        types = read_tag(self._lowered.get(tag_expression(expression), ""))
        return types and with_names(name, types, self._declarations)

    def ask_about(self, names: list[str]) -> None:
        """Compile again to learn of kernels that macros or namespaces hid."""
        output = self._compile((), names)
        self._lowered |= output.lowered
        if output.image is None and len(names) > 1:
            self.ask_about(names[: len(names) // 2])
            self.ask_about(names[len(names) // 2 :])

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


def without_own_reports(log: str) -> str:
    """Leave the kernels that carry signatures out of a verbose log."""
    return _OWN_REPORT.sub("", log).strip()


def _translation_unit(snapshot: Snapshot) -> tuple[dict[str, str], str]:
    """Return the snapshot's files as NVRTC's in-memory headers, and the text that joins them."""
    aliases = {name: f"clenv_file_{number}" for number, name in enumerate(snapshot.files)}
    headers = {}
    for name, file in snapshot.files.items():
        text = answer_has_include(file.text, file.includes)
        for include in reversed([include for include in file.includes if not include.asks]):
            # Any other header must be CUDA's. In quotes, the working directory would be searched.
            header = f'"{aliases[include.target]}"' if include.target else f"<{include.header}>"
            lines = "\\\n" * text.count("\n", include.start, include.end)
            text = f"{text[: include.start]}#include {lines}{header}{text[include.end :]}"
        headers[aliases[name]] = f"{line_marker(1, name)}\n{text}\n\n"
    joined = [
        PRELUDE,
        line_marker(1, DEFINES_NAME),
        *define_lines(snapshot),
        line_marker(1, "<clenv>"),
        *(f'#include "{aliases[name]}"' for name in snapshot.roots),
    ]
    return headers, "\n".join(joined) + "\n"
