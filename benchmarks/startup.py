"""Whole processes that build programs and launch each once, beside hand-written ones."""

import argparse
import importlib.util
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from common import interleaved, platforms, report

CACHES = (
    "CLENV_CACHE_DIR",
    "POCL_CACHE_DIR",
    "CUDA_CACHE_PATH",
    "CUPY_CACHE_DIR",
    "XDG_CACHE_HOME",
)
START = "import glob, sys, numpy as np\nfiles = sorted(glob.glob('*.c[lu]'))\n"
CHECK = "\nassert np.isfinite(result).all() and result.all()"
SCRIPTS = {
    "clenv": """
import clenv
with clenv.load("env.json") as env:
    x = env.info().to_device(np.zeros(64, "f4"))
    for index in range(len(files)):
        env.kernel(index, "f")(x, 1, size=64)
    result = env.info().to_host(x)
""",
    "pyopencl": """
import pyopencl as cl, pyopencl.array
platform = next(p for p in cl.get_platforms() if p.version.strip() == sys.argv[1])
queue = cl.CommandQueue(cl.Context(platform.get_devices()[:1]))
x = cl.array.to_device(queue, np.zeros(64, "f4"))
for name in files:
    cl.Program(queue.context, open(name).read()).build().f(queue, (64,), None, x.data, np.int32(1))
result = x.get()
""",
    "CuPy": """
import cupy
x = cupy.asarray(np.zeros(64, "f4"))
for name in files:
    cupy.RawKernel(open(name).read(), "f")((1,), (64,), (x, np.int32(1)))
result = x.get()
""",
    "cuda.core": """
from cuda import core
from cuda.bindings import driver
device = core.Device()
device.set_current()
stream, result = device.create_stream(), np.zeros(64, "f4")
x = driver.cuMemAlloc(256)[1]
driver.cuMemcpyHtoD(x, result, 256)
options = core.ProgramOptions(arch="sm_%d%d" % tuple(device.compute_capability))
for name in files:
    code = core.Program(open(name).read(), "c++", options).compile("cubin")
    config = core.LaunchConfig(grid=1, block=64)
    core.launch(stream, config, code.get_kernel("f"), int(x), np.int32(1))
    stream.sync()
driver.cuMemcpyDtoH(result, x, 256)
""",
}
KERNEL_TIME = """
import clenv
with clenv.load("env.json") as env:
    assert env.info()._program.cached == (sys.argv[2] == "cached")
    info = env.info()
    x = info.to_device(np.zeros(1 << 16, "f4"))
    launch = info.kernel("f").bind(x, 4 if info.facts.type == "cpu" else 400, size=x.size)
    launch()
    with env.profile() as profile:
        for _ in range(20):
            launch()
    result = info.to_host(x)
print(next(iter(profile.stats().values())).median * 1e3)
"""


def write_lab(folder: Path, sections: dict, count: int, lines: int) -> None:
    """Write `count` different programs, and the config for them."""
    cuda = sections["platforms"]["main"]["api"] == "cuda"
    head = 'extern "C" __global__ void f(float *x' if cuda else "kernel void f(global float *x"
    item = "blockIdx.x * blockDim.x + threadIdx.x" if cuda else "get_global_id(0)"
    programs = {}
    for number in range(count):
        body = "".join(f"v = sin(v + {number}.{line}f) + cos(v);\n" for line in range(lines))
        name = f"p{number:02}.{'cu' if cuda else 'cl'}"
        loop = f"float v = x[{item}];\nwhile (n--) {{\n{body}}}\nx[{item}] = v;"
        (folder / name).write_text(f"{head}, int n) {{\n{loop}\n}}\n")
        programs[name] = {"sources": name}
    (folder / "env.json").write_text(json.dumps({**sections, "programs": programs}))


class Lab:
    """A folder of programs, and processes run in it with warm or cold caches."""

    def __init__(self, root: str, sections: dict, count: int, lines: int) -> None:
        self.folder = Path(tempfile.mkdtemp(dir=root))
        self.version = sections["platforms"]["main"]["version"]
        write_lab(self.folder, sections, count, lines)

    def run(self, caches: str, *arguments: str) -> tuple[float, float, str]:
        """Return a Python process's seconds, its peak memory in MB and its output."""
        variables = os.environ | {name: os.path.join(caches, name) for name in CACHES}  # noqa: PTH118
        variables.pop("PYTHONDONTWRITEBYTECODE", None)  # as after a normal install
        start = time.perf_counter()
        command = [sys.executable, "-W", "ignore", *arguments]
        with subprocess.Popen(
            command, cwd=self.folder, env=variables, stdout=subprocess.PIPE, text=True
        ) as child:
            output = child.stdout.read()
            _, status, usage = os.wait4(child.pid, 0)
        if status:
            raise SystemExit(f"{command} failed")
        return time.perf_counter() - start, usage.ru_maxrss / 1000, output

    def script(
        self, code: str, warm: bool, *arguments: str, ahead: bool = False
    ) -> Callable[[], tuple]:
        command = ("-c", START + code + CHECK, self.version, *arguments)
        if not warm:
            return lambda: self.run(tempfile.mkdtemp(dir=self.folder), *command)
        caches = tempfile.mkdtemp(dir=self.folder)
        if ahead:
            self.run(caches, "-m", "clenv", "build", "env.json")
        self.run(caches, *command)
        return lambda: self.run(caches, *command)

    def compare(self, names: tuple[str, ...], warm: bool, rounds: int, figure: int = 0) -> dict:
        scripts = {n: self.script(SCRIPTS[n], warm, ahead=n == "clenv") for n in names}
        return interleaved({n: lambda s=s: s()[figure] for n, s in scripts.items()}, rounds)

    def kernel_time(self, rounds: int) -> None:
        scripts = {
            "cached": self.script(KERNEL_TIME, True, "cached", ahead=True),
            "source": self.script(KERNEL_TIME, False, "source"),
        }
        times = interleaved({n: lambda s=s: float(s()[2]) for n, s in scripts.items()}, rounds)
        report("kernel from a cached binary", times, "cached", "source", "ms", 1.05)


def opencl(root: str, sections: dict, rounds: int) -> None:
    both, ten, one = ("clenv", "pyopencl"), Lab(root, sections, 10, 3), Lab(root, sections, 1, 3)
    report("10 programs after clenv build", ten.compare(both, True, rounds * 2), *both, "s", 0.8)
    report("10 programs, cold", ten.compare(both, False, rounds), *both, "s", 1.15)
    one.kernel_time(rounds)
    ours, theirs = map(statistics.median, one.compare(both, False, rounds, figure=1).values())
    verdict = "met" if ours - theirs <= 30 else "MISSED"
    print(
        f"  peak memory, one program, cold: {ours:.0f} MB against pyopencl {theirs:.0f} MB"
        f"  target +30: {verdict}"
    )


def cuda(root: str, sections: dict, rounds: int) -> None:
    if not all(map(importlib.util.find_spec, ("cupy", "cuda.core"))):
        print("  not run: the peers CuPy and cuda.core are not installed")
        return
    lab = Lab(root, sections, 16, 14)
    times = lab.compare(("clenv", "CuPy", "cuda.core"), False, rounds)
    for peer in ("CuPy", "cuda.core"):
        report(f"16 programs, cold, {os.cpu_count()} cores", times, "clenv", peer, "s", 0.25)
    report(
        "16 programs, warm",
        lab.compare(("clenv", "CuPy"), True, rounds * 2),
        "clenv",
        "CuPy",
        "s",
        0.8,
    )
    Lab(root, sections, 1, 3).kernel_time(rounds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--api", choices=("opencl", "cuda"), help="left out, both")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as root:
        for measure in (opencl, cuda):
            if arguments.api in (None, measure.__name__):
                for sections in platforms(measure.__name__):
                    measure(root, sections, arguments.rounds)


if __name__ == "__main__":
    main()
