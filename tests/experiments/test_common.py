import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
SCRIPT = """
from typing import NamedTuple

from experiments._common import parser, run_jobs


class Size(NamedTuple):
    side: int


def area(size, folder):
    with open(folder / "calls", "a") as calls:
        calls.write("+")
    return size.side**{power}


args = parser(None, "areas").parse_args()
print(run_jobs(area, [(Size(side), args.out) for side in (2, 3)], args))
"""


def test_jobs_of_a_script_s_own_types_run_in_workers_and_resume_until_the_code_changes(tmp_path):
    def run(power, workers):
        script = tmp_path / "areas.py"
        script.write_text(SCRIPT.format(power=power))
        command = [sys.executable, script, "--jobs", str(workers), "--out", tmp_path]
        printed = subprocess.check_output(command, text=True, env=os.environ | {"PYTHONPATH": str(ROOT)})
        return printed.strip(), (tmp_path / "calls").read_text()

    assert run(2, workers=2) == ("[4, 9]", "++")
    assert run(2, workers=1) == ("[4, 9]", "++")
    assert run(3, workers=1) == ("[8, 27]", "++++")
