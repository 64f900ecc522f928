"""Outputs, which replace another kind of file only under ``--force``."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

import click

from safeimitate.cli._options import FORCED

if TYPE_CHECKING:
    from safeimitate.monitor import SafetyMonitor


def forced() -> bool:
    return click.get_current_context().meta[FORCED]


def check_output(path: Path, inputs: Iterable[Path] = (), kind: str | None = None) -> None:
    from safeimitate import report

    report.check_output(path, inputs, kind, forced())


def save_monitor(monitor: "SafetyMonitor", path: Path) -> None:
    """``monitor.save(path)``, after `check_output`."""
    from safeimitate._archive import saved_kind

    if forced() and saved_kind(path) != "monitor":
        path.resolve().unlink(missing_ok=True)  # save would refuse to replace it
    monitor.save(path)
