"""Sizes of launches and of their groups."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from clenv.launch.launcher import Refusal

Sizes = tuple[int, ...]

# Enough threads to hide latency on every NVIDIA generation, and few enough to balance well.
_GOOD_BLOCK = 256


def whole_numbers(value: Any) -> Sizes | None:
    """Read a whole number or a sequence of them as a tuple. None if it is neither."""
    try:
        items = tuple(value) if hasattr(value, "__len__") else (value,)
        exact = (int(x) if isinstance(x, float) and x.is_integer() else x for x in items)
        return None if bool in map(type, items) else tuple(map(operator.index, exact))
    except TypeError:
        return None


def extent(keyword: str, value: object, least: int = 0) -> Sizes:
    """Read one to three whole numbers, each at least `least`."""
    if value is None:
        raise Refusal(f"{keyword}= is missing. Give the number of work-items, as in size=n")
    sizes = whole_numbers(value)
    if not sizes or len(sizes) > 3 or min(sizes) < least or max(sizes) >= 2**63:
        raise Refusal(f"{keyword}= takes one to three whole numbers from {least}, not {value!r}")
    return sizes


def checked_group(value: object, dimensions: int, most: int, most_along: Sequence[int]) -> Sizes:
    """Read a group that a kernel with these limits can run."""
    group = extent("group", value, least=1)
    if len(group) != dimensions:
        raise Refusal(f"group={value!r} needs {dimensions} dimension(s), as many as the launch")
    if math.prod(group) > most or any(map(operator.gt, group, most_along)):
        raise Refusal(
            f"group={value!r} is too large. This kernel takes up to {most} work-items in a "
            f"group, and the device up to {tuple(most_along)} along each dimension"
        )
    return group


def groups_covering(size: Sizes, group: Sizes) -> Sizes:
    """Return how many groups are needed along each dimension."""
    return tuple(-(-items // step) for items, step in zip(size, group, strict=True))


@lru_cache(maxsize=1024)
def dividing_block(size: Sizes, most: int, most_along: Sizes, most_blocks: Sizes) -> Sizes:
    """Choose a block that divides `size` exactly, in a grid that the device can run."""
    blocks: list[Sizes] = [()]
    for items, along, count in zip(size, most_along, most_blocks, strict=False):
        steps = [n for n in range(1, min(items, along, most) + 1) if items % n == 0]
        steps = [n for n in steps if items // n <= count]
        blocks = [(*b, n) for b in blocks for n in steps if math.prod(b) * n <= most]
    if not blocks:
        raise Refusal(
            f"no block divides size={size} within the device's grid of {most_blocks}. "
            "Pass group=, and check bounds in the kernel"
        )
    return max(blocks, key=_merit)


def _merit(block: Sizes) -> tuple[float, int, float, int]:
    threads = math.prod(block)
    warps = -(-threads // 32)
    # Lanes that work, discounted for blocks of one warp, which leave a multiprocessor half empty.
    used = threads / (32 * max(warps, 2))
    return round(used, 1), min(block[0], 32), -abs(math.log2(threads / _GOOD_BLOCK)), block[0]
