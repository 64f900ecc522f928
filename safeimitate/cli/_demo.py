"""The demo command."""

from pathlib import Path

import click

from safeimitate.cli import _options as options
from safeimitate.cli._command import Answer, command
from safeimitate.cli._outputs import check_output


@command
@click.option("--output", "-o", type=options.NEW, default="safeimitate-demo.png", help="The plot to write.")
@options.force
@click.option("--averted", type=options.NEW, help="Also draw one failure averted, on its own, in this file.")
@options.episodes_to_run(100, "Test episodes in each condition.")
@click.option("--seed", type=options.WHOLE, default=0, help="Makes the run reproducible.")
def demo(output: Path, averted: Path | None, count: int, seed: int) -> Answer:
    """Clone, calibrate, inject faults, and see failures averted.

    It runs on CartPole, and needs no files and no downloads.
    """
    from safeimitate.cli._showcase import showcase

    for path in filter(None, (output, averted)):
        check_output(path)
    return showcase(output, averted, count, seed)
