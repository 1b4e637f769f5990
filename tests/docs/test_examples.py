"""The manual's examples run, and print what it says that they print."""

import importlib.util
import json
import re
import shlex
import shutil
import sys
from pathlib import Path

import jsonschema
import pytest
import yaml

from clenv.cli.starter import FILES
from tests.docs.pages import PAGES, blocks
from tests.support import NEEDS, ROOT, need, run

NODE = ROOT / "tests" / "planning" / "machines" / "h200.json"

# What a page leaves to its reader: code to put before its own, and after.
SCALER = """
import json
from pathlib import Path
import numpy as np
import clenv

def run(env):
    info = env.info()
    info.kernel("scale")(info.to_device(np.ones(4, np.float32)), 2, size=4)
"""
AROUND = {
    "profiling.md": (
        SCALER + "env = clenv.load()\nimages, smooth = [env, env], run",
        "assert profile.stats()['scale'].count == 2",
    ),
    "reproducing.md": (SCALER, "assert json.loads(Path('run.json').read_text())['fingerprint']"),
    "sharing.md": (
        "import numpy as np",
        "if __name__ == '__main__':\n    assert run([np.ones(1, np.float32)]) == [2]",
    ),
    "testing.md": ("import clenv", "test_scale(clenv.load())"),
}
# The commands of these pages act on files that they only describe. tests/cli runs such commands.
SKETCHES = {"benchmarks.md", "cache.md", "devices.md", "layers.md", "reproducing.md"}


def commands(page, block):
    if block.language != "sh" or page.name in SKETCHES:
        return []
    return [line for line in block.text.splitlines() if line.startswith("clenv ")]


def is_script(block):
    return block.language == "python" and not block.file


def cases():
    for page in PAGES:
        runnable = [block for block in blocks(page) if is_script(block) or commands(page, block)]
        for needs in sorted({block.needs for block in runnable}):
            yield pytest.param(page, needs, id="-".join((page.stem, *needs)))


def clenv(line):
    words, _, target = line.partition(" > ")
    result = run(sys.executable, "-m", *shlex.split(words, comments=True))
    assert result.returncode == 0, f"{line}\n{result.stdout}{result.stderr}"
    if target:
        Path(target).write_text(result.stdout, encoding="utf-8")


def write_files(page, write):
    if not any("clenv init" in commands(page, block) for block in blocks(page)):
        for name, text in {**FILES, "env.yaml": FILES["clenv.yaml"]}.items():
            write(name, text)
        shutil.copy(NODE, "node.json")
    for block in blocks(page):
        if block.file:
            write(block.file, block.text)


@pytest.mark.parametrize(("page", "needs"), list(cases()))
def test_a_page_runs(page, needs, write):
    for name in ("opencl", *needs):
        if name in NEEDS:
            need(name)
        elif not importlib.util.find_spec(name):
            pytest.skip(f"needs {name}")
    write_files(page, write)
    chosen = [block for block in blocks(page) if block.needs in ((), needs)]
    for block in chosen:
        for line in commands(page, block):
            clenv(line)

    code = "\n".join(block.text for block in chosen if is_script(block))
    before, after = AROUND.get(page.name, ("", ""))
    result = run(sys.executable, write("page.py", f"{before}\n{code}\n{after}\n"))
    assert result.returncode == 0, result.stderr
    printed = iter(result.stdout.splitlines())
    for line in re.findall(r"^ *print\(.*\)  # (.*)$", code, re.MULTILINE):
        assert line in printed, result.stdout


@pytest.mark.parametrize("name", ["cuda.md", "linking.md", "tutorial.md"])
def test_a_pages_cuda_compiles_with_no_gpu(name, write):
    need("nvrtc")
    page = ROOT / "docs" / name
    for file, text in FILES.items():
        write(file, text)
    write_files(page, write)
    (config,) = (block.file for block in blocks(page) if block.language == "yaml")
    clenv(f"clenv build {config} --inventory {shlex.quote(str(NODE))}")


def test_every_yaml_block_fits_the_schema():
    schema = json.loads((ROOT / "schemas" / "config.schema.json").read_text(encoding="utf-8"))
    validator = jsonschema.Draft7Validator(schema)
    mistakes = [
        (page.name, error.message)
        for page in PAGES
        for block in blocks(page)
        if block.language == "yaml"
        for error in validator.iter_errors(yaml.safe_load(block.text.replace("!reset", "")) or {})
    ]
    assert not mistakes


def test_the_tutorial_quotes_the_real_refusal(write):
    need("opencl")
    page = ROOT / "docs" / "tutorial.md"
    clenv("clenv init")
    script = next(filter(is_script, blocks(page))).text.replace(", dtype=np.float32", "")
    (quoted,) = (block.text for block in blocks(page) if block.text.startswith("kernel 'scale'"))
    assert quoted in run(sys.executable, write("page.py", script)).stderr
