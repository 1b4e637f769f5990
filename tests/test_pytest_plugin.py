"""The plugin, through real pytest runs of a user's project."""

import json
import os
import re
import sys
import tomllib

import pytest

from tests.sharing.tasks import POCL, PROGRAMS
from tests.support import ROOT, run, targets

USERS_TEST = """
    import numpy as np

    def test_scale(clenv_env):
        info = clenv_env.info()
        data = info.to_device(np.arange(4, dtype="f4"))
        info.kernel("scale")(data, size=4)
        np.testing.assert_array_equal(info.to_host(data), np.arange(4) * 3)
        print(f"\\nran on {info.api} {info.facts.name}")
"""


@pytest.fixture
def pytest_run(write, monkeypatch):
    """Run pytest with only this plugin, loaded by the name that the entry point gives."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    plugin = project["entry-points"]["pytest11"]["clenv"]
    monkeypatch.setenv("PYTHONPATH", str(ROOT), prepend=os.pathsep)
    write("pytest.ini", "[pytest]")

    def pytest_run(*arguments, status=0):
        command = sys.executable, "-m", "pytest", "-p", plugin, "-s", "-rs", "--strict-markers"
        variables = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": 1, "PYTEST_ADDOPTS": None}
        result = run(*command, "-W", "error", *arguments, env=variables)
        assert result.returncode == status, result.stdout + result.stderr
        return result.stdout

    return pytest_run


@pytest.fixture
def pocl():
    names = [t.facts.name for t in targets("opencl") if "Portable" in t.platform]
    if len(set(names)) < 2:
        pytest.skip("needs two PoCL devices")
    return names


def ran_on(printed):
    return sorted(re.findall(r"^ran on (.*)$", printed, re.MULTILINE))


def test_a_test_runs_on_every_device_and_the_header_lists_them(pytest_run, write):
    write("pytest.ini", "[pytest]\nclenv_file = gpu/env.json")
    write("gpu/env.json", json.dumps({"programs": PROGRAMS}))
    write("test_user.py", USERS_TEST)
    printed = pytest_run()
    assert ran_on(printed) == sorted(f"{t.api} {t.facts.name}" for t in targets())
    header = printed.partition("collected")[0]
    assert "clenv: env.json" in header
    assert all(f"{t.facts.name} on {t.platform}" in header for t in targets())


def test_only_devices_that_fit_an_alternative_are_used(pytest_run, write, pocl):
    alternatives = [{"name": "no such card"}, {"name": pocl[1]}]
    write("clenv.yaml", json.dumps({**POCL, "devices": {"d": alternatives}}))
    write("test_user.py", USERS_TEST)
    printed = pytest_run()
    assert set(ran_on(printed)) == {f"opencl {pocl[1]}"}
    assert "clenv: clenv.yaml" in printed


def test_the_option_narrows_the_devices(pytest_run, write, pocl):
    write("clenv.yaml", json.dumps(POCL))
    write("test_user.py", USERS_TEST)
    assert set(ran_on(pytest_run("--clenv-device", f"name={pocl[1]}"))) == {f"opencl {pocl[1]}"}
    assert "no device fits" in pytest_run("--clenv-device", "name=no such card", status=2)


def test_a_marker_names_a_file_beside_the_test_or_a_builder(pytest_run, write, pocl):
    profiles = {"one": {"devices": {"d": {"pick": 1}}}}
    write("deep/env.json", json.dumps({**POCL, "devices": {"d": {}}, "profiles": profiles}))
    code = """
        import clenv, pytest
        from tests.sharing import tasks
        first = clenv.EnvBuilder.from_dict({**tasks.POCL, "devices": {"d": {"pick": 0}}})
        seen = []

        @pytest.mark.clenv("env.json", profiles="one", overrides=["programs.p.defines.FACTOR=5"])
        class TestFile:
            @pytest.mark.parametrize("again", range(2))
            def test_one_environment_serves_both(self, clenv_env, again):
                tasks.check([tasks.scale(0, clenv_env.info())], 5)
                seen.append(clenv_env)
                assert seen[0] is clenv_env

        @pytest.mark.clenv(first)
        def test_builder(clenv_env):
            tasks.check([tasks.scale(0, clenv_env.info())])

        def teardown_module():
            assert len(seen) == 2
    """
    write("deep/test_user.py", code)
    assert "3 passed" in pytest_run()


def test_with_no_device_a_test_is_skipped_with_the_reason(pytest_run, write):
    write("clenv.yaml", "devices: {worker: {name: no such card}}")
    write("test_user.py", USERS_TEST)
    printed = pytest_run()
    assert "1 skipped" in printed and "no device fits 'worker'" in printed


def test_a_bad_file_or_marker_is_an_error_with_no_traceback(pytest_run, write):
    write("pytest.ini", "[pytest]\nclenv_file = env.yaml")
    write("env.yaml", "queues: {a: {profilng: true}}")
    write("test_user.py", USERS_TEST)
    write("test_mark.py", "import pytest\n@pytest.mark.clenv(profile=1)\ndef test(clenv_env): ...")
    printed = pytest_run(status=2)
    assert "Did you mean 'profiling'?" in printed and "the clenv marker takes" in printed
    assert "pytest_plugin.py" not in printed


def test_a_run_that_does_not_use_it_imports_nothing(pytest_run, write):
    write("clenv.yaml", json.dumps(POCL))
    code = """
        import sys

        def test_modules():
            assert "_clenv_pytest" in sys.modules
            assert not {"clenv", "numpy", "pydantic", "pyopencl", "yaml"} & sys.modules.keys()
    """
    write("test_user.py", code)
    printed = pytest_run()
    assert "1 passed" in printed and "clenv:" not in printed
