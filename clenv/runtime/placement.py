"""From indices and names, some left out, to a place in the environment that exists."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import SupportsIndex

from clenv.config.layout import HandleEntry
from clenv.errors import ConfigError, suggest
from clenv.planning.plan import Plan

Key = SupportsIndex | str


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
    plan: Plan,
    platform: Key | None,
    device: Key | None,
    context: Key | None,
    queues: Key | Sequence[Key] | None,
    program: Key | None,
) -> HandleEntry:
    """Return the first place that fits everything given."""
    layout = plan._layout
    context_names = [entry.name for entry in layout.contexts]
    candidates: Sequence[int] = range(len(context_names))
    platform_index = program_index = None
    if platform is not None:
        platform_index = index_of(platform, layout.platforms or context_names, "platform")
    if program is not None:
        program_index = index_of(program, [entry.name for entry in layout.programs], "program")
        candidates = [layout.programs[program_index].context]
    if context is not None:
        candidates = [index_of(context, context_names, "context")]

    objections: list[str] = []
    for candidate in candidates:
        try:
            return _place_in(plan, candidate, platform_index, device, queues, program_index)
        except ConfigError as error:
            objections.append(str(error))
    raise ConfigError(*objections)


def _place_in(
    plan: Plan,
    index: int,
    platform: int | None,
    device: Key | None,
    queues: Key | Sequence[Key] | None,
    program: int | None,
) -> HandleEntry:
    context = plan._layout.contexts[index]
    within = f" in context {context.name!r}"
    apart = "Leave one of them out, and it follows from the other."
    if platform is not None and platform != (actual := plan._platform_index(index)):
        raise ConfigError(
            f"context {context.name!r} is on platform {actual}, not {platform}. {apart}"
        )
    if program is None:
        program = next(iter(context.programs), None)
    elif program not in context.programs:
        raise ConfigError(
            f"program {plan._layout.programs[program].name!r} is not{within}. {apart}"
        )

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
            f"queue {names[indices[0]]!r}{within} is not on device {device!r}. {apart}"
        )
    return HandleEntry(index, indices, program)
