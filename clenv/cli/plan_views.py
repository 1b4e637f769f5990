"""A plan as data, and as a tree from platform to handle."""

from __future__ import annotations

from typing import Any

from rich.text import Text
from rich.tree import Tree

from clenv.cli.terminal import plain
from clenv.config.layout import HandleEntry
from clenv.planning.plan import Plan
from clenv.planning.reasons import labels


def plan_data(plan: Plan) -> dict[str, Any]:
    """Return what `clenv plan --json` prints."""
    layout = plan._layout
    choices = {
        name: {
            "api": choice.found.platform.api,
            "platform": choice.found.platform.name,
            "alternative": choice.alternative,
            "reason": choice.reason,
            "passed_over": [
                {
                    "api": found.platform.api,
                    "platform": found.platform.name,
                    "device": found.facts.name,
                    "pci": found.facts.pci,
                    "reason": reason,
                }
                for found, reason in choice.passed_over
            ],
        }
        for name, choice in plan._choices.items()
    }
    contexts = {
        context.name: {
            "api": plan._api(index),
            "devices": context.devices,
            "queues": [queue.name for queue in context.queues],
            "programs": [layout.programs[program].name for program in context.programs],
        }
        for index, context in enumerate(layout.contexts)
    }
    return {
        "devices": {
            name: facts.model_dump(mode="json", exclude_none=True)
            for name, facts in plan.devices.items()
        },
        "choices": choices,
        "contexts": contexts,
        "handles": {name: _handle(plan, handle) for name, handle in layout.handles.items()},
    }


def _handle(plan: Plan, handle: HandleEntry) -> dict[str, Any]:
    context = plan._layout.contexts[handle.context]
    return {
        "context": context.name,
        "device": context.devices[context.queues[handle.queues[0]].device],
        "queues": [context.queues[queue].name for queue in handle.queues],
        "program": None if handle.program is None else plan._layout.programs[handle.program].name,
    }


def plan_tree(plan: Plan, title: str) -> Tree:
    """Nest each object under the one that it is made from."""
    root = Tree(Text(plain(title), "bold"))
    platforms: dict[int, Tree] = {}
    for name, choice in plan._choices.items():
        found = choice.found
        if found.platform_position not in platforms:
            about = ", ".join(filter(None, (found.platform.api, found.platform.version)))
            platforms[found.platform_position] = root.add(
                _line("platform", found.platform.name, about)
            )
        label = _line("device", name, " at ".join(filter(None, (found.title, found.facts.pci))))
        label.append(f"\n  why: {plain(choice.reason)}", "green")
        names = labels([found, *(other for other, _ in choice.passed_over)])
        for other, reason in choice.passed_over:
            label.append(plain(f"\n  not {names[other]}: {reason}"), "dim")
        _add_contexts(platforms[found.platform_position].add(label), plan, name)
    return root


def _add_contexts(parent: Tree, plan: Plan, device: str) -> None:
    layout = plan._layout
    handles = {name: _handle(plan, handle) for name, handle in layout.handles.items()}
    for context in (context for context in layout.contexts if device in context.devices):
        others = ", ".join(name for name in context.devices if name != device)
        branch = parent.add(_line("context", context.name, others and f"also on {others}"))
        for queue in context.queues:
            if context.devices[queue.device] == device:
                branch.add(_line("queue", queue.name))
        for program in context.programs:
            branch.add(_line("program", layout.programs[program].name))
        for name, handle in handles.items():
            if (handle["context"], handle["device"]) == (context.name, device):
                program_name = handle["program"]
                uses = "no program" if program_name is None else f"program {program_name}"
                branch.add(_line("handle", name, f"{uses} on {', '.join(handle['queues'])}"))


def _line(kind: str, name: str, about: str = "") -> Text:
    return Text.assemble((f"{kind} ", "cyan"), (plain(name), "bold"), about and f": {plain(about)}")
