"""Files of the version-1 formats open for good. Never regenerate or edit those in version1/."""

import json
from pathlib import Path

import pytest
import yaml

import clenv as library
from clenv import EnvBuilder
from clenv.reproduce.provenance import fingerprint_of
from tests.cli.test_schemas import mistakes
from tests.reproducing.lab import RESULT, clenv, drift, results
from tests.support import need

SAMPLES = Path(__file__).parent / "version1"
INVENTORY = SAMPLES / "inventory.json"


@pytest.mark.parametrize("name", ["env.yaml", "env.clenv"])
def test_the_config_and_the_bundle_still_run(name):
    need("opencl")
    with library.load(SAMPLES / name, locked="sources") as env:
        assert results(env) == RESULT


def test_the_inventory_still_plans():
    plan = EnvBuilder.from_file(SAMPLES / "env.yaml").plan(INVENTORY)
    assert plan.devices["worker"].compute_capability == (8, 0)


@pytest.mark.parametrize(
    "words", [("env.yaml",), ("env.yaml", "--profile", "loud"), ("env.clenv",)], ids=" ".join
)
def test_the_lock_still_holds(words):
    assert drift(SAMPLES / words[0], "--inventory", INVENTORY, *words[1:]) == {}


def test_the_bundle_with_binaries_still_gives_its_cubin():
    (entry,) = EnvBuilder.from_file(SAMPLES / "binaries.clenv")._recipe.packed.binaries.values()
    assert (list(entry.about["kernels"]), entry.binaries[0][:4]) == (["fill"], b"\x7fELF")


def test_the_provenance_still_compares_and_has_its_fingerprint():
    record = json.loads((SAMPLES / "provenance.json").read_bytes())
    assert fingerprint_of(record) == record["fingerprint"]
    assert (
        "do not differ" in clenv("diff", SAMPLES / "provenance.json", SAMPLES / "env.lock").stdout
    )


@pytest.mark.parametrize(
    ("schema", "name"),
    [
        ("config", "env.yaml"),
        ("inventory", "inventory.json"),
        ("lock", "env.lock"),
        ("provenance", "provenance.json"),
    ],
)
def test_each_sample_fits_todays_schema(schema, name):
    assert mistakes(schema, yaml.safe_load((SAMPLES / name).read_bytes())) == []
