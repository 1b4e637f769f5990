"""The engine of examples/sasmodels gives what sasmodels' own OpenCL module gives."""

import runpy
import sys

import pytest

from clenv import SelectionError
from clenv.devices.facts import has_feature
from tests.support import ROOT, need, pyopencl_places, python, run, targets

EXAMPLE = ROOT / "examples" / "sasmodels"
# sasmodels chooses its device once, by setting variables, so it gets a process of its own.
COMPARE = """
import sys, numpy as np, engine
from sasmodels import core, kernelcl
from sasmodels.direct_model import call_Fq, call_kernel

name, dtype = sys.argv[1:]
info, q = core.load_model_info(name), np.geomspace(1e-3, 0.3, 1013)
ours, theirs = engine.Model(info, dtype), core.build_model(info, dtype)
assert isinstance(theirs, kernelcl.GpuModel)
assert ours.program.device == kernelcl.environment().queue[ours.dtype].device
several_launches = {"radius_pd": 0.2, "radius_pd_n": 1100}
for vectors, values in [
    ([q], {}), ([q], several_launches), ([q, q[::-1]], {}), ([q, -q], {"sld_M0": 2.0})
]:
    got, expected = (call_kernel(model.make_kernel(vectors), values) for model in (ours, theirs))
    assert (got > 0).all() and got.std() > 0
    np.testing.assert_array_equal(got, expected)
for got, expected in zip(*(call_Fq(m.make_kernel([q]), {}) for m in (ours, theirs))):
    np.testing.assert_array_equal(got, expected)
"""


@pytest.fixture
def engine(monkeypatch):
    need("sasmodels")
    need("opencl")
    monkeypatch.delenv("SAS_OPENCL", raising=False)
    return runpy.run_path(str(EXAMPLE / "engine.py"))


def real_driver():
    need("sasmodels")
    fast = [target for target in targets("opencl") if not target.runs_in_caller]
    return fast[-1] if fast else pytest.skip("needs an OpenCL device that is no simulator")


def choosing(target):
    """Two PoCLs have one name, so the variable has the platform's number."""
    import pyopencl as cl

    versions = [platform.version for platform in cl.get_platforms()]
    return {"SAS_OPENCL": str(versions.index(target.version))}


def test_sas_opencl_chooses_the_device(engine, monkeypatch):
    import pyopencl as cl

    monkeypatch.setenv("CLENV_PROFILE", "the application's")
    monkeypatch.setenv("PYOPENCL_CTX", "absent")
    for p, d in pyopencl_places():
        monkeypatch.setenv("SAS_OPENCL", f"{p}:{d}")
        with (info := engine["handle"]("float32", engine["chosen_device"]())).env:
            assert info.device == cl.get_platforms()[p].get_devices()[d]
    monkeypatch.setenv("SAS_OPENCL", "OpenCL")
    with pytest.raises(SelectionError, match="pyopencl=absent"):
        engine["handle"]("float32", engine["chosen_device"]())
    monkeypatch.setenv("SAS_OPENCL", "None")
    with pytest.raises(RuntimeError, match="turns OpenCL off"):
        engine["chosen_device"]()


@pytest.mark.slow
def test_the_script_finds_the_same_curve():
    done = run(sys.executable, EXAMPLE / "main.py", env=choosing(real_driver()))
    assert done.returncode == 0, done.stderr
    assert "I(q) is identical to sasmodels' own" in done.stdout


@pytest.mark.slow
@pytest.mark.parametrize(("model", "dtype"), [("sphere", "float64"), ("cylinder", "float32")])
def test_curves_images_and_magnetism_are_identical(model, dtype):
    target = real_driver()
    if dtype == "float64" and not has_feature(target.facts, "fp64"):
        pytest.skip("needs fp64")
    python(COMPARE, model, dtype, cwd=EXAMPLE, env=choosing(target))
