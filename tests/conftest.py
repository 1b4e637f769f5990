import os

# Two PoCL devices, so that contexts over several devices run on any machine.
# Not its "basic" device, which can deadlock in PoCL 3 when threads share a queue.
os.environ.setdefault("POCL_DEVICES", "pthread pthread")
# Or numpy starts a spinning thread for each core, in every worker and every child process.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
for _name in (
    "CLENV_FILE",
    "CLENV_DEVICE",
    "CLENV_PROFILE",
    "PYOPENCL_CTX",
    "CLENV_TRACE",
    "CLENV_CAPTURE",
    "CLENV_CAPTURE_AT",
    "CLENV_JOURNAL",
    "CLENV_CACHE_SIZE",
    "PYTHONDONTWRITEBYTECODE",  # or each of hundreds of child processes compiles clenv again
):
    os.environ.pop(_name, None)
os.environ["COLUMNS"] = "80"  # the command's tables fit the screen

import gc  # noqa: E402
import importlib  # noqa: E402
import shutil  # noqa: E402
import tempfile  # noqa: E402
import textwrap  # noqa: E402
from collections import defaultdict  # noqa: E402
from contextlib import ExitStack  # noqa: E402

import pytest  # noqa: E402
import yaml  # noqa: E402

from clenv.backends.discovery import discover  # noqa: E402
from clenv.devices.facts import why_unusable  # noqa: E402
from tests.support import DRIVERS, NEEDS, REQUIRED, Target, is_repeat, targets  # noqa: E402

FIXTURE_APIS = {"target": None, "opencl": "opencl", "cuda": "cuda"}


def pytest_addoption(parser):
    parser.addoption(
        "--driver",
        choices=[*DRIVERS, "stand-in"],
        help="run only the tests of this driver's devices",
    )


def pytest_configure(config):
    # An empty cache of its own, so that the tests compile and the user's cache is left alone.
    folder = os.environ["CLENV_CACHE_DIR"] = tempfile.mkdtemp(prefix="clenv-test-")
    config.add_cleanup(lambda: shutil.rmtree(folder, ignore_errors=True))
    if config.getoption("driver") == "stand-in":
        config.pluginmanager.import_plugin("tests.backends.cuda.stand_in.plugin")


def pytest_sessionstart():
    if unknown := REQUIRED - NEEDS.keys():
        raise pytest.UsageError(f"CLENV_TEST_REQUIRE takes {', '.join(NEEDS)}, not {unknown}")
    if missing := sorted(name for name in REQUIRED if not NEEDS[name]()):
        raise pytest.UsageError(f"CLENV_TEST_REQUIRE: this machine lacks {', '.join(missing)}")


def pytest_report_header():
    lines = [f"device: {target} on {target.version}" for target in targets()]
    reasons = ((one.title, why_unusable(one.facts)) for one in discover().inventory.devices())
    return lines + [f"not tested: {title} {reason}" for title, reason in reasons if reason]


def pytest_generate_tests(metafunc):
    for name, api in FIXTURE_APIS.items():
        if name in metafunc.fixturenames:
            absent = pytest.param(None, marks=pytest.mark.skip(f"needs {api or 'a device'}"))
            # Of devices that are alike the last will do, and shows that the first is not assumed.
            kinds = {target.kind: target for target in targets(api)}
            metafunc.parametrize(name, [*kinds.values()] or [absent], ids=str, indirect=True)


# Only through real fixtures does pytest group a module's tests by device. With plain parameters it
# alternates between the devices, and opens the module's environments again at each change.
@pytest.fixture(scope="module")
def target(request):
    return request.param


@pytest.fixture(scope="module")
def opencl(request):
    return request.param


@pytest.fixture(scope="module")
def cuda(request):
    return request.param


def targets_of(item):
    values = item.callspec.params.values() if hasattr(item, "callspec") else ()
    return [value for value in values if isinstance(value, Target)]


@pytest.hookimpl(tryfirst=True)  # before -m looks at the marks
def pytest_collection_modifyitems(config, items):
    def on_the_driver(item):
        return any(target.driver == driver for target in targets_of(item))

    if driver := config.getoption("driver"):
        config.hook.pytest_deselected(items=[item for item in items if not on_the_driver(item)])
        items[:] = filter(on_the_driver, items)
    else:  # the quick suite takes one device of each API, so more drivers do not make it longer
        for item in items:
            if any(map(is_repeat, targets_of(item))):
                item.add_marker("slow")
    cases = defaultdict(list)
    for item in items:
        if item.get_closest_marker("sampled"):
            cases[item.parent, item.originalname, *targets_of(item)].append(item)
    for of_one_test in cases.values():
        for item in of_one_test[1:-1]:
            item.add_marker("slow")


def pytest_collection_finish():
    # Many tests call gc.collect(), which would go through all the modules and tests each time.
    gc.freeze()


@pytest.fixture(scope="session", autouse=True)
def _primary_contexts():
    """Hold each GPU's primary context, or hundreds of tests would each wait for a new one."""
    from clenv.backends.cuda.driver import primary_context

    gpus = (target for target in targets("cuda") if target.driver != "stand-in")
    held = [primary_context(ordinal) for ordinal, _ in enumerate(gpus)]
    yield
    held.clear()


@pytest.fixture
def env(shared_env, monkeypatch):
    """A module's `shared_env`, idle and with empty pools. A GPU is slow to open a new context."""
    shared_env.finish()
    shared_env.trim()
    with ExitStack() as open_profiles:
        monkeypatch.setattr("tests.races.Launches.open_profiles", open_profiles)
        yield shared_env


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Write files into a fresh working directory."""
    monkeypatch.chdir(tmp_path)

    def write(name, content):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        data = content if isinstance(content, bytes) else textwrap.dedent(content).encode()
        path.write_bytes(data)
        return path

    return write


@pytest.fixture
def library(write, monkeypatch, tmp_path):
    """Install a package with these sections in its env.yaml, and return that file's path."""
    (tmp_path / "site").mkdir()
    monkeypatch.syspath_prepend(tmp_path / "site")

    def install(name, files=None, **sections):
        contents = {"__init__.py": "", "env.yaml": yaml.safe_dump(sections, sort_keys=False)}
        for file, text in (contents | (files or {})).items():
            write(f"site/{name}/{file}", text.encode())
        importlib.invalidate_caches()
        return f"pkg://{name}/env.yaml"

    return install
