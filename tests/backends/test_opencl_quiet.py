"""A compiler's count of warnings stays off standard error, and nothing else does."""

import json
import sys
import textwrap
import time

import pytest

from tests.support import run

START = """
import json, os, subprocess, sys, threading, time, clenv
from clenv.backends.opencl.quiet import without_counts

def until(test):
    for _ in range(6000):
        if test():
            return
        time.sleep(0.01)
    raise AssertionError("it never happened")

def beside():
    threading.Thread(target=threading.Event().wait, daemon=True).start()
"""
threads = pytest.mark.skipif(sys.platform == "win32", reason="needs flock")


def stderr_of(code, *arguments):
    result = run(sys.executable, "-c", START + textwrap.dedent(code), *arguments)
    assert (result.returncode, result.stdout) == (0, ""), result.stderr
    return result.stderr


@pytest.mark.parametrize("first", ["", pytest.param("beside()", marks=threads)])
def test_a_build_with_warnings_prints_nothing_and_hides_nothing_else(opencl, first):
    code = f"""
        {first}
        count = threading.active_count()
        clenv.EnvBuilder.from_dict(json.loads(sys.argv[1])).build()
        with without_counts():
            for word in b"2| warning|s| and |1| error| generated|.\\n".split(b"|"):
                os.write(2, word)
                time.sleep(0.06)
            os.write(2, b"the driver's own words\\n1 warning")
        assert threading.active_count() == count
    """
    source = f"#warning {time.time_ns()}\nkernel void f(int x) {{}}"  # new to the driver's cache
    config = json.dumps({**opencl.sections, "programs": {"p": {"source": source}}})
    assert stderr_of(code, config) == "the driver's own words\n1 warning"


@threads
def test_other_threads_are_heard_during_a_build(tmp_path):
    code = """
        real = open(sys.argv[1], "w")
        os.dup2(real.fileno(), 2)
        beside()
        with without_counts():
            os.write(2, b"\\r 50%")
            until(lambda: os.path.getsize(sys.argv[1]) == 5)
        assert os.path.sameopenfile(2, real.fileno())
    """
    stderr_of(code, tmp_path / "log")
    assert (tmp_path / "log").read_bytes() == b"\r 50%"


@threads
def test_a_child_that_is_started_during_a_build_is_heard_after_it():
    code = """
        beside()
        child = "import sys; sys.stdin.read(); sys.stderr.write('late')"
        with without_counts():
            process = subprocess.Popen([sys.executable, "-c", child], stdin=subprocess.PIPE)
        os.write(2, b"early ")
        process.communicate()
        until(lambda: threading.active_count() == 2)
    """
    assert stderr_of(code) == "early late"


@threads
def test_builds_that_overlap_lose_no_line_and_leave_no_file_open():
    code = """
        def work(name):
            for number in range(100):
                with without_counts():
                    os.write(2, b"1 warning generated.\\n%d %d\\n" % (name, number))
        before = os.fstat(2), os.listdir("/dev/fd")
        workers = [threading.Thread(target=work, args=(name,)) for name in range(8)]
        [worker.start() for worker in workers]
        [worker.join() for worker in workers]
        until(lambda: threading.active_count() == 1)
        assert os.path.samestat(before[0], os.fstat(2)) and before[1] == os.listdir("/dev/fd")
    """
    lines = [f"{name} {number}" for name in range(8) for number in range(100)]
    assert sorted(stderr_of(code).splitlines()) == sorted(lines)


@threads
def test_a_redirection_that_another_thread_makes_meanwhile_is_respected(tmp_path):
    code = """
        beside()
        with without_counts():
            saved, log = os.dup(2), open(sys.argv[1], "w")
            os.dup2(log.fileno(), 2)
        os.write(2, b"to the log")
        os.dup2(saved, 2)
        os.write(2, b"back again")
    """
    assert stderr_of(code, tmp_path / "log") == "back again"
    assert (tmp_path / "log").read_text() == "to the log"
