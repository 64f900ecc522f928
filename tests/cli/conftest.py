import re
import shlex
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from safeimitate.cli import main


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Runs a command line in an empty folder, and checks its exit code."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def invoke(line, code=0):
        result = CliRunner().invoke(
            main, shlex.split(line.removeprefix("safeimitate ")), catch_exceptions=False
        )
        assert result.exit_code == code, result.output
        return result

    yield invoke
    sys.modules.pop("mine", None)


@pytest.fixture(scope="session")
def examples():
    """The (language, code) blocks on a page of the manual, or in one of its sections."""

    def find(page, section=None):
        text = (Path(__file__).parents[2] / "docs" / page).read_text(encoding="utf-8")
        if section is not None:
            text = text.split(f"\n## {section}\n")[1].split("\n## ")[0]
        return re.findall(r"^```(py|sh)\n(.*?)^```", text, re.DOTALL | re.MULTILINE)

    return find
