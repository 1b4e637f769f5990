"""A flattened program means what its tree of headers means to gcc's preprocessor."""

import re
import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from clenv import EnvBuilder
from clenv.sources.flat_text import flatten
from tests.generated import examples
from tests.support import run

pytestmark = pytest.mark.skipif(not shutil.which("gcc"), reason="needs gcc")

HEADERS = ("a.h", "sub/b.h", "sub/c.h", "inc/d.h")
# In these, @ stands for a header.
INCLUDES = (
    '#include "@"',
    "#include <@>",
    '  #  include"@" // why',
    '#include \\\n  "@"',
    '/* a\nb */ #include /* c */ "@" /* d\ne */',
    '#if __has_include("@")\nfound __LINE__\n#endif',
    '// #include "@"',
    '/*\n#include "@"\n*/',
    '// continued \\\n#include "@"',
    '// continued \\ \n#include "@"',
    '#define LONG \\\n#include "@"',
    '"text \\\n#include <@>"',
    'R"x(\n#include "@"\n)x"',
)
LINES = (
    *("at __LINE__ __FILE__", "X Y", "", "#pragma once", '"/*"', "'\"' /* \" */", "/*/ */ /**/"),
    *("#define X 1", "#undef X", "#define Y 1", "#undef Y", "#undef GUARD_1", "#define GUARD_2"),
    *("#if 0\nit's /* prose\n#endif", "1'000 /* it's\n#endif\n*/", "// /*", '"\\\\" /*\n#else*/'),
)
WRAPPERS = (
    "%s",
    "%s\n",
    "#pragma once\n%s\n",
    "#ifndef GUARD\n#define GUARD\n%s\n#endif",
    "// licence\n#if !defined(GUARD)\n#define GUARD 1\n%s\n#endif /* GUARD */\n",
    "#ifndef GUARD\n#define GUARD\n%s\n#else\nagain\n#endif\n",
)


def _conditional(bodies):
    forms = ("#ifdef X\n{}\n#else\n{}\n#endif", "#if 0\n{}\n#elif !Y\n{}\n#endif // Y")
    return st.builds(str.format, st.sampled_from(forms), bodies, bodies)


def _bodies(parts):
    return st.lists(parts, max_size=4).map("\n".join)


_includes = st.builds(
    lambda form, header: form.replace("@", header),
    st.sampled_from(INCLUDES[:2]) | st.sampled_from(INCLUDES),
    st.sampled_from((*HEADERS, "d.h", "sub/../a.h")),
)
_parts = st.recursive(
    _includes | st.sampled_from(LINES), lambda inner: _conditional(_bodies(inner)), max_leaves=4
)
_files = st.builds(lambda form, body: form % body, st.sampled_from(WRAPPERS), _bodies(_parts))


def preprocessed(folder, name):
    """Return the tokens that gcc makes of a file, or its complaint as a string."""
    command = "gcc", "-E", "-P", "-w", "-xc++", "-std=c++17", "-nostdinc", "-Iinc", "-I.", name
    result = run(*command, "-fmax-include-depth=12", "-Wfatal-errors", cwd=folder)
    if result.returncode:
        return result.stderr
    return re.sub(r'"[\w./]*?(\w+\.(?:h|cl))"', r"\1", result.stdout).split()


def both(texts):
    """Return what gcc makes of a tree whose first file is the source, and of it flattened."""
    with tempfile.TemporaryDirectory() as folder:
        for number, (name, text) in enumerate(zip(("main.cl", *HEADERS), texts, strict=True)):
            Path(folder, name).parent.mkdir(exist_ok=True)
            # gcc takes files with the same text for one file, under #pragma once.
            text = f"/* {number} */ " + re.sub(r"GUARD\b", f"GUARD_{number}", text)
            Path(folder, name).write_text(text)
        program = {"sources": "main.cl", "include_dirs": "inc"}
        recipe = EnvBuilder.from_dict({"programs": {"p": program}}, folder)._recipe
        Path(folder, "far").mkdir()
        Path(folder, "far/flat").write_text(flatten(recipe.snapshots[0]["opencl"]).text)
        return preprocessed(folder, "main.cl"), preprocessed(Path(folder, "far"), "flat")


@examples(60)
@given(st.tuples(*[_files] * 5))
def test_generated_trees_give_the_same_tokens(texts):
    tree, flat = both(texts)
    if isinstance(tree, str):
        assert isinstance(flat, str)
    elif "includes itself" not in flat:  # a header that recurses with no guard is refused
        assert flat == tree


@pytest.mark.parametrize(
    ("source", "header"),
    [
        ('#include "a.h"\n#define X\n#include "a.h"', "#ifdef X\n#pragma once\n#endif\nbody"),
        ('// continued \\ \n#include "a.h"\nafter', "body"),
        ('#if 0\nit\'s /* prose\n#endif\n#include "a.h"', "body"),
        ("1'000 /* it's\n#include \"a.h\"\n*/", "body"),
        ('R"(\n#include "a.h"\n)"', "body"),
        ('"text \\\n#include <a.h>"', "body"),
        ('#include <sub//b.h>\n#include "a.h"', "body"),
    ],
)
def test_awkward_text_gives_the_same_tokens(source, header):
    tree, flat = both([source, header, "inner", "", ""])
    assert isinstance(tree, list)
    assert flat == tree


def test_a_comment_that_a_header_leaves_open_is_an_error_and_hides_no_code():
    tree, flat = both(['#include "a.h"\nlost /* note */ kept', "\n/* open", "", "", ""])
    assert "a.h:2" in tree
    assert re.search("a.h:2.*this comment is not closed", flat)
