"""The standard C headers and their C++ forms, which NVRTC lacks and nvcc takes from the host.

What device code can call is built into NVRTC, so these add the types and constants. They come from
the toolkit's libcu++ where that can be used, which needs its headers and, from CUDA 13, C++17.
Older toolkits lack some of the macros, so each is defined here if it is still missing.
"""

from __future__ import annotations

import re

_WIDTHS = {8: "char", 16: "short", 32: "int", 64: "long long"}
_INTEGERS = {f"{kind}{bits}": bits for kind in ("", "_least", "_fast") for bits in _WIDTHS}
_INTEGERS |= {"ptr": 64, "max": 64}
_UNARY = """acos acosh asin asinh atan atanh cbrt ceil cos cosh erf erfc exp exp2 expm1 fabs floor
    lgamma log log10 log1p log2 logb nearbyint rint round sin sinh sqrt tan tanh tgamma trunc"""
_OTHER_MATH = """atan2 copysign fdim fma fmax fmin fmod frexp hypot ilogb ldexp llrint llround lrint
    lround modf nan nextafter pow remainder remquo scalbln scalbn"""
_COMPARISONS = {"greater": ">", "greaterequal": ">=", "less": "<", "lessequal": "<="}


def _defines(**macros: object) -> str:
    return "".join(f"#ifndef {n}\n#define {n} {text}\n#endif\n" for n, text in macros.items())


def _toolkits(header: str, otherwise: str = "") -> str:
    usable = f"__cplusplus >= 201703L && __has_include(<cuda/std/{header}>)"
    return f"#if {usable}\n#include <cuda/std/{header}>\n#else\n{otherwise}#endif\n"


def _integer_types() -> str:
    return "".join(
        f"typedef signed {_WIDTHS[bits]} int{name}_t;\n"
        f"typedef unsigned {_WIDTHS[bits]} uint{name}_t;\n"
        for name, bits in _INTEGERS.items()
    )


def _integer_macros() -> str:
    text = ""
    for name, bits in _INTEGERS.items():
        stem, long = f"INT{name.upper()}", "LL" * (bits == 64)
        unsigned = "U" * (bits >= 32) + long
        most = {
            f"{stem}_MAX": f"{2 ** (bits - 1) - 1}{long}",
            f"U{stem}_MAX": f"{2**bits - 1}{unsigned}",
        }
        text += _defines(**most, **{f"{stem}_MIN": f"(-{stem}_MAX - 1)"})
        if name.isdigit() or name == "max":
            for macro, suffix in ((f"{stem}_C", long), (f"U{stem}_C", unsigned)):
                body = f"x ## {suffix}" if suffix else "x"
                text += f"#ifndef {macro}\n#define {macro}(x) {body}\n#endif\n"
    return text + _defines(SIZE_MAX="UINT64_MAX", PTRDIFF_MIN="INT64_MIN", PTRDIFF_MAX="INT64_MAX")


def _formats() -> str:
    lengths = {"8": "", "16": "", "32": "", "64": "ll", "PTR": "ll", "MAX": "ll"}
    return _defines(**{f"PRI{c}{n}": f'"{its}{c}"' for c in "diouxX" for n, its in lengths.items()})


_LIMITS = (
    _defines(CHAR_BIT=8, SCHAR_MIN="(-128)", SCHAR_MAX=127, UCHAR_MAX=255)
    + _defines(CHAR_MIN=r"('\xff' > 0 ? 0 : -128)", CHAR_MAX=r"('\xff' > 0 ? 255 : 127)")
    + _defines(SHRT_MIN="(-32768)", SHRT_MAX=32767, USHRT_MAX=65535)
    + _defines(INT_MIN="(-INT_MAX - 1)", INT_MAX=2**31 - 1, UINT_MAX=f"{2**32 - 1}U")
    + _defines(LLONG_MIN="(-LLONG_MAX - 1)", LLONG_MAX=f"{2**63 - 1}LL")
    + _defines(ULLONG_MAX=f"{2**64 - 1}ULL", LONG_MIN="(-LONG_MAX - 1)")
    + f"#ifdef __LP64__\n{_defines(LONG_MAX=f'{2**63 - 1}L', ULONG_MAX=f'{2**64 - 1}UL')}"
    + f"#else\n{_defines(LONG_MAX=f'{2**31 - 1}L', ULONG_MAX=f'{2**32 - 1}UL')}#endif\n"
)
_FLOATS = (
    _defines(FLT_RADIX=2, FLT_ROUNDS=1, FLT_EVAL_METHOD=0, DECIMAL_DIG=17)
    + _defines(FLT_MANT_DIG=24, FLT_DIG=6, FLT_DECIMAL_DIG=9, FLT_EPSILON=f"{2.0**-23!r}F")
    + _defines(FLT_MIN=f"{2.0**-126!r}F", FLT_MAX=f"{(2 - 2.0**-23) * 2.0**127!r}F")
    + _defines(FLT_MIN_EXP="(-125)", FLT_MAX_EXP=128, FLT_TRUE_MIN=f"{2.0**-149!r}F")
    + _defines(FLT_MIN_10_EXP="(-37)", FLT_MAX_10_EXP=38)
    + _defines(DBL_MANT_DIG=53, DBL_DIG=15, DBL_DECIMAL_DIG=17, DBL_EPSILON=2.0**-52)
    + _defines(DBL_MIN=2.0**-1022, DBL_MAX=(2 - 2.0**-52) * 2.0**1023)
    + _defines(DBL_MIN_EXP="(-1021)", DBL_MAX_EXP=1024, DBL_TRUE_MIN="4.9406564584124654e-324")
    + _defines(DBL_MIN_10_EXP="(-307)", DBL_MAX_10_EXP=308)
)

# libcu++'s <cmath> takes two seconds to compile, lacks M_PI, and makes sqrt(x) ambiguous after
# `using namespace std`.
_MATH = (
    "#if defined(__has_builtin)\n#if __has_builtin(__builtin_bit_cast)\n"
    "#define CLENV_FLOAT(bits) __builtin_bit_cast(float, bits)\n#endif\n#endif\n"
    + _defines(CLENV_FLOAT="__int_as_float")
    + _defines(INFINITY="CLENV_FLOAT(0x7f800000)", NAN="CLENV_FLOAT(0x7fc00000)")
    + _defines(HUGE_VALF="INFINITY", HUGE_VAL="((double)INFINITY)")
    + _defines(FP_NAN=0, FP_INFINITE=1, FP_ZERO=2, FP_SUBNORMAL=3, FP_NORMAL=4)
    + _defines(M_E="2.7182818284590452354", M_LOG2E="1.4426950408889634074")
    + _defines(M_LOG10E="0.43429448190325182765", M_LN2="0.69314718055994530942")
    + _defines(M_LN10="2.30258509299404568402", M_PI="3.14159265358979323846")
    + _defines(M_PI_2="1.57079632679489661923", M_PI_4="0.78539816339744830962")
    + _defines(M_1_PI="0.31830988618379067154", M_2_PI="0.63661977236758134308")
    + _defines(M_2_SQRTPI="1.12837916709551257390", M_SQRT2="1.41421356237309504880")
    + _defines(M_SQRT1_2="0.70710678118654752440")
    + "typedef float float_t;\ntypedef double double_t;\n"
    + "template <class _T> struct clenv_whole {};\n"
    + "".join(
        f"template <> struct clenv_whole<{sign} {base}> {{ typedef double __real; }};\n"
        for sign in ("signed", "unsigned")
        for base in (*_WIDTHS.values(), "long")
    )
    + "".join(
        f"#ifndef {name}\ntemplate <class _T> __device__ typename clenv_whole<_T>::__real "
        f"{name}(_T __x) {{ return {name}((double)__x); }}\n#endif\n"
        for name in _UNARY.split()
    )
    + "".join(
        f"__device__ inline int (fpclassify)({real} __x) {{ return (isnan)(__x) ? FP_NAN : "
        f"(isinf)(__x) ? FP_INFINITE : __x == 0 ? FP_ZERO : (fabs)(__x) < {least} ? "
        "FP_SUBNORMAL : FP_NORMAL; }\n"
        f"__device__ inline bool (isnormal)({real} __x) "
        "{ return (fpclassify)(__x) == FP_NORMAL; }\n"
        for real, least in (("float", f"{2.0**-126!r}F"), ("double", 2.0**-1022))
    )
    + "".join(
        f"__device__ inline bool (is{name})(double __x, double __y) {{ return {test}; }}\n"
        for name, test in (
            *((name, f"__x {sign} __y") for name, sign in _COMPARISONS.items()),
            ("lessgreater", "__x < __y || __x > __y"),
            ("unordered", "__x != __x || __y != __y"),
        )
    )
)
_MATH_NAMES = [
    *(name + suffix for name in f"{_UNARY} {_OTHER_MATH}".split() for suffix in ("", "f")),
    *(f"is{name}" for name in (*_COMPARISONS, "lessgreater", "unordered", "normal")),
    *("abs", "isnan", "isinf", "isfinite", "signbit", "fpclassify", "float_t", "double_t"),
]

# Like the standard's, it takes effect each time, so that NDEBUG can change.
_ASSERT = """\
#undef assert
#ifdef NDEBUG
#define assert(e) (static_cast<void>(0))
#else
#define assert(e) ((e) ? static_cast<void>(0) \\
  : __assertfail(#e, __FILE__, __LINE__, __PRETTY_FUNCTION__, sizeof(char)))
#endif
"""

_INTEGER_NAMES = [f"{sign}int{name}_t" for name in _INTEGERS for sign in ("", "u")]
# Each header's text, and the names that its C++ form puts in std.
_CONTENTS: dict[str, tuple[str, list[str]]] = {
    "stdint": (_toolkits("cstdint", _integer_types()) + _integer_macros(), _INTEGER_NAMES),
    "limits": (_toolkits("climits") + _LIMITS, []),
    "float": (_toolkits("cfloat") + _FLOATS, []),
    "math": (_MATH, _MATH_NAMES),
    "inttypes": ("#include <stdint.h>\n" + _formats(), _INTEGER_NAMES),
    # libcu++'s offsetof is no constant.
    "stddef": (
        "#undef offsetof\n"
        "#define offsetof(type, member) ((size_t)__INTADDR__(&((type *)0)->member))\n",
        ["size_t", "ptrdiff_t"],
    ),
    "stdio": (_defines(EOF="(-1)"), ["size_t", "printf"]),
    "stdlib": (
        _defines(EXIT_SUCCESS=0, EXIT_FAILURE=1, RAND_MAX=2**31 - 1),
        ["size_t", "malloc", "free", "abs", "labs", "llabs"],
    ),
    "string": ("", ["size_t", "memcpy", "memset"]),
    "stdarg": ("", ["va_list"]),
    "time": (_toolkits("ctime"), ["size_t", "clock_t", "clock"]),
    "errno": (_defines(EDOM=33, ERANGE=34, EILSEQ=84), []),
    "tgmath": ("#include <math.h>\n", _MATH_NAMES),
    # These hold only keywords of C++, or what device code cannot call.
    **{name: ("", []) for name in ("stdbool", "stdalign", "iso646", "complex", "ctype", "fenv")},
    **{name: ("", []) for name in ("locale", "setjmp", "signal", "uchar", "wchar", "wctype")},
}


def _cplusplus_form(stem: str, names: list[str]) -> str:
    usings = "".join(f"#ifndef {name}\nusing ::{name};\n#endif\n" for name in names)
    if stem == "stddef":
        usings += "#if __cplusplus >= 201103L\ntypedef decltype(nullptr) nullptr_t;\n#endif\n"
    return f"#pragma once\n#include <{stem}.h>\nnamespace std {{\n{usings}}}\n"


HEADERS = {
    **{f"{stem}.h": f"#pragma once\n{text}" for stem, (text, _) in _CONTENTS.items()},
    **{f"c{stem}": _cplusplus_form(stem, names) for stem, (_, names) in _CONTENTS.items()},
    "assert.h": _ASSERT,
    "cassert": _ASSERT,
}


def header_for(name: str) -> str | None:
    """Return the standard header that declares a type or a macro."""
    declared = re.compile(rf"^(?:#define |typedef [\w ]+ ){re.escape(name)}\b", re.MULTILINE)
    return next((f"{s}.h" for s, (text, _) in _CONTENTS.items() if declared.search(text)), None)
