"""The doctor on CUDA set-ups that are really broken, and on GPUs that are described."""

import json
import os
import shutil
import sys
import sysconfig
import venv
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace

import pytest

from clenv import EnvBuilder, SelectionError
from clenv.backends.cuda import hardware
from clenv.backends.cuda.health import examine_driver, installed_versions, version_findings
from clenv.devices.inventory import Inventory
from tests.support import ROOT, need, run

EXAMINE = """
import json, pathlib, sys
from clenv.backends.cuda import hardware
from clenv.backends.cuda.health import examine_driver
from clenv.backends.isolation import ChildRunner
from clenv.devices.inventory import Inventory
hardware.has_card = lambda: True
findings = []
examine_driver(ChildRunner(pathlib.Path(sys.argv[1]), 300), Inventory(platforms=()), findings)
print(json.dumps({finding.code: finding.remedy for finding in findings}))
"""
# What the same environment can do, found without the doctor.
WITNESSES = {
    "no-cuda-bindings": "import cuda.bindings",
    "no-nvrtc": "from cuda.bindings import nvrtc; nvrtc.nvrtcVersion()",
    # Wheels without crt/ are completed by the headers of an installed toolkit.
    "no-cuda-headers": "import os; from cuda.pathfinder import find_nvidia_header_directory as f\n"
    "name = 'cudart' if os.path.isdir(f('cudart') + '/crt') else 'nvcc'\n"
    "open(f(name) + '/cuda_fp16.h')",
}


def examined(runner):
    findings = []
    examine_driver(runner, Inventory(platforms=()), findings)
    return {finding.code: finding for finding in findings}


def environment_without(folder, package, pattern):
    """Make a virtual environment like this one, less those files of one package."""
    venv.create(folder, symlinks=True)
    (site,) = folder.glob("lib/*/site-packages")
    for entry in Path(sysconfig.get_path("platlib")).iterdir():
        if entry.name != package:
            (site / entry.name).symlink_to(entry)
        elif pattern:
            ignore = shutil.ignore_patterns(pattern)
            shutil.copytree(entry, site / package, ignore=ignore, copy_function=os.symlink)
    return folder / "bin/python"


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's layout of packages")
@pytest.mark.parametrize(
    ("code", "package", "pattern"),
    [
        ("no-cuda-bindings", "cuda", None),
        ("no-nvrtc", "nvidia", "libnvrtc*"),
        ("no-cuda-headers", "nvidia", "cuda_fp16.h"),
    ],
)
@pytest.mark.slow
def test_a_missing_package(tmp_path, code, package, pattern):
    need("nvrtc")
    python = environment_without(tmp_path / "venv", package, pattern)
    variables = {"PYTHONPATH": ROOT, "CUDA_HOME": None, "CUDA_PATH": None}
    if run(python, "-c", "import pydantic", env=variables).returncode:
        pytest.skip("needs every package in one folder")
    if not run(python, "-c", WITNESSES[code], env=variables).returncode:
        pytest.skip("the system has its own copy")
    result = run(python, "-c", EXAMINE, tmp_path, env=variables)
    assert "the extra pyclenv[cuda" in json.loads(result.stdout)[code]


@pytest.fixture
def pci_bus(write, tmp_path, monkeypatch):
    """A machine with no CUDA driver. Call it to put a device on its PCI bus."""
    if sys.platform != "linux" or hardware.has_driver():
        pytest.skip("needs Linux with no CUDA driver")
    monkeypatch.setattr(hardware, "PCI_DEVICES", tmp_path / "pci")

    def plug_in(vendor, kind):
        write(f"pci/{vendor}-{kind}/vendor", f"{vendor:#06x}\n")
        write(f"pci/{vendor}-{kind}/class", f"{kind:#08x}\n")

    return plug_in


def advice(clenv):
    """Return what `devices` says, and the error of a config that needs CUDA."""
    with pytest.raises(SelectionError) as error:
        EnvBuilder.from_dict({"platforms": {"main": {"api": "cuda"}}}).plan()
    return clenv("devices").stderr, str(error.value)


def test_a_card_with_no_driver_is_told_to_install_it(runner, clenv, pci_bus):
    need("nvrtc")
    pci_bus(0x10DE, 0x030200)  # an H100 is a 3D controller
    findings = examined(runner)
    assert [(f.level, f.code) for f in findings.values()] == [("warning", "no-cuda-driver")]
    for text in (findings["no-cuda-driver"].remedy, *advice(clenv)):
        assert "Install the driver" in text
        assert "--gpus all" in text


@pytest.mark.parametrize("has_bindings", [True, False])
def test_a_machine_with_no_card_is_told_to_install_nothing(
    runner, clenv, pci_bus, monkeypatch, has_bindings
):
    pci_bus(0x1002, 0x030000)  # AMD's card
    pci_bus(0x10DE, 0x060400)  # NVIDIA's bridge
    if not has_bindings:
        monkeypatch.setitem(sys.modules, "cuda.bindings", None)
        monkeypatch.setitem(sys.modules, "clenv.backends.cuda.probe", None)
    assert not examined(runner)
    listing, error = advice(clenv)
    assert "CUDA" not in listing
    assert "no NVIDIA GPU was found" in error
    assert "install" not in error.lower()


@pytest.mark.parametrize(("vendor", "found"), [("10DE", True), ("1002", False)])
def test_windows_has_its_cards_in_the_registry(monkeypatch, vendor, found):
    keys = ["VEN_8086&DEV_1237&SUBSYS_000010DE&REV_02", f"VEN_{vendor}&DEV_2331&REV_A1"]
    registry = SimpleNamespace(
        HKEY_LOCAL_MACHINE=None,
        OpenKey=lambda *_: nullcontext(keys),
        QueryInfoKey=lambda bus: (len(bus), 0, 0),
        EnumKey=list.__getitem__,
    )
    monkeypatch.setitem(sys.modules, "winreg", registry)
    monkeypatch.setattr(hardware, "sys", SimpleNamespace(platform="win32"))
    assert hardware.has_card() == found


def test_hidden_devices(runner):
    need("cuda")
    findings = examined(runner.with_variables(CUDA_VISIBLE_DEVICES=""))
    assert 'CUDA_VISIBLE_DEVICES=""' in findings["cuda-unusable"].message


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "code", "message"),
    [("", "cuda-unusable", "no device"), ("*(volatile int *)0 = 0", "driver-crashed", "SIGSEGV")],
)
def test_an_old_or_crashing_driver(runner, compile_library, monkeypatch, fault, code, message):
    need("nvrtc")
    library = compile_library("libcuda.c", "libcuda.so.1", ON_INIT=fault)
    monkeypatch.setenv("LD_LIBRARY_PATH", str(library.parent), prepend=os.pathsep)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    findings = examined(runner)
    assert message in findings[code].message
    assert findings["nvrtc-newer-than-driver"].level == "error"
    assert "supports CUDA 11.8" in findings["nvrtc-newer-than-driver"].message


@pytest.mark.sampled
@pytest.mark.parametrize(
    ("minors_behind", "capability", "expected"),
    [
        (0, (9, 0), []),
        (1, (9, 0), [("note", "nvrtc-newer-than-driver")]),
        (0, (3, 0), [("error", "nvrtc-dropped-gpu")]),
        (0, (25, 0), [("error", "nvrtc-older-than-gpu")]),
    ],
)
def test_the_real_nvrtc_against_other_gpus(runner, minors_behind, capability, expected):
    need("nvrtc")
    parts = runner.run(installed_versions).value
    parts["driver"] = parts["nvrtc"][0], parts["nvrtc"][1] - minors_behind
    assert [
        (f.level, f.code) for f in version_findings(parts, {"card": capability}, True)
    ] == expected
