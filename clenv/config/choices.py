"""The fixed sets of words that keys take."""

from __future__ import annotations

from typing import Literal, get_args

Api = Literal["cuda", "opencl"]
APIS: tuple[Api, ...] = get_args(Api)

DeviceType = Literal["gpu", "cpu", "accelerator", "custom"]
PickWord = Literal["best", "local_rank"]
Affinity = Literal["numa", "l4_cache", "l3_cache", "l2_cache", "l1_cache", "next_partitionable"]

PriorityWord = Literal["high", "normal", "low"]
Schedule = Literal["auto", "spin", "yield", "blocking_sync"]
ContextFlag = Literal[
    "map_host", "lmem_resize_to_max", "sync_memops", "coredump_enable", "user_coredump_enable"
]
CacheConfig = Literal["prefer_none", "prefer_shared", "prefer_l1", "prefer_equal"]
Fallback = Literal["prefer_ptx", "prefer_binary"]
CacheMode = Literal["none", "cg", "ca"]
