"""The command line. Its modules import the library inside each command, so that ``--help`` is quick."""

from safeimitate.cli._main import main

__all__ = ["main"]
