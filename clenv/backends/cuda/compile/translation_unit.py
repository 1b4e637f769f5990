"""A snapshot as NVRTC takes it, and NVRTC's complaints about it in the user's terms."""

from __future__ import annotations

import re
from collections.abc import Sequence

from clenv.backends.cuda.compile import nvrtc
from clenv.errors import BuildError
from clenv.sources.directives import line_marker
from clenv.sources.expansion import check_expansion
from clenv.sources.flat_text import DEFINES_NAME, answer_has_include, define_lines
from clenv.sources.logs import build_error
from clenv.sources.snapshot import Snapshot

_POSITION = re.compile(r"^(\S.*?)\((\d+)\): ", re.MULTILINE)


class TranslationUnit:
    """One unit of source with its options, which can be compiled with more code after it."""

    def __init__(self, snapshot: Snapshot, options: Sequence[str], target: str) -> None:
        check_expansion(snapshot)
        self.snapshot = snapshot
        self.target = target
        self.options = [*options, *(f"--include-path={path}" for path in nvrtc.header_folders())]
        self._headers, self._text = _joined(snapshot)

    def compile(self, after: str = "", expressions: Sequence[str] = ()) -> nvrtc.Output:
        """Compile it with text at its end, and lower these name expressions."""
        text = f"{self._text}{line_marker(1, '<clenv>')}\n{after}"
        output = nvrtc.run(text, self._headers, self.options, expressions)
        return output._replace(log=_POSITION.sub(r"\1:\2: ", output.log))

    def failure(self, log: str) -> BuildError:
        """Explain why it did not compile."""
        error = build_error(self.snapshot, self.target, log)
        if re.search(r'open source file "(cuda|nv|cooperative|mma|crt/|vector_)', log):
            return BuildError(
                f"{error}\nCUDA's own headers come with the extra {nvrtc.EXTRA}.", log
            )
        return error


def _joined(snapshot: Snapshot) -> tuple[dict[str, str], str]:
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
        line_marker(1, DEFINES_NAME),
        *define_lines(snapshot),
        line_marker(1, "<clenv>"),
        *(f'#include "{aliases[name]}"' for name in snapshot.roots),
    ]
    return headers, "\n".join(joined) + "\n"
