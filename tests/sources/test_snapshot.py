"""Snapshots hold all that a build needs."""

import pytest

from clenv import BuildError, ConfigError, EnvBuilder
from clenv.sources.directives import guard_of
from clenv.sources.flat_text import flatten


def snapshot(**program):
    return EnvBuilder.from_dict({"programs": {"p": program}})._recipe.snapshots[0]["opencl"]


def test_nested_headers_are_read_and_named_relative_to_the_config(write):
    write("k/a.cl", '#include "sub/b.h"\n/* #include "skipped.h" */\n#include <absent.h>')
    write("k/skipped.h", "")
    write("k/sub/b.h", '#include "../../c.h"')
    write("c.h", "int c;")
    assert list(snapshot(sources="k/a.cl").files) == ["k/a.cl", "k/sub/b.h", "c.h"]


def test_a_package_is_found_without_being_imported(write, tmp_path, monkeypatch):
    write("site/bomb/__init__.py", "raise SystemExit")
    write("site/bomb/cl/a.cl", '#include "../b.h"')
    write("site/bomb/b.h", "")
    monkeypatch.syspath_prepend(tmp_path / "site")
    assert list(snapshot(sources="pkg://bomb/cl/a.cl").files) == [
        "pkg://bomb/cl/a.cl",
        "pkg://bomb/b.h",
    ]


def test_a_macro_may_name_a_header_unless_that_is_ambiguous(write):
    write("names.h", '#define H "b.h"')
    write("b.h", "")
    source = '#include "names.h"\n#include H\n__kernel'
    assert "b.h" in snapshot(source=source).files
    with pytest.raises(ConfigError, match='could mean "a.h" or "b.h"'):
        snapshot(
            source='#if X\n#define H "a.h"\n#else\n#define H "b.h"\n#endif\n#include H\n__kernel'
        )


def test_a_binary_file_is_not_taken_for_source(write):
    write("a.cl", b"\x03\x02\x23\x07\0\0\x01\0")
    with pytest.raises(ConfigError, match="a.cl is not text"):
        snapshot(sources="a.cl")


@pytest.mark.parametrize(
    "guard", ["#pragma once\n%s", "#ifndef G{n}\n#define G{n}\n%s\n#endif", "%s"]
)
def test_diamonds_of_guarded_headers_stay_small(guard, monkeypatch):
    monkeypatch.setattr("clenv.sources.flat_text.MAX_SOURCE_SIZE", 100_000)
    headers = {f"h{n}": guard.format(n=n) % (f'#include "h{n + 1}"\n' * 2) for n in range(40)}
    taken = snapshot(source='#include "h0"\n__kernel', headers={**headers, "h40": "leaf"})
    if guard == "%s":
        with pytest.raises(BuildError, match="include guards"):
            flatten(taken)
    else:
        assert flatten(taken).text.count("leaf") == 2


def test_a_guard_that_is_undefined_lets_its_header_in_again():
    source = '#include "h"\n#undef G\n#include "h"\n__kernel'
    taken = snapshot(source=source, headers={"h": "#ifndef G\n#define G\nbody\n#endif"})
    assert flatten(taken).text.count("body") == 2


@pytest.mark.parametrize(
    ("text", "guard"),
    [
        ("/* licence */\n#if !defined(G)\n#define G 1\n#if X\n#else\n#endif\n#endif // G", "G"),
        ("#ifndef G\n#define G\n#endif\nint after;", None),
        ("#ifndef G\n#define G\n#else\n#endif", None),
        ("#ifndef G\n#define G\n#endif\n#ifndef H\n#endif", None),
        ("#ifndef G\n#define H\n#endif", None),
    ],
)
def test_only_a_guard_around_everything_counts(text, guard):
    assert guard_of(text) == guard
