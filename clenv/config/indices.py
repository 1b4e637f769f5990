"""From indices and names, some left out, to a place in the environment that exists."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Protocol, SupportsIndex

from clenv.config.layout import HandleEntry, Layout
from clenv.errors import ConfigError, suggest

Key = SupportsIndex | str

_APART = "Leave one of them out, and it follows from the other."


class Placed(Protocol):
    """A program, from the file or from run time."""

    @property
    def name(self) -> str: ...
    @property
    def context(self) -> int: ...


def index_of(key: Key, names: Sequence[str], what: str, within: str = "") -> int:
    """Return the position that an index or a name stands for, or raise ConfigError."""
    if isinstance(key, str):
        if key in names:
            return names.index(key)
        advice = suggest(key, names, f"{what}s")
    elif isinstance(key, bool) or not hasattr(key, "__index__"):
        advice = "Give an index or a name."
    elif 0 <= operator.index(key) < len(names):
        return operator.index(key)
    else:
        advice = suggest("", (f"{i} ({name})" for i, name in enumerate(names)), f"{what}s")
    raise ConfigError(f"there is no {what} {key!r}{within}. {advice}")


def place(
    layout: Layout,
    programs: Sequence[Placed],
    platform_of: Callable[[int], int],
    platform: Key | None,
    device: Key | None,
    context: Key | None,
    queues: Key | Sequence[Key] | None,
    program: Key | None,
) -> HandleEntry:
    """Return the first place that fits everything given."""
    context_names = [entry.name for entry in layout.contexts]
    candidates: Sequence[int] = range(len(context_names))
    platform_index = program_index = None
    if platform is not None:
        platform_index = index_of(platform, layout.platforms or context_names, "platform")
    if program is not None:
        program_index = index_of(program, [entry.name for entry in programs], "program")
        candidates = [programs[program_index].context]
    if context is not None:
        candidates = [index_of(context, context_names, "context")]

    objections: list[str] = []
    for candidate in candidates:
        name = context_names[candidate]
        if platform_index is not None and platform_index != (actual := platform_of(candidate)):
            objections.append(
                f"context {name!r} is on platform {actual}, not {platform_index}. {_APART}"
            )
        elif program_index is not None and programs[program_index].context != candidate:
            objections.append(
                f"program {programs[program_index].name!r} is not in context {name!r}. {_APART}"
            )
        else:
            try:
                return _place_in(layout, candidate, device, queues, program_index)
            except ConfigError as error:
                objections.append(str(error))
    raise ConfigError(*objections)


def _place_in(
    layout: Layout,
    index: int,
    device: Key | None,
    queues: Key | Sequence[Key] | None,
    program: int | None,
) -> HandleEntry:
    context = layout.contexts[index]
    within = f" in context {context.name!r}"
    if program is None:
        program = next(iter(context.programs), None)
    device_index = None if device is None else index_of(device, context.devices, "device", within)
    on_device = [
        i for i, queue in enumerate(context.queues) if device_index in (None, queue.device)
    ]
    if not on_device:
        raise ConfigError(f"device {device!r} has no queue{within}. Declare one under 'queues'.")
    if queues is None:
        return HandleEntry(index, (on_device[0],), program)

    keys = queues if isinstance(queues, Sequence) and not isinstance(queues, str) else [queues]
    names = [queue.name for queue in context.queues]
    indices = tuple(index_of(key, names, "queue", within) for key in keys)
    if not indices or len(set(indices)) != len(indices):
        raise ConfigError(f"queues={queues!r} must list at least one queue, and each once.")
    if indices[0] not in on_device:
        raise ConfigError(
            f"queue {names[indices[0]]!r}{within} is not on device {device!r}. {_APART}"
        )
    return HandleEntry(index, indices, program)
