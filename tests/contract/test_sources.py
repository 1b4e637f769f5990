"""Sources, headers and defines reach the compiler as written, and errors point back at them."""

import time

import numpy as np
import pytest

from clenv import BuildError
from tests.support import PORTABLE


@pytest.fixture
def lab(target, write, tmp_path):
    """Build files in which KERNEL and the suffix .k stand for the API's own."""
    entry = "__kernel void" if target.api == "opencl" else "__global__ void"
    envs = []

    def build(files, **program):
        for name, text in files.items():
            write(name.replace(".k", target.suffix), text.replace("KERNEL", entry).encode())
        write("portable.h", PORTABLE)
        sources = [name.replace(".k", target.suffix) for name in files if name.endswith(".k")]
        program = {"sources": ["portable.h", *sources], **program}
        envs.append(target.build(tmp_path, programs={"filters": program}))
        return envs[-1].info()

    yield build
    for env in envs:
        env.close()


def values(info, count=1):
    out = info.to_device(np.zeros(count, np.float32))
    info.kernel("f")(out, size=1)
    return info.to_host(out).tolist()


def test_defines_arrive_as_typed(lab):
    defines = {
        **{"SUM": "1 + 2", "LIST": "{1,2}", "TYPE": "unsigned short", "HALF": 0.5, "T": "float"},
        **{"YES": True, "NO": False, "BARE": None, "EMPTY": "", "TWICE(x)": "(2 * (x))", "N": 4},
    }
    source = """KERNEL f(GLOBAL T *out) {
        int list[] = LIST; EMPTY
        out[0] = SUM * 2; out[1] = list[1]; out[2] = sizeof(TYPE); out[3] = HALF;
        #if YES && !NO
        out[4] = YES; out[5] = BARE; out[6] = TWICE(N);
        #endif
    }"""
    assert values(lab({"a.k": source}, defines=defines), 7) == [5, 2, 2, 0.5, 1, 1, 8]


def test_files_join_whatever_their_marks_and_line_ends(lab):
    files = {
        "a.k": "#define ONE 1 // ends in a backslash and no newline \\",
        "b.k": "\ufeff#define TWO \\\r\n  2\r\nKERNEL f(GLOBAL float *o) { *o = ONE + TWO; }\r\n",
    }
    assert values(lab(files)) == [3]


def test_headers_are_found_as_a_c_compiler_finds_them(lab):
    files = {
        "my kernels/é/outer.h": '#pragma once\n#include "deep/inner.h"\nenum { OUTER = 1 };',
        "my kernels/é/deep/inner.h": '#include "value.h"\n#include "../outer.h"',
        "my kernels/é/deep/value.h": "#ifndef V_H\n#define V_H\nenum { DEEP = 2 };\n#endif",
        "src/value.h": "enum { BESIDE = 3 };",
        "src/chosen.h": "enum { CHOSEN = 5 };",
        "src/row.h": "+ 1",
        "src/a.k": """
            #if 0
            #include "absent.h"
            #include <outer.h>
            #endif
            // #include "commented.h"
            #include <outer.h>
            #  include "outer.h" /* twice, with a comment
                                    over two lines */
            #include "value.h"
            #include "site.h"
            #include WHICH
            KERNEL f(GLOBAL float *out) {
                out[0] = OUTER; out[1] = DEEP; out[2] = BESIDE; out[3] = SITE; out[4] = CHOSEN;
                out[5] = 0
                #include "row.h"
                #include "row.h"
                ;
                #if __has_include("site.h") && !__has_include("absent.h")
                out[6] = __LINE__;
                #endif
            }""",
    }
    info = lab(
        files,
        include_dirs=["my kernels/é"],
        headers={"site.h": "#define SITE 4"},
        defines={"WHICH": '"chosen.h"'},
    )
    assert values(info, 7) == [1, 2, 3, 4, 5, 2, 20]


def test_options_reach_the_compiler(lab):
    info = lab({"a.k": "KERNEL f(GLOBAL float *o) { *o = A + B; }"}, options=["-DA=1", "-D B=2"])
    assert values(info) == [3]


def test_an_unknown_option_is_a_build_error(lab):
    with pytest.raises(BuildError, match="no-such-option"):
        lab({"a.k": "KERNEL f(GLOBAL float *o) {}"}, options=["-no-such-option"])


def test_an_error_names_file_line_program_and_device(lab, target):
    files = {
        "h.h": "\n" * 20,
        "a.k": "// one\n// two\n",
        "b.k": '#ifdef NEVER\n#include "h.h"\n#endif\n\n\nKERNEL f(int o) {\n o = oops;\n}',
    }
    with pytest.raises(BuildError) as caught:
        lab(files, defines={"A": 1})
    message = str(caught.value)
    assert f"b{target.suffix}:7" in message
    assert "    7 |  o = oops;" in message
    assert "'filters'" in message
    assert target.facts.name in message
    assert f"b{target.suffix}:7" in caught.value.log


def test_an_error_in_a_header_names_the_header(lab):
    with pytest.raises(BuildError, match=r"inc/bad.h:2.*\n +2 \| nonsense here;"):
        lab({"inc/bad.h": "\nnonsense here;", "a.k": '\n\n\n#include "inc/bad.h"'})


def test_a_missing_header_says_where_to_put_it(lab):
    with pytest.raises(BuildError, match=r"(?s)absent.h.*include_dirs"):
        lab({"a.k": '#include "absent.h"'})


def test_the_working_directory_is_not_searched(lab, write, monkeypatch):
    monkeypatch.chdir(write("elsewhere/stray.h", "").parent)
    with pytest.raises(BuildError, match="stray.h"):
        lab({"a.k": '#include "stray.h"'})


def test_a_header_that_macros_compute_never_bypasses_the_snapshot(lab, write):
    source = f"#define S(x) #x\n#include S({write('h.h', '').as_posix()})"
    with pytest.raises(BuildError, match="Name the header in quotes"):
        lab({"a.k": source})


def test_an_error_inside_a_define_points_at_its_use(lab):
    with pytest.raises(BuildError, match=r"a.c[lu]:2(:\d+)?: error: [a-z]"):
        lab({"a.k": "KERNEL f(GLOBAL float *o) {\n*o = V; }"}, defines={"V": "5f"})


def test_warnings_are_kept_in_the_log(lab, target):
    new = f"int unused{time.time_ns()};"  # a hit in NVIDIA's own cache has no log
    info = lab({"a.k": f"\n#warning mind the gap\nKERNEL f(GLOBAL float *o) {{ *o = 1; {new} }}"})
    assert values(info) == [1]
    assert "mind the gap" in info.build_log
    assert f"a{target.suffix}:2" in info.build_log


def test_a_program_may_have_no_kernel(lab):
    assert lab({"a.k": "typedef int unused;"}).kernel_names == ()


def test_a_listed_kernel_must_exist(lab):
    with pytest.raises(BuildError, match="lists 'blurr' under 'kernels'.*Did you mean 'blur'"):
        lab({"a.k": "KERNEL blur(GLOBAL float *o) {}"}, kernels=["blurr"])
