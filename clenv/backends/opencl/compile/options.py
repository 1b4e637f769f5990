"""Translates a program's `options` and `math` for an OpenCL driver.

A driver takes all options in one string, which it splits by its own rules.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import replace

from clenv.backends.apis import build_variables
from clenv.backends.opencl.traits import TRAITS
from clenv.config.models.options import DEFINE, CompilerOption, parse_options
from clenv.devices.facts import DeviceFacts
from clenv.errors import BuildError
from clenv.programs.sources.lexer import BLOCK_COMMENT, C_LITERAL, strip_comments
from clenv.programs.sources.macros import define_lines, final_macros, macro_name
from clenv.programs.sources.portable import users_files
from clenv.programs.sources.snapshot import Snapshot
from clenv.programs.sources.staging import StagedText, StagedUnit


def with_driver_options(unit: Snapshot) -> Snapshot:
    """Return a unit with the options to pass to the driver, including those for its `math`.

    A -D option that the driver would misread is moved to the unit's defines.
    """
    options = parse_options(unit.options)
    moved = {
        name: option.macro
        for name, option in final_macros(options).items()
        if not _driver_reads_correctly(option) and name not in map(macro_name, unit.defines)
    }
    kept = [
        _spelling(option)
        for option in options
        if _driver_reads_correctly(option)
        and not (option.flag and macro_name(option.value) in moved)
    ]
    if unit.binary is None:
        kept += _MATH_OPTIONS[unit.math]
    return replace(unit, options=tuple(kept), defines=dict(moved.values()) | unit.defines)


def _driver_reads_correctly(option: CompilerOption) -> bool:
    """Drivers split at spaces and remove double quotes, but follow no other rule of a shell."""
    altered = " " in option.value or '"' in option.value
    # NVIDIA (driver 580) removes the quotes from a character such as '0', which changes its value.
    character = re.search(r"'(?:\\[^']*|\\'|.)'", option.value)
    as_typed = option.typed.endswith(option.value)
    return option.flag != DEFINE or (as_typed and not altered and not character)


def _spelling(option: CompilerOption) -> str:
    return option.typed if " " in option.value and not option.flag else option.flag + option.value


_CORRECTLY_ROUNDED = "-cl-fp32-correctly-rounded-divide-sqrt"
_MATH_OPTIONS = {"strict": (_CORRECTLY_ROUNDED,), "default": (), "fast": ("-cl-fast-relaxed-math",)}

_OVERRIDING_VARIABLE = "AMD_OCL_BUILD_OPTIONS"
# The drivers' on/off variables, each with the values that leave the math as it is.
_SWITCHES = {
    "CL_CONFIG_USE_FAST_RELAXED_MATH": ("0", "false", "f", "no", "n", "none"),
    "AMD_GPU_FORCE_SINGLE_FP_DENORM": ("1", "-1"),
}
# A driver may also take options from a file of its own, such as Intel's cl.cfg.
_STRICT_PRELUDE = """\
#pragma OPENCL FP_CONTRACT OFF
#if defined(__FAST_RELAXED_MATH__) || __FINITE_MATH_ONLY__
#error the settings of this driver turn on fast math, which contradicts math: strict. Turn it off
#endif
"""
_LOOSE_PRAGMA = re.compile(
    (
        r'("?)\b(?:(?:OPENCL|STDC)~+FP_CONTRACT~+(?:ON|DEFAULT)\b'
        r"|clang~+fp(?:~+\w+~*\(\w+\))*?~+(?:contract|reassociate|reciprocal)~*\(~*(?:on|fast)\w*~*\)"
        r"|float_control~*\(~*precise~*,~*off\b[^)\n]*\))"
    ).replace("~", rf"(?>[ \t]|\\\n|{BLOCK_COMMENT})")
)


def check_strict(snapshot: Snapshot, devices: Sequence[DeviceFacts]) -> None:
    """Raise BuildError if a device, or a driver's environment variable, defeats `math: strict`."""
    if snapshot.math != "strict":
        return
    problem = f"program {snapshot.name!r} has `math: strict`, and"
    for facts in devices:
        if reason := TRAITS.cannot_be_strict(facts):
            raise BuildError(f"{problem} {facts.name} {reason}. Use another device.")
    for name, value in build_variables(["opencl"]).items():
        if loose := re.search(TRAITS.loose_options, value):
            raise BuildError(
                f"{problem} {name} adds {loose[0]}, which contradicts it. Remove that."
            )
        if name in _SWITCHES and value.lower() not in _SWITCHES[name]:
            raise BuildError(f"{problem} {name}={value} contradicts it. Unset that variable.")
        if name == _OVERRIDING_VARIABLE and _CORRECTLY_ROUNDED not in value:
            raise BuildError(
                f"{problem} {name} replaces its options. Add {_CORRECTLY_ROUNDED}, or unset it."
            )


def enforce_strict(staged: StagedUnit) -> StagedUnit:
    """Turn off FP_CONTRACT, and replace each pragma that would loosen the math by an error.

    The replacement is `#pragma GCC error`, so it has no effect in a branch that is not compiled.
    """

    def error_pragma(match: re.Match[str]) -> str:
        quote = '\\"' if match[1] else '"'
        words = f"{match[1]}GCC error {quote}this pragma contradicts math: strict. Remove it{quote}"
        return words + "\\\n" * match[0].count("\n")

    return _rewritten(staged, _LOOSE_PRAGMA, error_pragma).after(_STRICT_PRELUDE)


_LOCAL = re.compile(r"\b(?:__local|local|LOCAL)\b")
_ANNOTATE_STATIC = '#define static static __attribute__((__annotate__("clenv")))\n'
_ALLOW_REDEFINITIONS = '#pragma clang diagnostic ignored "-Wmacro-redefined"\n'
# In `float row[static 4]`, `static` is only a hint, and cannot take an attribute. The pattern also
# matches comments and literals, so that a search passes over them.
_STATIC_HINT = re.compile(
    rf"//.*|{BLOCK_COMMENT}|{C_LITERAL}|(?P<before>\[(?>[\w\s]|//.*|{BLOCK_COMMENT})*?)\bstatic\b"
)


def mentions_local_memory(unit: Snapshot) -> bool:
    """Does a unit name the local address space anywhere, outside clenv's own headers?"""
    return bool(_LOCAL.search(_users_code(unit)))


def _users_code(unit: Snapshot) -> str:
    texts = [file.text for file in users_files(unit).values()] + define_lines(unit)
    return strip_comments("\n".join([*texts, *unit.options]), literals=True)


def protect_local_arrays(staged: StagedUnit, unit: Snapshot) -> StagedUnit:
    """Stop clang from moving the address of a kernel's local array into a static function.

    PoCL (3.0 to 7.1) gives each group its own array only inside the kernel, so that function would
    crash or use other memory. clang does not specialize the parameters of an annotated function.
    `#pragma clang attribute` would annotate the kernels too, and PoCL 7.1 then crashes.
    """
    code = _users_code(unit)
    if "static" not in code or not _LOCAL.search(code):
        return staged

    def without_hint(match: re.Match[str]) -> str:
        return match["before"].ljust(len(match[0])) if match["before"] else match[0]

    staged = _rewritten(staged, _STATIC_HINT, without_hint).after(_ANNOTATE_STATIC)
    # Code for OpenCL 1.1, which has no `static`, may define the word away.
    defines_static = re.search(r"(?:\bdefine\s|-D)\s*static\b", code)
    return staged.after(_ALLOW_REDEFINITIONS) if defines_static else staged


def _rewritten(
    staged: StagedUnit, pattern: re.Pattern[str], change: Callable[[re.Match[str]], str]
) -> StagedUnit:
    def rewritten(text: StagedText) -> StagedText:
        return replace(text, text=pattern.sub(change, text.text))

    copies = {name: rewritten(copy) for name, copy in staged.copies.items()}
    return StagedUnit(rewritten(staged.main), copies)
