"""The parameter types of CUDA kernels, as told by the compiler.

The driver knows only sizes. So a template reduces each parameter to a number, and the numbers
come back in the mangled name of an empty kernel that is instantiated with them.
"""

from __future__ import annotations

import re
from collections.abc import Iterable

from clenv.launch.signature import C_SCALARS, Parameter, ParameterKind, Signature

TAG = "clenv_tag"

_DTYPES = (None, *C_SCALARS.values())
_C_NAMES = {dtype: name for name, dtype in C_SCALARS.items()} | {
    "int64": "long long",
    "uint64": "unsigned long long",
}


def _code(dtype: str) -> str:
    return str(_DTYPES.index(dtype))


# C's own name, the stem of its vector types, and the code of its dtype.
_ARITHMETIC = (
    ("signed char", "char", _code("int8")),
    ("unsigned char", "uchar", _code("uint8")),
    ("short", "short", _code("int16")),
    ("unsigned short", "ushort", _code("uint16")),
    ("int", "int", _code("int32")),
    ("unsigned int", "uint", _code("uint32")),
    ("long", "long", f"sizeof(long) == 8 ? {_code('int64')} : {_code('int32')}"),
    ("unsigned long", "ulong", f"sizeof(long) == 8 ? {_code('uint64')} : {_code('uint32')}"),
    ("long long", "longlong", _code("int64")),
    ("unsigned long long", "ulonglong", _code("uint64")),
    ("float", "float", _code("float32")),
    ("double", "double", _code("float64")),
)
_KINDS = [
    *((name, code, 1) for name, _, code in _ARITHMETIC),
    *((f"{stem}{n}", code, n) for _, stem, code in _ARITHMETIC for n in (1, 2, 3, 4)),
    ("char", f"(int)(char)-1 < 0 ? {_code('int8')} : {_code('uint8')}", 1),
    ("bool", _code("bool"), 1),
    ("__half", _code("float16"), 1),
    ("__half2", _code("float16"), 2),
]

# A parameter's number is: size << 16 | lanes << 8 | dtype << 1 | is a pointer.
# Each @ becomes a prefix, so that no macro from a user's -D option can disturb the code.
PRELUDE = f"""\
#pragma nv_diagnostic push
#pragma nv_diag_suppress 1215,1444
struct __half;
struct __half2;
typedef unsigned long long @number;
template<class @T, class = void> struct @size {{ static const @number @n = 0; }};
template<class @T> struct @size<@T, decltype(void(sizeof(@T)))> {{
  static const @number @n = sizeof(@T); }};
template<> struct @size<void> {{ static const @number @n = 0; }};
template<class @T, bool = __is_enum(@T)> struct @kind {{ static const @number @n = 1 << 8; }};
template<class @T> struct @kind<@T, true> : @kind<__underlying_type(@T)> {{}};
#define @KIND(T, dtype, lanes) \\
  template<> struct @kind<T> {{ static const @number @n = lanes << 8 | (dtype) << 1; }};
{" ".join(f"@KIND({name}, {code}, {lanes})" for name, code, lanes in _KINDS)}
template<class @T> struct @kind<@T*, false> : @kind<@number> {{}};
template<class @T> struct @bare {{
  static const @number @n = @size<@T>::@n << 16 | @kind<@T>::@n; }};
template<class @T> struct @bare<const @T> : @bare<@T> {{}};
template<class @T> struct @bare<volatile @T> : @bare<@T> {{}};
template<class @T> struct @bare<const volatile @T> : @bare<@T> {{}};
template<class @T> struct @item : @bare<@T> {{}};
template<class @T, decltype(sizeof(0)) @N> struct @item<@T[@N]> : @item<@T> {{}};
template<class @T> struct @parameter : @bare<@T> {{}};
template<class @T> struct @parameter<@T*> {{ static const @number @n = @item<@T>::@n | 1; }};
template<class @T> struct @parameter<@T* __restrict__> : @parameter<@T*> {{}};
template<@number... @N> struct @numbers {{}};
template<class @T> struct @describe {{ typedef void @result; }};
template<class... @T> struct @describe<void(@T...)> {{
  typedef @numbers<@parameter<@T>::@n...> @result; }};
template<class @T> struct @describe<@T*> : @describe<@T> {{}};
template<class @T> __global__ void {TAG}() {{}}
#pragma nv_diagnostic pop
""".replace("@", "clenv_")


def tag_expression(kernel: str) -> str:
    """Return the name expression whose lowered name describes a kernel."""
    return f"{TAG}<clenv_describe<decltype({kernel})>::clenv_result>"


def stand_ins(names: Iterable[str]) -> str:
    """Return code that lets `::name` be asked about even if #if or a namespace hides it.

    A qualified name is looked up through a using-directive only where it is not declared.
    """
    declarations = " ".join(f"__device__ int {name}();" for name in names if name.isidentifier())
    return f"namespace clenv_absent {{ {declarations} }}\nusing namespace clenv_absent;\n"


def read_tag(lowered: str) -> Signature | None:
    """Decode a tag's lowered name. None means that the name was not a kernel's."""
    if "clenv_numbers" not in lowered:
        return None
    return tuple(_parameter(int(number)) for number in re.findall(r"Ly(\d+)E", lowered))


def _parameter(number: int) -> Parameter:
    size, lanes, dtype, is_pointer = (
        number >> 16,
        number >> 8 & 0xFF,
        _DTYPES[number >> 1 & 0x7F],
        number & 1,
    )
    if dtype is None:
        type_name = "struct" if size else "void"
    elif lanes == 1:
        type_name = _C_NAMES[dtype]
    else:
        type_name = _C_NAMES[dtype].replace("unsigned ", "u").replace(" ", "") + str(lanes)
    kind: ParameterKind = "pointer" if is_pointer else "value"
    return Parameter(None, type_name + "*" * is_pointer, kind, dtype, lanes, size or None)
