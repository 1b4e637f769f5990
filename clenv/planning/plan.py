"""A config resolved against an inventory."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

from clenv.config.choices import Api
from clenv.config.layout import Layout
from clenv.planning.inventory import Found

if TYPE_CHECKING:
    from clenv.planning.inventory_models import DeviceFacts


class Choice(NamedTuple):
    """The device that one entry of `devices` takes, through which alternative, and why.

    `passed_over` has every other device, with the reason that it lost.
    """

    found: Found
    alternative: int
    reason: str = ""
    passed_over: tuple[tuple[Found, str], ...] = ()


class Plan:
    """Which device each name in a file stands for on one machine."""

    def __init__(self, layout: Layout, choices: Mapping[str, Choice]) -> None:
        self._layout = layout
        self._choices = dict(choices)

    @property
    def devices(self) -> dict[str, DeviceFacts]:
        """The facts of the device chosen for each entry of `devices`."""
        return {name: choice.found.facts._model() for name, choice in self._choices.items()}

    @property
    def apis(self) -> dict[str, Api]:
        """The API that each context lands on."""
        return {context.name: self._api(i) for i, context in enumerate(self._layout.contexts)}

    def __repr__(self) -> str:
        chosen = ", ".join(f"{name}={c.found.facts.name!r}" for name, c in self._choices.items())
        return f"<Plan {chosen}>"

    def _found(self, context: int, device: int = 0) -> Found:
        return self._choices[self._layout.contexts[context].devices[device]].found

    def _api(self, context: int) -> Api:
        return self._found(context).platform.api

    def _platform_index(self, context: int) -> int:
        name = self._layout.contexts[context].devices[0]
        alternative = self._layout.devices[name].alternatives[self._choices[name].alternative]
        return context if alternative.platform_index is None else alternative.platform_index
