"""What compilers tell of parameters and types. CUDA's side needs NVRTC and no GPU."""

from contextlib import ExitStack
from functools import cache

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from clenv import EnvBuilder
from clenv.programs.build import build
from clenv.programs.reflection.dtypes import (
    as_complex,
    has_all_members,
    layout_mismatch,
    members_of,
)
from clenv.programs.reflection.struct_index import StructIndex
from clenv.programs.sources.snapshot import Snapshot, SourceFile
from tests.cuda_code import compiler_of, nvrtc_output
from tests.generated import examples
from tests.internals import forget_cuda_reflection, program_of, recipe_of
from tests.support import targets, widest


class Nvrtc:
    """A program's answers from NVRTC."""

    def __init__(self, source, **keys):
        text = source.replace("KERNEL", "__global__ void").replace("GLOBAL", "")
        builder = EnvBuilder.from_dict({"programs": {"p": {"cuda": {"source": text, **keys}}}})
        self.compiler = compiler_of(recipe_of(builder).snapshots[0]["cuda"])
        self.image = build(self.compiler, {}).code

    def signature(self, kernel):
        return self.image.kernels[kernel].signature

    def dtype(self, name):

        return self.compiler.dtype(name)


@pytest.fixture(scope="module")
def opened():
    """Return a function that opens a device, but only once."""
    with ExitStack() as stack:
        yield cache(lambda target: stack.enter_context(target.build()).info())


def opencl_answers(target, opened):
    def answers(source, **keys):
        text = source.replace("KERNEL", "kernel void").replace("GLOBAL", "global")
        return program_of(opened(target).compile(source=text, **keys)).signatures[0]

    return answers


@pytest.fixture(
    scope="module", params=["nvrtc", *(t for t in targets("opencl") if not t.pick)], ids=str
)
def ask(request, opened):
    return Nvrtc if request.param == "nvrtc" else opencl_answers(request.param, opened)


def fields(dtype):
    return {name: (its.base.str[1:], its.shape, at) for name, its, at in members_of(dtype)}


def layout(ask, declarations, **keys):
    return ask(f"{declarations}\nKERNEL k(GLOBAL T *p) {{}}\n", **keys).signature("k")[0].layout


def test_every_kind_of_member_has_the_compilers_offset(ask):
    answers = ask("""
        struct inner { char c; float f; };
        typedef short count;
        enum mode { BACK = -1, ON };
        typedef struct {
            char a, b[2][3]; count n; struct inner in[2]; float4 v; GLOBAL float *p;
            enum mode m; bool t; union { int i; float f; }; struct { short lo, hi; } range;
        } T;
        KERNEL k(GLOBAL const T *p, struct inner by_value) {}
    """)
    pointer, value = answers.signature("k")
    assert fields(value.layout) == {"c": ("i1", (), 0), "f": ("f4", (), 4)}
    assert fields(pointer.layout) == {
        "a": ("i1", (), 0),
        "b": ("i1", (2, 3), 1),
        "n": ("i2", (), 8),
        "in": ("V8", (2,), 12),
        "v": ("f4", (4,), 32),
        "p": ("u8", (), 48),
        "m": ("i4", (), 56),
        "t": ("b1", (), 60),
        "i": ("i4", (), 64),
        "f": ("f4", (), 64),
        "range": ("V4", (), 68),
    }
    assert (pointer.size, pointer.layout.itemsize) == (80, 80)
    assert has_all_members(pointer.layout)
    assert pointer.layout["in"].base == value.layout == answers.dtype("inner")
    assert answers.dtype("T") == pointer.layout
    assert answers.dtype("struct inner") == value.layout


@pytest.mark.sampled
@pytest.mark.parametrize(
    ("declarations", "offset", "size"),
    [
        ("typedef struct __attribute__((packed)) { char a; int b; } T;", 1, 5),
        ("typedef struct { char a; int b __attribute__((aligned(16))); } T;", 16, 32),
        ("#define TIGHT __attribute__((packed))\ntypedef struct TIGHT { char a; int b; } T;", 1, 5),
        ("#define F(t, n) t n;\n#define ALL(X) X(char, a) X(int, b)\n"
         "typedef struct { ALL(F) } T;", 4, 8),
        ("#define MAKE(n) typedef struct { char a; int b; } n##_t;\nMAKE(p)\ntypedef p_t T;", 4, 8),
        ("typedef struct { char a;\n#ifdef NEVER\nint no;\n#endif\nint b; } T;", 4, 8),
        ("#if 0\ntypedef struct { int b, no; char a; } T;\n#else\n"
         "typedef struct { char a; int b; } T;\n#endif", 4, 8),
        ("typedef struct { char a; /* int no; } */ int b; } T;\n#define a b\n#define b (3)", 4, 8),
        ("struct s { char a; int b; };\nvoid __attribute__((unused)) DEVICE f(void) "
         "{ struct s x = {1, 2}; }\n#define T struct s", 4, 8),
    ],
)  # fmt: skip
def test_attributes_macros_and_conditions_leave_a_layout_whole(ask, declarations, offset, size):
    found = layout(ask, declarations.replace("DEVICE", "__device__" * (ask is Nvrtc)))
    assert fields(found) == {"a": ("i1", (), 0), "b": ("i4", (), offset)}
    assert found.itemsize == size


def test_members_named_like_built_in_functions_are_never_taken_for_padding(ask):
    found = layout(ask, "typedef struct { char a, step, min, length; int b; } T;")
    assert found.names == ("a", "step", "min", "length", "b")


@pytest.mark.sampled
@pytest.mark.parametrize(
    "declarations",
    [
        "#define unseen other\ntypedef struct { char a; char unseen; int b; } T;",
        "#define unseen other\ntypedef struct { char a;\n#if 1\nchar unseen;\n#endif\nint b; } T;",
        "typedef struct { char a; char unseen; int b; } T;\n#define unseen",
        'typedef struct { char a;\n#include "more.h"\nint b; } T;',
    ],
)
def test_a_member_that_is_missed_is_not_taken_for_padding(ask, declarations):
    found = layout(ask, declarations, headers={"more.h": "char unseen;"})
    assert not has_all_members(found)
    assert (found.fields["a"][1], found.fields["b"][1]) == (0, 4)


SCALARS = {"char": "i1", "short": "i2", "int": "i4", "unsigned int": "u4", "float": "f4"}
SHAPES = st.lists(st.integers(1, 3), max_size=2).map(tuple)
STRUCTS = st.recursive(
    st.sampled_from(list(SCALARS)),
    lambda inner: st.lists(st.tuples(inner, SHAPES), min_size=1, max_size=4),
    max_leaves=10,
).filter(lambda one: isinstance(one, list))


def spelt(kind):
    """Return a generated type in C, and as numpy lays it out."""
    if isinstance(kind, str):
        return kind, np.dtype(SCALARS[kind])
    parts = [(f"m{n}", *spelt(its), shape) for n, (its, shape) in enumerate(kind)]
    body = "".join(f"{c} {name}{''.join(f'[{n}]' for n in shape)};" for name, c, _, shape in parts)
    return f"struct {{ {body} }}", np.dtype([(n, d, s) for n, _, d, s in parts], align=True)


@pytest.mark.slow
@examples(8)
@given(kind=STRUCTS)
def test_generated_structs_are_laid_out_as_numpy_aligns_them(ask, kind):
    text, expected = spelt(kind)
    assert layout(ask, f"typedef {text} T;") == expected


PIECES = (*"(){}[]<>,;:=*#\n", "struct ", "typedef ", "a ", "F", "\n#define F(a) ", "\n#if A\n")


@examples(300)
@given(st.lists(st.sampled_from([*PIECES, "union ", "##", "enum "]), max_size=30).map("".join))
def test_any_text_gives_only_identifiers_to_ask_about(text):
    structs = StructIndex(Snapshot("p", "cuda", ("a",), {"a": SourceFile(text, ())}))
    assert all(name.isidentifier() for name in [*structs.names(), *structs.members(["a"])])


@pytest.mark.slow
def test_macros_that_multiply_are_given_up_on():
    text = "".join(f"#define M{n}(x) M{n + 1}(x) M{n + 1}(x x)\n" for n in range(60))
    text += "struct s { char a; M0(b); int c; };"
    structs = StructIndex(Snapshot("p", "cuda", ("a",), {"a": SourceFile(text, ())}))
    assert {"a", "c"} <= set(structs.names())
    assert not structs.is_complete({"a", "c"})


@pytest.mark.sampled
@pytest.mark.parametrize(
    "macro",
    ["real int", "float int", "int float", "unsigned", "long char", "sizeof(x) 1", "k other",
     "typedef", "const", "struct union", "void int", "half float", "char 1", "__restrict__"],
)  # fmt: skip
def test_no_later_macro_changes_a_signature(ask, macro):
    answers = ask(f"""
        typedef float real;
        struct s {{ real real; int n; }};
        KERNEL k(real v, GLOBAL const struct s *p) {{}}
        #define {macro}
    """)
    value, pointer = answers.signature("k")
    assert (value.dtype, value.size, pointer.const) == ("float32", 4, True)
    assert fields(pointer.layout) == {"real": ("f4", (), 0), "n": ("i4", (), 4)}


@pytest.mark.sampled
@pytest.mark.parametrize("keys", [{"defines": {"float": "int"}}, {"options": ["-Dother=int"]}])
def test_an_earlier_macro_changes_only_the_users_types(ask, keys):
    name = "float" if "defines" in keys else "other"
    (value,) = ask(f"typedef {name} real; KERNEL k(real v) {{}}", **keys).signature("k")
    assert (value.dtype, value.size) == ("int32", 4)


def test_a_pointer_is_const_only_if_what_it_points_at_is(ask):
    signature = ask("""
        typedef const float fixed;
        KERNEL k(GLOBAL const float *a, GLOBAL fixed *b, GLOBAL float *c, GLOBAL float *const d,
                 const int e) {}
    """).signature("k")
    assert [parameter.const for parameter in signature] == [True, True, False, False, False]


def test_a_pointer_to_arrays_takes_their_elements(ask):
    signature = ask("""
        typedef short row[4];
        struct s { int a; };
        KERNEL k(GLOBAL float (*a)[4], GLOBAL row *b, GLOBAL row (*c)[2], GLOBAL uint2 (*d)[2][3],
                 GLOBAL struct s (*e)[2]) {}
    """).signature("k")
    assert [(p.name, p.kind, p.dtype, p.lanes, p.size) for p in signature] == [
        ("a", "pointer", "float32", 1, 4),
        ("b", "pointer", "int16", 1, 2),
        ("c", "pointer", "int16", 1, 2),
        ("d", "pointer", "uint32", 2, 8),
        ("e", "pointer", None, 1, 4),
    ]
    assert signature[-1].layout == np.dtype([("a", "i4")])
    assert [parameter.row_length for parameter in signature] == [4, 4, 8, 6, 2]


@pytest.mark.slow
def test_types_are_found_by_name_in_any_unit(ask, request):
    if getattr(request.node.callspec.params["ask"], "driver", None) == "rusticl":
        pytest.skip("Mesa 22.3 links no unit with a table of constants, as asking for types needs")
    answers = ask(
        """
        typedef float real; typedef int2 pair; typedef real row[3]; struct open;
        #define index short
        KERNEL k(GLOBAL struct open *p, real x) {}
        #define real int
        """,
        link=[{"source": "struct far { short a; };"}],
    )
    assert [(p.dtype, p.size) for p in answers.signature("k")] == [(None, None), ("float32", 4)]
    expected = {"real": "f4", "pair": "2i4", "row": "3f4", "index": "i2", "far": [("a", "i2")]}
    assert {n: answers.dtype(n) for n in expected} == {n: np.dtype(d) for n, d in expected.items()}
    for name in ("absent", "struct open", "k", "void", "int; int", ""):
        assert answers.dtype(name) is None


@pytest.mark.slow
def test_answers_are_kept_unless_the_cache_is_off(ask, tmp_path, monkeypatch):
    monkeypatch.setenv("CLENV_CACHE_DIR", str(tmp_path))
    source = "typedef struct { int a; } T; KERNEL k(T t) {} KERNEL bare(void) {}"

    def answers():
        if ask is Nvrtc:
            forget_cuda_reflection()
        found = ask(source)
        return found.signature("k"), found.signature("bare"), found.dtype("T")

    monkeypatch.setenv("CLENV_CACHE_SIZE", "0")
    cold = answers()
    assert not list(tmp_path.iterdir())
    monkeypatch.delenv("CLENV_CACHE_SIZE")
    assert answers() == cold
    monkeypatch.setattr(compilation(ask), None)
    assert answers() == cold


def compilation(ask):
    """Name what every compilation for a question goes through."""
    if ask is Nvrtc:
        return "clenv.backends.cuda.compile.types.compile_query"
    return "clenv.backends.opencl.compile.builder.ProgramBuilder.build_variant"


def test_plain_kernels_cost_no_question(ask, monkeypatch):
    monkeypatch.setattr(compilation(ask), None)
    signature = ask("struct s { int a; }; KERNEL k(GLOBAL float4 *x, int n) {}").signature("k")
    assert [parameter.dtype for parameter in signature] == ["float32", "int32"]


@pytest.mark.slow
def test_a_signature_survives_questions_that_the_compiler_refuses(ask, monkeypatch):
    monkeypatch.setenv("CLENV_CACHE_SIZE", "0")
    monkeypatch.setattr(StructIndex, "names", lambda self: ["}"])
    monkeypatch.setattr(StructIndex, "members", lambda self, words: {"a)}": []} if words else {})
    signature = ask(
        "typedef struct { int a; } T; typedef float R; KERNEL k(T t, R r) {}"
    ).signature("k")
    assert [(p.dtype, p.size, p.layout) for p in signature] == [
        (None, 4, None),
        ("float32", 4, None),
    ]


def test_constant_space_is_const_and_local_space_is_not(opencl, opened):
    signature = opencl_answers(opencl, opened)(
        "KERNEL k(constant int *a, local int *b) {}"
    ).signature("k")
    assert [parameter.const for parameter in signature] == [True, False]


@pytest.mark.parametrize("options", [["-cl-std=CL1.1"], ["-cl-std=CL3.0", "-Werror"]])
def test_layouts_are_told_in_any_version_of_opencl(opencl, opened, options):
    if "3.0" in options[0] and "OpenCL 3" not in opencl.facts.version:
        pytest.skip("needs OpenCL 3")
    source = "typedef struct { int a; } I; typedef struct { I in[2]; } T;"
    found = layout(opencl_answers(opencl, opened), source, options=options)
    assert found["in"] == np.dtype(([("a", "i4")], 2))


def test_pyopencls_complex_types_are_pairs(opencl, opened):
    signature = opencl_answers(opencl, opened)("""
        #ifdef cl_khr_fp64
        #define PYOPENCL_DEFINE_CDOUBLE
        #else
        #define cdouble_t cfloat_t
        #endif
        #include <pyopencl-complex.h>
        KERNEL k(cfloat_t a, GLOBAL cdouble_t *b) {}
    """).signature("k")
    expected = [np.complex64, np.promote_types(np.complex64, widest(opencl))]
    assert [as_complex(parameter.layout) for parameter in signature] == expected


@pytest.mark.sampled
@pytest.mark.parametrize(
    "body",
    [
        "{ char a; char bits : 3; int b; }",
        "{ char a; private: char secret; public: int b; }",
        "{ char a; unsigned char : 3; int b; }",
        "{ char a; int b; __device__ virtual void f() {} }",
        "{ char a; int b; const int &r; }",
        ": Shadowed { char a; int b; }",
        ": private Base { char a; int b; }",
    ],
)
def test_cpp_members_that_cannot_be_asked_about_leave_a_layout_partial(body):
    others = "struct Shadowed { char a; }; struct Base { char c; }; struct Same { char a; int b; };"
    found = layout(Nvrtc, f"{others} struct T {body};")
    assert not has_all_members(found)
    assert (found["a"], found["b"]) == (np.int8, np.int32)


@pytest.mark.parametrize("name", ["", "bits"])
def test_a_union_with_bit_fields_refuses_no_numbers(name):
    found = layout(Nvrtc, f"union T {{ float f; struct {{ unsigned m : 23, e : 9; }} {name}; }};")
    assert not has_all_members(found)
    assert layout_mismatch(np.dtype("u4"), found) is None


def test_cpp_classes_are_laid_out_among_their_methods():
    answers = Nvrtc("""
        #include <cuda_fp16.h>
        template <class T> struct Pair { T first, second; };
        namespace ns {
        struct Base { char tag; };
        class Params : public Base {
            __device__ int hidden() const { return 1; }
          public:
            static constexpr int N = 2;
            using real = double;
            enum class Mode : short { on };
            __device__ Params() : n{1}, mode{} {}
            int n = 1 << 2;
            __device__ Params &operator=(const Params &) { return *this; }
            Mode mode;
            template <class U = int> __device__ bool operator<(U) const { return true; }
            Pair<real> pairs[N];
            __half h;
            float3 v;
            const float *__restrict__ p;
            void (*call)(int);
        }; }
        template <class T> KERNEL k(T p) {}
    """, kernels=["k<ns::Params>"])  # fmt: skip
    found = answers.dtype("ns::Params")
    assert fields(found) == {
        "tag": ("i1", (), 0),
        "n": ("i4", (), 4),
        "mode": ("i2", (), 8),
        "pairs": ("V16", (2,), 16),
        "h": ("f2", (), 48),
        "v": ("f4", (3,), 52),
        "p": ("u8", (), 64),
        "call": ("u8", (), 72),
    }
    assert answers.signature("k<ns::Params>")[0].layout == found
    assert answers.dtype("dim3") == np.dtype([(name, "u4") for name in "xyz"])
    assert answers.dtype("Pair<float>") == np.dtype([("first", "f4"), ("second", "f4")])


@pytest.mark.parametrize(
    "keys",
    [
        {"lto": True},
        {"options": ["-G", "--std=c++11"]},
        {"options": ["--std=c++03"]},
        {"options": ["--std=c++20", "--restrict", "-default-device"]},
        {"link": [{"source": "__device__ int g;"}]},
    ],
)
def test_layouts_are_told_however_cuda_is_built(keys):
    assert layout(Nvrtc, "struct T { int a; };", **keys) == np.dtype([("a", "i4")])


def test_a_reference_is_a_pointer():
    signature = Nvrtc(
        "KERNEL k(float &x, const int &__restrict__ n, short (&row)[2]) {}"
    ).signature("k")
    assert [(p.name, p.kind, p.dtype, p.const) for p in signature] == [
        ("x", "pointer", "float32", False),
        ("n", "pointer", "int32", True),
        ("row", "pointer", "int16", False),
    ]


def test_kernels_named_like_built_ins_or_in_unnamed_namespaces_have_signatures():
    names = ("norm", "max", "exp", "min", "abs", "pow", "inside", "lab::deeper")
    answers = Nvrtc(
        "".join(f"KERNEL {name}(short *x) {{}}" for name in names[:-2])
        + "namespace { KERNEL inside(short *x) {} }"
        + "namespace lab { namespace { KERNEL deeper(short *x) {} } }"
    )
    shown = {name: str(*answers.signature(name)) for name in names}
    assert shown == dict.fromkeys(names, "short* x")
    assert answers.image.log == ""


@pytest.mark.parametrize(
    ("source", "keys", "dtype"),
    [
        ("typedef unsigned short __half;", {}, "uint16"),
        ("#define __half unsigned short", {}, "uint16"),
        ("struct __half { unsigned short x; };", {}, "float16"),
        ("struct __half { unsigned short x; };", {"kernels": ["k"]}, "float16"),
        ("typedef int __half;", {"options": ["--std=c++03"]}, "int32"),
        ("typedef int __half;", {"options": ["-std=c++03"], "kernels": ["k"]}, "int32"),
        ("typedef int __half; struct clenv_is;", {"kernels": ["k"]}, None),
    ],
)
def test_what_the_plain_compiler_builds_is_built(source, keys, dtype):
    answers = Nvrtc(f"{source}\nKERNEL k(__half *x) {{}}", **keys)
    assert (answers.signature("k") and answers.signature("k")[0].dtype) == dtype
    assert answers.image.log == ""


def test_a_listed_name_keeps_the_users_macros():
    source = "template <class T> KERNEL k(T x) {}\n#define real float\n#define float short"
    assert Nvrtc(source, kernels=["k<real>"]).signature("k<real>")[0].dtype == "int16"


def test_a_cuda_binary_has_no_types():

    binary = nvrtc_output("struct T { int a; }; __global__ void k(T t) {}", "CUBIN")
    assert compiler_of(Snapshot("p", "cuda", binary=binary)).dtype("T") is None


def test_types_are_found_beside_a_function_that_links_only_once_it_is_inlined(ask):
    source = """
        typedef short real;
        __inline DEVICE real next(real x) { return x + 1; }
        KERNEL k(GLOBAL real *x) { x[0] = next(x[1]); }
    """
    found = ask(source.replace("DEVICE", "__device__" if ask is Nvrtc else ""))
    assert found.signature("k")[0].dtype == "int16"
