"""What the doctor reports."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

Level = Literal["error", "warning", "note"]


@dataclass(frozen=True, slots=True)
class Finding:
    """Something wrong or worth knowing. `code` names its kind, for programs."""

    level: Level
    code: str
    message: str
    remedy: str


@dataclass(frozen=True, slots=True)
class Trial:
    """Whether a small kernel gave the right result on one device."""

    api: str
    platform: str
    device: str
    pci: str | None
    works: bool


@dataclass(frozen=True, slots=True)
class Report:
    """Every device's trial, and the findings with the gravest first."""

    devices: tuple[Trial, ...]
    findings: tuple[Finding, ...]

    @property
    def healthy(self) -> bool:
        return not any(finding.level == "error" for finding in self.findings)
