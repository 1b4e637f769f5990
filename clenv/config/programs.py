"""Models of a program, and the rule that gives each API its code."""

from __future__ import annotations

import re
from pathlib import PurePosixPath
from typing import Annotated, Any

from pydantic import Field

from clenv.config.base import Model
from clenv.config.values import (
    APIS,
    C_LITERAL,
    Api,
    Code,
    Define,
    FilePath,
    FolderPath,
    KernelName,
    MacroName,
    Many,
    Option,
    Words,
    reference,
)

CODE_KEYS = ("sources", "source")

_SUFFIXES: dict[str, Api] = {
    **dict.fromkeys((".cl", ".clh", ".ocl", ".clcpp"), "opencl"),
    **dict.fromkeys((".cu", ".cuh"), "cuda"),
}
_NOT_CODE = re.compile(rf"//[^\n]*|/\*.*?(?:\*/|\Z)|{C_LITERAL}", re.DOTALL)
# In CUDA `kernel` is a popular function name, so the bare word is not enough.
_OPENCL_KERNEL = re.compile(r"\b__kernel\b|\bkernel(\s+[A-Za-z_]|[ \t]*$)", re.MULTILINE)


class Unit(Model):
    """Code, and what it is compiled with."""

    sources: Many[FilePath] = ()
    """Source files, joined in order: paths, or `pkg://PACKAGE/path`."""
    source: Code | None = None
    """Source text, in place of `sources`."""
    defines: dict[MacroName, Define] = Field(default_factory=dict)
    """Macros, as typed. `true` and `false` are 1 and 0, no value is 1, and `""` is empty."""
    include_dirs: Many[FolderPath] = ()
    """Folders to search for headers, besides each source's own."""
    headers: dict[Words, Code] = Field(default_factory=dict)
    """Headers given as text, by the name that `#include` uses. They win over files."""
    options: Many[Option] = ()
    """Options for the compiler."""
    kernels: Many[KernelName] = ()
    """Kernels that must exist. On CUDA, this is how template instances are made."""

    def code_keys(self) -> list[str]:
        """Return which of the ways to give code are used."""
        return [key for key in CODE_KEYS if getattr(self, key) not in (None, ())]


class Program(Unit):
    """A program, with code for one API or both."""

    context: Annotated[str, reference("contexts")] | None = None
    """The context to build it in."""
    opencl: Unit | None = None
    """Keys for OpenCL, merged over the common ones."""
    cuda: Unit | None = None
    """Keys for CUDA, merged over the common ones."""

    def units(self) -> dict[Api, Unit]:
        """Return the merged keys for each API that has code."""
        common = self._common_code()
        units: dict[Api, Unit] = {}
        for api in APIS:
            block: Unit = getattr(self, api) or Unit()
            if not block.code_keys() and api not in common:
                continue
            keys = {key: getattr(self, key) for key in Unit.model_fields if key not in CODE_KEYS}
            if not block.code_keys():
                keys |= common[api]
            for key in block.model_fields_set.difference(() if block.code_keys() else CODE_KEYS):
                value = getattr(block, key)
                keys[key] = keys[key] | value if isinstance(value, dict) else value
            units[api] = type(block).model_construct(**keys)
        return units

    def _common_code(self) -> dict[Api, dict[str, Any]]:
        # Code that does not tell its API serves each API that has a block.
        with_block = [api for api in APIS if getattr(self, api) is not None]
        if self.source is not None:
            return {api: {"source": self.source} for api in _apis_of(self.source) or with_block}
        if not self.sources:
            return {}
        told = [(path, _SUFFIXES.get(PurePosixPath(path).suffix.lower())) for path in self.sources]
        return {
            api: {"sources": tuple(path for path, its in told if its in (api, None))}
            for api in {its for _, its in told if its} or with_block
        }


def _apis_of(source: str) -> list[Api]:
    code = _NOT_CODE.sub(" ", source)
    found: dict[Api, object] = {"cuda": "__global__" in code, "opencl": _OPENCL_KERNEL.search(code)}
    return [api for api in APIS if found[api]]
