"""A launch's configuration: its size, its work-group (CUDA's block) and its other keywords."""

from __future__ import annotations

import inspect
import math
import operator
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from clenv.launch.commands import CommandInfo
from clenv.launch.groups import Sizes, preferred_group
from clenv.launch.values import INTEGERS, NOT_CACHED, ArgumentError

SIZE_LIMIT = 2**63
_MAX_CHECKED_GROUPS = 256
OPTIONS = frozenset({"exact", "offset", "grid", "shared", "cooperative", "cluster"})
"""The keywords that some API's `set_options` takes."""

_IMMUTABLE_TYPES = INTEGERS | {bool, str, type(None)}


def whole_numbers(value: Any) -> Sizes | None:
    """Parse a whole number or a sequence of them as a tuple. None if it is neither."""
    try:
        items = tuple(value) if hasattr(value, "__len__") else (value,)
        exact = (int(x) if isinstance(x, float) and x.is_integer() else x for x in items)
        return None if bool in map(type, items) else tuple(map(operator.index, exact))
    except TypeError:
        return None


def parse_extent(keyword: str, value: Any, minimum: int = 0) -> Sizes:
    """Parse one to three whole numbers, each at least `minimum`."""
    if type(value) is int and minimum <= value < SIZE_LIMIT:
        return (value,)
    if isinstance(value, tuple) and 0 < len(value) < 4:
        for number in value:
            if type(number) is not int or not minimum <= number < SIZE_LIMIT:
                break
        else:
            return value if type(value) is tuple else tuple(value)
    if value is None:
        raise ArgumentError(f"{keyword}= is missing. Give the number of work-items, as in size=n")
    sizes = (int(value),) if isinstance(value, np.integer) else whole_numbers(value)
    if not sizes or len(sizes) > 3 or min(sizes) < minimum or max(sizes) >= SIZE_LIMIT:
        raise ArgumentError(
            f"{keyword}= takes one to three whole numbers from {minimum}, not {value!r}"
        )
    return sizes


class GroupLimits:
    """The work-groups that one kernel can run with on one device.

    A group of `max_size` work-items is sure to fit. Some drivers understate that, so a caller may
    ask for up to `max_attempted`. `max_dims` limits each dimension. `required` is the group that
    the kernel's source demands, in three dimensions, or empty.
    """

    def __init__(
        self, max_size: int, max_dims: Sizes, required: Sizes = (), max_attempted: int = 0
    ) -> None:
        self.max_size = max_size
        self.max_dims = max_dims
        self.required = required
        self._max_attempted = max(max_size, max_attempted)
        self._checked: set[Sizes] = set()

    def choose(self, value: Any, size: Sizes | None) -> Sizes:
        """Check `group=`, or pick a group if it is None or "auto". `size` is None with `grid=`."""
        if type(value) is int and value > 0:
            group: Sizes = (value,)
        elif value is None or type(value) is str:
            group = self._automatic(value, size)
        else:
            group = parse_extent("group", value, 1)
        if size is not None and len(group) != len(size):
            raise ArgumentError(
                f"group={value!r} needs {len(size)} dimension(s), as many as the launch"
            )
        if group not in self._checked:
            self._check(group, value)
        return group

    def _automatic(self, word: str | None, size: Sizes | None) -> Sizes:
        if word not in (None, "auto"):
            raise ArgumentError(f'group= takes one to three whole numbers or "auto", not {word!r}')
        if size is None:
            raise ArgumentError("grid= counts blocks, so it needs the numbers of group=")
        if not self.required:
            # A trailing axis of size 1 gets a group of 1, since kernels seldom check its bounds.
            axes = len(size)
            while axes > 1 and size[axes - 1] == 1:
                axes -= 1
            return preferred_group(size[: axes - 1], self.max_size, self.max_dims) + size[axes:]
        return self.required[: len(size)]

    def _check(self, group: Sizes, value: object) -> None:
        if self.required and (*group, 1, 1)[:3] != self.required:
            raise ArgumentError(
                f"its source requires groups of {self.required}. Leave group= out, and give size= "
                "as many dimensions as those groups have"
            )
        if math.prod(group) > self._max_attempted or any(map(operator.gt, group, self.max_dims)):
            raise ArgumentError(
                f"group={value or group!r} is too large. This kernel takes up to "
                f"{self._max_attempted} work-items in a group, and the device up to "
                f"{self.max_dims} along each dimension"
            )
        if len(self._checked) < _MAX_CHECKED_GROUPS:
            self._checked.add(group)

    def title(self, group: Sizes) -> str:
        """Name a launch's group in a message."""
        if self.required:
            return f"the group of {format_sizes(group)} that its source requires"
        return f"group={format_sizes(group)}"


class SizeOverrunError(ArgumentError):
    """More work-items would run than `size`. `LaunchConfig.update` adds the remedy."""


def check_divides(size: Sizes, step: Sizes, title: str) -> None:
    """Raise SizeOverrunError unless `step` divides `size`. `title` names the step in messages."""
    if extra := math.prod(rounded_up(size, step)) - math.prod(size):
        items = "work-item" if extra == 1 else "work-items"
        raise SizeOverrunError(
            f"size={format_sizes(size)} is not a multiple of {title}, so {extra:,} extra {items} "
            "would run"
        )


def format_sizes(sizes: Sizes) -> str:
    """Format sizes as a caller would write them."""
    return str(sizes[0] if len(sizes) == 1 else sizes)


def no_guard_advice(reason: str) -> str:
    return (
        f"clenv cannot add a check of bounds to it, because {reason}. Write that check in the "
        'kernel, and pass group="auto", exact=False'
    )


def warn_of_idle_gpu(kernel: str, size: Sizes, group: Sizes, reason: str) -> None:
    warn_caller(
        f"kernel {kernel!r}: size={format_sizes(size)} divides only into groups of "
        f"{format_sizes(group)}, which leaves most of the GPU idle. {no_guard_advice(reason)}."
    )


def warn_caller(message: str) -> None:
    """Give a RuntimeWarning that points at the user's line, however deep in clenv this is."""
    modules = [frame.frame.f_globals.get("__name__", "") for frame in inspect.stack(0)]
    level = next((n for n, name in enumerate(modules) if not name.startswith("clenv.")), 0)
    warnings.warn(message, RuntimeWarning, stacklevel=level + 1)


def is_auto(group: object) -> bool:
    return type(group) is str and group == "auto"


def rounded_up(size: Sizes, step: Sizes) -> Sizes:
    if len(size) == 1:
        return (size[0] + -size[0] % step[0],)
    return tuple([count + -count % unit for count, unit in zip(size, step, strict=True)])


class LaunchConfig(ABC):
    """A launch's checked size, group and options. After `update`, `enqueue(*operands)` launches.

    It remembers the last launch's keywords, and checks again only those that have changed.
    """

    enqueue: Callable[..., Any]
    operands: tuple[Any, ...]

    def __init__(self, groups: GroupLimits, info: CommandInfo) -> None:
        self.groups, default = groups, info.group
        self.exact = self._default_exact = info.exact
        self._default_group = (
            default[0] if isinstance(default, tuple) and len(default) == 1 else default
        )
        # The `_cache_key` of each keyword of the last launch.
        self.size = self.group = NOT_CACHED
        self.options: dict[str, object] = {}
        self.checked_group: Sizes = ()  # the last group, if it was given as numbers

    def update(self, size: Any, group: Any, options: Mapping[str, Any]) -> None:
        """Apply a launch's keywords. After an ArgumentError the config must be discarded."""
        changed, known = False, self.options
        if options or known:
            for name in options:
                if (value := options[name]) is (last := known.get(name, NOT_CACHED)):
                    continue
                if last is not NOT_CACHED and self.adjust(name, value):
                    known[name] = value
                else:
                    known[name] = now = _cache_key(value, last)
                    changed = changed or now is not last
            if len(known) != len(options):
                changed = True
                for name in known.keys() - options.keys():
                    del known[name]
            if changed:
                self.set_options(**options)
        if group is not self.group and (now := _cache_key(group, self.group)) is not self.group:
            self.group, self.checked_group, changed = now, (), True
        if size is not self.size:
            if not changed and self.adjust("size", size):
                self.size = size
            elif (now := _cache_key(size, self.size)) is not self.size:
                self.size, changed = now, True
        if not changed:
            return
        try:
            self.set_sizes(size, self._default_group if group is None else group)
        except ArgumentError as error:
            message, remedy = str(error), "pass exact=False"
            if group is None and self._default_group:
                message += ". The group is from the program's 'launch'"
                if options.get("exact") is None:
                    remedy = "add `exact: false` beside that group, or pass exact=False"
            if isinstance(error, SizeOverrunError):
                message += f". If the kernel checks its bounds, {remedy}. "
                message += "Otherwise change the size or the group"
            raise ArgumentError(message) from None

    def set_exact(self, exact: Any) -> None:
        """Apply a call's `exact=`. None selects the default from the program's `launch` key."""
        if exact is None:
            self.exact = self._default_exact
        elif isinstance(exact, (int, np.bool_)):
            self.exact = bool(exact)
        else:
            raise ArgumentError(f"exact= takes True or False, not {exact!r}")

    def adjust(self, name: str, value: Any) -> bool:
        """Try to change one keyword's numbers without a full check. Return whether it worked."""
        return False

    def choose_group(self, group: Any, size: Sizes | None) -> Sizes:
        """Check or pick a group. If it was given as numbers, remember it in `checked_group`."""
        chosen = self.groups.choose(group, size)
        if group is not None and type(group) is not str:
            self.checked_group = chosen
        return chosen

    @abstractmethod
    def set_options(self, *_: Any, **options: Any) -> None:
        """Check and store the keywords other than size and group. `set_sizes` is called next."""

    @abstractmethod
    def set_sizes(self, size: Any, group: Any) -> None:
        """Check the size and the group, and set `enqueue` and `operands` for them."""


def unknown_options(options: Iterable[str], api: str, known: str) -> ArgumentError:
    given = ", ".join(f"{name}=" for name in options)
    return ArgumentError(f"{api} does not take {given}. It takes size=, group=, exact=, {known}")


def _cache_key(value: Any, last: object) -> object:
    """Return an object to compare by identity: `last` itself, if `value` is equal to it.

    The types must match too, so that True is not taken for 1. A mutable value, such as a list,
    gets a new object, which matches nothing.
    """
    kind = type(value)
    if kind not in _IMMUTABLE_TYPES:
        if not isinstance(value, tuple):  # torch.Size is a subclass of tuple
            return object()
        for number in value:
            if type(number) not in INTEGERS:
                return object()
    return last if kind is type(last) and value == last else value
