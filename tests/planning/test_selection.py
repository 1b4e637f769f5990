"""Choosing devices on machines that are described, not present."""

import pytest
import yaml

from clenv import SelectionError
from clenv.config.loader import load_dict
from clenv.planning.inventory import Inventory
from clenv.planning.selection import resolve


def card(number, **facts):
    return {"name": f"RTX {number}", "type": "gpu", "pci": f"0000:{number:02x}:00.0", **facts}


CPU = {"api": "opencl", "name": "PoCL", "devices": [{"name": "Xeon(R) Gold", "type": "cpu"}]}
NVIDIA = {"api": "opencl", "name": "NVIDIA", "devices": [card(2), card(1)]}
CUDA = {"api": "cuda", "name": "CUDA", "devices": [card(1), card(2)]}


def plan(text, *platforms):
    inventory = Inventory.model_validate({"platforms": platforms or (CPU, NVIDIA, CUDA)})
    return resolve(load_dict(yaml.safe_load(text) or {}), inventory)


def chosen(text, *platforms):
    return [facts.name for facts in plan(text, *platforms).devices.values()]


@pytest.mark.parametrize(
    ("selector", "name"),
    [
        ("{}", "RTX 1"),
        ("{type: cpu}", "Xeon(R) Gold"),
        ("{name: xeon gold}", "Xeon(R) Gold"),
        ("{pick: 1}", "RTX 2"),
        ("{pick: 2}", "Xeon(R) Gold"),
        ("[{name: Radeon}, {type: cpu}, {}]", "Xeon(R) Gold"),
        ("[{type: gpu, pick: 2}, {pick: 1}]", "RTX 2"),
    ],
)
def test_selectors(selector, name):
    assert chosen(f"devices: {{d: {selector}}}") == [name]


@pytest.mark.parametrize(
    ("text", "api"),
    [
        ("", "cuda"),
        ("platforms: {p: {api: [opencl, cuda]}}", "opencl"),
        ("programs: {p: {source: __kernel}}", "opencl"),
        ("devices: {a: {}, b: {}}\ncontexts: {default: {devices: [a, b]}}", "opencl"),
    ],
)
def test_cuda_is_preferred_where_both_would_do(text, api):
    assert plan(text).apis == {"default": api}


def test_a_failure_lists_every_device_and_never_takes_another():
    with pytest.raises(SelectionError) as caught:
        plan("devices: {worker: {name: Radeon, type: gpu}}", CPU, CUDA)
    assert str(caught.value).split("\n")[:4] == [
        "<dict>: no device fits 'worker'",
        "  RTX 1 (cuda, CUDA)            its name lacks 'Radeon'",
        "  RTX 2 (cuda, CUDA)            its name lacks 'Radeon'",
        "  Xeon(R) Gold (opencl, PoCL)   its type is cpu, not gpu; its name lacks 'Radeon'",
    ]
    assert [r.device for r in caught.value.rejections] == ["RTX 1", "RTX 2", "Xeon(R) Gold"]


def test_a_card_under_both_apis_is_taken_once_unless_shared():
    three = "devices: {a: {type: gpu}, b: {type: gpu}, c: {type: gpu, shared: %s}}"
    assert chosen(three % "true") == ["RTX 1", "RTX 2", "RTX 1"]
    with pytest.raises(SelectionError, match="(?s)fits 'c'.*physical device that 'a' takes"):
        plan(three % "false")


def test_a_loose_selector_leaves_what_a_strict_one_needs():
    assert chosen("devices: {loose: {}, strict: {name: RTX 1}}") == ["RTX 2", "RTX 1"]


def test_a_context_lands_on_one_platform():
    text = "devices: {a: {}, b: {type: cpu}}\ncontexts: {c: {devices: [a, b]}}"
    with pytest.raises(SelectionError, match="not on one platform"):
        plan(text)
    mixed = {**CPU, "devices": [*CPU["devices"], card(9)]}
    assert chosen(text, NVIDIA, mixed) == ["RTX 9", "Xeon(R) Gold"]


def test_too_many_entries_are_refused_without_trying_every_order():
    cards = {**CUDA, "devices": [card(n) for n in range(30)]}
    with pytest.raises(SelectionError, match="fits 'd30'"):
        plan(yaml.safe_dump({"devices": {f"d{n}": {} for n in range(31)}}, sort_keys=False), cards)
