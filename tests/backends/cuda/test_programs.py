"""Binaries, linking, JIT options and variables, each shown by its effect on a GPU."""

import shutil

import numpy as np
import pytest

from clenv import BuildError, JitOptions, LaunchError
from tests.cuda_code import CALLER, HUNGRY, TWICE, nvrtc_output
from tests.support import run


@pytest.fixture(scope="module")
def info(cuda):
    with cuda.build() as env:
        yield env.info()


@pytest.fixture
def binary(info, tmp_path):
    """Make a binary for this GPU. nvcc makes the fatbins."""
    capability = info.facts.compute_capability

    def make(source, kind, *options):
        if not kind.startswith("fatbin"):
            return nvrtc_output(source, kind, *options, capability=capability)
        if not shutil.which("nvcc"):
            pytest.skip("needs nvcc")
        (tmp_path / "a.cu").write_text(source)
        code = "compute" if kind == "fatbin-of-ptx" else "sm"
        target = "-gencode=arch=compute_{0}{1},code={2}_{0}{1}".format(*capability, code)
        assert run("nvcc", "-fatbin", target, *options, "a.cu", cwd=tmp_path).returncode == 0
        return (tmp_path / "a.fatbin").read_bytes()

    return make


def applied(info, start=20):
    x = info.to_device(np.array([start], np.float32))
    info.kernel("f")(x, size=1)
    return info.to_host(x)[0]


@pytest.mark.parametrize(
    ("kind", "suffix"), [("PTX", "ptx"), ("CUBIN", "cubin"), ("fatbin", "fatbin")]
)
def test_binaries_load_from_files(info, binary, write, kind, suffix):
    source = "__global__ void add(float *x, float by) { *x += by; }"
    loaded = info.compile(binary=write(f"k.{suffix}", binary(source, kind)))
    add, x = loaded.kernel("add"), info.to_device(np.ones(1, np.float32))
    assert (loaded.kernel_names, add.signature) == (("add",), None)
    add(x, np.float32(2), size=1)
    assert info.to_host(x)[0] == 3
    with pytest.raises(LaunchError, match="numpy scalar"):
        add(x, 2.0, size=1)


@pytest.mark.parametrize("kind", ["source", "PTX", "fatbin-of-ptx"])
def test_a_register_cap_lowers_the_register_count(info, binary, kind):
    code = {"source": HUNGRY} if kind == "source" else {"binary": binary(HUNGRY, kind)}
    options = JitOptions(max_registers=32)
    free, capped = info.compile(cuda=code), info.compile(cuda={**code, "jit": options})
    assert free.kernel("f").attributes["num_regs"] > 64
    assert capped.kernel("f").attributes["num_regs"] <= 32
    assert free.jit_report.threads_per_block < capped.jit_report.threads_per_block == 1024
    assert capped.jit_report.wall_time_ms > 0


@pytest.mark.parametrize("kind", ["source", "PTX"])
def test_block_options_take_effect(info, binary, kind):
    def most(source, **options):
        code = {"source": source} if kind == "source" else {"binary": binary(source, kind)}
        return info.compile(cuda={**code, "jit": options}).kernel("f").max_group_size

    own = "sm_{}{}".format(*info.facts.compute_capability)
    bounded = "__global__ void __launch_bounds__(256) f(float *x) { *x = 1; }"
    assert (
        most(HUNGRY, threads_per_block=1024)
        == most(HUNGRY, threads_per_block=1024, target=own)
        == 1024
    )
    assert most(HUNGRY, max_threads_per_block=64) == 64
    assert most(bounded, max_threads_per_block=64, override_directives=True) == 64


def test_one_collection_gives_each_build_its_own_log(info, binary):
    options = JitOptions(verbose=True)
    # The driver's own cache has no log, so these must be new to it.
    names = [f"k{np.random.default_rng().integers(1 << 60)}" for _ in range(2)]
    ptx = [binary(f'extern "C" __global__ void {name}() {{}}', "PTX") for name in names]
    logs = [info.compile(cuda={"binary": code, "jit": options}).jit_report.info_log for code in ptx]
    assert [[name in log for name in names] for log in logs] == [[True, False], [False, True]]


def test_bad_ptx_gives_the_error_log(info, binary):
    with pytest.raises(BuildError) as caught:
        info.compile(cuda={"binary": binary(HUNGRY, "PTX").replace(b"ret;", b"oops;")})
    assert "oops" in caught.value.log


def test_options_cannot_apply_to_a_fatbins_machine_code(info, binary):
    with pytest.raises(BuildError, match="fatbin has machine code"):
        info.compile(cuda={"binary": binary(HUNGRY, "fatbin"), "jit": {"max_registers": 32}})


@pytest.mark.parametrize("kind", ["source", "lto", "PTX", "CUBIN", "LTOIR", "fatbin"])
def test_two_linked_units_compute_the_right_value(info, binary, kind):
    unit = {"source": TWICE}
    if kind not in ("source", "lto"):
        unit = {"binary": binary(TWICE, kind, "-dlto" if kind == "LTOIR" else "-rdc=true")}
    assert (
        applied(info.compile(cuda={"source": CALLER, "link": [unit], "lto": kind == "lto"})) == 41
    )


def test_the_device_runtime_lets_a_kernel_launch_another(info):
    source = """
        __global__ void child(float *x) { atomicAdd(x, 1.0f); }
        __global__ void f(float *x) { child<<<2, 3>>>(x); }
    """
    built = info.compile(cuda={"source": source, "device_runtime": True})
    assert built.kernel_names == ("child", "f")
    assert applied(built) == 26


def test_global_symbols_bind_extern_variables(info):
    source = "extern __device__ float table[]; __global__ void f(float *x) { *x = table[1]; }"
    for value in (7, 8):
        table = info.to_device(np.array([0, value], np.float32))
        jit = {"global_symbols": {"table": table.ptr}}
        assert applied(info.compile(cuda={"source": source, "jit": jit})) == value
    with pytest.raises(BuildError, match="global_symbols lacks. It has other"):
        applied(
            info.compile(cuda={"source": source, "jit": {"global_symbols": {"other": table.ptr}}})
        )


def test_globals_and_constants_are_read_and_written(info):
    built = info.compile(
        source="""
        __constant__ float weights[3];
        namespace lab { __device__ int calls = 5; }
        __global__ void f(float *x) { *x = weights[0] + weights[2]; ++lab::calls; }
        """
    )
    module = built.program
    module.write_global("weights", np.array([1, 2, 3], np.float32))
    module.write_global("weights", np.float32(10), offset=8)
    assert applied(built) == 11
    assert module.read_global("lab::calls", np.int32).tolist() == [6]
    for name, values, message in (
        ("weights", np.ones(3), "12 bytes, and was given 24"),
        ("weights", [1, 2, 3], "numpy data"),
        ("wieghts", np.ones(3, "f4"), "no variable 'wieghts'"),
    ):
        with pytest.raises(LaunchError, match=message):
            module.write_global(name, values)


def test_dynamic_shared_memory_may_pass_48_kib(info):
    kernel = info.compile(
        source="""
        __global__ void f(unsigned *out) { asm("mov.u32 %0, %%dynamic_smem_size;" : "=r"(*out)); }
        """
    ).kernel("f")
    out, seen = info.empty(1, np.uint32), []
    for size in (0, 60_000):
        kernel.shared = size
        for _ in range(2):
            kernel(out, size=1)
            seen.append(info.to_host(out)[0])
    kernel(out, size=1, shared=16)
    assert [*seen, info.to_host(out)[0]] == [0, 0, 60_000, 60_000, 16]
