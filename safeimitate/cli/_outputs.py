"""Outputs, which replace another kind of file only under ``--force``."""

from collections.abc import Iterable
from pathlib import Path

import click

from safeimitate.cli._options import FORCED


def forced() -> bool:
    return click.get_current_context().meta[FORCED]


def check_output(path: Path, inputs: Iterable[Path] = (), kind: str | None = None) -> None:
    from safeimitate import report

    report.check_output(path, inputs, kind, forced())
