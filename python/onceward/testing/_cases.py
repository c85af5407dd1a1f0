"""Test cases in YAML, run on a scratch store with stand-ins for every tool."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .. import _native
from .._bridge import block, finish
from .._catalog import Catalog
from .._errors import UsageError


@dataclass(frozen=True, kw_only=True)
class CaseReport:
    """What came of one case."""

    name: str
    file: str
    line: int
    passed: bool
    runs: int
    passes: int
    crashes: int
    """At how many points it was crashed."""
    findings: list[str]
    """What was wrong in the first run that failed, each with its file and line."""
    story: list[str]
    """What happened in that run."""
    usage: dict[str, dict[str, int]]
    """The tokens of all runs, by model."""
    text: str

    def __str__(self) -> str:
        return self.text


class CasesFailed(AssertionError):
    """Its text has the report of each case that failed."""

    def __init__(self, reports: Sequence[CaseReport]) -> None:
        super().__init__("\n".join(report.text for report in reports if not report.passed))
        self.reports = list(reports)
        """Those of all cases."""


def run_cases(
    catalog: Catalog,
    *files: str | os.PathLike[str],
    repeat: int | None = None,
    pass_rate: float = 1.0,
    crash: bool = False,
) -> list[CaseReport]:
    """Runs case files against a catalog's agents and tools, and raises `CasesFailed` if one fails.

    No tool runs, and the catalog's store is not opened. An `intend`, a plain step and `resources`
    do run: see `Context.fact` and `Turn.is_trial`.

    Args:
        catalog: Has the agents and the tools.
        files: Case files, or folders of them.
        repeat: Runs each case this often with the real models, in place of its script.
        pass_rate: The share of those runs that must pass.
        crash: Also plays each script with a crash at every point in turn.
    """
    __tracebackhide__ = True
    catalog._host.refuse_blocking()
    return _conclude(block(_start(catalog, files, repeat, pass_rate, crash)))


async def arun_cases(
    catalog: Catalog,
    *files: str | os.PathLike[str],
    repeat: int | None = None,
    pass_rate: float = 1.0,
    crash: bool = False,
) -> list[CaseReport]:
    """As `run_cases`."""
    __tracebackhide__ = True
    return _conclude(await finish(_start(catalog, files, repeat, pass_rate, crash)))


def _start(
    catalog: Catalog,
    given: Sequence[str | os.PathLike[str]],
    repeat: int | None,
    pass_rate: float,
    crash: bool,
) -> _native.Operation[list[dict[str, Any]]]:
    if not 0 < pass_rate <= 1:
        raise UsageError("`pass_rate` is above 0 and up to 1")
    if repeat is not None and not 1 <= repeat <= 10_000:
        raise UsageError("`repeat` is from 1 to 10,000")
    files = [file for path in given for file in _files_at(Path(path))]
    if not files:
        raise UsageError("there is no case: name a .yaml file, or a folder that has one")
    return _native.run_cases(catalog._engine.for_trial(), files, repeat, pass_rate, crash)


def _files_at(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    found = (file for file in path.rglob("*") if file.suffix.lower() in (".yaml", ".yml"))
    return sorted(file for file in found if not file.name.startswith("."))


def _conclude(wires: list[dict[str, Any]]) -> list[CaseReport]:
    __tracebackhide__ = True
    reports = [CaseReport(**wire) for wire in wires]
    if not all(report.passed for report in reports):
        raise CasesFailed(reports)
    return reports
