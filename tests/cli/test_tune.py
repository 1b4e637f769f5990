"""`clenv tune`, with real child processes and drivers."""

import json
import shutil
import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from clenv import ConfigError, DeviceFacts, load
from clenv.programs.sources.loading import load_file
from clenv.replay.cases_file import CasesFile
from clenv.replay.tune import search
from clenv.replay.tune.space import spaces_of
from clenv.replay.verify import jobs
from clenv.replay.verify.comparison import Tolerance
from clenv.runtime.builder import read_recipe
from tests.replay.kernels import device_ref
from tests.support import CPU_PLATFORM, ROOT, need, resolved, run

PROGRAM = """
    sources: [sim.cl]
    defines: {TX: 4, WAY: SLOW}
    launch: {turn: {group: TX, exact: false}}
"""
CONFIG = f"platforms: {{p: {{api: opencl, name: {CPU_PLATFORM}}}}}\nprograms:\n  sim:" + PROGRAM
# Each way but the first two is a fault. `turn` is right only in groups of TX, and on fresh data.
SOURCE = """
#include <clenv.h>
enum { SLOW, FAST, WRONG, NEAR, OVERRUN, CRASH, HANG };

KERNEL void turn(GLOBAL float *x, int n) {
    const int i = get_group_id(0) * TX + get_local_id(0);
    if (i >= n + (WAY == OVERRUN)) return;
    for (volatile int wait = 0; wait < (WAY == SLOW) * 50000 || WAY == HANG; wait += WAY != HANG);
    if (WAY == CRASH || (i < n && x[i] != 1)) x[(size_t)n << 40] = 0;
    if (WAY != WRONG || i) x[i] += WAY == NEAR ? 2.0000002f : 2;
}
KERNEL void idle(GLOBAL float *x) {}
"""
TUNE = ("tune", "env.yaml", "--cases", "run.cases")


@pytest.fixture
def captured(write):
    """Return the function that writes a config with a space, and captures one launch."""
    need("opencl")
    write("sim.cl", SOURCE)

    def capture(space, kernel="turn", defines=None, **options):
        write("env.yaml", f"{CONFIG}    tune: {space}\n")
        with load("env.yaml") as env, env.capture("run.cases"):
            info = env.info().specialize(defines) if defines else env.info()
            arguments = (info.to_device(np.ones(99, np.float32)), 99)[: 1 + (kernel == "turn")]
            info.kernel(kernel)(*arguments, size=99, **options)

    return capture


def found(result):
    return json.loads(result.stdout)["programs"]["sim"]


def extend(stem="env"):
    file = Path(f"{stem}.yaml")
    file.write_text(f"extends: [{stem}.tuned.yaml]\n{file.read_text()}")


@pytest.mark.slow
def test_faulty_candidates_are_listed_and_the_search_goes_on(clenv, captured):
    captured("{WAY: [WRONG, NEAR, OVERRUN, CRASH, HANG, UNKNOWN, FAST]}")
    result = clenv(*TUNE, "--timeout", 8, "--json", "--graph", "times.svg")
    assert result.exit_code == 0, result.output
    failed = {one["defines"]["WAY"]: one for one in found(result)["failed"]}
    assert {way: one["status"] for way, one in failed.items()} == {
        "WRONG": "differs",
        "NEAR": "differs",
        "OVERRUN": "out_of_bounds",
        "CRASH": "crashed",
        "HANG": "hung",
        "UNKNOWN": "failed",
    }
    assert "UNKNOWN" in failed["UNKNOWN"]["detail"]
    assert [one["defines"]["WAY"] for one in found(result)["ranking"]] == ["FAST", "SLOW"]
    assert found(result)["winner"]["gain"] > 2
    assert found(result)["cautions"][0].endswith("not checked: idle.")
    assert "out of bounds" in Path("times.svg").read_text()


@pytest.mark.slow
def test_the_group_follows_the_candidate_and_the_winner_applies(clenv, captured, monkeypatch):
    # In batches, as for a compiler that gains from threads.
    monkeypatch.setattr(search, "traits", lambda _: SimpleNamespace(compiler_in_driver=False))
    captured("{TX: [8, 1000000], WAY: [NEAR]}")
    result = clenv(*TUNE, "--ulps", 1)
    assert result.exit_code == 0, result.output
    assert "TX=8, WAY=NEAR is" in result.stdout
    assert "is too large" in result.stdout
    assert result.stdout.endswith("add env.tuned.yaml to the end of `extends` in env.yaml.\n")
    extend()
    with load("env.yaml") as env:
        assert env.info().defines == {"TX": "8", "WAY": "NEAR"}

    # The new present settings differ from what was captured, and nothing else works.
    before = Path("env.tuned.yaml").read_bytes()
    result = clenv(*TUNE)
    assert (result.exit_code, "No settings work" in result.stdout) == (1, True), result.output
    assert Path("env.tuned.yaml").read_bytes() == before


@pytest.mark.slow
def test_no_group_is_tried_that_outgrows_the_local_memory_of_the_call(clenv, write):
    need("opencl")
    from pyopencl import LocalMemory

    source = """kernel void turn(global float *x, local float *tile) {
        tile[get_local_id(0)] = x[get_global_id(0)];
        barrier(CLK_LOCAL_MEM_FENCE);
        x[get_global_id(0)] += tile[TX - 1 - get_local_id(0)];
    }"""
    write("sim.cl", source)
    write("env.yaml", f"{CONFIG.replace(', WAY: SLOW', '')}    tune: {{TX: [2, 8]}}\n")
    with load("env.yaml") as env, env.capture("run.cases"):
        info = env.info()
        info.kernel("turn")(info.to_device(np.ones(64, np.float32)), LocalMemory(16), size=64)
    result = found(clenv(*TUNE, "--json"))
    assert sorted(one["defines"]["TX"] for one in result["ranking"]) == ["2", "4"]
    (failed,) = result["failed"]
    assert failed["defines"] == {"TX": "8"} and "local memory for a group of" in failed["detail"]


def test_a_budget_starts_with_the_present_settings_which_need_no_entry(clenv, captured):
    captured("{TX: [8, 16], WAY: [FAST, WRONG]}")
    result = found(clenv(*TUNE, "--budget", 0, "--json"))
    assert result["winner"]["defines"] == result["present"] == {"TX": "4", "WAY": "SLOW"}
    assert (len(result["ranking"]), result["untried"], result["entry"]) == (1, 4, None)
    assert not Path("env.tuned.yaml").exists()


@pytest.mark.slow
@pytest.mark.parametrize(("options", "refused"), [({}, ["8"]), ({"exact": False}, [])])
def test_a_candidate_is_out_if_the_programs_call_would_be_refused(clenv, write, options, refused):
    need("opencl")
    write("sim.cl", SOURCE)
    config = CONFIG.replace(", exact: false", "").replace("TX: 4", "TX: 3")
    write("env.yaml", config + "    tune: {TX: [8, 9], WAY: [FAST]}")
    with load("env.yaml") as env, env.capture("run.cases"):
        x = env.info().to_device(np.ones(99, np.float32))
        env.info().kernel("turn")(x, 99, size=99, **options)
    result = found(clenv(*TUNE, "--json"))
    assert [one["defines"]["TX"] for one in result["failed"]] == refused
    for one in result["failed"]:
        assert "size=99 is not a multiple of group=8, so 5 extra" in one["detail"]
        assert "`exact: false`" in one["detail"]
    assert ("divides the captured sizes" in "".join(result["cautions"])) == bool(refused)
    extend()
    with load("env.yaml") as env:
        assert env.info().defines["WAY"] == "FAST"
        env.info().kernel("turn")(env.info().to_device(np.ones(99, "f4")), 99, size=99, **options)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("present", "exact", "refused"), [(4, "true", []), (3, "false", []), (3, "true", ["8"])]
)
def test_a_rounded_case_of_the_first_release_is_tuned(clenv, present, exact, refused):
    need("opencl")
    shutil.copytree(ROOT / "tests" / "reproducing" / "rounded1", ".", dirs_exist_ok=True)
    Path("env.yaml").write_text(Path("env.yaml").read_text().replace("TX: 4", f"TX: {present}"))
    result = clenv(*TUNE, "--set", f"programs.step.launch.bump.exact={exact}", "--json")
    assert result.exit_code == 0, result.output
    failed = json.loads(result.stdout)["programs"]["step"]["failed"]
    assert [one["defines"]["TX"] for one in failed] == refused


def test_a_grid_is_tuned_only_if_the_kernel_checks_its_bounds(captured):
    captured("{TX: [8]}")

    def tuned(*overrides):
        recipe = read_recipe("env.yaml", (), overrides)
        (space,), _ = spaces_of(recipe, CasesFile(Path("run.cases")))
        (one,) = space.jobs
        by_grid = replace(one, case=one.case.model_copy(update={"grid": (25,), "size": (100,)}))
        settings = resolved(recipe.config, 0, "cuda", DeviceFacts(name="GPU"))
        return replace(space, jobs=(by_grid,)).on_device(settings)

    assert "its call has grid=" in tuned().cautions(["turn"])[0]
    with pytest.raises(ConfigError, match="called with grid=, so a larger TX would run more"):
        tuned("programs.sim.launch.turn.exact=true")


@pytest.mark.slow
def test_a_call_with_its_own_group_is_refused(clenv, captured):
    captured("{TX: [8]}", group=4)
    result = clenv(*TUNE)
    assert result.exit_code == 2
    assert "'turn' was called with group=(4,), which would not follow TX. Remove" in result.stderr


@pytest.mark.slow
def test_what_cannot_be_tuned_is_refused(clenv, captured, write):
    captured("{TX: [8]}", kernel="idle")
    write("plain.yaml", CONFIG)
    write("other.yaml", CONFIG.replace("sim:", "other:") + "    tune: {TX: [8]}")
    for words, message in {
        TUNE: "Kernel idle: no captured launch of it changed anything",
        ("tune", "plain.yaml", *TUNE[2:]): "no program has 'tune'",
        ("tune", "other.yaml", *TUNE[2:]): "no launch of program 'other'",
        (*TUNE[:3], "lost.cases"): "lost.cases: there is no such file",
        ("tune", "a.clenv", *TUNE[2:]): "Tune the config that it was packed from",
        (*TUNE, "--graph", "a.png"): "does not end in .svg",
        (*TUNE, "--graph", "lost/a.svg"): "there is no folder lost",
        (*TUNE, "--budget", "nan"): "--budget",
    }.items():
        result = clenv(*words)
        assert (result.exit_code, message in result.stderr) == (2, True), result.output


def test_specialize_still_wins_over_a_candidate(captured):
    captured("{TX: [8], WAY: [WRONG]}", defines={"WAY": "FAST"})
    (space,), _ = spaces_of(read_recipe("env.yaml", (), ()), CasesFile(Path("run.cases")))
    (job,) = space.jobs_with({"TX": "8", "WAY": "WRONG"})
    assert job.defines == {"TX": "8", "WAY": "FAST"}
    assert "it gets WAY from specialize()" in space.cautions(["turn"])[0]


@pytest.mark.slow
def test_an_interrupt_keeps_the_entries_of_earlier_programs(clenv, captured, write, monkeypatch):
    space = "    tune: {WAY: [FAST]}\n"
    write("env.yaml", f"{CONFIG}{space}  later:{PROGRAM}{space}")
    with load("env.yaml") as env, env.capture("run.cases"):
        for info in (env.info_at(program=0), env.info_at(program=1)):
            info.kernel("turn")(info.to_device(np.ones(99, np.float32)), 99, size=99)
    whole = search.TuneSearch.run

    def interrupted(self, deadline):
        if Path("env.tuned.yaml").exists():
            raise KeyboardInterrupt
        return whole(self, deadline)

    monkeypatch.setattr(search.TuneSearch, "run", interrupted)
    assert clenv(*TUNE).exit_code == 130
    extend()
    with load("env.yaml") as env:
        assert [env.info_at(program=n).defines["WAY"] for n in (0, 1)] == ["FAST", "SLOW"]


@pytest.mark.slow
def test_candidates_built_together_are_judged_and_timed_as_their_own(target, write):
    write("sim.cl", SOURCE)
    write("sim.yaml", f"programs:\n  sim:{PROGRAM}    tune: {{TX: [8]}}")
    write("env.json", json.dumps({"extends": "sim.yaml", **target.sections}))
    sizes = {"grid": 25} if target.api == "cuda" else {"size": 99}
    with (
        load("env.json", overrides=["programs.sim.defines.WAY=FAST"]) as env,
        env.capture("run.cases"),
    ):
        env.info().kernel("turn")(env.info().to_device(np.ones(99, np.float32)), 99, **sizes)
    (space,), _ = spaces_of(read_recipe("env.json", (), ()), CasesFile(Path("run.cases").resolve()))
    space = space.on_device(resolved(load_file("env.json"), 0, target.api, target.facts))
    ways = ["FAST", "WRONG", "UNKNOWN"]
    fast, wrong, _ = replay_jobs = [space.jobs_with({"TX": "2", "WAY": way})[0] for way in ways]
    ref = device_ref(target)
    # As in `tune`, an OpenCL driver builds one candidate at a time.
    for batch in [replay_jobs] if target.api == "cuda" else [[job] for job in replay_jobs]:
        search.build_together(batch, ref)
    assert jobs.judge(wrong, ref, Tolerance()).status == "differs"
    assert min(search.time_briefly(fast, ref)) > 0
    assert np.shape(search.time_interleaved(fast, ref, [fast], 3)) == (2, 3)
    assert jobs.judge(fast, ref, Tolerance()).status == "identical"
    assert ("grid=" in "".join(space.cautions(["turn"]))) == ("grid" in sizes)


@pytest.mark.slow
def test_the_example_is_tuned_beside_another_machines_entry_under_one_lock(clenv, write):
    need("opencl")
    shutil.copytree(ROOT / "examples" / "stencil", ".", dirs_exist_ok=True)
    here = {"CLENV_DEVICE": "api=opencl"}
    # The other machine's GPU gets a made-up name, because the tests may be running on an H200.
    h200 = (ROOT / "tests" / "devices" / "machines" / "h200.json").read_text()
    node = write("node.json", h200.replace("H200", "Elsewhere"))
    entry = "node: {when: {name: Elsewhere}, defines: {TX: 48, TY: 6}}"
    write("clenv.tuned.yaml", f"programs: {{stencil: {{per_device: {{{entry}}}}}}}")
    extend("clenv")
    result = run(sys.executable, "main.py", 37, env=here | {"CLENV_CAPTURE": "run.cases"})
    assert result.stdout.endswith("It agrees with numpy.\n"), result.stderr
    # Present settings that no device can launch, so that the winner is certain.
    Path("clenv.yaml").write_text(Path("clenv.yaml").read_text().replace("TX: 16", "TX: 65536"))
    space = ["--set=programs.stencil.tune.TX=[24]", "--set=programs.stencil.tune.TY=[2]"]
    result = run(sys.executable, "-m", "clenv", "tune", "--cases", "run.cases", *space, env=here)
    assert "TX=24, TY=2 is the fastest that works" in result.stdout, result.stdout + result.stderr
    assert "To use it" not in result.stdout

    for words in (["--inventory", node], []):
        assert run(sys.executable, "-m", "clenv", "lock", *words, env=here).returncode == 0
    with load(locked=True, device="api=opencl") as env:
        assert env.info().defines == {"RADIUS": "4", "TX": "24", "TY": "2"}
    assert "TX=48" in clenv("plan", "--inventory", node).stdout
    assert "Tiles of 24 by 2" in run(sys.executable, "main.py", 50, env=here).stdout


def test_specialize_wins_also_with_the_files_own_value(captured):
    captured("{TX: [8]}", defines={"TX": 4})
    (space,), _ = spaces_of(read_recipe("env.yaml", (), ()), CasesFile(Path("run.cases")))
    assert space.jobs_with({"TX": "8"})[0].defines == {"TX": "4"}
    assert "it gets TX from specialize()" in space.cautions(["turn"])[0]


def test_a_winner_under_a_profile_is_said_to_serve_the_others(captured):
    captured("{TX: [8]}\nprofiles: {big: }")
    file = CasesFile(Path("run.cases"))
    plain, big = (spaces_of(read_recipe("env.yaml", p, ()), file)[0][0] for p in ([], ["big"]))
    assert plain.cautions(["turn"]) == []
    assert "only with profile big" in big.cautions(["turn"])[0]
