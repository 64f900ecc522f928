"""Which skips CI allows."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

TESTS = {
    "data": "def test(shared): pass",
    "own": "import pytest\ndef test(): pytest.importorskip('experiments.absent')",
    "own_at_the_top": "import pytest\npytest.importorskip('experiments.absent')",
    "optional": "import pytest\ndef test(): pytest.importorskip('absent')",
}


@pytest.mark.parametrize(("ci", "summary"), [("", "4 skipped in"), ("1", "1 failed, 1 skipped, 2 errors in")])
def test_ci_fails_without_the_shared_folder_or_the_projects_modules(tmp_path, ci, summary):
    shutil.copy(Path(__file__).with_name("conftest.py"), tmp_path)
    for name, source in TESTS.items():
        (tmp_path / f"test_{name}.py").write_text(source)
    command = [sys.executable, "-m", "pytest", "--continue-on-collection-errors"]
    variables = {**os.environ, "CI": ci, "SAFEIMITATE_SHARED": str(tmp_path)}
    assert (
        summary in subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True).stdout
    )
