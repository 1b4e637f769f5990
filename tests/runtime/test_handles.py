"""Indices, on a real context over two devices beside a second context."""

import dataclasses
from collections import Counter

import numpy as np
import pytest

import clenv
from clenv import ConfigError, EnvBuilder, LaunchError
from tests.support import need, targets

FILL = "kernel void fill(global int *x) { x[get_global_id(0)] = VALUE; }"


@pytest.fixture(scope="module")
def env():
    counts = Counter((t.platform, t.version) for t in targets("opencl"))
    pairs = [platform for platform, count in counts.items() if count > 1]
    if not pairs:
        pytest.skip("needs an OpenCL platform with two devices")
    name, version = pairs[0]
    with EnvBuilder.from_dict(
        {
            "platforms": {"unused": {}, "main": {"name": name, "version": version}},
            "devices": {"a": {"platform": "main"}, "b": {"platform": "main"}},
            "contexts": {"solo": {"devices": "b"}, "pair": {"devices": ["a", "b"]}},
            "queues": {
                "upload": {"context": "pair", "device": "a"},
                "only": {"context": "solo"},
                "left": {"context": "pair", "device": "a"},
                "right": {"context": "pair", "device": "b"},
            },
            "programs": {
                "one": {"context": "pair", "source": FILL, "defines": {"VALUE": 1}},
                "two": {"context": "pair", "source": FILL, "defines": {"VALUE": 2}},
            },
            "handles": {
                "split": {"queues": ["right", "left"], "program": "two"},
                "plain": {"context": "solo"},
            },
        }
    ).build() as built:
        yield built


def indices(info):
    return (
        info.platform_index,
        info.device_index,
        info.context_index,
        info.queue_indices,
        info.program_index,
    )


def test_indices_are_positions_in_the_file(env):
    assert indices(env.info()) == indices(env.info("split")) == (1, 1, 1, (2, 1), 1)
    assert indices(env.info("plain")) == (1, 0, 0, (0,), None)
    assert env.handle_names == ("split", "plain")


def test_with_queue_counts_the_handles_own_queues_and_takes_their_device(env):
    split = env.info("split")
    assert indices(split.with_queue(0)) == (1, 1, 1, (2,), 1)
    assert indices(split.with_queue(1)) == indices(split.with_queue("left")) == (1, 0, 1, (1,), 1)
    with pytest.raises(ConfigError, match=r"no queue 2 in this handle.*0 \(right\), 1 \(left\)"):
        split.with_queue(2)


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({}, (1, 0, 0, (0,), None)),
        ({"context": "pair"}, (1, 0, 1, (0,), 0)),
        ({"device": 1}, (1, 1, 1, (2,), 0)),
        ({"device": "a"}, (1, 0, 1, (0,), 0)),
        ({"program": "two", "platform": "main"}, (1, 0, 1, (0,), 1)),
        ({"queues": ["right", 0]}, (1, 1, 1, (2, 0), 0)),
        ({"queues": np.int64(1)}, (1, 0, 1, (1,), 0)),
    ],
)
def test_info_at_fills_in_what_is_left_out(env, given, expected):
    assert indices(env.info_at(**given)) == expected


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"context": 0, "program": 0}, "'one' is not in context 'solo'"),
        ({"context": 1, "device": 0, "queues": [2]}, "'right'.* is not on device 0"),
        ({"platform": 0}, "on platform 1, not 0"),
        ({"context": 2}, "no context 2"),
        ({"context": -1}, "no context -1"),
        ({"context": True}, "index or a name"),
        ({"program": "tow"}, "no program 'tow'"),
        ({"queues": []}, "at least one"),
    ],
)
def test_indices_that_do_not_belong_together_are_refused(env, given, message):
    with pytest.raises(ConfigError, match=message):
        env.info_at(**given)


def test_handles_are_values(env):
    split = env.info("split")
    assert {split, env.info_at(1, 1, 1, [2, 1], 1)} == {split}
    assert split != split.with_program("one")
    with pytest.raises(dataclasses.FrozenInstanceError):
        split.context_index = 0


def test_handles_lead_to_the_same_native_objects(env):
    split = env.info("split")
    assert split.context is env.context("pair")
    assert split.queues == (env.queue(1, "right"), env.queue("pair", 1))
    assert split.program is env.program("two")
    assert split.queue.device == split.device == env.info("plain").device
    assert split.with_queue(1).device != split.device
    assert split.context != env.info("plain").context


def test_both_devices_of_a_context_work_on_one_array(env):
    right, left = env.info().with_queue(0), env.info().with_queue(1).with_program("one")
    data = env.info().empty(4, np.int32)
    right.kernel("fill")(data, size=4)
    left.wait_for(right)
    left.kernel("fill")(data, size=2)
    assert env.info().to_host(data).tolist() == [1, 1, 2, 2]
    with pytest.raises(LaunchError, match="another context"):
        env.info("plain").to_host(data)


def test_a_handle_without_a_program_says_so(env):
    plain = env.info("plain")
    assert (plain.program, plain.kernel_names, plain.build_log) == (None, (), "")
    with pytest.raises(ConfigError, match="with_program"):
        plain.kernel("fill")
    with pytest.raises(ConfigError, match="Did you mean 'split'"):
        env.info("splt")


def test_a_builder_outlives_its_files_and_the_working_directory(write, monkeypatch):
    need("opencl")
    source = write("lab/a.cl", "kernel void f(int x) {}")
    write("lab/env.yaml", "programs:\n  blas: {sources: [a.cl]}")
    builder = EnvBuilder.from_file("lab/env.yaml")
    source.unlink()
    monkeypatch.chdir("/")
    with builder.build() as env:
        assert indices(env.info()) == (0, 0, 0, (0,), 0)
        assert env.kernel("blas", "f").name == "f"


def test_load_looks_at_the_variable_then_upwards_then_nowhere(write, monkeypatch):
    need("opencl")

    def handles():
        with clenv.load() as env:
            return env.handle_names

    monkeypatch.chdir(write("a/b/named.yaml", "handles: {named: }").parent)
    assert handles() == ()
    write("clenv.yaml", "handles: {above: }")
    assert handles() == ("above",)
    monkeypatch.setenv("CLENV_FILE", "named.yaml")
    assert handles() == ("named",)
    monkeypatch.setenv("CLENV_FILE", "absent.yaml")
    with pytest.raises(ConfigError, match="CLENV_FILE"):
        handles()


def test_an_adopted_device_is_not_taken_again(env):
    info = env.info()
    platform = {"name": info.platform.name, "version": info.platform.version}
    builder = EnvBuilder.from_dict({"platforms": {"p": platform}, "devices": {"a": {}, "b": {}}})
    for own in (info.with_queue(0), info.with_queue(1)):
        with builder.adopt("b", own.context, [own.queue]).build() as both:
            assert both.info_at(context="b").device == own.device != both.info().device
