"""One probe in a child process, with a time limit."""

from __future__ import annotations

import json
import os
import pkgutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, Self

from clenv.errors import ClenvError

_START = (
    "import json, sys; sys.path[:] = json.loads(sys.argv[1]); "
    "from clenv.backends.isolation import serve; serve(*sys.argv[2:])"
)
_LAST_WORDS = 300
_KILL_WAIT = 5


@dataclass(frozen=True, slots=True)
class Outcome:
    """A job's value, or how it ended without one. `detail` follows a subject in a sentence."""

    value: Any = None
    failure: Literal["crashed", "hung", "failed"] | None = None
    detail: str = ""


@dataclass(frozen=True, slots=True)
class Prober:
    """Runs jobs, with `variables` laid over this process's. None unsets one."""

    scratch: Path
    timeout: float
    variables: Mapping[str, str | None] = field(default_factory=dict)

    def with_variables(self, **variables: str | None) -> Self:
        return replace(self, variables={**self.variables, **variables})

    def folder(self) -> Path:
        """Make an empty folder that lasts as long as the examination."""
        return Path(tempfile.mkdtemp(dir=self.scratch))

    def run(self, job: Callable[..., object], *arguments: object) -> Outcome:
        """Call a function of a module in a child. It takes and returns JSON data."""
        name = f"{job.__module__}:{job.__name__}"
        folder = self.folder()
        answer, log = folder / "answer", folder / "log"
        path = json.dumps(list(map(str, sys.path)))
        variables = {**os.environ, **self.variables}
        # A file and not a pipe, which a driver's own children could hold open.
        with log.open("wb") as output:
            child = subprocess.Popen(
                [sys.executable, "-P", "-c", _START, path, name, json.dumps(arguments), answer],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                env={name: value for name, value in variables.items() if value is not None},
                start_new_session=True,
            )
        try:
            status = child.wait(self.timeout)
        except subprocess.TimeoutExpired:
            return Outcome(None, "hung", f"gave no answer in {self.timeout:g} s")
        finally:
            _end(child)
        if status or not answer.exists():
            said = " ".join(log.read_text(errors="replace").split())[-_LAST_WORDS:]
            return Outcome(
                None, "crashed", f"crashed ({_cause(status)})" + f": {said}" * bool(said)
            )
        data = json.loads(answer.read_text())
        if "error" in data:
            return Outcome(None, "failed", f"failed: {data['error'].rstrip('.')}")
        return Outcome(data["value"])


def _end(child: subprocess.Popen[bytes]) -> None:
    if child.poll() is not None:
        return
    if sys.platform == "win32":
        child.kill()
    else:
        os.killpg(child.pid, signal.SIGKILL)
    with suppress(subprocess.TimeoutExpired):  # one stuck inside a kernel module cannot be killed
        child.wait(_KILL_WAIT)


def _cause(status: int) -> str:
    try:
        return signal.Signals(-status).name
    except ValueError:
        return f"exit status {status}"


def serve(name: str, arguments: str, answer_file: str) -> None:
    """Run one job. The answer goes to a file, since drivers print to standard output."""
    if sys.platform != "win32":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    try:
        answer = {"value": pkgutil.resolve_name(name)(*json.loads(arguments))}
    except Exception as error:
        kind = "" if isinstance(error, ClenvError) else f"{type(error).__name__}: "
        answer = {"error": f"{kind}{error}"}
    Path(answer_file).write_text(json.dumps(answer))
    os._exit(0)  # a driver's threads can keep a process from ending
