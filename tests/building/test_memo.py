"""A file that was opened before skips validation, until anything that it rests on changes."""

import json
import os
import pickle
import re
import shutil
import sys
import threading

import pytest
from typer.testing import CliRunner

import clenv
from clenv import ConfigError, EnvBuilder
from clenv.building import cache
from clenv.cli import app
from clenv.config.loader import load_file
from tests.building.caching import folder  # noqa: F401
from tests.support import ROOT, portable, python

FILE = """
extends: ["${SITE:-site}/base.yaml", pkg://memo_lab/base.yaml]
programs:
  p:
    sources: [link/../a.cl]
    include_dirs: [~/include]
    defines: {N: 1, V: "${MEMO_VALUE:-none}"}
profiles: {debug: {programs: {p: {defines: {DEBUG: 1}}}}}
"""


def recalled(*arguments):
    return EnvBuilder.from_file(*arguments)._memo is None


def remember(*arguments):
    assert not recalled(*arguments)
    EnvBuilder.from_file(*arguments)._memo.keep()
    assert recalled(*arguments)


def memos():
    return [path for path, _ in cache.contents(".memo")]


@pytest.fixture
def lab(write, tmp_path, monkeypatch):
    if sys.platform == "win32":
        pytest.skip("needs links")
    for place, number in (("one", 1), ("two", 2)):
        write(f"{place}/a.cl", "kernel void f() {}")
        write(f"{place}/include/h.h", "")
        write(f"{place}/base.yaml", "queues: {a: }")
        write(f"{place}/memo_lab/base.yaml", f"queues: {{q{number}: }}")
        write(f"{place}/memo_lab/__init__.py", "")
    write("site/base.yaml", "queues: {s: }")
    (tmp_path / "link").symlink_to(tmp_path / "one/include")
    monkeypatch.syspath_prepend(tmp_path / "one")
    monkeypatch.setenv("HOME", str(tmp_path / "one"))
    remember(write("env.yaml", FILE).name)
    return tmp_path


def edit(path, old, new):
    """Change a file, keeping its size and date."""
    before = path.stat()
    path.write_text(path.read_text().replace(old, new))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert path.stat().st_size == before.st_size


def relink(lab):
    (lab / "link").unlink()
    (lab / "link").symlink_to(lab / "two/include")


CHANGES = {
    "the file": lambda lab, patch: edit(lab / "env.yaml", "N: 1", "N: 2"),
    "a base": lambda lab, patch: edit(lab / "site/base.yaml", "s: }", "t: }"),
    "a variable": lambda lab, patch: patch.setenv("MEMO_VALUE", "7"),
    "a variable in extends": lambda lab, patch: patch.setenv("SITE", "two"),
    "the ambient profile": lambda lab, patch: patch.setenv("CLENV_PROFILE", "debug"),
    "the home folder": lambda lab, patch: patch.setenv("HOME", str(lab / "two")),
    "a package's place": lambda lab, patch: patch.syspath_prepend(lab / "two"),
    "a link": lambda lab, patch: relink(lab),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_is_seen(lab, monkeypatch, change):
    before = EnvBuilder.from_file("env.yaml")._recipe.config
    assert before == load_file("env.yaml")
    CHANGES[change](lab, monkeypatch)
    after = EnvBuilder.from_file("env.yaml")._recipe.config
    assert after.layout != before.layout
    assert after == load_file("env.yaml")


@pytest.mark.parametrize(
    "gone", ["env.yaml", "site/base.yaml", "one/a.cl", "one/include/h.h", "one/memo_lab/base.yaml"]
)
def test_what_has_gone_is_reported_as_without_a_memo(lab, gone):
    shutil.rmtree(lab / "one/include") if gone.endswith(".h") else (lab / gone).unlink()
    with pytest.raises(ConfigError) as expected:
        load_file("env.yaml")
    with pytest.raises(ConfigError) as caught:
        EnvBuilder.from_file("env.yaml")
    assert caught.value.problems == expected.value.problems


def test_sources_are_read_each_time(lab):
    edit(lab / "one/a.cl", "f()", "g()")
    builder = EnvBuilder.from_file("env.yaml")
    assert builder._memo is None
    assert [f.text for f in builder._recipe.snapshots[0]["opencl"].files.values()] == [
        "kernel void g() {}"
    ]


def test_profiles_overrides_and_working_directories_are_kept_apart(lab, monkeypatch):
    def defines(*arguments):
        builder = EnvBuilder.from_file("env.yaml", *arguments)
        return builder._recipe.snapshots[0]["opencl"].defines

    remember("env.yaml", ["debug"])
    remember("env.yaml", (), "programs.p.defines.N=5")
    assert defines() == {"N": "1", "V": "none"}
    assert defines(iter(["debug"]))["DEBUG"] == "1"
    assert defines((), iter(["programs.p.defines.N=6"]))["N"] == "6"
    request = (lab / "env.yaml", (), ["programs.p.sources=a.cl"])
    for place in ("one", "two"):
        monkeypatch.chdir(lab / place)
        remember(*request)
        assert list(EnvBuilder.from_file(*request)._recipe.snapshots[0]["opencl"].files) == [
            f"{place}/a.cl"
        ]


def test_another_release_validates_for_itself(lab, tmp_path):
    shutil.copytree(ROOT / "clenv", tmp_path / "copy/clenv")
    code = "import clenv; print(clenv.EnvBuilder.from_file('env.yaml')._memo is None)"
    paths = os.pathsep.join([str(tmp_path / "copy"), str(lab / "one"), *sys.path])
    assert python(code, env={"PYTHONPATH": paths}) == "True\n"
    with (tmp_path / "copy/clenv/config/values.py").open("a") as stream:
        stream.write("# changed\n")
    assert python(code, env={"PYTHONPATH": paths}) == "False\n"


@pytest.mark.parametrize("damage", [lambda data: b"", lambda data: data.replace(b"none", b"nine")])
def test_a_damaged_memo_is_passed_over(lab, damage):
    (path,) = memos()
    path.write_bytes(damage(path.read_bytes()))
    remember("env.yaml")
    assert EnvBuilder.from_file("env.yaml")._recipe.config == load_file("env.yaml")


def test_a_memo_runs_no_python(lab):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(lab / "made"),)

    (path,) = memos()
    cache.store_memo(cache.Entry(path.stem, {}, (pickle.dumps(Trap()),)))
    assert not recalled("env.yaml")
    assert not (lab / "made").exists()


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_pipe_is_read_once(tmp_path):
    os.mkfifo(pipe := tmp_path / "env.yaml")
    for name in ("a", "b"):
        writer = threading.Thread(target=pipe.write_text, args=(f"handles: {{{name}: }}",))
        writer.start()
        builder = EnvBuilder.from_file(pipe)
        writer.join()
        builder._memo.keep()
        assert builder.build(lazy=True).handle_names == (name,)


def test_only_opening_and_building_ahead_write_one(target, write):
    file = write("env.json", json.dumps(target.sections))
    EnvBuilder.from_file(file).plan()
    env = clenv.load(file, lazy=True)
    assert CliRunner().invoke(app, ["validate", str(file)]).exit_code == 0
    assert not memos()
    with env:
        assert env.info().api == target.api
    assert recalled(file)
    assert CliRunner().invoke(app, ["cache", "clear"]).exit_code == 0
    assert not list(cache.folder().iterdir())
    assert CliRunner().invoke(app, ["build", str(file)]).exit_code == 0
    assert recalled(file)


def test_memos_keep_to_their_share_and_displace_no_program(write, monkeypatch):
    monkeypatch.setenv("CLENV_CACHE_SIZE", "640 kB")
    program = cache.Entry("0" * 64, {}, (bytes(639_000),))
    cache.store(program)
    write("env.yaml", "")
    for number in range(30):
        EnvBuilder.from_file("env.yaml", (), [f"queues.q{number}={{}}"])._memo.keep()
    assert 5_000 < sum(path.stat().st_size for path in memos()) <= 10_000
    assert cache.fetch(program.key) == program


def test_there_is_none_with_the_cache_off_or_unwritable(write, monkeypatch):
    remember(write("env.yaml", ""))
    monkeypatch.setenv("CLENV_CACHE_SIZE", "0")
    assert not recalled("env.yaml")
    monkeypatch.delenv("CLENV_CACHE_SIZE")
    monkeypatch.setenv("CLENV_CACHE_DIR", str(write("a file", "") / "cache"))
    EnvBuilder.from_file("env.yaml")._memo.keep()
    assert not recalled("env.yaml")


def test_loading_looks_outside_only_where_a_memo_can_see():
    ways = r"os\.(environ|getenv|path)|\.(exists|is_file|is_dir|read_\w+|open|anchor|locate)\("
    looking = {
        p.name for p in (ROOT / "clenv/config").glob("*.py") if re.search(ways, p.read_text())
    }
    assert looking == {"outside.py", "files.py", "finding.py"}


def test_a_warm_start_imports_neither_pydantic_nor_yaml(target, write):
    settings = {"schedule": "yield", "cache_config": "l1", "limits": {"stack_size": 2048}}
    sections = {
        **target.sections,
        "contexts": {"lab": {"cuda": settings}},
        "programs": {"p": portable("KERNEL add(GLOBAL float *x) { x[ID(0)] += 1; }")},
    }
    sections["devices"]["worker"]["where"] = {"max_work_group_size": ">= 2"}
    write("env.json", json.dumps(sections))
    code = """
        import pickle, sys, clenv, numpy as np
        with clenv.load("env.json") as env:
            info = pickle.loads(pickle.dumps(env.info()))
            x = info.to_device(np.ones(1, "f4"))
            info.kernel("add")(x, size=1)
            print(info.to_host(x), sorted({"pydantic", "yaml"} & sys.modules.keys()))
            print(type(info.facts) is clenv.DeviceFacts, env.provenance()["fingerprint"])
    """
    cold, warm = python(code).splitlines(), python(code).splitlines()
    assert (cold[0], warm[0]) == ("[2.] ['pydantic', 'yaml']", "[2.] []")
    assert cold[1] == warm[1]
    assert warm[1].startswith("True ")


def test_a_user_with_no_home_needs_no_cache(target, write, monkeypatch):
    def homeless(name):
        raise RuntimeError("could not determine the home directory")

    monkeypatch.delenv("CLENV_CACHE_DIR")
    monkeypatch.setattr("platformdirs.user_cache_path", homeless)
    with clenv.load(write("env.json", json.dumps(target.sections))) as env:
        assert env.info().api == target.api
    assert "Set CLENV_CACHE_DIR" in CliRunner().invoke(app, ["build", "env.json"]).output


@pytest.mark.parametrize("place", range(3))
def test_text_of_a_class_that_cannot_be_stored_gets_none(target, write, place):
    class Local(str):
        pass

    write("env.json", json.dumps({**target.sections, "profiles": {"a": {}}}))
    request = ["env.json", "a", "queues.q={}"]
    request[place] = Local(request[place])
    clenv.load(*request).close()
    assert not memos()


def test_only_its_owner_can_read_one(lab):
    assert [path.stat().st_mode & 0o777 for path in memos()] == [0o600]
